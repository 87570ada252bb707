"""Whole episodes, zero-padded into batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.replay.arguments import fraction, seed_number, whole_number
from recorder.replay.fields import (
    SEQUENCE_FIELDS,
    STEP_FIELDS,
    Batch,
    Fields,
    as_names,
    available_fields,
    choose_fields,
    default_fields,
)
from recorder.replay.sharing import find_rank, find_worker
from recorder.replay.steps import EMPTY, Steps
from recorder.replay.view import View

_DEFAULT_FIELDS = (*STEP_FIELDS, "next_observations", "next_mask")


class Trajectories:
    """The batches of one pass over a view, as a sequence. See `Dataset.trajectories`."""

    def __init__(
        self,
        view: View,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = 0,
        batch_first: bool = True,
        group_by_length: bool = False,
        drop_last: bool = False,
        pad_last: bool = False,
        length: int | Sequence[int] | None = None,
        gamma: float = 0.99,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        size = whole_number("batch_size", batch_size)
        available = available_fields(view, **SEQUENCE_FIELDS, lengths="lengths")
        asked = [*as_names(fields, default_fields(view, _DEFAULT_FIELDS)), "mask", "lengths"]
        self._buckets = None if length is None else _buckets(length, int(view.lengths.max()))
        self._fields = Fields(view, choose_fields(view, available, asked), dtype)
        self._view, self._time_first, self._gamma = view, not batch_first, fraction("gamma", gamma)
        self._size = size if pad_last else None
        random = np.random.default_rng(seed_number(seed))
        order = random.permutation(len(view)) if shuffle else np.arange(len(view))
        order = order[view.lengths[order] > 0]  # an agent may never have acted
        if drop_last:
            order = order[: len(order) - len(order) % size]
        if group_by_length:
            order = order[np.argsort(view.lengths[order], kind="stable")]
        batches = [order[at : at + size] for at in range(0, len(order), size)]
        if shuffle and group_by_length:
            batches = [batches[at] for at in random.permutation(len(batches))]
        own = _share(len(batches), *find_rank(rank, world_size), drop_last)
        self._batches = [batches[at] for at in own[whole_number("start", start, least=0) :]]
        self._drawn = 0

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        worker, workers = find_worker()
        return map(self.__getitem__, range(worker, len(self), workers))

    def __next__(self) -> Batch:
        if self._drawn == len(self):
            raise StopIteration
        self._drawn += 1
        return self[self._drawn - 1]

    def __getitem__(self, index: int) -> Batch:
        episodes = self._batches[index]
        length = self._view.lengths[episodes].max()
        if self._buckets is not None:
            length = self._buckets[self._buckets.searchsorted(length)]
        if self._size is not None:
            episodes = np.pad(episodes, (0, self._size - len(episodes)), constant_values=EMPTY)
        steps = Steps(
            self._view,
            episodes[None],
            np.zeros((1, len(episodes)), np.int64),
            np.arange(length),
            gamma=self._gamma,
            time_first=self._time_first,
        )
        return self._fields.build(self._fields.locate({"": steps})(0))


def _share(count: int, rank: int, world_size: int, drop_last: bool) -> list[int]:
    """One rank's batches. Each rank gets as many, since one with fewer would stall the others."""
    each = count // world_size if drop_last else -(-count // world_size)
    return [(rank + turn * world_size) % count for turn in range(each)]


def _buckets(length: Any, longest: int) -> Array:
    sizes = sorted(
        whole_number("length", size) for size in (length if np.ndim(length) else [length])
    )
    if not sizes or sizes[-1] < longest:
        raise ContractError(
            f"length must reach the longest episode, which has {longest} steps, but is {length}. "
            "Use windows to train on parts of episodes."
        )
    return np.array(sizes)
