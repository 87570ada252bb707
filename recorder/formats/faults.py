"""Turning whatever goes wrong in another tool's file into one line that names it."""

import errno
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from recorder.core.errors import DatasetError

_FAULTS = (
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,  # this and the next come from the header of a damaged .npy
    tokenize.TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def bad_file(path: str | PathLike[str], cause: str) -> DatasetError:
    return DatasetError(f"Cannot import {path}: {' '.join(cause.split()).rstrip('.')}.")


def inside(root: Path, path: Path) -> Path:
    """`path`, once it is known to be a file of the dataset in `root`, with its real content."""
    real, home = path.resolve(), root.resolve()
    # In Hugging Face's cache, a snapshot's files are links to the blobs of its repository.
    blobs = [above.with_name("blobs") for above in home.parents if above.name == "snapshots"]
    if not real.is_relative_to(home) and real.parent not in blobs:
        raise bad_file(path, f"it leads outside {root}. If you trust it, copy it in")
    if not real.is_file():
        raise bad_file(root, f"{os.path.relpath(path, root)} is missing")
    with open(real, "rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise bad_file(path, "it is only a Git LFS pointer. Run: git lfs pull")
    return path


@contextmanager
def blaming(path: str | PathLike[str]) -> Iterator[None]:
    """Put what the block raises down to the file at `path`, so `raise ValueError(cause)` in it."""
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, OSError) and error.errno not in (None, 0, errno.EINVAL):
            raise  # the system's own, such as a full disk, and no fault of the content
        cause = str(error) or type(error).__name__
        if isinstance(error, KeyError):
            cause = f"an entry is missing or unreadable: {error.args[0]}"
        raise bad_file(path, cause) from error
