"""A column's values in a shard, verified and copied when they are indexed."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recorder.core.columns import Spec
from recorder.core.errors import DamageError, damaged
from recorder.core.values import Array

if TYPE_CHECKING:
    from recorder.store.shard import Shard


class MissingShard(DamageError):
    """A shard's file is gone. That is no damage if compaction has moved its episodes."""


class PlainRows:
    """A contiguous array in a shard. Indexing it gives a verified copy."""

    def __init__(self, shard: "Shard", spec: Spec, offset: int, count: int, name: str = "") -> None:
        """`name` is the column's, unless these are only its spans or its presence."""
        self._name = name
        self._shard, self._spec, self._offset, self._count = shard, spec, offset, count
        self._row_bytes = spec.row_bytes
        self._end = offset + count * self._row_bytes
        if type(self._end) is not int or not 0 <= offset <= self._end <= shard.size:
            raise ValueError("a column lies outside the shard")
        self._is_checked = offset == self._end

    def __len__(self) -> int:
        return self._count

    def _span(self, index: slice | Array) -> range | None:
        """The rows from first to last, unless `index` is too thinly spread to check them all."""
        if isinstance(index, slice):
            return range(*index.indices(self._count))
        span = range(int(index.min(initial=self._count)), int(index.max(initial=0)) + 1)
        return span if len(span) <= 4 * len(index) else None

    def view(self, index: slice | Array) -> Array:
        """The whole array, mapped, of which only the rows at `index` may be used."""
        if not self._is_checked:
            rows = self._span(index)
            if rows is None:
                starts, size = np.asarray(index) * self._row_bytes, self._row_bytes
            else:
                starts, size = np.array([rows.start * self._row_bytes]), len(rows) * self._row_bytes
            self._shard.check(starts + self._offset, starts + (self._offset + size))
            self._is_checked = self._shard.is_checked(self._offset, self._end)
        _, dtype, shape = self._spec
        return np.ndarray((self._count, *shape), dtype, self._shard.data(), self._offset)

    def __getitem__(self, index: slice | Array) -> Array:
        try:
            array = self.view(index)
        except MissingShard:
            if not self._name:
                raise
            return self._shard.moved_column(self._name).values[index]  # type: ignore[no-any-return]
        return array[index].copy() if isinstance(index, slice) else array.take(index, axis=0)


class PackedRows:
    """Byte strings in a shard, found through a (start, size) pair each."""

    def __init__(self, shard: "Shard", offset: int, spans: PlainRows, name: str) -> None:
        self._shard, self._offset, self._spans, self._name = shard, offset, spans, name
        self._is_checked = False

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def _bounds(self) -> tuple[Array, Array, int, int]:
        """Each row's first byte and end in the file, and those of the whole column."""
        spans = self._spans[:]
        starts = spans[:, 0] + self._offset
        ends = starts + spans[:, 1]
        size, most = self._shard.size, max(spans.max(), ends.max(), spans[:, 1].sum())
        # Rows that overlapped would let a small file fill the memory.
        if spans.min() < 0 or most > size:
            raise damaged(self._shard.commit.path, f"{self._name} lies outside the shard")
        return starts, ends, int(starts.min()), int(ends.max())

    def __getitem__(self, index: slice | Array) -> list[bytes]:
        try:
            return self._read(index)
        except MissingShard:
            return self._shard.moved_column(self._name).values[index]  # type: ignore[no-any-return]

    def _read(self, index: slice | Array) -> list[bytes]:
        all_starts, all_ends, first, last = self._bounds
        starts, ends = all_starts[index], all_ends[index]
        if not self._is_checked:
            self._shard.check(starts, ends)
            self._is_checked = self._shard.is_checked(first, last)
        data = self._shard.data()
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
