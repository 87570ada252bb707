"""Dividing episodes by id, so that none changes sides when a dataset grows."""

from collections.abc import Sequence

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.indexing import GOLDEN_RATIO, hash_pairs
from recorder.core.values import Array

_BLOCK = np.uint64(13)  # a Fibonacci number of multiples leaves the most even gaps


def assign_parts(recordings: Array, counters: Array, shares: Sequence[float], seed: int) -> Array:
    """(E,) the number of each episode's part."""
    if len(shares) < 2 or min(shares) < 0 or not np.isclose(sum(shares), 1):
        raise ContractError(f"A split needs two or more shares that add up to 1, not {shares}.")
    # Multiples of the golden ratio spread evenly round a circle, so even a small dataset gets
    # close to its shares. Each block begins at a random place, or two seeds could split alike.
    (key,) = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    numbers = counters.astype(np.uint64)
    turns = hash_pairs(hash_pairs(recordings, key), numbers // _BLOCK) + numbers * GOLDEN_RATIO
    parts: Array = np.searchsorted(
        np.cumsum(shares)[:-1], (turns >> np.uint64(11)) / 2**53, side="right"
    )
    return parts
