"""Where Minari keeps a dataset, and what it calls the parts."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from recorder.core.errors import DatasetError
from recorder.core.names import Position, child

METADATA_FILE = "metadata.json"
HDF5_FILE = "main_data.hdf5"
# The key of metadata.json, and the attribute of an episode, that hold what Minari has no place for.
OWN = "recorder"
# An episode's group of masks, for the leaves that some of its steps lack.
PRESENT = "present"
FLAGS = ("terminations", "truncations")
STATISTICS = ("rewards_sum", "rewards_mean", "rewards_std", "rewards_min", "rewards_max")
# Attributes that only repeat what an episode's arrays say.
DERIVED = frozenset(["id", "total_steps", *STATISTICS])

_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")
_UNFIT = re.compile(r"[\x00\ud800-\udfff]")
_TUPLE_KEY = re.compile(r"_index_(\d+)")


class Stored(NamedTuple):
    """An episode as Minari has it. A leaf is an array or gives one when sliced.

    `leaves` is keyed by HDF5 path, whatever the storage, and `attributes` is a nested dict.
    """

    leaves: dict[str, Any]
    attributes: dict[str, Any]


def fits_hdf5(text: str) -> bool:
    """Its strings are UTF-8, and end at a null."""
    return not _UNFIT.search(text)


def key_in_minari(key: Any) -> str:
    """A key that cannot name an HDF5 group is escaped, as in the names of columns."""
    if type(key) is Position:
        return f"_index_{key.number}"
    if isinstance(key, str) and key not in ("", ".") and "/" not in key and fits_hdf5(key):
        return key
    return child("", key)[1:]


def column_name(path: str) -> str:
    """The name of the leaf at an HDF5 path."""
    name, *keys = path.split("/")
    for key in keys:
        position = _TUPLE_KEY.fullmatch(key)
        name = child(name, Position(int(position[1])) if position else key)
    return name


def _local_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))


def local_path(name: str) -> Path | None:
    """The folder of a local id, such as "cartpole/random-v0". None if `name` is no id."""
    return _local_root() / name if _ID.fullmatch(name) else None


def dataset_id(destination: Path) -> str:
    """The id of a dataset in this folder. Minari loads none without a valid one."""
    destination, root = destination.resolve(), _local_root().resolve()
    if destination.is_relative_to(root):
        name = destination.relative_to(root).as_posix()
        if not _ID.fullmatch(name) or "data" in name.split("/"):
            raise DatasetError(
                f"{name!r} is no Minari id, and would stop Minari from listing {root}. Use one "
                "like cartpole/random-v0."
            )
        return name
    name = re.sub(r"[^-\w]", "_", destination.name)
    return name if _ID.fullmatch(name) else f"{name}-v0"


def mark_namespaces(name: str, staged: Path, destination: Path) -> None:
    """Give each folder of the id `name` the file by which Minari knows it for a namespace."""
    folders = list(destination.parents[: name.count("/")])
    if folders and folders[0].name == staged.parent.name:  # the agents' folder is staged too
        folders[0] = staged.parent
    for mark in (folder / "namespace_metadata.json" for folder in folders):
        if not mark.exists():
            mark.write_text("{}")
