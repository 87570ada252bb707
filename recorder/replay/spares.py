"""Memory for batches of frames, used again once nothing refers to the earlier batch."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from recorder.core.values import Array

_WORTHWHILE_BYTES = range(1 << 20, 1 << 26)


class Spares:
    """`free` gives large arrays back to the system, and new pages cost as much as decoding."""

    def __init__(self) -> None:
        self._free: deque[Array] = deque(maxlen=2)  # observations, and next observations

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """As `np.empty`."""
        size = math.prod(shape) * dtype.itemsize
        if size not in _WORTHWHILE_BYTES:
            return np.empty(shape, dtype)
        block = None
        with suppress(IndexError):
            block = self._free.pop()
        if block is None or block.size != size:
            block = np.empty(size, np.uint8)
        # Through a memoryview, so that every later view keeps `lent` alive and not `block`.
        lent = np.frombuffer(block.data, dtype)
        weakref.finalize(lent, self._free.append, block).atexit = False
        return lent.reshape(shape)
