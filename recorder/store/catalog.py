"""The catalog: small checksummed records that say what a dataset holds."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from recorder.core.errors import DatasetError, RecorderError, damaged
from recorder.core.spaces import Document, difference
from recorder.store import files
from recorder.store.foreign import import_hint

FORMAT = "episode-recorder"
VERSION = 1
MULTI_AGENT: Document = {"multi_agent": True}
"""The spaces record of a dataset in which each agent has a record of its own."""
_MARKER = "dataset.json"
_CHECKSUM_DIGITS = 16


class Record(NamedTuple):
    path: Path
    document: Document
    payload: memoryview


@dataclass
class Catalog:
    """The records of a dataset at one moment, by kind."""

    spaces: Record | None = None
    recordings: list[Record] = field(default_factory=list)
    agents: list[Record] = field(default_factory=list)
    commits: list[Record] = field(default_factory=list)


def check_dataset(root: Path) -> None:
    if not root.exists():
        raise DatasetError(f"There is no dataset at {root}: no such folder.")
    marker = root / _MARKER
    if not marker.exists():
        hint = import_hint(root) or f"it has no {_MARKER}."
        raise DatasetError(f"{root} is not a recorder dataset: {hint}")
    try:
        document = json.loads(files.read_file(marker))
        is_ours, version = document["format"] == FORMAT, document["version"]
    except (ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise DatasetError(f"{marker} is damaged, or {root} is not a recorder dataset.")
    if version != VERSION:
        raise DatasetError(
            f"{marker} has format version {version}, but this release reads version {VERSION}. "
            "Upgrade episode-recorder."
        )


def create_dataset(root: Path) -> None:
    """Make `root` a dataset unless it is one. Many processes may do so at once."""
    if root.exists() and not root.is_dir():
        raise DatasetError(f"{root} is a file, but a dataset is a folder. Choose another path.")
    files.make_folder(root)
    names = [name for name in os.listdir(root) if not name.startswith(files.TEMPORARY_PREFIX)]
    if not (root / _MARKER).exists():
        if names:
            raise DatasetError(
                f"{root} holds something else ({min(names)}), so nothing was written. "
                "Choose a new or empty folder."
            )
        write_marker(root)
    check_dataset(root)
    make_folders(root)


def is_dataset(root: Path) -> bool:
    return (root / _MARKER).is_file() and (root / "catalog").is_dir()


def write_marker(root: Path) -> None:
    with files.publishing(root / _MARKER) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, "version": VERSION}) + "\n")


def make_folders(root: Path) -> None:
    for name in ("catalog", "journal", "shards"):
        files.check_folder(root / name)
        files.make_folder(root / name)


def write_record(root: Path, name: str, document: Document, payload: bytes = b"") -> None:
    """A record is a line with the checksum of the rest, a line of JSON, and any binary payload."""
    body = json.dumps(document, separators=(",", ":")).encode() + b"\n" + payload
    with files.publishing(root / "catalog" / name) as temporary:
        temporary.write_bytes(xxh3_64_hexdigest(body).encode() + b"\n" + body)


def read_record(path: Path) -> Record:
    data = files.read_file(path)
    start = _CHECKSUM_DIGITS + 1
    if data[:start] != xxh3_64_hexdigest(memoryview(data)[start:]).encode() + b"\n":
        raise damaged(path, "its checksum does not match")
    with parsing(path):
        end = data.index(b"\n", start)
        return Record(path, dict(json.loads(data[start:end])), memoryview(data)[end + 1 :])


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report content that makes no sense, although its checksum is right, as damage."""
    try:
        yield
    except RecorderError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        OverflowError,
        RecursionError,
        AssertionError,
    ) as error:
        raise damaged(path, f"its content is malformed ({error!r:.120})") from error


def read_catalog(root: Path) -> Catalog:
    folder = root / "catalog"
    names = files.list_names(folder)
    # A listing taken while records appear can have a later one but miss an earlier one.
    for _ in range(3):
        earlier, names = names, files.list_names(folder)
        if names == earlier:
            break
    catalog = Catalog()
    for name in names:
        if name.startswith("commit-"):
            catalog.commits.append(read_record(folder / name))
        elif name.startswith("recording-"):
            catalog.recordings.append(read_record(folder / name))
        elif name.startswith("agent-"):
            catalog.agents.append(read_record(folder / name))
        elif name == "spaces":
            catalog.spaces = read_record(folder / name)
    return catalog


def read_spaces(root: Path) -> Document | None:
    path = root / "catalog" / "spaces"
    return read_record(path).document if path.exists() else None


def declare_spaces(root: Path, spaces: Document) -> None:
    """Set the dataset's spaces, or refuse `spaces` if it has others."""
    with files.locked(root / "catalog" / ".lock"):
        stored = read_spaces(root)
        if stored is None:
            write_record(root, "spaces", spaces)
        else:
            check_same_spaces(root, stored, spaces)


def check_same_spaces(root: Path, stored: Document, given: dict[str, Any]) -> None:
    if MULTI_AGENT in (stored, given):
        if stored != given:
            kind = "multi-agent" if stored == MULTI_AGENT else "single-agent"
            raise DatasetError(
                f"{root} holds {kind} data, and this is not. Record to another path."
            )
        return
    for name, space in given.items():
        if found := difference(name, stored[name], space):
            raise DatasetError(
                f"{root} was recorded with different spaces: {found}. Record to another path."
            )
