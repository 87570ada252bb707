"""Leaves that are read only when they are sliced, so that frames never pile up in memory."""

import io
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder.core.values import Array
from recorder.formats.faults import blaming

_THREADS = min(os.cpu_count() or 1, 4)


@dataclass(frozen=True)
class Rows:
    """`read(start, stop)` gives rows. `nbytes` is the memory that is held until then."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]
    nbytes: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return self.read(*rows.indices(len(self))[:2])


def window(leaf: Any, start: int, stop: int) -> Any:
    """`leaf[start:stop]`, still unread."""
    if not isinstance(leaf, Rows):
        return leaf[start:stop]
    shape = (stop - start, *leaf.shape[1:])
    return Rows(shape, leaf.dtype, lambda a, b: leaf.read(start + a, start + b), leaf.nbytes)


def joined(leaves: Sequence[Any]) -> Any:
    """Leaves of one dtype and row shape, end to end."""
    if len(leaves) == 1:
        return leaves[0]
    if Rows not in map(type, leaves):
        return np.concatenate(leaves)
    starts = np.cumsum([0, *map(len, leaves)])

    def read(start: int, stop: int) -> Array:
        first, end = starts.searchsorted([start + 1, stop]).tolist()
        spans = zip(leaves[first - 1 : end], starts[first - 1 : end].tolist(), strict=True)
        parts = [leaf[max(start - begin, 0) : stop - begin] for leaf, begin in spans]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    shape = (int(starts[-1]), *leaves[0].shape[1:])
    return Rows(shape, leaves[0].dtype, read, sum(leaf.nbytes for leaf in leaves))


def is_jpeg(leaf: Any) -> bool:
    """Minari's versions disagree on which leaves they encode, so the content decides."""
    if len(leaf.shape) != (1 if leaf.dtype == object else 2) or not len(leaf):
        return False
    first = leaf[:1][0]
    return isinstance(first, bytes | np.ndarray) and bytes(first[:3]) == b"\xff\xd8\xff"


def jpeg_frames(place: str, name: str, encoded: Any, shape: tuple[int, ...]) -> Rows:
    """(n, *shape) uint8 from n JPEG files. Errors are put down to `place`."""
    from PIL import Image

    def decode(files: Array, frames: Array) -> None:
        for file, frame in zip(files, frames, strict=True):
            try:
                image = Image.open(io.BytesIO(file), formats=["JPEG"])
                size = (image.height, image.width, len(image.getbands()))
                if size[0] != shape[0] or math.prod(size) != frame.size:
                    raise ValueError(f"a frame of {name} has shape {size}, but its space {shape}")
                frame.reshape(-1)[:] = np.frombuffer(image.tobytes(), np.uint8)
            except (OSError, Image.DecompressionBombError):
                raise ValueError(f"a frame of {name} is damaged or not JPEG") from None

    def read(start: int, stop: int) -> Array:
        files = encoded[start:stop]
        frames = np.empty((len(files), *shape), np.uint8)
        with blaming(place), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(decode, *(np.array_split(rows, _THREADS) for rows in (files, frames))))
        return frames

    held = 0 if isinstance(encoded, Rows) else sum(map(len, encoded))
    return Rows((len(encoded), *shape), np.dtype(np.uint8), read, held)
