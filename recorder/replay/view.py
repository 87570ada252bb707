"""A view: some episodes of a snapshot, and the arrays by which samplers find their rows."""

from functools import cached_property
from multiprocessing import context
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.errors import ContractError, DatasetError
from recorder.core.indexing import ranges, starts_of
from recorder.core.values import Array, read_only
from recorder.replay.reader import Reader, open_reader


class View:
    """`places` is (E,): where each episode stands in the reader. The other arrays are (E,) too."""

    def __init__(self, reader: Reader, places: Array) -> None:
        self.reader, self.places = reader, places
        self._returns: dict[float, Array] = {}

    def __len__(self) -> int:
        return len(self.places)

    def per_episode(self, name: str) -> Array:
        return read_only(self.reader.episodes[name][self.places])

    def check_not_empty(self) -> None:
        if not len(self):
            raise ContractError(
                "There are no episodes to make batches of: the view is empty, and the dataset has "
                f"{len(self.reader.snapshot.order)}."
            )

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
        ids = self.per_episode("recording"), self.per_episode("counter")
        shared = self.reader.shareable() if is_spawning else None
        return _reload, (self.reader.snapshot.root, *ids, shared)


def _reload(path: Path, recordings: Array, counters: Array, shared: Any) -> View:
    """The episodes with these ids, wherever the dataset keeps them by now."""
    reader = open_reader(path)
    whole = View(reader, reader.snapshot.order)
    own_recordings, own_counters = whole.per_episode("recording"), whole.per_episode("counter")
    indices = np.empty(len(counters), np.intp)
    for recording in np.unique(recordings):
        wanted, held = recordings == recording, np.flatnonzero(own_recordings == recording)
        found = own_counters[held].searchsorted(counters[wanted])
        if found.max() >= len(held) or (own_counters[held[found]] != counters[wanted]).any():
            raise DatasetError(f"{path} no longer holds every episode of this snapshot.")
        indices[wanted] = held[found]
    if shared is not None:
        reader.adopt(*shared)
    return View(reader, whole.places[indices])
