"""A dataset's transitions by number, under the keys and dtypes of TorchRL's TED layout."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.trainers.leaves import SpaceLeaf, observation_leaves, space_leaves, transition_counts

type Key = tuple[str, ...]
type Positions = dict[str, Array]


class TedColumns:
    """The N transitions of a view, numbered episode by episode."""

    def __init__(self, dataset: Dataset, observations: Iterable[str] | None = None) -> None:
        if observations is not None and not isinstance(observations, str):
            observations = list(observations)
        self._arguments = dataset, observations
        self._view = dataset._view
        counts = transition_counts(dataset)
        starts = starts_of(counts)
        self._episodes = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._step_shifts = self._view.first_steps - starts[:-1]
        self._row_shifts = self._view.first_observations - starts[:-1]

        self._sources: dict[Key, tuple[str, Callable[[Array], Array]]] = {}
        for leaf in observation_leaves(dataset, observations):
            self._add(("observation",), leaf, "observation")
            self._add(("next", "observation"), leaf, "next_observation")
        for leaf in space_leaves(dataset.action_space, "actions"):
            self._add(("action",), leaf, "step", is_action=True)
        take_rewards = self._view.reader.taker("rewards", self._view.places)
        self._sources["next", "reward"] = "step", partial(_rewards, take_rewards)
        self._sources["episode",] = "episode", partial(np.asarray, dtype=np.int64)
        self._add_flags(starts)

    def _add(self, root: Key, leaf: SpaceLeaf, rows: str, is_action: bool = False) -> None:
        key = (*root, *map(str, leaf.path))
        if key in self._sources:
            raise ContractError(f"TensorDict keys are strings, and two leaves would be {key}.")
        dtype = self._view.reader.gatherer(leaf.name).spec.dtype
        take: Callable[[Array], Array] = self._view.reader.taker(leaf.name, self._view.places)
        if is_action and isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            take = partial(_from_zero, take, np.asarray(leaf.space.start, np.int64))
        elif is_action and dtype.kind in "iu":
            take = partial(_cast, take, np.int64)
        elif dtype.kind == "f" and dtype != np.float32:
            take = partial(_cast, take, np.float32)
        self._sources[key] = rows, take

    def _add_flags(self, starts: Array) -> None:
        used = np.diff(starts) > 0
        firsts, lasts = starts[:-1][used], starts[1:][used] - 1
        for key, rows in {
            ("is_init",): firsts,
            ("next", "done"): lasts,
            ("next", "terminated"): lasts[self._view.terminated[used]],
            ("next", "truncated"): lasts[self._view.truncated[used]],
        }.items():
            flags = np.zeros((len(self), 1), bool)
            flags[rows] = True
            self._sources[key] = "index", partial(flags.take, axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        return TedColumns, self._arguments

    def __len__(self) -> int:
        return len(self._episodes)

    @property
    def keys(self) -> Iterable[Key]:
        return self._sources.keys()

    def positions(self, index: Array) -> Positions:
        """Where the transitions numbered `index` lie. Negative numbers count from the end."""
        episodes = self._episodes.take(index)
        if index.size and index.min() < 0:
            index = index % len(self)
        rows = index + self._row_shifts.take(episodes)
        return {
            "index": index,
            "episode": episodes,
            "step": index + self._step_shifts.take(episodes),
            "observation": rows,
            "next_observation": rows + 1,
        }

    def read(self, key: Key, positions: Positions) -> Array:
        rows, take = self._sources[key]
        return take(positions[rows])


def _cast(take: Callable[[Array], Array], dtype: Any, rows: Array) -> Array:
    return take(rows).astype(dtype, copy=False)


def _from_zero(take: Callable[[Array], Array], start: Array, rows: Array) -> Array:
    return np.asarray(_cast(take, np.int64, rows) - start)


def _rewards(take: Callable[[Array], Array], rows: Array) -> Array:
    return _cast(take, np.float32, rows)[..., None]
