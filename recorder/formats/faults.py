"""Turning whatever goes wrong in another tool's file into one line that names it."""

import errno
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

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
