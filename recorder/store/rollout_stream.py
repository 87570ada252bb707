"""Turning (T, N, ...) rollouts into rows, with no loop over steps, envs or episodes."""

from typing import NamedTuple

import numpy as np

from recorder.core import freeform
from recorder.core.buffer import Format
from recorder.core.codecs import Codec, Leaves
from recorder.core.columns import Column, Columns, array_column
from recorder.core.errors import ContractError
from recorder.core.pieces import (
    FIRST,
    FLAGS_SPEC,
    LANES_SPEC,
    NO_FINAL,
    Piece,
    ending_flags,
    interruption,
    reward_array,
    sections_of,
)
from recorder.core.spaces import Space, infer_space
from recorder.core.values import Array, Tree
from recorder.store.recording import Recording
from recorder.store.rollout_fields import RolloutFields, for_space, map_arrays

# A rollout is written in records of about this size, which keeps the copies in the processor's
# cache and the journal's segments near their usual size.
_RECORD_BYTES = 4 << 20
_RECORD_ROWS = 1 << 16


class Rollout(NamedTuple):
    """A rollout that fits its spaces. Row t * N + n of an array is step t of env n."""

    size: int
    observation: Codec
    action: Codec
    observations: Leaves
    last: Leaves  # (N, ...)
    finals: Leaves | None
    actions: Leaves
    rewards: Array
    flags: Array
    notes: dict[str, Tree]


def rollout_spaces(fields: RolloutFields) -> tuple[Space, Space]:
    """The widest spaces of the rollout's observations and actions."""
    observation, action = map_arrays(lambda leaf: leaf[0, 0], (fields.observations, fields.actions))
    return infer_space(observation), infer_space(action)


def check_rollout(fields: RolloutFields, layout: Format) -> Rollout:
    observation, action = layout.observation, layout.action
    assert observation is not None and action is not None
    size, rows = fields.rewards.shape[1], fields.rewards.size
    observation_space, action_space = layout.spaces

    def split(codec: Codec, space: Space | None, tree: Tree) -> Leaves:
        return codec.split(for_space(_as_rows(tree), space), rows)

    flags = np.zeros(rows, np.uint8)
    flags[fields.terminated.ravel()] = ending_flags(True, False)
    flags[fields.truncated.ravel()] |= ending_flags(False, True)
    flags[(flags != 0) & ~fields.final_known.ravel()] |= NO_FINAL
    observations = split(observation, observation_space, fields.observations)
    try:
        last = observation.split(for_space(fields.last_observations, observation_space), size)
        finals = fields.final_observations
        finals = None if finals is None else split(observation, observation_space, finals)
    except ContractError as error:
        raise ContractError(
            "The last and the final observations must have the form of the observations. Pass "
            f"final_observations=False if a wrapper changes only the latter. {error}"
        ) from error
    actions = split(action, action_space, fields.actions)
    rewards = reward_array(fields.rewards.ravel(), rows)
    notes = _as_rows(fields.notes)
    rollout = Rollout(
        size, observation, action, observations, last, finals, actions, rewards, flags, notes
    )
    if fields.finals_follow_every_step:
        _check_finals_are_alike(rollout)
    elif finals is not None:
        _check_finals_are_no_resets(rollout)
    return rollout


def _as_rows(tree: Tree) -> Tree:
    return map_arrays(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def _check_finals_are_alike(rollout: Rollout) -> None:
    """gymnax's final observation is the next one unless done, so a wrapper that skips it shows."""
    assert rollout.finals is not None
    size, running = rollout.size, rollout.flags == 0
    # Such a wrapper acts on every step, so the ends of the rollout tell as much as all of it.
    early = np.flatnonzero(running[:-size])[: max(size, 256)]
    late = np.flatnonzero(running[-size:])
    for name, finals in rollout.finals.items():
        if not (
            are_close(finals[early], rollout.observations[name][early + size])
            and are_close(finals[-size:][late], rollout.last[name][late])
        ):
            raise ContractError(
                f"info['final_observation'] differs from the next {name} within an episode. The "
                "rollout's observations must be those that the actions were chosen on, and the "
                "last ones those after it. If a wrapper or a cast changes them, pass "
                "final_observations= with the same change, or False to store them as unknown."
            )


def _check_finals_are_no_resets(rollout: Rollout) -> None:
    """An env that resets at once returns the next episode's start, which is easy to mistake."""
    assert rollout.finals is not None
    flags = rollout.flags[: -rollout.size]
    ended = np.flatnonzero((flags != 0) & (flags & NO_FINAL == 0))
    is_telling = False
    for name, leaf in rollout.observations.items():
        finals = rollout.finals[name][ended]
        if not np.array_equal(finals, leaf[ended + rollout.size]):
            return
        if finals.dtype.kind == "f":  # only values that are continuous and vary cannot coincide
            is_telling |= bool(
                ((finals != finals[:1]) & (finals != leaf[ended]) & (finals % 0.5 != 0)).any()
            )
    if is_telling:
        raise ContractError(
            "Every final observation equals the first of the next episode, so they were taken "
            "after the reset. Pass final_observations=False to store them as unknown."
        )


def are_close(first: Array, second: Array) -> bool:
    """Equal, but for the last bits, in which two compiled copies of one formula may differ."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    is_float = first.dtype.kind == second.dtype.kind == "f"
    return is_float and np.allclose(first, second, rtol=1e-6, atol=1e-7, equal_nan=True)


class RolloutStream:
    """Writes rollouts, env n on lane n, and carries their running episodes from one to the next."""

    def __init__(self, recording: Recording) -> None:
        self.size = 0
        self._recording = recording
        self._running = np.zeros(0, bool)
        self._latest: Leaves | None = None  # None if nothing may be continued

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
        self._latest = None  # in case only a part gets written
        step = _steps_a_record(rollout) * size
        for begin in range(0, rows, step):
            end = min(begin + step, rows)
            pieces.append(_piece(rollout, begin, end, starts))
            self.size = max(self.size, size)
            self._recording.spill(*pieces)
            pieces, starts = [], rollout.flags[end - size : end] != 0
        self.size, self._running = size, ~starts
        self._latest = {name: leaf[self._running] for name, leaf in rollout.last.items()}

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
            are_close(leaf[: self.size][self._running], self._latest[name])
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
    steps = np.repeat(np.arange(begin, end), 1 + begins_episode)  # the step that a row is for
    places = np.arange(end - begin) + np.cumsum(begins_episode)  # the row of each step
    is_step = np.zeros(len(steps), bool)
    is_step[places] = True
    row_flags = np.full(len(steps), FIRST, np.uint8)
    row_flags[places] = flags
    ended = np.flatnonzero(flags)

    observations = {}
    sources = steps + size * is_step
    for name, leaf in rollout.observations.items():
        rows = leaf.take(sources, axis=0, mode="clip")
        if end == len(rollout.flags):
            rows = _with_rows(rows, places[-size:], rollout.last[name])
        # A final observation that is unknown is never read, and the reset's does not stand in.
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
