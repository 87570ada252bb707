"""Random draws that depend only on a seed and a batch's number, made for many batches at once."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.values import Array
from recorder.replay.arguments import weight_array

# The constants of the SplitMix64 generator, whose n-th output can be computed directly.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


class Draws:
    """The randomness of the M batches `numbers`. Each purpose has a stream of its own."""

    def __init__(self, seed: int | str, numbers: Array) -> None:
        self._seed, self._numbers = seed, numbers

    def child(self, purpose: int | str) -> "Draws":
        return Draws(f"{self._seed}/{purpose}", self._numbers)

    def uniform(self, purpose: str, size: int) -> Array:
        """(M, size) in [0, 1)."""
        state: Any = self._numbers[:, None] * np.uint64(size) + np.arange(size, dtype=np.uint64)
        state *= _INCREMENT
        state += np.uint64(xxh3_64_intdigest(f"{self._seed}/{purpose}".encode()))
        for shift, factor in _ROUNDS:
            state ^= state >> np.uint64(shift)
            state *= factor
        state ^= state >> np.uint64(31)
        return np.asarray((state >> np.uint64(11)).view(np.int64) * 2.0**-53)


class Picker:
    """Draws an episode and a time below its count: uniformly over all of them, or by `weights`."""

    def __init__(self, counts: Array, weights: Any = None) -> None:
        self._counts, self._starts = counts, starts_of(counts)
        self._total = total = int(self._starts[-1])
        self._weight_ends = None
        if weights is not None:
            weights = weight_array("weights", weights, len(counts), "episodes") * (counts > 0)
            self._weight_ends = np.cumsum(weights / (weights.max() or 1))
        if not total or (self._weight_ends is not None and not self._weight_ends[-1]):
            raise ContractError(
                "There is no step to draw: these episodes have one step each, and its final "
                "observation is unknown. Leave next_observations out of fields to get them."
            )
        # A binary search misses the cache at every turn, so a table makes the first guess.
        self._shift = max(total // max(8 * len(counts), 1 << 14), 1).bit_length() - 1
        self._guesses = self._episodes_of(np.arange(0, total, 1 << self._shift))

    def _episodes_of(self, steps: Array) -> Array:
        return self._starts.searchsorted(steps, side="right") - 1

    def pick(self, draws: Draws, size: int) -> tuple[Array, Array]:
        """(M, size) episodes and times."""
        uniform = draws.uniform("step", size)
        if self._weight_ends is not None:
            targets = draws.uniform("episode", size) * self._weight_ends[-1]
            episodes = self._weight_ends.searchsorted(targets, side="right")
            return episodes, (uniform * self._counts[episodes]).astype(np.int64)
        steps = (uniform * self._total).astype(np.int64)
        episodes = self._guesses.take(steps >> self._shift)
        wrong = steps >= self._starts[1:].take(episodes)
        episodes[wrong] = self._episodes_of(steps[wrong])
        return episodes, steps - self._starts.take(episodes)
