"""A view: some episodes of a snapshot, and the arrays by which samplers find their rows."""

from functools import cached_property
from multiprocessing import context
from typing import Any

import numpy as np

from recorder.core.errors import ContractError, DatasetError
from recorder.core.indexing import ranges, starts_of
from recorder.core.values import Array, read_only
from recorder.replay.games import Lineup
from recorder.replay.reader import ABSENT, Reader, open_reader
from recorder.store.table import GAME
from recorder.store.urls import Location


class View:
    """`places` is (E,): where each episode stands in the reader. The other arrays are (E,) too."""

    def __init__(self, reader: Reader, places: Array, joint: tuple[int, ...] | None = None) -> None:
        """In a view of games, `joint` has the keys of the agents in a batch. By default, all."""
        self.reader, self.places, self.joint = reader, places, joint
        self._returns: dict[float, Array] = {}

    def select(self, index: Any) -> "View":
        return View(self.reader, self.places[index], self.joint)

    @property
    def ids(self) -> tuple[Array, Array]:
        return self.per_episode("recording"), self.per_episode("counter")

    @cached_property
    def games(self) -> "View":
        """The game of each of an agent's episodes."""
        reader = self.reader.of((GAME,))
        return View(reader, reader.find(*self.ids))

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup(self, self.joint or tuple(self.reader.agent_names))

    def source(self, name: str) -> "View":
        """The view that holds a field's column: this one, its "games" or its "agents"."""
        return self if not name else self.games if name == "games" else self.lineup.view

    def __len__(self) -> int:
        return len(self.places)

    def per_episode(self, name: str) -> Array:
        snapshot, values = self.reader.snapshot, self.reader.episodes[name]
        is_all = self.places is snapshot.order and snapshot.is_in_order
        return read_only(values.copy() if is_all else values[self.places])

    def check_not_empty(self) -> None:
        if not len(self):
            raise ContractError(
                "There are no episodes to make batches of: the view is empty, and the dataset has "
                f"{len(self.reader.snapshot.order)}."
            )
        if not self.lengths.any():
            raise ContractError("There are no steps to make batches of: the agent never acted.")

    @cached_property
    def lengths(self) -> Array:
        return self.per_episode("length")

    @cached_property
    def terminated(self) -> Array:
        return self.per_episode("terminated")

    @cached_property
    def truncated(self) -> Array:
        """Interrupted episodes count as truncated."""
        return self.per_episode("truncated") | ~self.terminated

    @cached_property
    def has_final(self) -> Array:
        return self.per_episode("has_final_observation")

    @cached_property
    def known_observations(self) -> Array:
        return self.lengths + self.has_final

    @cached_property
    def first_steps(self) -> Array:
        return self.reader.first_rows(self.places, "step")

    @cached_property
    def first_observations(self) -> Array:
        return self.reader.first_rows(self.places, "observation")

    @cached_property
    def own_starts(self) -> Array:
        """Each episode's first step, counting the view's steps alone."""
        return starts_of(self.lengths)[:-1]

    def returns_to_go(self, gamma: float) -> Array:
        """(steps+1,) by `own_starts`, in the rewards' dtype, with a last row for padding."""
        if gamma not in self._returns:
            rewards = self.reader.taker("rewards", self.places)(
                ranges(self.first_steps, self.lengths)
            )
            sums = np.append(rewards.astype(np.float64), 0)
            later = ranges(self.lengths - 1, self.lengths, step=-1)
            # Each pass doubles how far the sums reach. Differences of one running total would be
            # quicker, but would let one episode's NaN or size spoil the others.
            reach = 1
            while reach < self.lengths.max():
                rows = np.flatnonzero(later >= reach)
                sums[rows] += gamma**reach * sums[rows + reach]
                reach *= 2
            self._returns[gamma] = sums.astype(rewards.dtype)
        return self._returns[gamma]

    def __reduce__(self) -> tuple[Any, ...]:
        is_spawning = context.get_spawning_popen() is not None
        reader = self.reader
        shared = reader.shareable() if is_spawning else []
        ids = *self.ids, reader.agent_numbers[self.places]
        # Agents who first appear later must not join these batches.
        joint = self.joint or (tuple(reader.agent_names) if reader.has_games else None)
        return _reload, (reader.snapshot.root, reader.keys, joint, ids, shared)


def _reload(
    path: Location, keys: tuple[int, ...], joint: Any, ids: tuple[Array, ...], shared: list[Any]
) -> View:
    """The episodes with these ids, wherever the dataset keeps them by now."""
    recordings, counters, agent_numbers = ids
    reader, places = open_reader(path), np.full(len(counters), ABSENT)
    if set(keys) <= reader.snapshot.tables.keys():
        reader = reader.of(keys)
        for number in range(len(keys)):
            own = agent_numbers == number
            places[own] = reader.find(recordings[own], counters[own], number)
    if (places == ABSENT).any():
        raise DatasetError(f"{path} no longer holds every episode of this snapshot.")
    reader.adopt(shared)
    return View(reader, places, joint)
