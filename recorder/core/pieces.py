"""Pieces: runs of rows on their way to the journal.

A row is what one env gave back from one reset or one step. Rows of many envs may be mixed, each
marked with its env's number, its lane. Episodes are cut out later, from the flags alone.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from recorder.core.columns import JSON, Column, Columns, array_spec
from recorder.core.errors import ContractError
from recorder.core.values import Array, numeric_array, to_json

FIRST = 1  # an episode's first observation; any action, reward or extras on the row are ignored
TERMINATED = 2
TRUNCATED = 4
NO_FINAL = 8  # the row's observation is not the true final one, and is ignored
CLOSE = 16  # the lane's episode is over; with neither ending flag, it was interrupted
SKIP = 32  # the row holds no data

_BOOL = np.dtype(bool)
FLAGS_SPEC = array_spec(np.dtype(np.uint8), ())
LANES_SPEC = array_spec(np.dtype(np.uint32), ())
REWARDS_SPEC = array_spec(np.dtype(np.float64), ())
RNG_SPEC = array_spec(np.dtype(np.uint64), (5,))

# A column's name, the row of the piece at which it begins, and the column.
type Section = tuple[str, int, Column]


# The number of rows, how many of them close an episode, and the sections. Among these is the
# column "flags", and "lanes" unless every row is on lane 0.
type Piece = tuple[int, int, list[Section]]


def sections_of(columns: Columns, first_row: int = 0) -> list[Section]:
    return [(name, first_row, column) for name, column in columns.items()]


def ending_flags(terminated: Any, truncated: Any) -> int:
    return CLOSE | (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)


@lru_cache(maxsize=1024)
def lane_flags(rows: int, first: int, last: int) -> Section:
    """The flags of `rows` consecutive rows of one episode."""
    flags = bytes([first | last]) if rows == 1 else b"%c%b%c" % (first, bytes(rows - 2), last)
    return "flags", 0, Column(FLAGS_SPEC, flags)


def interruption(lanes: Array) -> Piece:
    """Ends whatever is running on `lanes`. It does no harm on a lane where nothing is."""
    flags = Column(FLAGS_SPEC, bytes([SKIP | CLOSE]) * len(lanes))
    numbers = Column(LANES_SPEC, lanes.astype(np.uint32))
    return len(lanes), len(lanes), [("flags", 0, flags), ("lanes", 0, numbers)]


def start_columns(seed: Any = None, options: Any = None) -> Columns:
    """What a reset was called with, as one row."""
    given = {"starts/seed": seed, "starts/options": options}
    return {name: Column(JSON, [to_json(v)]) for name, v in given.items() if v is not None}


def rng_state(generator: Any) -> bytes | None:
    """A row of RNG_SPEC for Gymnasium's usual generator, PCG64, and None for any other."""
    bits = getattr(generator, "bit_generator", None)
    if type(bits) is not np.random.PCG64:
        return None
    state = bits.state
    words = state["state"]
    spare = state["uinteger"] << 1 | state["has_uint32"]
    return (words["state"] | words["inc"] << 128 | spare << 256).to_bytes(40, "little")


def reward_array(rewards: Any, rows: int) -> Array:
    """A (rows,) copy: float32 if that is how they came, and otherwise float64."""
    if type(rewards) is np.ndarray and rewards.dtype.char in "fd" and rewards.shape == (rows,):
        return rewards.astype(rewards.dtype.char)
    array = numeric_array(rewards)
    if array is None or array.size != rows or array.dtype.kind == "c":
        found = f"{rewards!r:.80}" if array is None else f"shape {array.shape}"
        raise ContractError(
            f"rewards must be one real number a step, {rows} here, but got {found}. "
            "Put reward components in the info."
        )
    is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.reshape(rows).astype(np.float32 if is_narrow else np.float64)


def flag_array(name: str, flags: Any, rows: int) -> Array:
    """(rows,) bool from flags of any dtype. It may share memory with `flags`."""
    if type(flags) is np.ndarray and flags.dtype is _BOOL and flags.shape == (rows,):
        return flags
    array = numeric_array(flags)
    if array is None or array.shape not in ((rows,), (rows, 1)):
        found = f"{flags!r:.80}" if array is None else f"shape {array.shape}"
        raise ContractError(f"{name} must have shape ({rows},), but got {found}.")
    return array.reshape(rows).astype(bool, copy=False)
