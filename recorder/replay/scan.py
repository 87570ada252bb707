"""Passing once over a whole view, in bounded memory."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from recorder.core.columns import Column
from recorder.core.indexing import ranges, run_starts, starts_of
from recorder.core.names import axis_of
from recorder.core.values import Array
from recorder.replay.gather import Gatherer
from recorder.replay.view import View
from recorder.store.shard import release_maps
from recorder.store.table import row_counts

if TYPE_CHECKING:
    from recorder.replay.dataset import Dataset

LOT_BYTES = 1 << 25
_LOT_ROWS = 1 << 19


def lot_bounds(lengths: Array, row_bytes: float, most_bytes: int = LOT_BYTES) -> list[slice]:
    """Runs of episodes that come to about `most_bytes`, or to one longer episode."""
    most_rows = min(max(int(most_bytes // max(row_bytes, 1)), 1), _LOT_ROWS)
    firsts = run_starts(starts_of(lengths + 1)[:-1] // most_rows)
    return [slice(*pair) for pair in pairwise([*firsts.tolist(), len(lengths)])]


def lots(dataset: "Dataset", most_bytes: int = LOT_BYTES) -> Iterator["Dataset"]:
    """The dataset as consecutive views, each about `most_bytes` when decoded.

    One episode may be larger than that, so read large leaves through `LeafRows.chunks`.
    """
    raw_bytes = sum(leaf.raw_bytes for leaf in dataset.leaves.values())
    row_bytes = raw_bytes / max(int(dataset._reader.step_starts[-1]), 1)
    for bounds in lot_bounds(dataset.lengths, row_bytes, most_bytes):
        yield dataset[bounds]
        release_maps()


class LeafRows:
    """One column of a view's episodes, laid end to end, and read only when it is sliced.

    Observations and infos have T+1 rows an episode, `starts/...` one, and the others T. Rows are
    numbers, or objects for text and JSON, and are blank where the column is absent.

    Attributes:
        starts: (E+1,) each episode's first row, then the number of rows.
    """

    def __init__(self, view: View, name: str) -> None:
        axis = axis_of(name)
        self.name, self._gatherer = name, view.reader.gatherer(name)
        self.spec = self._gatherer.spec
        self.starts = starts_of(row_counts(view.lengths, axis))
        self.dtype, self.shape = self.spec.dtype, (int(self.starts[-1]), *self.spec.shape)
        self._shifts = view.reader.first_rows(view.places, axis) - self.starts[:-1]

    def __len__(self) -> int:
        return self.shape[0]

    def _numbers(self, rows: slice | Array) -> Array:
        """The snapshot's numbers for these rows."""
        if not isinstance(rows, slice):
            numbers: Array = rows + self._shifts[self.starts.searchsorted(rows, side="right") - 1]
            return numbers
        start, stop, _ = rows.indices(len(self))
        first, end = self.starts.searchsorted([start + 1, stop]).tolist()
        bounds = self.starts[first - 1 : end + 1].clip(start, stop)
        return ranges(bounds[:-1] + self._shifts[first - 1 : end], np.diff(bounds))

    def __getitem__(self, rows: slice | Array) -> Array:
        return self._gatherer.take(self._numbers(rows))

    def stored_rows(self, rows: Array) -> Any:
        """These rows, which must all have a value, as a Column holds them."""
        return self._gatherer.stored(self._numbers(rows))

    def present(self, rows: slice | Array = slice(None)) -> Array | None:
        """Whether each of `rows` has a value. None if all do."""
        if self._gatherer.is_dense:
            return None
        found = self._gatherer.presence(self._numbers(rows))
        return None if found.all() else found

    def chunks(self, most_bytes: int = LOT_BYTES) -> Iterator[tuple[slice, Array]]:
        """Consecutive rows, and their values."""
        step = min(most_bytes // max(self.spec.row_bytes, 1) + 1, _LOT_ROWS)
        for start in range(0, len(self), step):
            rows = slice(start, min(start + step, len(self)))
            yield rows, self[rows]
            release_maps()

    def peeks(self, most_bytes: int) -> Iterator[tuple[slice, Array]]:
        """As `chunks`, but read-only, and with no copy where the episodes lie side by side."""
        step = most_bytes // max(self.spec.row_bytes, 1) + 1
        if self.spec.encoding != "plain" or (self._shifts != self._shifts[:1]).any():
            yield from self.chunks(most_bytes if self.spec.is_array else most_bytes // 256)
            return
        start = 0
        while start < len(self):
            shift = int(self._shifts[0])
            values = self._gatherer.peek(start + shift, min(start + step, len(self)) + shift)
            yield slice(start, start + len(values)), values
            start += len(values)
            release_maps()

    def stored(self) -> Column:
        """The column as it is stored, so that frames move without being decoded."""
        numbers, present = self._numbers(slice(None)), self.present()
        kept = numbers if present is None else numbers[present]
        return Column(self.spec, _StoredRows(self._gatherer, kept), present)


class _StoredRows:
    def __init__(self, gatherer: Gatherer, numbers: Array) -> None:
        self._gatherer, self._numbers = gatherer, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, rows: slice) -> Any:
        values = self._gatherer.stored(self._numbers[rows])
        release_maps()
        return values


def leaf_rows(dataset: "Dataset") -> dict[str, LeafRows]:
    """Every column of the dataset, `starts/...` too, by name."""
    return {name: LeafRows(dataset._view, name) for name in dataset._reader.names}
