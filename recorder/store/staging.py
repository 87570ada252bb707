"""Making a new file or folder appear whole, or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from recorder.core.errors import DatasetError
from recorder.store import files

_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO


def set_aside(destination: Path) -> Path:
    """Where the earlier content is for the moment in which it is being replaced."""
    return (
        destination.parent
        / f"{files.TEMPORARY_PREFIX}{destination.name}"
        / "old"
        / destination.name
    )


@contextmanager
def staging(
    destination: Path,
    *,
    force: bool,
    may_replace: Callable[[Path], bool],
    sources: Iterable[Path] = (),
) -> Iterator[Path]:
    """Yield a hidden path, of the same name, to create. It then moves to `destination`.

    Args:
        destination: Where the result belongs. An empty folder counts as free.
        force: Whether to replace what is there.
        may_replace: Whether an existing path is of the kind that is being written. Nothing else
            is replaced, so a mistyped path cannot cost a folder of other things.
        sources: What is being read, and must come through untouched.
    """
    destination = destination.expanduser().resolve()
    for source in (source.resolve() for source in sources):
        if source.is_relative_to(destination) or destination.is_relative_to(source):
            raise DatasetError(f"{destination} overlaps its source, {source}. Choose another path.")
    # The workshop's name is fixed, so that the next attempt clears what a killed one left.
    old = set_aside(destination)
    workshop = old.parents[1]
    if not old.exists():
        _check_free(destination, force, may_replace)
    try:
        with _occupying(workshop, destination):
            _check_free(destination, force, may_replace)
            # A folder of its own, in case another machine cannot see the lock.
            result = workshop / secrets.token_hex(8) / destination.name
            result.parent.mkdir()
            yield result
            for path in (*result.rglob("*"), result):
                files.sync(path)
            _check_free(destination, force, may_replace)
            if destination.is_dir() or (destination.exists() and result.is_dir()):
                files.make_folder(old.parent)
                os.rename(destination, old)
            os.rename(result, destination)
            files.sync(destination.parent)
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        raise DatasetError(f"Cannot write {destination}: {error}") from error


@contextmanager
def _occupying(workshop: Path, destination: Path) -> Iterator[None]:
    files.make_folder(workshop)
    lock = files.try_lock(workshop / "lock")
    if lock is None:
        raise DatasetError(f"Another process is writing {destination}.")
    try:
        _clear(workshop, destination)
        try:
            yield
        finally:
            _clear(workshop, destination)
            shutil.rmtree(workshop, ignore_errors=True)
    finally:
        files.unlock(lock)


def _clear(workshop: Path, destination: Path) -> None:
    """Delete unfinished work. What was set aside goes back, unless something took its place."""
    if set_aside(destination).exists() and not destination.exists():
        os.rename(set_aside(destination), destination)
        files.sync(destination.parent)
    for folder in filter(Path.is_dir, list(workshop.iterdir())):
        # Renamed first, so that no part of a folder can be taken for the whole.
        spent = folder.rename(files.temporary_name(workshop))
        files.sync(workshop)
        shutil.rmtree(spent, ignore_errors=True)


def _check_free(destination: Path, force: bool, may_replace: Callable[[Path], bool]) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    if not may_replace(destination):
        raise DatasetError(f"{destination} holds something else. Choose another path.")
    if not force:
        raise DatasetError(f"{destination} exists. Choose another path, or use --force.")
