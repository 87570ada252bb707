"""Finding a table's rows in the larger table into which compaction has put it, whole."""

from typing import Any

import numpy as np

from recorder.core.columns import Column, take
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
