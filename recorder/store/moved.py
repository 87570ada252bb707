"""Runs of episodes within a larger table, into which sealing or compaction has put them."""

from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.columns import Column, Spec, take
from recorder.core.names import axis_of
from recorder.core.values import Array
from recorder.store.table import Table, row_starts


def find_run(episodes: Array, wanted: Array) -> int | None:
    """Where `wanted` stands in `episodes`. Both are of EPISODE_DTYPE."""
    is_first = episodes["counter"] == wanted["counter"][0]
    for first in np.flatnonzero(is_first).tolist():
        if episodes[first : first + len(wanted)].tobytes() == wanted.tobytes():
            return int(first)
    return None


def part_of(table: Table, name: str, first: int, count: int) -> Column:
    """The rows that `count` episodes, from `first` on, have in a column."""
    spec, values, present = table.column(name)
    start, stop = row_starts(table.episodes["length"], axis_of(name))[[first, first + count]]
    if present is None:
        return Column(spec, _Part(values, range(start, stop)))
    own, before = present[start:stop], int(np.count_nonzero(present[:start]))
    part = _Part(values, range(before, before + int(np.count_nonzero(own))))
    return Column(spec, part, None if own.all() else own)


class Excerpt:
    """A table of the episodes that another has from `first` up to `end`."""

    def __init__(self, table: Table, first: int, end: int) -> None:
        self._table, self._first = table, first
        self.episodes, self.agent = table.episodes[first:end], table.agent
        self._columns: dict[str, Column] = {}

    @cached_property
    def specs(self) -> dict[str, Spec]:
        specs = self._table.specs.items()
        return {name: spec for name, spec in specs if len(self.column(name).values)}

    def is_dense(self, name: str) -> bool:
        return self.column(name).present is None

    def extent(self, name: str) -> tuple[int, int]:
        spec, values, _ = self.column(name)
        size = (
            len(values) * spec.row_bytes if spec.encoding == "plain" else sum(map(len, values[:]))
        )
        return len(values), size

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = part_of(self._table, name, self._first, len(self.episodes))
        return self._columns[name]


def excerpts(table: Table, is_wanted: Array) -> list[Table]:
    """Tables of just the wanted episodes."""
    if is_wanted.all():
        return [table]
    runs = np.flatnonzero(np.diff(is_wanted, prepend=False, append=False)).reshape(-1, 2)
    return [Excerpt(table, first, end) for first, end in runs.tolist()]


class _Part:
    def __init__(self, values: Any, rows: range) -> None:
        self._values, self._rows = values, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: slice | Array) -> Any:
        if isinstance(index, slice):
            rows = self._rows[index]
            return self._values[rows.start : rows.stop]
        return take(self._values, index + self._rows.start)
