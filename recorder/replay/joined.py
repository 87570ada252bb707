"""A column joined across shards into one array, which loader workers share."""

import mmap
import os
import tempfile
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np

from recorder.core.columns import Spec, blank
from recorder.core.values import Array

PADDING = -1
"""The row number that gives zeros."""


class Runs(NamedTuple):
    """B runs of `length` consecutive rows, less those at the flat places `padding`."""

    starts: Array
    length: int
    padding: Array


# Row numbers of any shape, or runs, which stand for (B, length) and are faster to copy.
type Rows = Array | Runs


def row_numbers(rows: Rows) -> Array:
    if not isinstance(rows, Runs):
        return rows
    numbers: Array = rows.starts[:, None] + np.arange(rows.length)
    numbers.reshape(-1)[rows.padding] = PADDING
    return numbers


class Joined:
    """`array` has a last, spare row that stays blank, so that one `take` also pads a batch.

    `filled` says for each episode of the snapshot whether its rows have been copied in. A forked
    worker shares the array as it is. For a spawned one it moves into a file in memory.
    """

    def __init__(self, array: Array, filled: Array) -> None:
        self.filled = filled
        self._file: Any = None
        self._use(array)

    @classmethod
    def make(cls, spec: Spec, rows: int, episodes: int, outgrown: "Joined | None") -> "Joined":
        """Room for `rows`, with what `outgrown` holds of the first episodes."""
        filled = np.zeros(episodes, bool)
        if outgrown is None or not outgrown._can_grow(spec):
            return cls(blank(spec, rows), filled)
        array, filled[: len(outgrown.filled)] = outgrown.array, outgrown.filled
        if len(array) < rows:  # with room to spare, so that later refreshes copy only new rows
            array = blank(spec, rows + rows // 2)
            array[: len(outgrown.array)] = outgrown.array
        return cls(array, filled)

    def _can_grow(self, spec: Spec) -> bool:
        is_private = self.array.base is None  # other processes may have other later episodes
        return is_private and (self.array.dtype, self.array.shape[1:]) == (spec.dtype, spec.shape)

    def _use(self, array: Array) -> None:
        self.array = array
        self._windows: dict[int, Array] = {}
        self._row = np.dtype(f"V{array[0:1].nbytes}")
        self._has_bytes = array.dtype != object and array.size > 0
        self._blank_row = np.zeros((), self._row)

    def take(self, rows: Rows) -> Array:
        if type(rows) is Runs and self._has_bytes:
            starts, length, padding = rows
            try:
                copied = self._windows_of(length)[starts]
            except IndexError:  # a run reaches past the end of the array
                pass
            else:
                if len(padding):
                    copied.view(self._row)[padding] = self._blank_row
                array = self.array
                return np.ndarray((len(starts), length, *array.shape[1:]), array.dtype, copied)
        return self.array.take(rows if type(rows) is np.ndarray else row_numbers(rows), axis=0)

    def _windows_of(self, length: int) -> Array:
        """A view whose item i is rows i to i + length, as one block of bytes."""
        if length not in self._windows:
            size, count = self._row.itemsize, max(len(self.array) - length + 1, 0)
            self._windows[length] = np.ndarray(
                count, f"V{size * length}", self.array, strides=(size,)
            )
        return self._windows[length]

    @property
    def can_be_shared(self) -> bool:
        return self._has_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Only for a process that is being started, which inherits the file."""
        array = self.array
        if self._file is None:
            self._file = _memory_file()
            self._file.truncate(array.nbytes)
            shared = np.ndarray(array.shape, array.dtype, mmap.mmap(self._file.fileno(), 0))
            shared[...] = array
            self._use(shared)
        return _inherit, (
            reduction.DupFd(self._file.fileno()),
            array.dtype,
            array.shape,
            self.filled,
        )


def _memory_file() -> Any:
    # Unlike /dev/shm, which containers keep small, a memfd is limited only by memory.
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("recorder-column"), "r+b")
    return tempfile.TemporaryFile()


def _inherit(
    descriptor: Any, dtype: np.dtype[Any], shape: tuple[int, ...], filled: Array
) -> Joined:
    with open(descriptor.detach(), "r+b") as file:
        return Joined(np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0)), filled)
