"""Telling other tools' datasets by their content."""

import re
import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

TITLES = {
    "d4rl": "a flat D4RL or d3rlpy dataset",
    "lerobot": "a LeRobot dataset",
    "minari": "a Minari dataset",
    "parquet": "a Parquet table",
    "robomimic": "a robomimic or Isaac Lab dataset",
}
_HDF5, _ZIP, _PARQUET = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04", b"PAR1"
# Any one is enough, so that a dataset which has lost a side file is told which.
_FOLDER_SIGNS = {
    "lerobot": ("meta/info.json", "meta/tasks.*", "data/chunk-000"),
    "minari": (
        *(f"{data}main_data.hdf5" for data in ("data/", "")),
        *(f"{data}0/part-0.*" for data in ("data/", "")),
    ),
    "parquet": ("*.parquet", "*=*/**/*.parquet"),
}


def import_hint(path: Path) -> str | None:
    """What `path` holds and how to import it, if it is another tool's dataset."""
    with suppress(OSError, ValueError):
        if name := detect_format(path):
            command = f"recorder import {shlex.quote(str(path))} NEW_PATH"
            return f"it is {TITLES[name]}. Convert it with: {command}"
    return None


def detect_format(path: Path) -> str | None:
    """The format's name, going by names and first bytes alone.

    Raises:
        ValueError: The file is HDF5 or ZIP, but too broken to tell more.
    """
    if path.is_dir():
        for name, signs in _FOLDER_SIGNS.items():
            if any(next(path.glob(sign), None) for sign in signs):
                return name
        return "minari" if _is_minari_metadata(path / "data" / "metadata.json") else None
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        head = file.read(4096)
    if head.startswith(_PARQUET):
        return "parquet"
    if head.startswith(_ZIP):
        return _of_names(_zip_names(path))
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):
        return _of_names(_hdf5_names(path))
    if path.parts[-2:] == ("meta", "info.json"):
        return "lerobot"
    return "minari" if path.name == "metadata.json" and _is_minari_metadata(path) else None


def _is_minari_metadata(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return re.search(rb'"(minari_version|dataset_id)"', file.read(1 << 24)) is not None


def _of_names(names: set[str]) -> str | None:
    if {"header", "episodes"} <= names:  # one of our own shards
        return None
    if names & {"observations", "actions", "terminals", "num_episodes"}:
        return "d4rl"
    if "episode_0" in names:
        return "minari"
    return "robomimic" if "data" in names else None


def _zip_names(path: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()} - {"data"}
    except zipfile.BadZipFile as error:
        raise ValueError("it is cut short or damaged: its list of arrays is gone") from error


def _hdf5_names(path: Path) -> set[str]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return set(file)  # which follows no link
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"it is cut short, damaged or still being written. {error}") from error
