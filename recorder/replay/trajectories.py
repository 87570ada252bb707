"""Whole episodes, zero-padded into batches."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.replay.fields import STEP_FIELDS, Batch, Fields
from recorder.replay.gather import PADDING
from recorder.replay.reader import Reader

_DEFAULT_FIELDS = (*STEP_FIELDS, "next_observations", "next_mask")
_COMPUTED = ("mask", "next_mask", "lengths", "episodes", "timesteps")


class Trajectories:
    """One pass over a view's episodes. See `Dataset.trajectories`."""

    def __init__(
        self,
        reader: Reader,
        places: Array,
        batch_size: int,
        *,
        shuffle: bool,
        seed: int,
        batch_first: bool,
        group_by_length: bool,
        drop_last: bool,
        fields: Iterable[str] | None,
        dtype: Any,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ContractError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")
        if not len(places):
            raise ContractError("There are no episodes to make batches of: the view is empty.")
        self._reader, self._places, self._batch_first = reader, places, batch_first
        asked = (
            _DEFAULT_FIELDS if fields is None else [fields] if isinstance(fields, str) else fields
        )
        self._fields = Fields(reader, [*asked, "mask", "lengths"], _COMPUTED, dtype)
        random = np.random.default_rng(seed)
        order = random.permutation(len(places)) if shuffle else np.arange(len(places))
        if drop_last:
            order = order[: len(order) - len(order) % batch_size]
        if group_by_length:
            order = order[np.argsort(reader.episodes["length"][places[order]], kind="stable")]
        self._batches = [order[at : at + batch_size] for at in range(0, len(order), batch_size)]
        if shuffle and group_by_length:
            self._batches = [self._batches[at] for at in random.permutation(len(self._batches))]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        for episodes in self._batches:
            places = self._places[episodes]
            yield self._fields.gather(_Positions(self._reader, episodes, places, self._batch_first))


class _Positions:
    """The rows of one batch, each worked out when a field first asks for it."""

    def __init__(self, reader: Reader, episodes: Array, places: Array, batch_first: bool) -> None:
        self._reader, self._places, self.episodes = reader, places, episodes.copy()
        self.lengths = reader.episodes["length"][places]
        times = np.arange(self.lengths.max())
        self._per_episode = (slice(None), None) if batch_first else (None, slice(None))
        self._times = times[None, :] if batch_first else times[:, None]
        self.mask = self._before(self.lengths)

    def __getitem__(self, name: str) -> Array:
        return getattr(self, name)  # type: ignore[no-any-return]

    def _before(self, ends: Array) -> Array:
        return self._times < ends[self._per_episode]

    def _rows(self, first_rows: Array, mask: Array) -> Array:
        return np.where(mask, first_rows[self._per_episode] + self._times, PADDING)

    @cached_property
    def step(self) -> Array:
        return self._rows(self._reader.first_rows(self._places, "step"), self.mask)

    @cached_property
    def observation(self) -> Array:
        return self._rows(self._reader.first_rows(self._places, "observation"), self.mask)

    @cached_property
    def next_step(self) -> Array:
        first_rows = self._reader.first_rows(self._places, "step") + 1
        return self._rows(first_rows, self._before(self.lengths - 1))

    @cached_property
    def next_observation(self) -> Array:
        return self._rows(self._reader.first_rows(self._places, "observation") + 1, self.mask)

    @property
    def next_mask(self) -> Array:
        unknown = ~self._reader.episodes["has_final_observation"][self._places]
        return self._before(self.lengths - unknown)

    @property
    def timesteps(self) -> Array:
        return self._times * self.mask
