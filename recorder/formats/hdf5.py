"""Reading a stranger's HDF5 file, which must not lead to any other file."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5l, h5o, h5z

from recorder.formats.faults import blaming

_BUILT_IN_FILTERS = {
    h5z.FILTER_DEFLATE,
    h5z.FILTER_FLETCHER32,
    h5z.FILTER_LZF,
    h5z.FILTER_NBIT,
    h5z.FILTER_SCALEOFFSET,
    h5z.FILTER_SHUFFLE,
    h5z.FILTER_SZIP,
}


@contextmanager
def open_foreign(path: Path) -> Iterator[h5py.File]:
    """Open a file that is wholly its own content. Errors in the block are put down to it."""
    with open_unchecked(path) as file:
        check_links(file)
        yield file


@contextmanager
def open_unchecked(path: Path) -> Iterator[h5py.File]:
    """For a reader that calls `check_storage` on each array, and `check_links` if it meets a link
    that is not hard."""
    with blaming(path), _open(path) as file:
        yield file


def check_links(file: h5py.File) -> None:
    if fault := file.id.links.visit(partial(_fault_of, file.id), info=True):
        raise fault


def _fault_of(root: Any, name: bytes, link: Any) -> Exception | None:
    """Returned, which ends the visit, since h5py garbles what a visitor raises."""
    try:
        if link.type == h5l.TYPE_HARD:
            check_storage(name, h5o.open(root, name))
        elif link.type != h5l.TYPE_SOFT:
            raise ValueError(f"{_shown(name)} is a link to another file, which is not followed")
    except Exception as error:
        return error
    return None


def _open(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking="best-effort")
    except BlockingIOError:
        raise ValueError("another program is writing it. Let that finish first") from None
    except OSError as error:
        if error.errno:
            raise ValueError(os.strerror(error.errno)) from None
        raise ValueError(f"it is cut short, damaged or not HDF5. {error}") from None


def check_storage(name: bytes, node: Any) -> None:
    if not isinstance(node, h5d.DatasetID):
        return
    storage = node.get_create_plist()
    if storage.get_layout() == h5d.VIRTUAL or storage.get_external_count():
        raise ValueError(f"{_shown(name)} keeps its values in another file, which is not read")
    for index in range(storage.get_nfilters()):
        code = storage.get_filter(index)[0]
        # For any other filter, HDF5 would go looking for libraries to load.
        if code not in _BUILT_IN_FILTERS and code not in _plugin_filters():
            remedy = "`pip install hdf5plugin` adds the common ones"
            raise ValueError(f"{_shown(name)} needs the HDF5 filter {code}. {remedy}")


def _plugin_filters() -> list[int]:
    if importlib.util.find_spec("hdf5plugin") is None:
        return []
    return list(importlib.import_module("hdf5plugin").FILTERS.values())


def _shown(name: bytes) -> str:
    return name.decode(errors="replace")
