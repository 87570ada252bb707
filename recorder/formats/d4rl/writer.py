"""Exporting a flat file."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from recorder.core.values import NUMERIC_KINDS, Array
from recorder.formats.d4rl.columns import FLAGS
from recorder.formats.job import Job, counted
from recorder.formats.rows import Rows
from recorder.formats.steps.exporting import Table, write_array
from recorder.formats.steps.layout import LAYOUT_PATH, OWN_GROUP
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.store.shard import release_maps

_ROOTS = {
    **{root: root for root in ("observations", "actions", "rewards", "infos")},
    **{f"next/{root}": f"next_{root}" for root in ("observations", "infos")},
}
_PLAIN_KEY = re.compile(r"(?!recorder$)\w[-\w. ]*")


def write(dataset: Dataset, destination: Path, job: Job) -> None:
    """Write HDF5 or, if that is how `destination` ends, .npz."""
    table, view = Table(dataset, job, _ROOTS, FLAGS), dataset._view
    table.add("terminals", "flags/terminated", table.flag(view.terminated))
    table.add("timeouts", "flags/truncated", table.flag(view.truncated))
    for key in "seed", "options":
        if (name := f"starts/{key}") in dataset._reader.names:
            table.add(f"{OWN_GROUP}/{key}", name, _episode_rows(LeafRows(view, name)), as_json=True)
    _tell(table, job)
    values = dict(_plain_metadata("metadata", dataset.metadata))
    values[LAYOUT_PATH] = np.array(table.layout())
    total, written = sum(map(len, table.arrays.values())), 0

    def done(rows: int) -> None:
        nonlocal written
        written += rows
        job.progress(dataset.total_steps * written // total, dataset.total_steps)

    save = _write_npz if destination.suffix.lower() == ".npz" else _write_hdf5
    save(destination, table.arrays, values, done)


def _episode_rows(leaf: LeafRows) -> Rows:
    return Rows(leaf.shape, leaf.dtype, lambda start, stop: leaf[start:stop])


def _tell(table: Table, job: Job) -> None:
    if interrupted := int(table.interrupted.sum()):
        job.note(f"`timeouts` also ends {counted(interrupted, 'interrupted episode')}.")
    for root in "observations", "actions":
        if root not in table.arrays:
            job.note(f"`{root}` is a group with an array a leaf, where D4RL has one array.")


def _plain_metadata(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    """What other readers can use. The layout has all of it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if isinstance(key, str) and _PLAIN_KEY.fullmatch(key):
                yield from _plain_metadata(f"{path}/{key}", item)
    elif isinstance(value, str):
        yield path, np.array(value.encode(errors="replace"))
    elif isinstance(value, int | float | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.dtype.kind in NUMERIC_KINDS:
            yield path, array


def _write_hdf5(
    path: Path, arrays: Mapping[str, Rows], values: Mapping[str, Array], done: Callable[[int], None]
) -> None:
    with h5py.File(path, "w", locking=False) as file:
        for name, rows in arrays.items():
            write_array(file, name, rows, done)
            release_maps()
        for name, value in values.items():
            file[name] = value


def _write_npz(
    path: Path, arrays: Mapping[str, Rows], values: Mapping[str, Array], done: Callable[[int], None]
) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, rows in arrays.items():
            if rows.dtype == object:
                rows = _fixed_width(rows)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": rows.shape}
                npy.write_array_header_1_0(member, header)
                for part in rows.slices():
                    member.write(np.ascontiguousarray(rows[part]).reshape(-1).view(np.uint8).data)
                    release_maps()
                    done(part.stop - part.start)
        for name, value in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, value, allow_pickle=False)


def _fixed_width(texts: Rows) -> Rows:
    """The only text that NumPy loads without pickle."""
    width = max(max(map(len, texts[part])) for part in texts.slices())
    return texts.mapped(lambda part: part.astype(f"U{max(width, 1)}"))
