"""Sampler: an endless stream in which batch k depends on the snapshot, the seed and k alone."""

import sys
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from recorder.core.values import Array
from recorder.replay.arguments import seed_number, whole_number
from recorder.replay.draws import Draws
from recorder.replay.fields import Batch, Fields
from recorder.replay.sharing import find_rank, find_worker

# Indices are worked out for many batches at once, which hides NumPy's cost per call.
_BLOCK_ROWS = 1 << 16
_BLOCK_BATCHES = 32


class Plan(Protocol):
    """One kind of batch."""

    fields: Fields
    rows_per_batch: int

    def locate(self, draws: Draws) -> Callable[[int], list[Array]]:
        """A function that gathers the leaves of any one of the M batches of `draws`."""

    def build(self, leaves: list[Array]) -> Batch: ...


class Sampler:
    """An endless iterator of batches, each a dict of new arrays.

    `sampler[k]` is the k-th batch from `start`, whatever has been drawn before. So a sampler is
    also a torch dataset: `DataLoader(sampler, batch_size=None, num_workers=2)`.

    Attributes:
        position: The `start` with which a new sampler goes on from here.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        seed: int | None = 0,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._plan, self._seed = plan, seed_number(seed)
        self._start = self.position = whole_number("start", start, least=0)
        self._rank, self._world_size = find_rank(rank, world_size)
        self._block: tuple[range, Any] = range(0), None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        worker, workers = find_worker()
        batch = self._batch(self.position + worker)
        self.position += workers
        return batch

    def __getitem__(self, index: int) -> Batch:
        return self._batch(self._start + whole_number("A batch's number", index, least=0))

    def __len__(self) -> int:
        """As good as endless. A DataLoader asks, in order to count the batches."""
        return sys.maxsize

    def _batch(self, number: int) -> Batch:
        numbers, gather = self._block
        if number not in numbers:
            count = min(max(_BLOCK_ROWS // self._plan.rows_per_batch, 1), _BLOCK_BATCHES)
            stride = find_worker()[1]
            numbers = range(number, number + count * stride, stride)
            shared = np.array(numbers, np.uint64) * np.uint64(self._world_size) + np.uint64(
                self._rank
            )
            gather = self._plan.locate(Draws(self._seed, shared))
            self._block = numbers, gather
        return self._plan.build(gather(numbers.index(number)))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_block": (range(0), None)}
