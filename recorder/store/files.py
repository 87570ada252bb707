"""The file operations that the store's promises rest on."""

import errno
import fcntl
import mmap
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recorder.core.errors import DatasetError

TEMPORARY_PREFIX = ".partial-"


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


def list_names(folder: Path) -> list[str]:
    """The visible names in a dataset's subfolder, sorted. A folder that is absent is empty."""
    check_folder(folder)
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


def read_file(path: Path) -> bytes:
    with open(open_inside(path), "rb", buffering=0) as file:
        return file.readall()


def map_file(path: Path) -> mmap.mmap | bytes:
    """The file's bytes, which stay readable if it is deleted."""
    with open(open_inside(path), "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size <= 1 << 16:  # a map would hold a descriptor open
            return file.readall()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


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
def publishing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, in `scratch` if given. Its content then appears at `path`, whole."""
    temporary = temporary_name(scratch or path.parent)
    try:
        yield temporary
        sync(temporary)
        os.rename(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    sync(path.parent)


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if someone else holds it."""
    descriptor = open_inside(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
    os.close(descriptor)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    descriptor = open_inside(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        unlock(descriptor)


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock. This needs no permission to write."""
    check_folder(path.parent)
    try:
        descriptor = open_inside(path)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
