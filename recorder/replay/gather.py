"""The one gather behind every sampler: a column's rows, by their number in the whole snapshot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.columns import TEXT, Column, blank, common_spec, convert, decode, take
from recorder.core.compression import decompress_into
from recorder.core.indexing import groups, starts_of
from recorder.core.values import Array, object_array, read_only
from recorder.replay.joined import Joined, Rows, row_numbers
from recorder.replay.mapped import Mapped, can_stay_mapped
from recorder.replay.spares import Spares
from recorder.store.shard_rows import MissingShard, PlainRows
from recorder.store.table import Table

_COPY_BYTES = 1 << 21


class Gatherer:
    """Reads one column across all tables, in one spec. Rows on which it is absent are blank."""

    def __init__(self, name: str, tables: Sequence[Table], table_starts: Array) -> None:
        """`table_starts` is (tables+1,): each table's first row, then the number of rows."""
        self.name, self._tables, self._starts = name, tables, table_starts
        holders = [table for table in tables if name in table.specs]
        specs = {table.specs[name] for table in holders}
        if len(specs) > 1:
            specs = {common_spec([table.column(name) for table in holders])}
        (self.spec,) = specs
        sizes = zip(tables, np.diff(table_starts).tolist(), strict=True)
        self.is_dense = all(name in t.specs and t.is_dense(name) for t, rows in sizes if rows)
        self.rows = int(table_starts[-1])
        self._ranks: dict[int, Array] = {}
        self._spares = Spares()

    def slice(self, table: int, start: int, stop: int) -> Column | None:
        """Rows of one table, by their number in it. None if the column has none of them."""
        if self.name not in self._tables[table].specs:
            return None
        spec, values, present = self._tables[table].column(self.name)
        if present is not None:
            present = present[start:stop]
            start, stop = self._rank(table)[[start, stop]].tolist()
            if start == stop:
                return None
        return Column(self.spec, convert(spec, values[start:stop], self.spec), present)

    def _rank(self, table: int) -> Array:
        """For each row of a sparse column, and for its end, how many rows are present before."""
        if table not in self._ranks:
            present = self._tables[table].column(self.name).present
            assert present is not None
            self._ranks[table] = starts_of(present)
        return self._ranks[table]

    def copy_table(self, table: int, target: Array) -> None:
        """Decode one table's rows into their places in the (rows+1, ...) `target`."""
        first, end = self._starts[table : table + 2].tolist()
        step = _COPY_BYTES // max(self.spec.row_bytes, 1) + 1
        for start in range(0, end - first, step):
            stop = min(start + step, end - first)
            if (column := self.slice(table, start, stop)) is not None:
                rows = ... if column.present is None else column.present
                target[first + start : first + stop][rows] = self._decoded(column.values)

    def _decoded(self, values: Any) -> Array:
        if self.spec != TEXT:
            return decode(self.spec, values)
        # A mission stands on every row of its episode, and one string can serve them all.
        places: dict[bytes, int] = {}
        numbers = [places.setdefault(value, len(places)) for value in values]
        return decode(TEXT, list(places))[numbers]

    def take(self, rows: Rows) -> Array:
        """A new array of `rows.shape + spec.shape`, read from the tables."""
        numbers = row_numbers(rows)
        flat = numbers.ravel()
        if self.spec.encoding == "zstd":
            result = self._take_frames(flat)
        else:
            parts = [(places, self._decoded(values)) for places, values in self._read(flat)]
            if len(parts) == 1 and len(parts[0][1]) == len(flat):
                result = parts[0][1]
            else:
                result = blank(self.spec, len(flat))
                for places, values in parts:
                    result[places] = values
        return result.reshape(*numbers.shape, *self.spec.shape)

    def peek(self, start: int, stop: int) -> Array:
        """Rows up to `stop` or their table's end. They may be the file's own bytes."""
        table = int(self._starts.searchsorted(start, side="right")) - 1
        first, end = self._starts[table : table + 2].tolist()
        stop = min(stop, end)
        if self.is_dense:
            spec, values, _ = self._tables[table].column(self.name)
            if spec == self.spec and isinstance(values, PlainRows):
                rows = slice(start - first, stop - first)
                with suppress(MissingShard):
                    return read_only(values.view(rows)[rows])
        return self.take(np.arange(start, stop))

    @cached_property
    def mapped_taker(self) -> Callable[[Rows], Array]:
        """As `take`, but faster for a column that is too large to copy and can stay mapped."""
        if not (self.is_dense and can_stay_mapped(self.name, self.spec, self._tables)):
            return self.take
        return Mapped(self.name, self.spec, self._tables, self._starts).take

    def stored(self, rows: Array) -> Any:
        """The values on `rows`, which must all have one, as a Column holds them."""
        if self.spec.encoding == "plain":
            return self.take(rows)
        blobs = np.empty(len(rows), object)
        for places, values in self._read(rows):
            blobs[places] = object_array(values)
        return blobs.tolist()

    def _take_frames(self, rows: Array) -> Array:
        result = self._spares.empty((len(rows), *self.spec.shape), self.spec.dtype)
        filled: list[int] = []
        frames: list[bytes] = []
        for places, values in self._read(rows):
            filled += places.tolist()
            frames += values
        decompress_into(frames, result, filled)
        if len(filled) < len(rows):
            result[np.delete(np.arange(len(rows)), filled)] = 0
        return result

    def _read(self, rows: Array) -> Iterator[tuple[Array, Any]]:
        """Table by table: the places in `rows` that have a value, and those values."""
        all_places = np.arange(len(rows))
        if len(rows) > 1 and rows[0] >= 0 and rows[-1] - rows[0] == len(rows) - 1:
            table = int(self._starts.searchsorted(rows[0], side="right")) - 1
            first, end = self._starts[table : table + 2].tolist()
            if rows[-1] < end and (np.diff(rows) == 1).all():  # as in a pass over the dataset
                start = int(rows[0]) - first
                if (column := self.slice(table, start, start + len(rows))) is not None:
                    kept = ... if column.present is None else column.present
                    yield all_places[kept], column.values
                return
        labels = self._starts.searchsorted(rows, side="right")  # 0 for padding
        all_own = rows - self._starts[labels - 1]
        for label, where in groups(labels):
            if not label or self.name not in self._tables[label - 1].specs:
                continue
            places, own = all_places[where], all_own[where]
            spec, values, present = self._tables[label - 1].column(self.name)
            if present is not None:
                places, own = places[present[own]], self._rank(label - 1)[own[present[own]]]
            if len(places):
                yield places, convert(spec, take(values, own), self.spec)

    def presence(self, rows: Rows) -> Array:
        """Whether the column has a value on each of `rows`."""
        return self._presence.take(rows)

    @cached_property
    def _presence(self) -> Joined:
        found = np.zeros(self.rows + 1, bool)
        for table, start, stop in zip(self._tables, self._starts, self._starts[1:], strict=False):
            if self.name in table.specs:
                found[start:stop] = table.is_dense(self.name) or table.column(self.name).present
        return Joined(found, np.ones(0, bool))
