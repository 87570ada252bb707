"""Large cells, such as camera frames. They wait on disk, and a table holds only their tickets."""

import io
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image
from xxhash import xxh3_64_intdigest

from recorder.core.columns import array_spec, decode, fit
from recorder.core.compression import compress
from recorder.core.values import Array
from recorder.formats.arrow.arrays import to_arrow, to_cells
from recorder.formats.rows import Rows
from recorder.formats.transitions import Cells

_PICTURE_SIGNS = (b"\x89PNG\r\n", b"\xff\xd8\xff")


class Counter(NamedTuple):
    """Where tickets are exchanged: `fetch` gives (n, *shape) of `dtype` for (n, k) tickets."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fetch: Callable[[Array], Array]

    def rows(self, tickets: Array) -> Rows:
        shape = len(tickets), *self.shape
        return Rows(shape, self.dtype, lambda start, stop: self.fetch(tickets[start:stop]))


class Depot:
    """Keeps the cells of a column of pictures or large arrays, which all have one shape.

    A ticket is a hash of the cell, and then its offset and size in `file`.
    """

    def __init__(self, name: str, first: Array, is_picture: bool, file: IO[bytes]) -> None:
        self._name, self._is_picture, self._file = name, is_picture, file
        self._spec = array_spec(first.dtype, first.shape)._replace(encoding="zstd")
        self.counter = Counter(first.dtype, first.shape, self._fetch)

    @staticmethod
    def for_column(name: str, sample: pa.Array, file: IO[bytes]) -> "Depot | None":
        """None if the column's cells are small."""
        values = to_cells(sample.drop_null()).values
        if not len(values):
            return None
        if isinstance(values[0], bytes) and values[0].startswith(_PICTURE_SIGNS):
            return Depot(name, _picture(values[0]), True, file)
        if values.dtype != object and array_spec(values.dtype, values.shape[1:]).encoding == "zstd":
            return Depot(name, values[0], False, file)
        return None

    def deposit(self, column: pa.Array) -> pa.Array:
        present = column.is_valid().to_numpy(zero_copy_only=False)
        tickets = np.zeros((len(column), 3), np.uint64)
        for row, blob in zip(np.flatnonzero(present), self._blobs(column), strict=True):
            tickets[row] = xxh3_64_intdigest(blob), self._file.tell(), self._file.write(blob)
        self._file.flush()
        return to_arrow(Cells(tickets, present))

    def _blobs(self, column: pa.Array) -> Iterator[bytes]:
        for cell in to_cells(column.drop_null()).values:
            yield cell if self._is_picture else compress(self._checked(np.asarray(cell)))

    def _checked(self, cell: Array) -> Array:
        _, dtype, shape = self._spec
        if cell.shape != shape or (cell := fit(cell, dtype)).dtype != dtype:
            raise ValueError(
                f"column {self._name} begins with {dtype} of shape {shape}, but goes on with "
                f"{cell.dtype} of shape {cell.shape}"
            )
        return cell

    def _fetch(self, tickets: Array) -> Array:
        blobs = [os.pread(self._file.fileno(), size, at) for _, at, size in tickets.tolist()]
        if not self._is_picture:
            return decode(self._spec, blobs)
        rows = np.empty((len(blobs), *self._spec.shape), self._spec.dtype)
        for row, blob in enumerate(blobs):
            rows[row] = self._checked(_picture(blob))
        return rows


def _picture(blob: bytes) -> Array:
    try:
        with Image.open(io.BytesIO(blob), formats=("PNG", "JPEG")) as picture:
            return np.asarray(picture.convert("RGB") if picture.mode == "P" else picture)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("one of its pictures is damaged, or is neither PNG nor JPEG") from error
