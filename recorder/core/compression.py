"""Lossless compression of large rows, such as camera frames, one Zstandard frame a row."""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import zstandard

from recorder.core.errors import DamageError
from recorder.core.values import Array


class _Contexts(threading.local):
    """Zstandard contexts cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3).compress
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def is_worth_compressing(dtype: np.dtype[Any], row_bytes: int) -> bool:
    # Float vectors hardly shrink and are sampled often, so only image-sized ones qualify.
    return row_bytes >= (4096 if dtype.kind in "biu" else 65536)


def compress(row: Array) -> bytes:
    return _contexts.compress(np.ascontiguousarray(row).data)


def decompress_into(frames: Iterable[bytes], rows: Iterable[Array]) -> None:
    """Decode each frame straight into its contiguous row."""
    reader = _contexts.decompressor.stream_reader
    for frame, row in zip(frames, rows, strict=True):
        try:
            filled = reader(frame).readinto(row.data)
        except zstandard.ZstdError as error:
            raise DamageError(f"a compressed frame cannot be decoded: {error}") from error
        if filled != row.nbytes:
            raise DamageError(f"a compressed frame holds {filled} bytes, not {row.nbytes}")
