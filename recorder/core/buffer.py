"""Immutable buffers. Each is a chain of rows, and shares all but the newest with its parent."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from recorder.core import freeform
from recorder.core.codecs import Codec, make_codec
from recorder.core.columns import Column, Columns, array_column, new_column
from recorder.core.episode import Episode
from recorder.core.errors import ContractError
from recorder.core.freeform import freeze as freeze_tree
from recorder.core.pieces import (
    CLOSE,
    FIRST,
    REWARDS_SPEC,
    TERMINATED,
    TRUNCATED,
    Piece,
    Section,
    ending_flags,
    lane_flags,
    reward_array,
    start_columns,
)
from recorder.core.spaces import Space, infer_space
from recorder.core.trees import check_same_outline, snapshot
from recorder.core.values import Array, Tree, from_json, object_array, read_only

# A tuple whose first item is the row before it, or None.
type Row = tuple[Any, ...]

type Freeze = Callable[[Any], Any]

_NOTHING: dict[Any, Any] = {}
_new = object.__new__


def rows_after(last: Row | None, mark: Row | None) -> list[Row]:
    """The chain that ends in `last`, oldest first, without `mark` and what precedes it."""
    rows = []
    while last is not mark and last is not None:
        rows.append(last)
        last = last[0]
    rows.reverse()
    return rows


class Format:
    """How a buffer copies and stacks samples. With no space, samples are kept as plain copies.

    `freeze_action` is None for a recorder, which has frozen the action before the env saw it.
    """

    def __init__(self, observation_space: Space | None, action_space: Space | None) -> None:
        self.spaces = observation_space, action_space
        self.lacks_a_space = observation_space is None or action_space is None
        self.observation = _codec("observations", observation_space)
        self.action = _codec("actions", action_space)
        self.freeze_observation: Freeze = getattr(self.observation, "freeze", snapshot)
        self.freeze_action: Freeze | None = getattr(self.action, "freeze", snapshot)

    def __reduce__(self) -> tuple[Any, ...]:
        return Format, self.spaces


def _codec(name: str, space: Space | None) -> Codec | None:
    return None if space is None else make_codec(name, space)


class EpisodeBuffer:
    """An episode in the making. It never changes: `add_step` returns a new buffer, in O(1).

    Everything is copied on receipt. The properties are read-only arrays, shaped as in `Episode`.
    Spaces are only needed for a leaf whose array changes size, as in a stacked Sequence.
    """

    # A row is (previous row, observation, info, action, reward, extras). The reset's row has no
    # reward, and holds the columns of its seed and options in place of an action.
    __slots__ = ("_ending", "_format", "_last", "_length")

    _ending: int
    _format: Format
    _last: Row | None
    _length: int

    def __new__(
        cls,
        first_observation: Tree,
        info: Mapping[str, Any] | None = None,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        layout = Format(observation_space, action_space)
        return cls._begin(layout, first_observation, info, start_columns(seed, options))

    @classmethod
    def _begin(cls, layout: Format, observation: Tree, info: Any, starts: Columns) -> Self:
        frozen_info = freeze_tree(info, "infos") if freeform.is_mapping(info) or info else _NOTHING
        buffer = _new(cls)
        buffer._last = (
            None,
            layout.freeze_observation(observation),
            frozen_info,
            starts,
            None,
            _NOTHING,
        )
        buffer._format = layout
        buffer._length = buffer._ending = 0
        return buffer

    def add_step(
        self,
        action: Tree,
        next_observation: Tree,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Mapping[str, Any] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> "EpisodeBuffer":
        """A buffer with one more step: `action` led to `next_observation` and earned `reward`."""
        if self._ending:
            raise ContractError("This episode has ended. Start a new one with a reset.")
        layout = self._format
        freeze_observation, freeze_action = layout.freeze_observation, layout.freeze_action
        try:
            frozen_info = freeze_tree(info, "infos") if info else _NOTHING
        except RuntimeError:  # a TensorDict is neither true nor false
            frozen_info = freeze_tree(info, "infos")
        buffer = _new(EpisodeBuffer)
        buffer._last = (
            self._last,
            freeze_observation(next_observation),
            frozen_info,
            action if freeze_action is None else freeze_action(action),
            reward if type(reward) is float else freeze_reward(reward),
            freeze_tree(extras, "extras") if extras is not None else _NOTHING,
        )
        if layout.lacks_a_space:
            _check_against_previous(layout, buffer._last)
        buffer._format = layout
        buffer._length = self._length + 1
        try:
            buffer._ending = ending_flags(terminated, truncated) if terminated or truncated else 0
        except (ValueError, RuntimeError) as error:  # NumPy's and torch's word for a batch
            raise ContractError(
                f"terminated and truncated must be one flag each: {error}"
            ) from None
        return buffer

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"EpisodeBuffer(steps={self._length}, ended={bool(self._ending)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the chain itself would recurse once for every step.
        rows = [row[1:] for row in self._rows()]
        return _rebuild, (self._format, rows, self._ending)

    def _rows(self) -> list[Row]:
        return rows_after(self._last, None)

    @property
    def observations(self) -> Tree:
        samples = [row[1] for row in self._rows()]
        return _stacked("observations", self._format.observation, samples)

    @property
    def actions(self) -> Tree:
        return _stacked("actions", self._format.action, [row[3] for row in self._rows()[1:]])

    @property
    def rewards(self) -> Array:
        return read_only(np.array([row[4] for row in self._rows()[1:]]))

    @property
    def terminations(self) -> Array:
        return self._flag_on_last_step(TERMINATED)

    @property
    def truncations(self) -> Array:
        return self._flag_on_last_step(TRUNCATED)

    def _flag_on_last_step(self, flag: int) -> Array:
        flags = np.zeros(self._length, bool)
        flags[-1:] = self._ending & flag
        return read_only(flags)

    @property
    def infos(self) -> Tree:
        return freeform.to_tree(freeform.stack("infos", [r[2] for r in self._rows()]), "infos")

    @property
    def extras(self) -> Tree:
        columns = freeform.stack("extras", [row[5] for row in self._rows()[1:]])
        return freeform.to_tree(columns, "extras")

    @property
    def seed(self) -> int | None:
        return self._start("starts/seed")  # type: ignore[no-any-return]

    @property
    def options(self) -> Any:
        return self._start("starts/options")

    def _start(self, name: str) -> Any:
        column = self._rows()[0][3].get(name)
        return None if column is None else from_json(column.values[0])

    def to_episode(self) -> Episode:
        """The steps so far. If the last one has no flag, the episode counts as interrupted."""
        arrays = self.observations, self.actions, self.rewards, self.terminations, self.truncations
        return Episode(*arrays, self.infos, self.extras, self.seed, self.options)

    # What follows is for the recorder and the Writer.

    def _spaces(self) -> tuple[Space, Space]:
        """The buffer's own spaces, or else those of its first samples. It needs one step."""
        first, second = self._rows()[:2]
        observation_space, action_space = self._format.spaces
        return (
            infer_space(first[1]) if observation_space is None else observation_space,
            infer_space(second[3]) if action_space is None else action_space,
        )

    def _in_format(self, layout: Format) -> "EpisodeBuffer":
        """The same steps, with the samples that had no space checked against those of `layout`."""
        own = self._format
        if not own.lacks_a_space:
            return self
        if any(space is not None for space in own.spaces):
            # Frozen samples are in the key order of their own space, so that one has to stack them.
            pairs = zip(own.spaces, layout.spaces, strict=True)
            layout = Format(*(theirs if ours is None else ours for ours, theirs in pairs))
        observation = layout.freeze_observation if own.observation is None else _same
        action = layout.freeze_action if own.action is None and layout.freeze_action else _same
        rows = [
            (observation(row[1]), row[2], row[3] if row[4] is None else action(row[3]), *row[4:])
            for row in self._rows()
        ]
        return _rebuild(layout, rows, self._ending)

    def _pieces(self, mark: Row | None) -> list[Piece]:
        """The rows after `mark`, as columns."""
        rows = rows_after(self._last, mark)
        return [piece_of_rows(self._format, rows, self._ending)] if rows else []

    def _continued(self) -> "EpisodeBuffer":
        """An empty buffer for the rest of the episode, once these rows are in the journal."""
        return _rebuild(self._format, [], self._ending)


def piece_of_rows(layout: Format, rows: Sequence[Row], ending: int) -> Piece:
    """Consecutive rows of one episode as columns, with `ending` as the flags of the last."""
    _, observations, infos, actions, rewards, extras = zip(*rows, strict=True)
    count, skip = len(rows), int(rewards[0] is None)
    sections: list[Section] = [lane_flags(count, FIRST if skip else 0, ending)]
    assert layout.observation is not None
    columns = layout.observation.stack(observations)
    if any(infos):
        columns.update(freeform.stack("infos", infos))
    if skip:
        columns.update(actions[0])
    for name, column in columns.items():
        sections.append((name, 0, column))
    if count > skip:
        assert layout.action is not None
        columns = layout.action.stack(actions[skip:])
        columns["rewards"] = _reward_column(rewards[skip:])
        if any(extras):
            columns.update(freeform.stack("extras", extras[skip:]))
        for name, column in columns.items():
            sections.append((name, skip, column))
    return count, 1 if ending & CLOSE else 0, sections


def _same(value: Any) -> Any:
    return value


def _rebuild(layout: Format, rows: Sequence[Row], ending: int) -> EpisodeBuffer:
    buffer = _new(EpisodeBuffer)
    buffer._last = None
    for row in rows:
        buffer._last = (buffer._last, *row)
    buffer._format, buffer._length, buffer._ending = layout, max(len(rows) - 1, 0), ending
    return buffer


def freeze_reward(reward: Any) -> Any:
    kind = type(reward)
    if kind is np.float64 or kind is int:
        return float(reward)
    return reward if kind is np.float32 else reward_array(reward, 1)[0]


def _reward_column(rewards: Sequence[Any]) -> Column:
    if type(rewards[0]) is float:  # then float64 holds them all
        return new_column((REWARDS_SPEC, struct.pack(f"{len(rewards)}d", *rewards), None))
    return array_column(np.array(rewards))


def _check_against_previous(layout: Format, row: Row) -> None:
    previous = row[0]
    if layout.observation is None:
        check_same_outline("observations", previous[1], row[1])
    if layout.action is None and previous[4] is not None:
        check_same_outline("actions", previous[3], row[3])


def _stacked(name: str, codec: Codec | None, samples: list[Any]) -> Tree:
    if not samples:
        return read_only(np.empty(0))
    if codec is None:
        codec = make_codec(name, infer_space(samples[0]))
        try:
            samples = [codec.freeze(sample) for sample in samples]
        except ContractError:  # tuples that vary, as samples of a Sequence or OneOf do
            return read_only(object_array(map(snapshot, samples)))
    return freeform.to_tree(codec.stack(samples), name)


class BatchBuffer:
    """Steps of many envs on their way to the journal: a chain like EpisodeBuffer's, of pieces."""

    __slots__ = ("_last", "_length")

    def __init__(self, last: Row | None = None, length: int = 0) -> None:
        self._last, self._length = last, length

    def add(self, *pieces: Piece) -> "BatchBuffer":
        return BatchBuffer((self._last, pieces), self._length + 1)

    def _pieces(self, mark: Row | None) -> list[Piece]:
        return [piece for _, pieces in rows_after(self._last, mark) for piece in pieces]

    def _continued(self) -> "BatchBuffer":
        return BatchBuffer()
