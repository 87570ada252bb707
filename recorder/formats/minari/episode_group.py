"""Writing one episode's HDF5 group, on identifiers: h5py's objects would take most of the time."""

from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5s, h5t

from recorder.core.values import Array


@lru_cache(maxsize=64)
def _type(dtype: np.dtype[Any]) -> Any:
    return h5t.py_create(dtype, logical=True)


@lru_cache(maxsize=1024)
def _extent(shape: tuple[int, ...]) -> Any:
    return h5s.create_simple(shape)


class EpisodeGroup:
    def __init__(self, file: h5py.File, number: int) -> None:
        self._id = h5g.create(file.id, b"episode_%d" % number)
        self._groups = {"": self._id}

    def group(self, path: str) -> Any:
        if path not in self._groups:
            parent, _, name = path.rpartition("/")
            self._groups[path] = h5g.create(self.group(parent), name.encode())
        return self._groups[path]

    def add(self, path: str, rows: Array) -> None:
        """Numbers, or objects that are all str."""
        if rows.dtype == object:
            self.reserve(path, rows.shape, rows.dtype)[:] = rows
            return
        parent, _, name = path.rpartition("/")
        kind = _type(rows.dtype)
        dataset = h5d.create(self.group(parent), name.encode(), kind, _extent(rows.shape))
        dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(rows), kind)

    def reserve(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> h5py.Dataset:
        """A leaf to be filled in slices."""
        parent, _, name = path.rpartition("/")
        stored = h5py.string_dtype() if dtype.kind == "O" else dtype
        return h5py.Group(self.group(parent)).create_dataset(name, shape, stored)

    def set(self, name: str, value: Any) -> None:
        """An attribute: numbers, text, or a list of texts."""
        array = np.asarray(value, order="C")
        if array.dtype.kind == "U":
            h5py.Group(self._id).attrs.create(name, value, dtype=h5py.string_dtype())
        else:
            kind = _type(array.dtype)
            h5a.create(self._id, name.encode(), kind, _extent(array.shape)).write(array, kind)
