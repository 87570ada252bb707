"""What this machine keeps for datasets in object stores: fetched shards, and writers' journals."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from recorder.core.errors import ContractError
from recorder.store import files
from recorder.store.urls import Location, Url

_DEFAULT_GIGABYTES = 10


def _home(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "recorder"


def cache_folder() -> Path:
    folder = _home("XDG_CACHE_HOME", ".cache")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def journal_home(root: Location) -> Path:
    """The folder of a dataset's journals. It is no cache: it has episodes that nothing else has."""
    if isinstance(root, Path):
        return root / "journal"
    return _home("XDG_STATE_HOME", ".local/state") / xxh3_128_hexdigest(root.text.encode())


def cache_limit() -> int:
    text = os.environ.get("RECORDER_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise ContractError(f"RECORDER_CACHE_GB must be a number, not {text!r}.") from None


def _cached_path(key: str) -> Path:
    return cache_folder() / "shards" / key


def fetch(url: Url, key: str, size: int) -> Any:
    """The bytes of a shard, mapped. `key` names its content, so a cached copy is never stale."""
    path = _cached_path(key)
    with suppress(FileNotFoundError):
        os.utime(path)
        return files.map_file(path)
    path.parent.mkdir(exist_ok=True)
    _make_room(path.parent, cache_limit() - size)
    with files.publishing(path) as temporary:
        url.download(temporary)
        return files.map_file(temporary)  # now, since another process may evict it


def forget(key: str) -> None:
    _cached_path(key).unlink(missing_ok=True)


def _make_room(folder: Path, most_bytes: int) -> None:
    """Delete the least recently used files. Running downloads stay, and abandoned ones go."""
    found = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            if not entry.name.startswith(files.TEMPORARY_PREFIX) or files.is_stale(entry.stat()):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in found) - most_bytes
    for _, size, path in sorted(found):
        if excess > 0:
            Path(path).unlink(missing_ok=True)
            excess -= size
