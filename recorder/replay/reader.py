"""A snapshot's columns and episodes. Every view of one `load` shares a reader."""

import os
from functools import cached_property

import numpy as np

from recorder.core.episode import Episode
from recorder.core.indexing import starts_of
from recorder.core.names import Axis, axis_of
from recorder.core.values import Array
from recorder.replay.gather import Gatherer
from recorder.store.snapshot import Snapshot
from recorder.store.table import episode_id, row_starts


class Reader:
    """Episodes and rows are numbered across the snapshot's tables, laid end to end."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.episodes = snapshot, snapshot.episodes
        counts = np.array([len(table.episodes) for table in snapshot.tables], np.int64)
        self._table_starts = starts_of(counts)
        self._gatherers: dict[str, Gatherer] = {}
        self._joined: set[str] = set()
        self._join_budget = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4

    @cached_property
    def names(self) -> list[str]:
        """Every column of any table."""
        return list(dict.fromkeys(name for table in self.snapshot.tables for name in table.specs))

    @cached_property
    def step_starts(self) -> Array:
        """(P+1,) each episode's first step row, then the number of steps."""
        return row_starts(self.episodes["length"], "step")

    def first_rows(self, episodes: Array, axis: Axis) -> Array:
        if axis == "episode":
            return episodes
        steps: Array = self.step_starts[episodes]
        return steps if axis == "step" else steps + episodes

    def gatherer(self, name: str) -> Gatherer:
        if name not in self._gatherers:
            starts = self.first_rows(self._table_starts, axis_of(name))
            self._gatherers[name] = Gatherer(name, self.snapshot.tables, starts)
        return self._gatherers[name]

    def fast_gatherer(self, name: str) -> Gatherer:
        """A gatherer that joins its column in memory, if that is plain and within the budget."""
        gatherer = self.gatherer(name)
        spec, rows = gatherer.spec, gatherer.rows + 1
        size = rows * spec.row_bytes
        if spec.encoding == "plain" and name not in self._joined and size <= self._join_budget:
            is_joined = np.zeros(len(self.snapshot.tables), bool)
            gatherer.join_into(np.zeros((rows, *spec.shape), spec.dtype), is_joined)
            self._joined.add(name)
            self._join_budget -= size
        return gatherer

    @cached_property
    def terminations(self) -> Array:
        """(steps+1,), with a last row for padding."""
        return self._on_last_steps(self.episodes["terminated"])

    @cached_property
    def truncations(self) -> Array:
        return self._on_last_steps(self.episodes["truncated"] | ~self.episodes["terminated"])

    def _on_last_steps(self, flags: Array) -> Array:
        column = np.zeros(self.step_starts[-1] + 1, bool)
        column[self.step_starts[1:] - 1] = flags
        return column

    def episode(self, place: int) -> Episode:
        table = int(self._table_starts.searchsorted(place, side="right")) - 1
        first = int(self._table_starts[table])
        row = self.episodes[place].item()
        recording, counter, length, _, ordinal, env, terminated, truncated, has_final = row
        number, step = place - first, int(self.step_starts[place] - self.step_starts[first])
        spans = {
            "episode": (number, number + 1),
            "step": (step, step + length),
            "observation": (step + number, step + number + length + 1),
        }
        columns = {}
        for name in self.snapshot.tables[table].specs:
            if (column := self.gatherer(name).slice(table, *spans[axis_of(name)])) is not None:
                columns[name] = column
        identity = {"id": episode_id(recording, counter), "env_index": env, "ordinal": ordinal}
        return Episode.from_columns(columns, terminated, truncated, has_final, **identity)
