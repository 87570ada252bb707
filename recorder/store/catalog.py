"""The catalog: small checksummed records that say what a dataset holds."""

import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from recorder.core import limits
from recorder.core.documents import Document, difference
from recorder.core.errors import MALFORMED, DamageError, DatasetError, damaged
from recorder.core.values import tagged
from recorder.store import files
from recorder.store.foreign import import_hint
from recorder.store.staging import set_aside
from recorder.store.urls import Location, Url
from recorder.store.validation import MULTI_AGENT as MULTI_AGENT
from recorder.store.validation import check_record

FORMAT = "episode-recorder"
VERSION = 1
_MARKER = "dataset.json"
_CHECKSUM_DIGITS = 16
_KINDS = ("spaces", "recording", "agent", "commit", "metadata")
_LISTINGS = 4


OnDamage = Callable[[DamageError], None]
"""What to do about a damaged file. If it returns, the reader goes on without that file."""


def refuse(error: DamageError) -> None:
    raise error


@contextmanager
def reporting(on_damage: OnDamage) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        on_damage(error)


class Record(NamedTuple):
    path: Location
    document: Document
    payload: memoryview


class Catalog:
    """The records of a dataset at one moment.

    Attributes:
        records: By name.
        replaced: The names of commits whose episodes a later commit holds.
    """

    def __init__(self, records: dict[str, Record]) -> None:
        self.records = records
        self.replaced: set[str] = set()
        for commit in self.of_kind("commit"):
            self.replaced.update(commit.document.get("replaces", ()))

    def of_kind(self, kind: str) -> list[Record]:
        return [record for name, record in self.records.items() if name.startswith(kind)]

    @property
    def commits(self) -> list[Record]:
        return [c for c in self.of_kind("commit") if c.path.name not in self.replaced]


def check_dataset(root: Location, on_damage: OnDamage = refuse) -> None:
    marker = root / _MARKER
    if not marker.exists():
        if isinstance(root, Path) and not root.exists() and (old := set_aside(root)).exists():
            raise DatasetError(f"{root} is being replaced, or that was cut short. It is in {old}.")
        if not root.exists():
            raise DatasetError(f"There is no dataset at {root}: no such folder.")
        hint = (isinstance(root, Path) and import_hint(root)) or f"it has no {_MARKER}."
        raise DatasetError(f"{root} is not a recorder dataset: {hint}")
    try:
        document = json.loads(files.read_file(marker))
        is_ours, version = document["format"] == FORMAT, document["version"]
    except (DamageError, *MALFORMED):
        is_ours = False
    if not is_ours:
        if not (root / "catalog").exists():
            raise DatasetError(f"{marker} is damaged, or {root} is not a recorder dataset.")
        on_damage(damaged(marker, "it does not name the format"))
    elif version != VERSION:
        raise DatasetError(
            f"{marker} has format version {version!r:.20}, but this release reads version "
            f"{VERSION}. Upgrade episode-recorder."
        )


def create_dataset(root: Location) -> None:
    """Make `root` a dataset unless it is one. Many processes may do so at once."""
    if isinstance(root, Url):
        names = files.list_names(root)
    else:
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
    if isinstance(root, Path):
        make_folders(root)


def is_dataset(root: Location) -> bool:
    return (root / _MARKER).exists() and (root / "catalog").exists()


def write_marker(root: Location) -> None:
    with files.publishing(root / _MARKER) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, "version": VERSION}) + "\n")


def remove_marker(root: Location) -> None:
    (root / _MARKER).unlink(missing_ok=True)


def make_folders(root: Path) -> None:
    for name in ("catalog", "journal", "shards"):
        files.check_folder(root / name)
        files.make_folder(root / name)


def write_record(
    root: Location, name: str, document: Document, payload: bytes = b"", *, replace: bool = True
) -> None:
    """A record is a line with the checksum of the rest, a line of JSON, and any binary payload."""
    text = json.dumps(document, separators=(",", ":")).encode()
    body = text + b"\n" + payload
    limits.JSON_BYTES.check(len(text), name)
    limits.CATALOG_RECORD_BYTES.check(_CHECKSUM_DIGITS + 1 + len(body), name)
    check_record(name, document, text)
    with files.publishing(root / "catalog" / name, replace=replace) as temporary:
        temporary.write_bytes(xxh3_64_hexdigest(body).encode() + b"\n" + body)


def read_record(path: Location) -> Record:
    return _parse_record(path, files.read_file(path))


def _parse_record(path: Location, data: bytes) -> Record:
    start = _CHECKSUM_DIGITS + 1
    if data[:start] != xxh3_64_hexdigest(memoryview(data)[start:]).encode() + b"\n":
        raise damaged(path, "its checksum does not match")
    with parsing(path):
        end = data.index(b"\n", start)
        limits.JSON_BYTES.check(end - start, "it")
        document = {**json.loads(text := data[start:end])}
        check_record(path.name, document, text)
        if not all(type(name) is str for name in document.get("replaces", ())):
            raise ValueError("what it replaces has no name")
        return Record(path, document, memoryview(data)[end + 1 :])


@contextmanager
def parsing(path: Location) -> Iterator[None]:
    """Report content that makes no sense, although its checksum is right, as damage."""
    try:
        yield
    except MALFORMED as error:
        raise damaged(path, f"its content is malformed ({error!r:.200})") from error


def record_names(root: Location) -> list[str]:
    return [name for name in files.list_names(root / "catalog") if name.startswith(_KINDS)]


def read_catalog(
    root: Location, known: Mapping[str, Record] | None = None, on_damage: OnDamage = refuse
) -> Catalog:
    """Records that are `known` already are not read again, unless they are of a changing kind."""
    folder, records = root / "catalog", dict(known or {})
    names, listings = record_names(root), 1
    while True:
        # A listing taken while records come and go can have a later one but miss an earlier one.
        earlier, names, listings = names, record_names(root), listings + 1
        if names == earlier or (listings >= _LISTINGS and set(earlier) <= set(names)):
            new = [name for name in names if name not in records or name.startswith("agent")]
            try:
                contents = files.read_files(folder, new)
            except FileNotFoundError:
                if record_names(root) == names:
                    raise
                continue
            for name, data in zip(new, contents, strict=True):
                with reporting(on_damage):
                    records[name] = _parse_record(folder / name, data)
            return Catalog({name: records[name] for name in names if name in records})


def add_metadata(root: Location, values: Mapping[Any, Any], removed: list[Any]) -> None:
    """Record an edit. Edits count in the order of their names."""
    number = sum(name.startswith("metadata") for name in record_names(root))
    document = {"set": tagged(dict(values)), "removed": tagged(removed)}
    try:
        write_record(root, f"metadata-{number:08d}-{secrets.token_hex(4)}", document)
    except OSError as error:
        raise DatasetError(f"Cannot write to {root}: {error}") from error


def read_spaces(root: Location) -> Document | None:
    path = root / "catalog" / "spaces"
    return read_record(path).document if path.exists() else None


def declare_spaces(root: Location, spaces: Document) -> None:
    """Set the dataset's spaces, or refuse `spaces` if it has others."""
    path = root / "catalog" / "spaces"
    if not path.exists():
        with suppress(FileExistsError):
            write_record(root, "spaces", spaces, replace=False)
    check_same_spaces(root, read_record(path).document, spaces)


def check_same_spaces(root: Location, stored: Document, given: dict[str, Any]) -> None:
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
