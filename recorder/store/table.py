"""Tables: whole episodes as columns, wherever their bytes are."""

from typing import Protocol

import numpy as np

from recorder.core.columns import Column, Spec
from recorder.core.indexing import starts_of
from recorder.core.names import Axis
from recorder.core.values import Array

# An interrupted episode has neither flag here.
EPISODE_DTYPE = np.dtype(
    [
        ("recording", "<u8"),
        ("counter", "<i8"),
        ("length", "<i8"),
        ("return", "<f8"),
        ("ordinal", "<i8"),
        ("env", "<u4"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("has_final_observation", "?"),
    ]
)


GAME = 0
"""The key, in place of an agent's, of the table that has games or single-agent episodes."""


class Table(Protocol):
    """Episodes laid end to end. Step i, of episode e, has observation row i + e."""

    episodes: Array
    agent: int

    @property
    def specs(self) -> dict[str, Spec]:
        """Every column that has a value on some row."""

    def is_dense(self, name: str) -> bool:
        """Whether the column has a value on every row."""

    def extent(self, name: str) -> tuple[int, int]:
        """How many values the column has, and how many bytes they take."""

    def column(self, name: str) -> Column:
        """The column, whose values are read when they are indexed by a slice or an array."""


def row_counts(lengths: Array, axis: Axis) -> Array:
    """How many rows episodes of these lengths have."""
    if axis == "episode":
        return np.ones(len(lengths), np.int64)
    return lengths + 1 if axis == "observation" else lengths


def row_starts(lengths: Array, axis: Axis) -> Array:
    """(E+1,) each episode's first row, then the number of rows."""
    return starts_of(row_counts(lengths, axis))


def episode_id(recording: int, counter: int) -> str:
    return f"{recording:016x}-{counter}"


def join_episodes(episodes: list[Array]) -> Array:
    # Joined as bytes, since NumPy copies structured arrays one field at a time.
    return np.frombuffer(b"".join(part.view(np.uint8).data for part in episodes), EPISODE_DTYPE)
