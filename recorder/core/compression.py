"""Lossless compression of large rows, such as camera frames, one Zstandard frame a row."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import zstandard

from recorder.core.errors import DamageError
from recorder.core.values import Array

# On frames this large, level 1 takes half the time of level 3 and gives about 1% more bytes.
_CAMERA_BYTES = 1 << 18
_BYTES_A_THREAD = 1 << 20
# Beyond a few, threads only queue for the interpreter's lock between frames.
_MOST_THREADS = min(os.cpu_count() or 1, 4)


class _Contexts(threading.local):
    """Zstandard contexts cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3).compress
        self.compress_quickly = zstandard.ZstdCompressor(level=1).compress
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def is_worth_compressing(dtype: np.dtype[Any], row_bytes: int) -> bool:
    # Float vectors hardly shrink and are sampled often, so only image-sized ones qualify.
    return row_bytes >= (4096 if dtype.kind in "biu" else 65536)


def compress(row: Array) -> bytes:
    own = _contexts.compress if row.nbytes < _CAMERA_BYTES else _contexts.compress_quickly
    return own(np.ascontiguousarray(row).data)


def compress_rows(rows: Array) -> list[bytes]:
    """A frame for each row, on several cores if there are many."""
    threads = max(min(rows.nbytes // _BYTES_A_THREAD, _MOST_THREADS), 1)
    own, *others = np.array_split(rows, threads)
    helpers = [_pool(os.getpid()).submit(_encode, part) for part in others]
    return _encode(own) + [frame for helper in helpers for frame in helper.result()]


def _encode(rows: Array) -> list[bytes]:
    return list(map(compress, rows))


def decompress_into(frames: Sequence[bytes], rows: Array, places: Sequence[int]) -> None:
    """Decode each frame straight into `rows[place]`, on several cores if there are many."""
    # All threads draw from one iterator, so a helper that starts late holds nobody up.
    work = iter(list(zip(frames, places, strict=True)))
    threads = min(len(frames) * rows[:1].nbytes // _BYTES_A_THREAD, _MOST_THREADS)
    helpers = [_pool(os.getpid()).submit(_decode, work, rows) for _ in range(threads - 1)]
    _decode(work, rows)
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@lru_cache(maxsize=1)
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "recorder-decode")


def _decode(work: Iterator[tuple[bytes, int]], rows: Array) -> None:
    reader, size = _contexts.decompressor.stream_reader, rows[:1].nbytes
    target = rows.reshape(-1).view(np.uint8).data
    for frame, place in work:
        try:
            filled = reader(frame).readinto(target[place * size : (place + 1) * size])
        except zstandard.ZstdError as error:
            raise DamageError(f"a compressed frame cannot be decoded: {error}") from error
        if filled != size:
            raise DamageError(f"a compressed frame holds {filled} bytes, not {size}")
