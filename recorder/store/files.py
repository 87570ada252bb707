"""The file operations that the store's promises rest on, on a disk or in an object store."""

import errno
import fcntl
import os
import secrets
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recorder.core.errors import DatasetError, damaged
from recorder.core.limits import CATALOG_RECORD_BYTES
from recorder.store.mapping import map_descriptor
from recorder.store.urls import Location, Url

TEMPORARY_PREFIX = ".partial-"
_STALE_SECONDS = 3600


def open_inside(path: Path, flags: int = os.O_RDONLY) -> int:
    """Open a file of a dataset, unless it is a link or a device and so leads out of it."""
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _not_followed(path) from None
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise DatasetError(f"{path} is not an ordinary file.")
    return descriptor


def _not_followed(path: Path) -> DatasetError:
    return DatasetError(
        f"{path} is a symbolic link, and a dataset may not lead outside its folder. "
        "If you trust it, copy the dataset with `cp -rL`."
    )


def check_folder(folder: Path) -> None:
    """Refuse a link that stands in the place of a dataset's subfolder."""
    if folder.is_symlink():
        raise _not_followed(folder)


def list_names(folder: Location) -> list[str]:
    """The visible names in a dataset's subfolder, sorted. A folder that is absent is empty."""
    try:
        if isinstance(folder, Url):
            names = folder.list_names()
        else:
            check_folder(folder)
            names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(name for name in names if not name.startswith("."))


def read_file(path: Location) -> bytes:
    """A catalog record, or something smaller."""
    if isinstance(path, Url):
        return path.read_bytes()
    with open(open_inside(path), "rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) > CATALOG_RECORD_BYTES.most:
            raise damaged(path, f"it has {size:,} bytes, which is past the limit")
        return file.readall()


def read_files(folder: Location, names: Sequence[str]) -> list[bytes]:
    if isinstance(folder, Url):
        return folder.read_all(names)
    return [read_file(folder / name) for name in names]


def map_file(path: Location) -> Any:
    """A buffer of the file's bytes, which stay readable if it is deleted. A slice gives bytes."""
    if isinstance(path, Url):
        return path.read_bytes()
    with open(open_inside(path), "rb", buffering=0) as file:
        return map_descriptor(file.fileno())


def is_stale(status: os.stat_result) -> bool:
    """Whether an unfinished file has lain untouched for so long that its writer must be gone."""
    return time.time() - status.st_mtime > _STALE_SECONDS


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def drop_from_cache(path: Path) -> None:
    """Let the system reuse the memory in which it holds a synced file."""
    if sys.platform == "linux":
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def temporary_name(folder: Path) -> Path:
    return folder / f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}"


@contextmanager
def publishing(
    path: Location, scratch: Path | None = None, *, replace: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, in `scratch` if given. Its content then appears at `path`, whole.

    Unless `replace`, the first to publish wins, and the others get a FileExistsError.
    """
    beside = Path(tempfile.gettempdir()) if isinstance(path, Url) else path.parent
    temporary = temporary_name(scratch or beside)
    try:
        if isinstance(path, Url):
            temporary.touch(0o600)
            yield temporary
            path.upload(temporary, replace=replace)
            temporary.unlink()
            return
        yield temporary
        sync(temporary)
        if replace:
            os.rename(temporary, path)
        else:
            with locked(beside / ".first"):  # not every file system has hard links
                if path.exists():
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
                os.rename(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    sync(path.parent)


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if someone else holds it."""
    descriptor = open_inside(path, os.O_RDWR | os.O_CREAT)  # NFS wants it open for writing
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if not isinstance(error, BlockingIOError):
            raise
        return None
    return descriptor


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
    os.close(descriptor)


@contextmanager
def locked(path: Location) -> Iterator[None]:
    """An object store has no locks, so there the caller must be safe without one."""
    if isinstance(path, Url):
        yield
        return
    descriptor = open_inside(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        unlock(descriptor)


def is_locked(descriptor: int) -> bool:
    """Whether a process holds the lock. NFS grants this shared one on a file opened for reading."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False
