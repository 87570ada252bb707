"""Making a new file or folder appear whole, or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from recorder.core.errors import DatasetError
from recorder.store import files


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
    _check_free(destination, force, may_replace)
    # Its name is fixed, so that the next attempt clears what a killed one left.
    workshop = destination.with_name(f"{files.TEMPORARY_PREFIX}{destination.name}")
    files.make_folder(workshop)
    lock = files.try_lock(workshop / "lock")
    if lock is None:
        raise DatasetError(f"Another process is writing {destination}.")
    try:
        for name in ("new", "old"):
            shutil.rmtree(workshop / name, ignore_errors=True)
            (workshop / name).mkdir()
        result = workshop / "new" / destination.name
        yield result
        for path in (*result.rglob("*"), result):
            files.sync(path)
        _check_free(destination, force, may_replace)
        if destination.is_dir() or (destination.exists() and result.is_dir()):
            os.rename(destination, workshop / "old" / destination.name)
        os.rename(result, destination)
        files.sync(destination.parent)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)
        files.unlock(lock)


def _check_free(destination: Path, force: bool, may_replace: Callable[[Path], bool]) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    if not may_replace(destination):
        raise DatasetError(f"{destination} holds something else. Choose another path.")
    if not force:
        raise DatasetError(f"{destination} exists. Choose another path, or use --force.")
