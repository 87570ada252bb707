"""How large things may be. Writers refuse what is past a limit, and readers take it for damage.

The limits lie far above real use. They keep a few bytes of a stranger's file from asking for all of
a machine's memory.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recorder.core.errors import ContractError

_DTYPE = re.compile(r"[<>|]?\w{1,16}(\[\w{1,12}\])?", re.ASCII)


class Limit(NamedTuple):
    most: int
    unit: str
    remedy: str

    def check(self, found: int, what: str) -> None:
        if found > self.most:
            raise ContractError(
                f"{what:.80} has {found:,} {self.unit}, but the limit is {self.most:,}. "
                f"{self.remedy}"
            )


MAX_DEPTH = 64
NESTING = Limit(MAX_DEPTH + 1, "levels of nesting", "Flatten it.")
JSON_NESTING = Limit(4 * MAX_DEPTH, "levels of nesting", "Flatten it.")  # a tag adds levels
AXES = Limit(31, "axes", "Reshape it.")  # HDF5 has 32, and the rows take one
SAMPLE_BYTES = Limit(1 << 28, "bytes a step", "Record less of it.")
LEAVES = Limit(1 << 14, "leaves", "Use arrays, and keys that stay the same from step to step.")
NAME_LENGTH = Limit(1 << 12, "characters", "Use shorter keys.")
ENVS = Limit(1 << 22, "envs", "Record them to several datasets.")
EPISODES = Limit(1 << 40, "episodes", "Begin another recording.")
JSON_BYTES = Limit(1 << 26, "bytes of JSON", "Keep large arrays out of metadata and bounds.")
CATALOG_RECORD_BYTES = Limit(1 << 28, "bytes", "Write fewer episodes at once.")
JOURNAL_RECORD_BYTES = Limit(1 << 34, "bytes", "Write fewer steps at once.")

ZSTD_RATIO = 1 << 15
"""The format's own limit: a block takes at least 4 bytes, and holds at most 128 KiB."""


def check_array(what: str, dtype: np.dtype[Any], shape: Sequence[int]) -> int:
    """Refuse a shape that is too large, and return its bytes. An empty axis counts as 1."""
    if not all(type(size) is int and size >= 0 for size in shape[:64]):
        raise ValueError(f"{what:.80} has a shape that is not made of sizes")
    size = dtype.itemsize * math.prod(max(size, 1) for size in shape[:64])  # NumPy's most axes
    SAMPLE_BYTES.check(size, what)
    return size


def parse_dtype(text: str, kinds: str) -> np.dtype[Any]:
    """A dtype of one of these kinds. NumPy would also build records and arrays from text."""
    if not _DTYPE.fullmatch(text) or np.dtype(text).kind not in kinds:
        raise ValueError(f"{text!r:.40} is not a dtype that can be stored")
    return np.dtype(text)
