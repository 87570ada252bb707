"""From episodes and times to rows, masks and flags. Samplers only choose the episodes and times."""

from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.values import Array
from recorder.replay.joined import PADDING, Rows, Runs, row_numbers
from recorder.replay.reader import ABSENT
from recorder.replay.view import View

type BatchRows = Array | list[Rows]
"""Item i holds the rows of batch i."""

EMPTY = ABSENT
"""The episode number of a row of a batch that holds no episode."""


class Steps:
    """The steps at `anchors + offsets` in `episodes`, for M batches at once.

    `episodes` and `anchors` are (M, B). With (L,) offsets, attributes are (M, B, L); with one
    offset they are (M, B). Each is worked out when a field first asks for it.

    Args:
        edge: Times outside the episode give its nearest row rather than padding.
        free: Observations have times of their own, from the first to the final one, rather than
            only those that belong to a step.
        time_first: Attributes are (M, L, B).
        needs_successor: In a game, an agent takes no part in a tick on which it was cut off with
            its next observation unknown.
    """

    def __init__(
        self,
        view: View,
        episodes: Array,
        anchors: Array,
        offsets: Array | int = 0,
        *,
        gamma: float,
        edge: bool = False,
        free: bool = False,
        time_first: bool = False,
        needs_successor: bool = False,
    ) -> None:
        self._view, self.episodes, self._anchors = view, episodes, anchors
        self._gamma, self._edge, self._free = gamma, edge, free
        self._needs_successor = needs_successor
        self._offsets = offsets = np.asarray(offsets)
        self._spread: Any = (..., None) if offsets.ndim else ...
        self._is_run = bool(
            offsets.ndim and not (edge or time_first) and (np.diff(offsets) == 1).all()
        )
        if time_first:
            self._offsets, self._spread = offsets[:, None], (slice(None), None)

    @cached_property
    def lengths(self) -> Array:
        return np.where(self.episodes == EMPTY, 0, self._view.lengths[self.episodes])

    @cached_property
    def _known(self) -> Array:
        """How many observations of each episode are true ones."""
        return np.where(self.episodes == EMPTY, 0, self._view.known_observations[self.episodes])

    def _within(self, counts: Array, shift: int = 0) -> Array:
        """Whether each time, plus `shift`, is below `counts` and not negative."""
        anchors = self._anchors + shift
        inside: Array = self._offsets < (counts - anchors)[self._spread]
        if self._offsets.min() + shift < 0:
            inside &= self._offsets >= -anchors[self._spread]
        return inside

    def _times(self, counts: Array, shift: int = 0) -> Array:
        times = (self._anchors + shift)[self._spread] + self._offsets
        return times.clip(0, (counts - 1)[self._spread]) if self._edge else times  # type: ignore[no-any-return]

    def _rows(self, firsts: Array, counts: Array, valid: Array, shift: int = 0) -> BatchRows:
        """For each batch, the rows in a column whose episodes begin at `firsts`."""
        firsts = firsts[self.episodes]
        if self._is_run:
            return _as_runs(firsts + self._anchors + (shift + self._offsets[0]), valid)
        rows: Array = firsts[self._spread] + self._times(counts, shift)
        return rows if self._edge or valid.all() else np.where(valid, rows, PADDING)

    @cached_property
    def mask(self) -> Array:
        return self._within(self.lengths)

    @cached_property
    def step(self) -> BatchRows:
        return self._rows(self._view.first_steps, self.lengths, self.mask)

    @cached_property
    def next_step_mask(self) -> Array:
        inside = self._within(self.lengths, 1)
        return inside if self._free else inside & self.mask

    @cached_property
    def next_step(self) -> BatchRows:
        return self._rows(self._view.first_steps, self.lengths, self.next_step_mask, 1)

    @cached_property
    def observation_mask(self) -> Array:
        return self._within(self._known) if self._free else self.mask

    @cached_property
    def observation(self) -> BatchRows:
        counts = self._known if self._free else self.lengths
        return self._rows(self._view.first_observations, counts, self.observation_mask)

    @cached_property
    def next_observation_mask(self) -> Array:
        inside = self._within(self._known, 1)
        return inside if self._free else inside & self.mask

    @cached_property
    def next_observation(self) -> BatchRows:
        # A step keeps its successor's row even where that only repeats the one before.
        valid = self.next_observation_mask if self._free else self.mask
        return self._rows(self._view.first_observations, self.lengths + 1, valid, 1)

    @cached_property
    def _is_last(self) -> Array:
        last = np.where(self.lengths, self.lengths - 1 - self._anchors, np.iinfo(np.int64).min)
        return self._offsets == last[self._spread]  # type: ignore[no-any-return]

    @cached_property
    def terminations(self) -> Array:
        return self._is_last & self._view.terminated[self.episodes][self._spread]  # type: ignore[no-any-return]

    @property
    def truncations(self) -> Array:
        return self._is_last & self._view.truncated[self.episodes][self._spread]  # type: ignore[no-any-return]

    @property
    def timesteps(self) -> Array:
        times = self._times(self.lengths)
        return times if self._edge else times * self.mask

    @property
    def discounts(self) -> Array:
        dtype = self._view.reader.gatherer("rewards").spec.dtype
        return (self._gamma * (self.mask & ~self.terminations)).astype(dtype)

    @property
    def returns_to_go(self) -> Array:
        return self._returns(1.0)

    @property
    def discounted_returns(self) -> Array:
        return self._returns(self._gamma)

    def _returns(self, gamma: float) -> Array:
        return self._view.returns_to_go(gamma)[self._own_rows]

    @property
    def _own_rows(self) -> Array:
        """Rows that count the view's steps alone."""
        rows: Array = self._view.own_starts[self.episodes][self._spread] + self._times(self.lengths)
        return rows if self._edge else np.where(self.mask, rows, PADDING)

    @cached_property
    def agents(self) -> "Steps":
        """For ticks of games: each agent's step, along a further axis."""
        return self._agents_at(self._own_rows)

    @cached_property
    def real_agents(self) -> "Steps":
        """As `agents`, but with nobody on the ticks that only repeat an edge."""
        if not self._edge:
            return self.agents
        return self._agents_at(np.where(self.mask, self._own_rows, PADDING))

    def _agents_at(self, rows: Array) -> "Steps":
        lineup = self._view.lineup
        episodes, times = (table[rows] for table in lineup.tables)
        if self._needs_successor:
            episodes = np.where(times < lineup.transition_counts[episodes], episodes, EMPTY)
        return Steps(lineup.view, episodes, times, gamma=self._gamma)

    @property
    def agent_numbers(self) -> Array:
        numbers = self._view.reader.agent_numbers[self._view.places[self.episodes]]
        return np.where(self.episodes == EMPTY, EMPTY, numbers)

    @cached_property
    def game(self) -> "Steps":
        """For an agent's steps: the moment of the game at each observation."""
        return self._game_at(self.observation)

    @cached_property
    def next_game(self) -> "Steps":
        return self._game_at(self.next_observation)

    def _game_at(self, observations: BatchRows) -> "Steps":
        rows = np.stack([row_numbers(batch) for batch in observations])
        ticks = self._view.reader.taker("ticks", self._view.places)(rows)
        episodes = np.where(rows == PADDING, EMPTY, self.episodes[self._spread])
        return Steps(self._view.games, episodes, ticks, gamma=self._gamma, free=True)


def _as_runs(starts: Array, valid: Array) -> list[Rows]:
    """Each batch's runs, from (M, B) first rows and an (M, B, L) mask."""
    size, length = valid[0].size, valid.shape[-1]
    padding = np.flatnonzero(~valid)
    bounds = padding.searchsorted(np.arange(len(starts) + 1) * size).tolist()
    batches = []
    for number, is_inside in enumerate((starts.min(axis=1) >= 0).tolist()):
        runs = Runs(
            starts[number], length, padding[bounds[number] : bounds[number + 1]] - number * size
        )
        batches.append(runs if is_inside else row_numbers(runs))  # a negative start would wrap
    return batches
