"""The formats: finding one's reader or writer, and telling what a path holds."""

import importlib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from recorder.core.errors import ContractError
from recorder.formats.faults import bad_file, blaming
from recorder.formats.job import listed
from recorder.store import catalog
from recorder.store.foreign import TITLES, detect_format

SUFFIXES: dict[str, tuple[str, ...]] = {
    "csv": (".csv",),
    "d4rl": (".hdf5", ".h5", ".npz"),
    "lerobot": (),
    "minari": (),
    "parquet": (".parquet",),
    "robomimic": (".hdf5", ".h5"),
}
"""How the files of each format that can be written end. With none, it is a folder."""
_FOLDER_ENTRIES = {
    "lerobot": {"data", "images", "meta", "videos", "README.md", ".gitattributes", ".DS_Store"},
    "minari": {"data", ".DS_Store"},
}
_MINARI_PREFIX = "minari:"
_MINARI_ID = re.compile(r"\w[-\w/]*-v\d+")


def converter(format: str, verb: str, options: Mapping[str, Any]) -> Callable[..., None]:
    """The format's "read" or "write", with its options checked and bound."""
    known, doing = (TITLES, "import") if verb == "read" else (SUFFIXES, "export")
    if format not in known:
        raise ContractError(f"There is no {format!r} {doing}. The formats are {', '.join(known)}.")
    function = getattr(importlib.import_module(f"recorder.formats.{format}"), verb)
    parameters = inspect.signature(function).parameters.values()
    taken = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in taken]:
        offer = f"It takes {', '.join(map(_spelt, taken)) or 'none'}."
        raise ContractError(f"The {format} {doing} has no option {_spelt(unknown[0])}. {offer}")
    return partial(function, **options)


def _spelt(option: str) -> str:
    flag = "column" if option == "columns" else option.replace("_", "-")
    return f"{option} (--{flag})"


def find_source(source: str | os.PathLike[str]) -> Path:
    """The file or folder, or else the folder of the local Minari dataset with this id."""
    name = os.fspath(source)
    if (path := Path(name).expanduser()).exists():
        return path
    if "://" in name:
        raise bad_file(name, "only a file or folder on this machine can be read. Download it")
    local = _minari_folder(name)
    if local is None:
        raise bad_file(name, "there is no such file or folder")
    if not local.exists():
        raise bad_file(name, f"there is no such file or folder, and no Minari dataset at {local}")
    return local


def find_destination(destination: str | os.PathLike[str], format: str) -> Path:
    """Text in the form of a Minari id is one, unless it begins with something that is here."""
    name = os.fspath(destination)
    if "://" in name:
        raise ContractError(f"Cannot export to {name}: give a path on this machine.")
    if format == "minari" and isinstance(destination, str):
        is_here = Path(name.partition("/")[0]).exists()
        if not is_here and (local := _minari_folder(name)) is not None:
            return local.absolute()
        if name.startswith(_MINARI_PREFIX):
            raise ContractError(f"{name} is no Minari id, such as minari:cartpole/random-v0.")
    return Path(name).expanduser().absolute()


def _minari_folder(name: str) -> Path | None:
    if not (name.startswith(_MINARI_PREFIX) or _MINARI_ID.fullmatch(name)):
        return None
    minari = importlib.import_module("recorder.formats.minari")
    folder: Path | None = minari.local_path(name.removeprefix(_MINARI_PREFIX))
    return folder


def format_of(source: Path) -> str:
    """The format of what is to be imported."""
    if catalog.is_dataset(source):
        raise bad_file(source, "it is a recorder dataset already")
    with blaming(source):
        if format := detect_format(source):
            return format
        raise ValueError(_why_unknown(source))


def _why_unknown(source: Path) -> str:
    if source.is_dir():
        inside = sorted(entry.name for entry in source.iterdir())
        found = f"Name a file or folder in it: {listed(inside)}" if inside else "It is empty"
        return f"the folder is not a Minari, LeRobot or Parquet dataset. {found}"
    if not source.is_file():
        return "it is not a regular file. Save it to disk first"
    with open(source, "rb") as file:
        head = file.read(64)
    signs = {
        b"\x80": "it is a pickle, which could run code. Save its arrays with numpy.savez",
        b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
        b"version https://git-lfs": "it only points to the data. Run `git lfs pull`",
        b"\x89HDF": "it has neither `observations` and `actions`, nor demos under `data`",
        b"PK": "it has no arrays `observations` and `actions`. If it is a zipped folder, unpack it",
    }
    cause = next((text for sign, text in signs.items() if head.startswith(sign)), None)
    if cause is None and source.suffix.lower() == ".csv":
        cause = "CSV is only exported. Save the table as Parquet, as with DataFrame.to_parquet"
    return cause or (f"it is none of {', '.join(TITLES)}" if head else "the file is empty")


def is_of_format(path: Path, format: str) -> bool:
    """Whether an export may take the place of `path`."""
    suffixes = SUFFIXES[format]
    if path.is_dir() == bool(suffixes):
        return False
    if path.is_dir() and not _FOLDER_ENTRIES[format].issuperset(os.listdir(path)):
        return False  # such as a project's folder, with a dataset among other things
    found = None
    with suppress(ValueError):
        found = detect_format(path)
    return found == format or (found is None and path.suffix.lower() in suffixes)
