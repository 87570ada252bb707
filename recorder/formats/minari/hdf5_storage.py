"""The episodes of Minari's HDF5 storage.

It has a group for each episode, and h5py's objects cost more than reading a short one. So this
works on identifiers.
"""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s

from recorder.core.limits import MAX_DEPTH
from recorder.core.values import NUMERIC_KINDS
from recorder.formats.faults import blaming
from recorder.formats.hdf5 import check_links, check_storage
from recorder.formats.minari.layout import DERIVED, Stored
from recorder.formats.rows import Rows

_DERIVED_NAMES = {name.encode() for name in DERIVED}
_READ_AT_ONCE_BYTES = 1 << 20


class Hdf5Storage:
    """`numbers` lists the episodes, and `strangers` whatever else the file holds."""

    def __init__(self, file: h5py.File) -> None:
        self._file, self._id, self._path = file, file.id, Path(file.filename)
        self._types: dict[str | bytes, tuple[Any, np.dtype[Any]]] = {}
        self._is_checked = False
        self.numbers: list[int] = []
        self.strangers: list[str] = []
        for name in map(bytes.decode, self._links(self._id)):
            prefix, _, number = name.partition("_")
            if prefix == "episode" and number.isdecimal():
                self.numbers.append(int(number))
            else:
                self.strangers.append(name)

    def _links(self, group: Any) -> list[bytes]:
        """Only a link that is not hard can lead to another file, and Minari makes none."""
        kinds: dict[bytes, int] = {}
        group.links.iterate(lambda name, link: kinds.update({name: link.type}), info=True)
        if not self._is_checked and set(kinds.values()) - {h5l.TYPE_HARD}:
            check_links(self._file)
            self._is_checked = True
        return list(kinds)

    def place(self, number: int) -> str:
        return f"episode_{number} of {self._path}"

    def episode(self, number: int) -> Stored:
        group = h5g.open(self._id, b"episode_%d" % number)
        leaves: dict[str, Any] = {}
        self._collect(group, "", leaves, self.place(number))
        return Stored(leaves, self._attributes(group))

    def _collect(self, group: Any, prefix: str, leaves: dict[str, Any], place: str) -> None:
        if prefix.count("/") > MAX_DEPTH:
            raise ValueError(f"{prefix:.80} is nested more than {MAX_DEPTH} levels deep")
        for name in self._links(group):
            node, path = h5o.open(group, name), prefix + name.decode()
            if type(node) is h5d.DatasetID:
                check_storage(path.encode(), node)
                leaves[path] = self._leaf(path, node, place)
            elif type(node) is h5g.GroupID:
                self._collect(node, f"{path}/", leaves, place)

    def _type(self, name: str | bytes, node: Any) -> tuple[Any, np.dtype[Any]]:
        """Comparing with the previous episode's type is far quicker than deriving a dtype."""
        found, known = node.get_type(), self._types.get(name)
        if known is None or not known[0].equal(found):
            known = self._types[name] = found, found.dtype
        return known

    def _leaf(self, path: str, node: Any, place: str) -> Any:
        (own_type, dtype), shape = self._type(path, node), node.get_space().shape
        if dtype.kind not in NUMERIC_KINDS and h5py.check_vlen_dtype(dtype) != np.uint8:
            return np.asarray(h5py.Dataset(node)[()])
        if dtype.kind != "O" and dtype.itemsize * math.prod(shape) <= _READ_AT_ONCE_BYTES:
            array = np.empty(shape, dtype)
            node.read(h5s.ALL, h5s.ALL, array, own_type if _is_plain(own_type, dtype) else None)
            return array
        # By name, since an open dataset holds on to a cache of its chunks.
        name = h5py.h5i.get_name(node)

        def read(start: int, stop: int) -> Any:
            with blaming(place):
                return _read_rows(self._file[name], slice(start, stop))

        return Rows(shape, dtype, read)

    def _attributes(self, group: Any) -> dict[str, Any]:
        names: list[bytes] = []
        h5a.iterate(group, names.append)
        attributes: dict[str, Any] = {}
        for name in names:
            if name not in _DERIVED_NAMES:
                *parents, key = name.decode().split("/")
                branch = attributes
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                branch[key] = self._attribute(group, name)
        return attributes

    def _attribute(self, group: Any, name: bytes) -> Any:
        attribute = h5a.open(group, name)
        (own_type, dtype), shape = self._type(name, attribute), attribute.shape
        if shape is None or not _is_plain(own_type, dtype):
            return plain(h5py.Group(group).attrs[name])
        array = np.empty(shape, dtype)
        attribute.read(array, own_type)
        return array if shape else array[()]


def _read_rows(dataset: h5py.Dataset, rows: slice) -> Any:
    if dataset.ndim < 3 or not dataset.chunks or dataset.chunks[-1] != 1 or dataset.shape[-1] > 4:
        return dataset[rows]
    # Minari's chunks part the colours of a frame, which HDF5 would interleave byte by byte.
    channels = [dataset[rows, ..., number : number + 1] for number in range(dataset.shape[-1])]
    return np.stack([channel[..., 0] for channel in channels], axis=-1)


def _is_plain(own_type: Any, dtype: np.dtype[Any]) -> bool:
    """Whether the file's bytes are the array's. Not so for a float that NumPy lacks."""
    return dtype.kind in NUMERIC_KINDS and own_type.get_size() == dtype.itemsize


def plain(attribute: Any) -> Any:
    """An attribute's text as str, or as a list of them."""
    if isinstance(attribute, np.ndarray) and attribute.dtype.kind in "OS":
        return list(map(plain, attribute))
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
