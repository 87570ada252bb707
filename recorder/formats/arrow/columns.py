"""Reading leaves out of a lot's columns, and putting them together as the sink takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recorder.core.names import root_of
from recorder.core.values import Array, Tree, object_array, to_json
from recorder.formats.arrow.arrays import to_cells
from recorder.formats.arrow.description import Origin
from recorder.formats.arrow.frames import Counter
from recorder.formats.sink import Named, Sparse
from recorder.formats.transitions import Cells


class ColumnReader:
    """`counters` has the columns that hold tickets."""

    def __init__(self, origins: Mapping[str, Origin], counters: Mapping[str, Counter]) -> None:
        self._origins, self._counters = origins, counters

    def cells(self, table: pa.Table, columns: str | list[str]) -> Cells:
        if isinstance(columns, list):
            return _vector(columns, [to_cells(table[name]) for name in columns])
        cells = to_cells(table[columns])
        if columns in self._counters:
            return cells if cells.mask.any() else Cells(np.zeros((len(table), 3)), cells.present)
        return self._origins[columns].restore(cells) if columns in self._origins else cells

    def _counter(self, columns: str | list[str]) -> Counter | None:
        return self._counters.get(columns) if isinstance(columns, str) else None

    def differ(self, columns: str | list[str], one: Array, other: Array) -> Array:
        """(n,) which rows differ. Floats are compared at the lower precision of the two."""
        if self._counter(columns):
            one, other = one[:, 0], other[:, 0]
        if object in (one.dtype, other.dtype):
            return np.fromiter(map(_objects_differ, one, other), bool, len(one))
        if one.shape != other.shape:
            raise ValueError(
                f"{columns} has shape {one.shape[1:]}, but its successor has {other.shape[1:]}"
            )
        if one.dtype.kind == other.dtype.kind == "f":
            narrow = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
            one, other = one.astype(narrow, copy=False), other.astype(narrow, copy=False)
        unequal = one != other
        if not unequal.any():
            return np.zeros(len(one), bool)
        unequal &= (one == one) | (other == other)
        return np.asarray(unequal.reshape(len(one), -1).any(axis=1))

    def leaf(self, columns: str | list[str], cells: Cells) -> Any:
        """A leaf for the sink: an array, or frames that are yet to be fetched."""
        values = cells.values if cells.present is None else cells.values[cells.present]
        rows = counter.rows(values) if (counter := self._counter(columns)) else values
        return rows if cells.present is None else Sparse(rows, cells.present)


def _vector(names: list[str], parts: list[Cells]) -> Cells:
    """A row is absent if all its numbers are. One float that is null is NaN."""
    present = np.logical_or.reduce([part.mask for part in parts])
    vector = np.stack([part.values for part in parts], axis=1)
    for place, (name, part) in enumerate(zip(names, parts, strict=True)):
        if (vector[:, place].astype(part.values.dtype) != part.values).any(
            where=part.values == part.values
        ):
            raise ValueError(f"column {name} has integers too large to share a vector with floats")
        if (holes := present & ~part.mask).any():
            if vector.dtype.kind != "f":
                raise ValueError(f"column {name} is empty on some rows")
            vector[holes, place] = np.nan
    return Cells(vector).where(present)


def _objects_differ(one: Any, other: Any) -> bool:
    if type(one) is str and type(other) is str:
        return one != other
    one, other = (own.tolist() if isinstance(own, np.ndarray) else own for own in (one, other))
    return to_json(one) != to_json(other)


def with_finals(own: Cells, finals: Cells, ends: Array) -> Cells:
    """(N+E, ...) from N rows and E final ones, which go before the rows at `ends`."""
    order = np.insert(np.arange(len(own.values)), ends, len(own.values) + np.arange(len(ends)))
    parts = [own.values, finals.values]
    if not finals.mask.any():
        parts[1] = own.values[ends - 1]
    elif not own.mask.any():
        parts[0] = finals.values[np.zeros(len(own.values), int)]
    if parts[0].shape[1:] != parts[1].shape[1:]:
        parts = list(map(object_array, parts))
    present = np.concatenate([own.mask, finals.mask])[order]
    return Cells(np.concatenate(parts).take(order, axis=0)).where(present)


def trees(leaves: Mapping[str, Any]) -> dict[str, Tree]:
    """By root."""
    roots = dict.fromkeys(map(root_of, leaves))
    return {
        root: Named((n, own) for n, own in leaves.items() if root_of(n) == root) for root in roots
    }
