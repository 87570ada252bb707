"""Leaves that are read only when they are sliced, so that frames never pile up in memory."""

import io
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from recorder.core.values import Array
from recorder.formats.faults import blaming
from recorder.formats.rows import Rows
from recorder.formats.rows import joined as joined_rows

_THREADS = min(os.cpu_count() or 1, 4)


def window(leaf: Any, start: int, stop: int) -> Any:
    """`leaf[start:stop]`, still unread."""
    return leaf.window(start, stop) if isinstance(leaf, Rows) else leaf[start:stop]


def joined(leaves: Sequence[Any]) -> Any:
    """Leaves of one dtype and row shape, end to end."""
    if len(leaves) == 1:
        return leaves[0]
    if Rows not in map(type, leaves):
        return np.concatenate(leaves)
    return joined_rows("a leaf", [own if type(own) is Rows else Rows.of(own) for own in leaves])


def is_jpeg(leaf: Any) -> bool:
    """Minari's versions disagree on which leaves they encode, so the content decides."""
    if len(leaf.shape) != (1 if leaf.dtype == object else 2) or not len(leaf):
        return False
    first = leaf[:1][0]
    if not isinstance(first, bytes | np.ndarray) or bytes(first[:3]) != b"\xff\xd8\xff":
        return False
    # Arrow's flattened raw frames can begin with the same three bytes.
    return bool(leaf.dtype == object) or bytes(first[-2:]) == b"\xff\xd9"


def jpeg_frames(place: str, name: str, encoded: Any, shape: tuple[int, ...]) -> Rows:
    """(n, *shape) uint8 from n JPEG files. Errors are put down to `place`."""
    from PIL import Image

    def open_first(file: bytes) -> tuple[bytes, Image.Image, Any]:
        """The file's header, a canvas for every file that has the same, and the decoder's modes."""
        image = Image.open(stream := io.BytesIO(file), formats=["JPEG"])
        size = (image.height, image.width, len(image.getbands()))
        if size[0] != shape[0] or math.prod(size) != math.prod(shape):
            raise ValueError(f"a frame of {name} has shape {size}, but its space {shape}")
        return file[: stream.tell()], Image.new(image.mode, image.size), image.tile[0][3]

    def decode(files: Array, frames: Array) -> None:
        header = None
        for file, frame in zip(map(bytes, files), frames, strict=True):
            try:
                # Pillow parses a header in Python, and so holds up the other threads.
                if header is None or not file.startswith(header):
                    header, canvas, modes = open_first(file)
                _decode_into(canvas, file, modes)
            except (OSError, Image.DecompressionBombError):
                raise ValueError(f"a frame of {name} is damaged or not JPEG") from None
            frame.reshape(-1)[:] = np.frombuffer(canvas.tobytes(), np.uint8)

    def read(start: int, stop: int) -> Array:
        files = encoded[start:stop]
        frames = np.empty((len(files), *shape), np.uint8)
        with blaming(place), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(decode, *(np.array_split(rows, _THREADS) for rows in (files, frames))))
        return frames

    held = 0 if isinstance(encoded, Rows) else sum(map(len, encoded))
    return Rows((len(encoded), *shape), np.dtype(np.uint8), read, held)


def _decode_into(canvas: Any, file: bytes, modes: Any) -> None:
    try:
        canvas.frombytes(file, "jpeg", modes)
    except ValueError as error:
        raise OSError(error) from error
