"""Turning (T, N, ...) rollouts into rows, with no loop over steps, envs or episodes."""

import numpy as np

from recorder.core import freeform
from recorder.core.codecs import Leaves
from recorder.core.columns import Column, Columns, array_column
from recorder.core.errors import ContractError
from recorder.core.pieces import (
    FIRST,
    FLAGS_SPEC,
    LANES_SPEC,
    NO_FINAL,
    Piece,
    interruption,
    sections_of,
)
from recorder.core.values import Array
from recorder.store.recording import Recording
from recorder.store.rollout_check import Rollout, are_close
from recorder.store.rollout_fields import map_arrays

# A rollout is written in records of about this size, which keeps the copies in the processor's
# cache and the journal's segments near their usual size.
_RECORD_BYTES = 4 << 20
_RECORD_ROWS = 1 << 16


class RolloutStream:
    """Writes rollouts, env n on lane n, and carries their running episodes from one to the next."""

    def __init__(self, recording: Recording) -> None:
        self.size = 0
        self._recording = recording
        self._running = self._compared = np.zeros(0, bool)
        self._latest: Leaves | None = None  # None if nothing may be continued
        self._mode: str | None = None

    def in_its_mode(self, rollout: Rollout, given: str | None, continues: bool | None) -> Rollout:
        """`rollout` with its mode settled. A row that only resets has no reward and no flag."""
        if given not in (None, "same_step", "next_step"):
            raise ContractError(f'autoreset must be "same_step" or "next_step", not {given!r}.')
        size, mode = rollout.size, given or rollout.mode or self._mode
        if mode == "same_step" and rollout.mode != "next_step":
            return rollout._replace(mode=mode)
        follows = continues is not False and self._is_followed_by(rollout)
        is_idle = (rollout.rewards == 0) & (rollout.flags == 0)
        due = ~self._running if follows else np.zeros(size, bool)
        resets = np.concatenate([due, rollout.flags[:-size] != 0])
        shown = "same_step" if (resets & ~is_idle).any() and not mode else rollout.mode
        if mode is None:
            if shown is None and resets.any():
                raise ContractError(
                    "The rows after endings have no reward, so they may be steps or only resets. "
                    'Pass autoreset="same_step" for gymnax or Brax, or "next_step" for EnvPool, '
                    "ALE or Gymnasium's default."
                )
            return rollout._replace(mode=shown)
        if shown not in (None, mode) or rollout.flags[resets].any():
            raise ContractError(f"The rollout does not reset in {mode!r} mode. Correct autoreset=.")
        if not rollout.has_last:
            raise ContractError("In next-step mode, pass last_observations: they are final ones.")
        if not follows:  # the step before this rollout may have ended an episode
            resets[:size] = is_idle[:size]
        flags = rollout.flags & ~np.uint8(NO_FINAL)
        return rollout._replace(mode=mode, resets=resets, flags=flags, finals=None)

    def add(self, rollout: Rollout, continues: bool | None) -> None:
        size, rows = rollout.size, len(rollout.flags)
        follows = continues is not False and self._is_followed_by(rollout)
        if continues and not follows and self.size:
            raise ContractError(
                "The rollout's first observations are not those that the rollout before it left "
                "off at. Pass continues=False if the envs were reset or steps were skipped."
            )
        pieces = [] if follows or not self.size else [interruption(np.arange(self.size))]
        starts = ~self._running if follows else np.ones(size, bool)
        self._mode, self._latest = rollout.mode, None  # in case only a part gets written
        step = _steps_a_record(rollout) * size
        for begin in range(0, rows, step):
            end = min(begin + step, rows)
            pieces.append(_piece(rollout, begin, end, starts))
            self.size = max(self.size, size)
            self._recording.spill(*pieces)
            pieces, starts = [], rollout.flags[end - size : end] != 0
        self.size, self._running = size, ~starts
        # In next-step mode even an env that ended goes on from its last observation.
        self._compared = self._running | (rollout.resets is not None)
        self._latest = {name: leaf[self._compared] for name, leaf in rollout.last.items()}

    def on_free_lane(self, pieces: list[Piece]) -> list[Piece]:
        """A whole episode's pieces, moved from lane 0 to one on which no rollout is running."""
        if not self.size:
            return pieces
        moved = []
        for rows, closes, sections in pieces:
            lanes = "lanes", 0, Column(LANES_SPEC, np.full(rows, self.size, np.uint32))
            moved.append((rows, closes, [*(s for s in sections if s[0] != "lanes"), lanes]))
        return moved

    def _is_followed_by(self, rollout: Rollout) -> bool:
        """All envs or none: after a reset, one of them may well be where it was by chance."""
        if self._latest is None or rollout.size != self.size:
            return False
        return all(
            are_close(leaf[: self.size][self._compared], self._latest[name])
            for name, leaf in rollout.observations.items()
        )


def _steps_a_record(rollout: Rollout) -> int:
    sizes: list[int] = []
    trees = rollout.observations, rollout.actions, rollout.notes
    map_arrays(lambda leaf: sizes.append(leaf[: rollout.size].nbytes), trees)
    return max(min(_RECORD_BYTES // (sum(sizes) + 1), _RECORD_ROWS // rollout.size), 1)


def _piece(rollout: Rollout, begin: int, end: int, starts: Array) -> Piece:
    """Steps `begin` to `end`, with a first row before each step that begins an episode."""
    size, flags = rollout.size, rollout.flags[begin:end]
    begins_episode = np.concatenate([starts, flags[:-size] != 0])
    if rollout.resets is not None:  # such a row is itself the first
        begins_episode &= ~rollout.resets[begin:end]
    steps = np.repeat(np.arange(begin, end), 1 + begins_episode)  # the step that a row is for
    places = np.arange(end - begin) + np.cumsum(begins_episode)  # the row of each step
    is_step = np.zeros(len(steps), bool)
    is_step[places] = True
    row_flags = np.full(len(steps), FIRST, np.uint8)
    row_flags[places] = flags
    ended = np.flatnonzero(flags)
    if rollout.resets is not None:
        row_flags[places[rollout.resets[begin:end]]] = FIRST

    observations = {}
    sources = steps + size * is_step
    for name, leaf in rollout.observations.items():
        rows = leaf.take(sources, axis=0, mode="clip")
        if end == len(rollout.flags):
            rows = _with_rows(rows, places[-size:], rollout.last[name])
        # A final observation that is unknown is never read, and the reset's does not stand in.
        if rollout.resets is None:
            rows[places[ended]] = leaf[begin + ended]
        if rollout.finals is not None:
            known = ended[flags[ended] & NO_FINAL == 0]
            rows = _with_rows(rows, places[known], rollout.finals[name][begin + known])
        observations[name] = rows

    actions = {name: leaf[begin:end] for name, leaf in rollout.actions.items()}
    of_steps = {
        **rollout.action.pack(actions),
        "rewards": array_column(rollout.rewards[begin:end]),
    }
    for name, tree in map_arrays(lambda leaf: leaf[begin:end], rollout.notes).items():
        of_steps.update(freeform.from_batch(name, tree, end - begin))
    columns: Columns = {
        "flags": Column(FLAGS_SPEC, row_flags),
        "lanes": Column(LANES_SPEC, (steps % size).astype(np.uint32)),
        **rollout.observation.pack(observations),
        **{name: _on_rows(column, is_step) for name, column in of_steps.items()},
    }
    return len(steps), len(ended), sections_of(columns)


def _with_rows(rows: Array, places: Array, values: Array) -> Array:
    rows = rows.astype(np.promote_types(rows.dtype, values.dtype), copy=False)
    rows[places] = values
    return rows


def _on_rows(column: Column, mask: Array) -> Column:
    if column.present is None:
        return column._replace(present=mask)
    present = mask.copy()
    present[mask] = column.present
    return column._replace(present=present)
