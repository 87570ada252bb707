"""Dividing episodes by id, so that none changes sides when a dataset grows."""

from collections.abc import Sequence

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def assign_parts(recordings: Array, counters: Array, shares: Sequence[float], seed: int) -> Array:
    """(E,) the number of each episode's part."""
    if len(shares) < 2 or min(shares) < 0 or not np.isclose(sum(shares), 1):
        raise ContractError(f"A split needs two or more shares that add up to 1, not {shares}.")
    # Multiples of the golden ratio spread evenly round a circle, so even a small dataset gets
    # close to its shares. The seed and the recording decide where they begin.
    scale, shift = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    turns = recordings * (scale | np.uint64(1)) + shift + counters.astype(np.uint64) * _GOLDEN_RATIO
    parts: Array = np.searchsorted(
        np.cumsum(shares)[:-1], (turns >> np.uint64(11)) / 2**53, side="right"
    )
    return parts
