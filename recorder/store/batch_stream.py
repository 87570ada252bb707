"""Recording N envs at once, with no loop over them. Every batched adapter feeds this."""

from typing import Any, NamedTuple

import numpy as np

from recorder.core.boundary import resolve_boundary
from recorder.core.buffer import BatchBuffer
from recorder.core.codecs import Leaves, make_codec
from recorder.core.columns import Column, Columns, array_column, decode, new_column, take
from recorder.core.errors import ContractError
from recorder.core.limits import ENVS
from recorder.core.pieces import (
    CLOSE,
    FIRST,
    FLAGS_SPEC,
    LANES_SPEC,
    NO_FINAL,
    SKIP,
    Piece,
    ending_flags,
    flag_array,
    interruption,
    reward_array,
    sections_of,
)
from recorder.core.spaces import Space
from recorder.core.values import Array
from recorder.store.recording import Recording

# Indexed by terminated + 2 * truncated.
_ENDINGS = np.array([0, ending_flags(1, 0), ending_flags(0, 1), ending_flags(1, 1)], np.uint8)


class Step(NamedTuple):
    """One step of N envs."""

    actions: Columns
    observations: Leaves
    rewards: Any
    terminated: Array
    truncated: Array


class BatchStream:
    """Turns the resets and steps of N envs into rows, and knows which envs are mid-episode.

    Masks and flags are (N,) bool. `columns` hold infos, extras and the arguments of resets, as
    columns over all N rows that the stream may keep. Row i is env i until `select` is called.
    """

    def __init__(
        self, recording: Recording, observation_space: Space, action_space: Space, size: int
    ) -> None:
        ENVS.check(size, "A vector env")
        self.observation = make_codec("observations", observation_space)
        self.action = make_codec("actions", action_space)
        self._recording, self._num_envs = recording, size
        self._retired: Array | None = None
        self._resize(size)
        self.select(np.arange(size))
        recording.buffer = BatchBuffer()

    def select(self, lanes: Array) -> None:
        """From now on, row i is env `lanes[i]`. It is then for the caller to set `running`."""
        if len(lanes) != self.size:
            self._resize(len(lanes))
        self._lanes = lanes.astype(np.uint32)
        self._all_lanes = "lanes", 0, new_column((LANES_SPEC, self._lanes.tobytes(), None))

    def _resize(self, size: int) -> None:
        self.size: int = size
        self.running = np.zeros(size, bool)
        self._none = bytes(size)
        self._no_flags = "flags", 0, Column(FLAGS_SPEC, self._none)

    def copy_actions(self, actions: Any) -> Columns:
        return self.action.pack(self.action.split(self.action.as_tree(actions), self.size))

    def flags(self, terminated: Any, truncated: Any) -> tuple[Array, Array]:
        return (
            flag_array("terminated", terminated, self.size),
            flag_array("truncated", truncated, self.size),
        )

    def interrupt(self, mask: Array | None = None) -> None:
        """End the running episodes of these envs as interrupted.

        No mask means that an exception is on its way, which may have left `running` behind.
        """
        rows = slice(None) if mask is None else mask & self.running
        lanes = np.arange(self._num_envs) if mask is None else self._lanes[rows]
        self.running[rows] = False
        if len(lanes):
            self._recording.spill(interruption(lanes), quietly=mask is None)

    def retire(self, mask: Array) -> None:
        """Record no more of these envs."""
        self.interrupt(mask)
        self.running |= mask  # their envs go on, so steps are still in order
        self._retired = mask.copy() if self._retired is None else self._retired | mask

    def check_running(self, exempt: Array | None = None) -> None:
        """Refuse a step unless every env that is not `exempt` is mid-episode."""
        ready = self.running if exempt is None else self.running | exempt
        if b"\0" in ready.tobytes():
            self._recording.check()
            raise ContractError(
                f"Env {ready.argmin()} has no running episode: it was not reset, has ended, or "
                "raised an error. Call reset before the next step."
            )

    def start(self, mask: Array, observations: Leaves | None, columns: Columns) -> None:
        """Begin episodes in these envs, which have none running.

        `observations` is None if they are among the `columns`.
        """
        self._add([self._first_rows(mask, observations, columns)])

    def step(self, step: Step, columns: Columns, resets: Array | None = None) -> Array | None:
        """A step whose observations are final where an episode ended.

        Rows in `resets` only carry a reset. Returns which envs ended, or None if none did.
        """
        flags = done = None
        if self.has_ending(step) or resets is not None:
            flags = _ending_flags(step)
            if resets is not None:
                flags[resets] = FIRST
                self.running |= resets
            done = flags >= CLOSE
            self.running[done] = False
        self._add([self._step_rows(step, step.observations, columns, flags)])
        return done if done is not None and done.tobytes() != self._none else None

    def has_ending(self, step: Step) -> bool:
        # Comparing bytes takes a fraction of the time of NumPy's `any` on a few envs.
        return not step.terminated.tobytes() == step.truncated.tobytes() == self._none

    def step_and_reset(
        self,
        step: Step,
        columns: Columns,
        finals: Leaves | None,
        final_mask: Array | None,
        reset_columns: Columns,
        resets: Array | None = None,
    ) -> None:
        """A step after which the envs that ended were reset at once.

        Its observations and `reset_columns` begin their new episodes. `finals` has their final
        observations, on the rows of `final_mask`, and `columns` has their final infos. Rows in
        `resets` only carry a reset.
        """
        _, observations, _, terminated, truncated = step
        boundary = resolve_boundary(observations, terminated, truncated, finals, final_mask)
        done, successors = boundary.done_mask, boundary.transition_next_obs
        flags = _ending_flags(step)
        if resets is not None:
            flags[resets] = FIRST
        if (unknown := done & ~boundary.final_known).any():
            flags[unknown] |= NO_FINAL
            for name, leaf in successors.items():
                if leaf.dtype == object:  # never read back, but it has to pass for a sample
                    leaf[unknown] = observations[name][unknown]
        piece = self._step_rows(step, successors, columns, flags)
        self._add([piece, self._first_rows(done, observations, reset_columns)])

    def _step_rows(self, step: Step, observations: Leaves, columns: Columns, flags: Any) -> Piece:
        if self._retired is not None:
            retired = self._retired[self._lanes]
            flags = np.where(retired, SKIP, 0 if flags is None else flags).astype(np.uint8)
        sections = [
            self._no_flags if flags is None else ("flags", 0, Column(FLAGS_SPEC, flags)),
            self._all_lanes,
            *sections_of({**self.observation.pack(observations), **step.actions, **columns}),
            ("rewards", 0, array_column(reward_array(step.rewards, self.size))),
        ]
        closes = 0 if flags is None else int(np.count_nonzero(flags & CLOSE))
        return self.size, closes, sections

    def _first_rows(self, mask: Array, observations: Leaves | None, columns: Columns) -> Piece:
        self.running |= mask
        rows = (mask if self._retired is None else mask & ~self._retired[self._lanes]).nonzero()[0]
        if not len(rows):
            return 0, 0, []
        chosen = {
            "flags": Column(FLAGS_SPEC, bytes([FIRST]) * len(rows)),
            "lanes": Column(LANES_SPEC, self._lanes[rows]),
            **{name: _select(column, rows) for name, column in columns.items()},
        }
        if observations is not None:
            leaves = {name: leaf.take(rows, axis=0) for name, leaf in observations.items()}
            chosen.update(self.observation.pack(leaves))
        return len(rows), 0, sections_of(chosen)

    def _add(self, pieces: list[Piece]) -> None:
        recording = self._recording
        buffer = recording.buffer
        if not isinstance(buffer, BatchBuffer):
            return recording.check()
        recording.buffer = buffer = buffer.add(*pieces)
        _, closes, _ = pieces[0]
        if closes or buffer._length >= recording.limit:
            recording.spill()
        return None


def _ending_flags(step: Step) -> Array:
    return _ENDINGS.take(step.terminated.view(np.uint8) + 2 * step.truncated.view(np.uint8))


def _select(column: Column, rows: Array) -> Column:
    spec, values, present = column
    if present is None:
        return Column(spec, take(values, rows))
    kept = present[rows]
    if type(values) is bytes:
        values = decode(spec, values)
    return Column(spec, take(values, np.cumsum(present)[rows[kept]] - 1), kept)
