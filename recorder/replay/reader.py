"""A snapshot's columns and episodes. Every view of one `load` shares a reader."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.columns import blank
from recorder.core.episode import Episode
from recorder.core.errors import DatasetError
from recorder.core.indexing import starts_of
from recorder.core.names import Axis, axis_of
from recorder.core.values import Array
from recorder.replay.gather import Gatherer
from recorder.replay.joined import Joined, Rows
from recorder.store.snapshot import Snapshot
from recorder.store.table import episode_id, row_starts


class Reader:
    """Episodes and rows are numbered across the snapshot's tables, laid end to end."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.episodes = snapshot, snapshot.episodes
        counts = np.array([len(table.episodes) for table in snapshot.tables], np.int64)
        self._table_starts = starts_of(counts)
        self._gatherers: dict[str, Gatherer] = {}
        self._joined: dict[str, Joined] = {}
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

    def taker(self, name: str, places: Array) -> Callable[[Rows], Array]:
        """The fastest way to take rows of these episodes from a column.

        Within a memory budget, arrays and text are joined across tables first, so that a batch
        costs the same however many shards there are.
        """
        gatherer = self.gatherer(name)
        spec, rows = gatherer.spec, gatherer.rows + 1
        joined = self._joined.get(name)
        if joined is not None and places.max() < len(joined.filled) and joined.filled[places].all():
            return joined.take
        if joined is None or len(joined.array) != rows:
            if spec.encoding not in ("plain", "text") or rows * spec.row_bytes > self._join_budget:
                return gatherer.take
            self._join_budget -= rows * spec.row_bytes
            joined = self._joined[name] = Joined(
                blank(spec, rows), np.zeros(len(self.episodes), bool)
            )
        missing = places[~joined.filled[places]]
        for table in np.unique(self._table_starts.searchsorted(missing, side="right") - 1).tolist():
            gatherer.copy_table(table, joined.array)
            joined.filled[self._table_starts[table] : self._table_starts[table + 1]] = True
        return joined.take

    def shareable(self) -> tuple[int, int, dict[str, Joined]]:
        """What `adopt` needs, in another process, to use the columns that are joined here."""
        columns = {name: joined for name, joined in self._joined.items() if joined.can_be_shared}
        return len(self.episodes), self._fingerprint(len(self.episodes)), columns

    def adopt(self, count: int, fingerprint: int, columns: dict[str, Joined]) -> None:
        # Rows keep their numbers unless episodes have been added in front of others since.
        if self._fingerprint(count) == fingerprint:
            self._joined.update(columns)

    def _fingerprint(self, count: int) -> int:
        return xxh3_64_intdigest(self.episodes[:count].view(np.uint8).data)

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


def open_reader(path: str | os.PathLike[str]) -> Reader:
    try:
        return Reader(Snapshot(Path(path).expanduser().absolute()))
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error}") from error
