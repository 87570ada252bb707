"""What an HDF5 group or an .npz file holds, as one flat dict by path.

An array is given as Rows, and a scalar or an attribute as its value. Text becomes `str`.
"""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy

from recorder.core.values import NUMERIC_KINDS, Array, object_array
from recorder.formats.job import Job
from recorder.formats.rows import Rows

type Contents = dict[str, Any]
PICKLED = object()
"""Stands for an array of Python objects, which is never read."""
_NEVER_BLANK = ("observations", "next_observations", "obs", "next_obs")


def group_contents(
    group: h5py.Group, prefix: str = "", above: tuple[Any, ...] = (), skip: Collection[str] = ()
) -> Contents:
    """All but the members in `skip`. `above` has the groups on the way here."""
    if group.id in above:
        raise ValueError(f"{group.name} holds a link to itself")
    contents = attributes(group, prefix)
    for name in (name for name in group if name not in skip):
        node, path = group[name], prefix + name
        if isinstance(node, h5py.Group):
            contents.update(group_contents(node, f"{path}/", (*above, group.id)))
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            if path.partition("/")[0] in _NEVER_BLANK and _has_holes(node):
                raise ValueError(f"{path} was never written in full")
            contents.update(attributes(node, f"{path}."))
            # Opened again for each read, since thousands of open arrays would fill the memory.
            read = partial(_read_hdf5, group, name)
            contents.update(_entries(path, node.shape + node.dtype.shape, node.dtype.base, read))
    return contents


def _has_holes(array: h5py.Dataset) -> bool:
    """A writer that made room for its rows and then died leaves some that read as zeros."""
    if array.chunks is None:
        return bool(array.size) and not array.id.get_storage_size()
    counts = (-(-size // chunk) for size, chunk in zip(array.shape, array.chunks, strict=True))
    return bool(array.id.get_num_chunks() < math.prod(counts))


def _read_hdf5(group: h5py.Group, name: str, rows: Any) -> Any:
    try:
        return group[name][rows]
    except OSError as error:
        raise ValueError(f"{group[name].name.lstrip('/')} is damaged. {error}") from error


def attributes(node: h5py.HLObject, prefix: str = "") -> Contents:
    return {prefix + name: _value(value) for name, value in node.attrs.items()}


def _entries(
    path: str, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[Any], Any]
) -> Contents:
    """`read` takes a slice of rows, or () for a scalar."""
    if dtype.names:
        entries: Contents = {}
        for name in dtype.names:
            field, of_field = dtype[name], partial(_read_field, read, name)
            entries.update(_entries(f"{path}/{name}", shape + field.shape, field.base, of_field))
        return entries
    if not shape:
        return {path: _value(read(()))}
    plain = np.dtype(dtype.type if dtype.kind in NUMERIC_KINDS else object)
    return {path: Rows(shape, plain, lambda start, stop: _plain(read(slice(start, stop))))}


def _read_field(read: Callable[[Any], Any], name: str, rows: Any) -> Any:
    return read(rows)[name]


def _plain(array: Array) -> Array:
    if array.dtype.kind in NUMERIC_KINDS:
        return np.asarray(array, array.dtype.type)  # in this machine's byte order
    items = (array.astype(str) if array.dtype.kind in "mM" else array).ravel().tolist()
    return object_array(map(_text, items)).reshape(array.shape)


def _text(item: Any) -> Any:
    if isinstance(item, bytes):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return item
    return item


def _value(value: Any) -> Any:
    if isinstance(value, h5py.Empty):
        return None
    array = _plain(np.asarray(value))
    return array.tolist() if array.dtype == object or not array.shape else array


@contextmanager
def npz_contents(path: Path, scratch: Path, job: Job) -> Iterator[Contents]:
    """The arrays are unpacked into one nameless file under `scratch`, to be read in any order."""
    contents: Contents = {}
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryFile(dir=scratch) as unpacked:
        total = sum(member.file_size for member in archive.infolist())
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                job.note(f"{name} is left out: it is no array.")
                continue
            with archive.open(member) as packed:
                is_short = npy.read_magic(packed) == (1, 0)
                header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
                shape, is_fortran, dtype = header(packed)
                if dtype.hasobject:
                    contents[name] = PICKLED
                    continue
                offset = unpacked.tell()
                shutil.copyfileobj(packed, unpacked, 1 << 20)
            if unpacked.tell() - offset != dtype.itemsize * math.prod(shape):
                raise ValueError(f"{name} has too few or too many bytes for its shape, {shape}")
            unpacked.flush()
            read = partial(_read_unpacked, unpacked, dtype, offset, shape, is_fortran)
            contents.update(_entries(name, shape, dtype, read))
            job.progress(unpacked.tell(), total)
            unpacked.seek(0, 2)
        yield contents


def _read_unpacked(
    file: IO[bytes],
    dtype: np.dtype[Any],
    offset: int,
    shape: tuple[int, ...],
    is_fortran: bool,
    rows: Any,
) -> Array:
    if not dtype.itemsize * math.prod(shape):
        return np.zeros(shape, dtype)[rows]  # type: ignore[no-any-return]
    # A map that outlived the read would keep every page that it had touched.
    mapped = np.memmap(file, dtype, "r", offset, shape, "F" if is_fortran else "C")
    return np.array(mapped[rows], order="C")
