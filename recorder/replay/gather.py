"""The one gather behind every sampler: a column's rows, by their number in the whole snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recorder.core.columns import Column, Spec, blank, common_spec, convert, decode, take
from recorder.core.compression import decompress_into
from recorder.core.indexing import groups
from recorder.core.values import Array
from recorder.store.table import Table

PADDING = -1
"""The row number that gives zeros."""

_JOIN_BYTES = 1 << 24


class Gatherer:
    """Reads one column across all tables, in one spec. Rows on which it is absent are blank."""

    def __init__(self, name: str, tables: Sequence[Table], table_starts: Array) -> None:
        """`table_starts` is (tables+1,): each table's first row, then the number of rows."""
        self.name, self._tables, self._starts = name, tables, table_starts
        holders = [table for table in tables if name in table.specs]
        specs = {table.specs[name] for table in holders}
        self.spec: Spec = (
            specs.pop() if len(specs) == 1 else common_spec([t.column(name) for t in holders])
        )
        self.is_dense = len(holders) == len(tables) and all(t.is_dense(name) for t in holders)
        self.rows = int(table_starts[-1])
        self._ranks: dict[int, Array] = {}
        self._joined: Array | None = None
        self._is_joined = np.zeros(0, bool)
        self._is_complete = False

    def slice(self, table: int, start: int, stop: int) -> Column | None:
        """Rows of one table, by their number in it. None if the column has none of them."""
        if self.name not in self._tables[table].specs:
            return None
        spec, values, present = self._tables[table].column(self.name)
        if present is not None:
            present = present[start:stop]
            count = int(np.count_nonzero(present))
            if not count:
                return None
            start = int(self._rank(table)[start + present.argmax()])
            stop = start + count
        rows = values[start:stop]
        return Column(self.spec, convert(spec, rows, self.spec), present)

    def _rank(self, table: int) -> Array:
        """For each row of a sparse column, its place among the rows that are present."""
        if table not in self._ranks:
            self._ranks[table] = np.cumsum(self._tables[table].column(self.name).present) - 1  # type: ignore[arg-type]
        return self._ranks[table]

    def join_into(self, array: Array, is_joined: Array) -> None:
        """Serve rows from `array`, (rows+1, ...) zeros, copying tables in as they are touched.

        One `take` then serves a batch however many shards there are, and the last row pads it.
        """
        self._joined, self._is_joined = array, is_joined

    def take(self, rows: Array) -> Array:
        """A new array of `rows.shape + spec.shape`."""
        if self._joined is None:
            return self._take_from_tables(rows)
        if not self._is_complete:
            self._join_tables_of(rows)
        return self._joined.take(rows, axis=0)

    def _tables_of(self, rows: Array) -> Array:
        """Each row's table, counted from 1, with 0 for padding."""
        return self._starts.searchsorted(rows, side="right")

    def _join_tables_of(self, rows: Array) -> None:
        assert self._joined is not None
        touched = np.bincount(self._tables_of(rows.ravel()), minlength=len(self._tables) + 1)[1:]
        for table in np.flatnonzero((touched > 0) & ~self._is_joined).tolist():
            first, end = self._starts[table : table + 2].tolist()
            step = max(_JOIN_BYTES // max(self.spec.row_bytes, 1), 1)
            for start in range(0, end - first, step):
                stop = min(start + step, end - first)
                if (column := self.slice(table, start, stop)) is not None:
                    target = self._joined[first + start : first + stop]
                    target[... if column.present is None else column.present] = column.values
            self._is_joined[table] = True
        self._is_complete = bool(self._is_joined.all())

    def _take_from_tables(self, rows: Array) -> Array:
        flat = rows.ravel()
        result = blank(self.spec, len(flat))
        for table, places, own_rows in self._by_table(flat):
            spec, values, present = self._tables[table].column(self.name)
            if present is not None:
                has = present[own_rows]
                places, own_rows = places[has], self._rank(table)[own_rows[has]]
            if len(places):
                self._decode_into(result, places, convert(spec, take(values, own_rows), self.spec))
        return result.reshape(*rows.shape, *self.spec.shape)

    def _decode_into(self, result: Array, places: Array, values: Any) -> None:
        if self.spec.encoding == "zstd":
            decompress_into(values, map(result.__getitem__, places.tolist()))
        else:
            result[places] = decode(self.spec, values)

    def _by_table(self, rows: Array) -> "list[tuple[int, Array, Array]]":
        """Each table that has the column, the places of its rows in `rows`, and those rows."""
        places = np.arange(len(rows))
        return [
            (label - 1, places[where], rows[where] - self._starts[label - 1])
            for label, where in groups(self._tables_of(rows))
            if label and self.name in self._tables[label - 1].specs
        ]

    def presence(self, rows: Array) -> Array:
        """Whether the column has a value on each of `rows`."""
        found = np.zeros(rows.size, bool)
        for table, places, own_rows in self._by_table(rows.ravel()):
            present = self._tables[table].column(self.name).present
            found[places] = True if present is None else present[own_rows]
        return found.reshape(rows.shape)
