"""Arrays that are read only when they are sliced, and ways to combine them."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder.core.indexing import starts_of
from recorder.core.values import Array, to_json

_SLICE_BYTES = 1 << 22


@dataclass(frozen=True)
class Rows:
    """`read(start, stop)` gives those rows: numbers, or objects for text and JSON.

    `nbytes` is the memory that is held until they are read.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]
    nbytes: int = 0

    @staticmethod
    def of(array: Array) -> "Rows":
        return Rows(array.shape, array.dtype, lambda start, stop: array[start:stop], array.nbytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.read(start, stop)

    @property
    def row_bytes(self) -> int:
        """For objects, an estimate from the first rows."""
        size = self.dtype.itemsize
        if self.dtype == object:
            size += max(map(sys.getsizeof, self[:16].flat), default=0)
        return max(size * math.prod(self.shape[1:]), 1)

    def slices(self) -> Iterator[slice]:
        """Consecutive runs of rows, each small enough to read."""
        step = _SLICE_BYTES // self.row_bytes + 1
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def window(self, start: int, stop: int) -> "Rows":
        return self._like(stop - start, lambda a, b: self.read(start + a, start + b))

    def mapped(self, change: Callable[[Array], Array]) -> "Rows":
        """With `change` applied to whatever is read. It must keep the number of rows."""
        empty = change(self[:0])
        shape = len(self), *empty.shape[1:]
        return Rows(shape, empty.dtype, lambda start, stop: change(self.read(start, stop)))

    def picked(self, numbers: Array) -> "Rows":
        """The rows with these ascending numbers."""

        def read(start: int, stop: int) -> Array:
            wanted, reach = numbers[start:stop], _SLICE_BYTES // self.row_bytes + 1
            runs = np.split(wanted, np.flatnonzero(np.diff(wanted // reach)) + 1)
            parts = [self.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
            return np.concatenate(parts)

        return self._like(len(numbers), read)

    def with_finals(self, lengths: Array, finals: Array) -> "Rows":
        """(N+E, ...): each episode's rows, and then its row of `finals`."""
        places = starts_of(lengths + 1)[1:] - 1

        def read(start: int, stop: int) -> Array:
            first, last = places.searchsorted([start, stop]).tolist()
            steps = self[start - first : stop - last]
            if not len(steps):
                return finals[first:last]
            # Each place is filled twice, since `take` is far quicker than a masked assignment.
            is_step = np.ones(stop - start, bool)
            is_step[places[first:last] - start] = False
            rows: Array = steps.take(np.cumsum(is_step) - 1, axis=0, mode="clip")
            rows[places[first:last] - start] = finals[first:last]
            return rows

        return self._like(len(self) + len(lengths), read)

    def _like(self, count: int, read: Callable[[int, int], Array]) -> "Rows":
        return Rows((count, *self.shape[1:]), self.dtype, read, self.nbytes)


def joined(name: str, parts: Sequence[Rows]) -> Rows:
    """The parts laid end to end."""
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) > 1:
        raise ValueError(f"the rows of {name} differ in shape: {sorted(shapes)}")
    starts = starts_of(np.array([len(part) for part in parts]))
    dtype = np.result_type(*{part.dtype for part in parts})

    def read(start: int, stop: int) -> Array:
        first, end = starts.searchsorted([start + 1, stop]).tolist()
        pieces = zip(parts[first - 1 : end], starts[first - 1 : end].tolist(), strict=True)
        own = [part[max(start - at, 0) : stop - at] for part, at in pieces]
        return np.concatenate(own, dtype=dtype) if own[1:] else np.asarray(own[0], dtype)

    return Rows((int(starts[-1]), *shapes.pop()), dtype, read, sum(part.nbytes for part in parts))


def differing(one: Rows, other: Rows) -> Array:
    """The numbers of the rows that are not the same in both. NaN equals NaN."""
    found = [np.empty(0, np.int64)]
    for rows in one.slices():
        a, b = (side[rows].reshape(rows.stop - rows.start, -1) for side in (one, other))
        if a.dtype == object:  # whose items may be arrays
            unequal = np.array([not all(map(_same, x, y)) for x, y in zip(a, b, strict=True)])
            suspects = np.flatnonzero(unequal)
        else:
            suspects = np.flatnonzero(a != b) // max(a.shape[1], 1)
            suspects = suspects[np.diff(suspects, prepend=-1) > 0]
            a, b = a[suspects], b[suspects]
            suspects = suspects[((a != b) & ((a == a) | (b == b))).any(axis=1)]
        found.append(suspects + rows.start)
    return np.concatenate(found)


def _same(one: Any, other: Any) -> bool:
    return one == other if isinstance(one, str) else to_json(one) == to_json(other)


def set_rows(name: str, flags: Rows) -> Array:
    """The numbers of the rows at which a column of flags is set."""
    if math.prod(flags.shape[1:]) != 1:
        raise ValueError(f"{name} must have one flag a row, but has shape {flags.shape}")
    found = [np.empty(0, np.int64)]
    for rows in flags.slices():
        values = flags[rows].ravel()
        where = np.flatnonzero(values)
        if len(odd := where[values[where] != 1]):
            row, value = rows.start + odd[0], values[odd[0]]
            raise ValueError(f"{name} must hold 0 or 1, but row {row} is {value!s:.40}")
        found.append(where + rows.start)
    return np.concatenate(found)
