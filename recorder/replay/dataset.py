"""Dataset: a snapshot of stored episodes, or a view of some of them."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, overload

import gymnasium as gym
import numpy as np

from recorder.core.episode import Episode
from recorder.core.names import root_of
from recorder.core.spaces import Space, space_from_json
from recorder.core.values import Array, read_only, untagged
from recorder.replay import rebuild
from recorder.replay.batches import Batches
from recorder.replay.reader import open_reader
from recorder.replay.split import assign_parts
from recorder.replay.stats import compute_stats
from recorder.replay.view import View
from recorder.store.catalog import parsing
from recorder.store.table import episode_id


class LeafInfo(NamedTuple):
    """One column of a whole dataset. `kind` is "array", "text" or "json"."""

    kind: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    stored_bytes: int
    raw_bytes: int


def load(path: str | os.PathLike[str]) -> "Dataset":
    """The episodes that the dataset at `path` holds now. Nothing is written, and no code is run."""
    reader = open_reader(path)
    return Dataset(View(reader, reader.snapshot.order))


class Dataset(Batches):
    """A fixed sequence of E episodes, from `load`.

    An integer index gives an Episode. A slice, a list of indices or an (E,) bool mask gives a
    view, which is a Dataset too.
    """

    def __init__(self, view: View) -> None:
        self._view, self._reader, self._places = view, view.reader, view.places
        self._per_episode = view.per_episode

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | list[int] | Array) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Episode | Dataset":
        if isinstance(index, int | np.integer):
            if not -len(self) <= index < len(self):
                raise IndexError(f"There is no episode {index}: the dataset has {len(self)}.")
            return self._reader.episode(int(self._places[int(index)]))
        if not isinstance(index, slice):
            index = np.asarray(index)
            if index.ndim != 1 or (index.size and index.dtype.kind not in "biu"):
                raise TypeError("Index a dataset with an integer, a slice, indices or a bool mask.")
            index = index if index.size else index.astype(np.intp)
        return Dataset(View(self._reader, self._places[index]))

    def __iter__(self) -> Iterator[Episode]:
        return map(self._reader.episode, self._places.tolist())

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, episodes={len(self)}, steps={self.total_steps})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._view,)

    @property
    def path(self) -> Path:
        return self._reader.snapshot.root

    @property
    def lengths(self) -> Array:
        """(E,) steps in each episode."""
        return self._view.lengths

    @cached_property
    def returns(self) -> Array:
        """(E,) float64 sums of rewards."""
        return self._per_episode("return")

    @property
    def has_final_observation(self) -> Array:
        """(E,) bool."""
        return self._view.has_final

    @cached_property
    def ends(self) -> Array:
        """(E,) "terminated", "truncated" or "interrupted"."""
        codes = np.where(self._per_episode("terminated"), 2, self._per_episode("truncated"))
        return read_only(np.array(["interrupted", "truncated", "terminated"])[codes])

    @property
    def ids(self) -> list[str]:
        columns = self._per_episode("recording").tolist(), self._per_episode("counter").tolist()
        return list(map(episode_id, *columns))

    @property
    def total_steps(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def observation_space(self) -> Space | None:
        """None only if nothing has been stored yet."""
        return self._space("observations")

    @cached_property
    def action_space(self) -> Space | None:
        return self._space("actions")

    def _space(self, name: str) -> Space | None:
        spaces = self._reader.snapshot.spaces
        with parsing(self.path / "catalog" / "spaces"):
            return None if spaces is None else space_from_json(spaces[name])

    @property
    def recordings(self) -> list[dict[str, Any]]:
        """Each writer's id, time of beginning, env, versions and metadata, oldest first."""
        return untagged(self._reader.snapshot.recordings)  # type: ignore[no-any-return]

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of all recordings. Where they disagree, the latest wins."""
        return {key: value for r in self.recordings for key, value in r["metadata"].items()}

    @property
    def env_id(self) -> str | None:
        return (self._env or {}).get("id")

    @property
    def _env(self) -> dict[str, Any] | None:
        """The env of the first episode that has one."""
        envs = {int(r["id"], 16): r["env"] for r in self.recordings if r["env"] is not None}
        own = self._per_episode("recording")
        known = own[np.isin(own, np.array(list(envs), np.uint64))]
        return envs[int(known[0])] if len(known) else next(iter(envs.values()), None)

    def make_env(self, **overrides: Any) -> gym.Env[Any, Any]:
        """A single env like the recorded one, if its id is registered on this machine.

        Wrappers that cannot be rebuilt are left out, and named in a warning.
        """
        return rebuild.make_env(self._env, overrides)

    @property
    def size_bytes(self) -> int:
        """The size of the whole dataset's shards and journals."""
        return self._reader.snapshot.size_bytes

    @property
    def leaves(self) -> dict[str, LeafInfo]:
        """The whole dataset's columns, by name."""
        names = (name for name in self._reader.names if root_of(name) != "starts")
        return {name: self._leaf_info(name) for name in names}

    def _leaf_info(self, name: str) -> LeafInfo:
        spec = self._reader.gatherer(name).spec
        tables = [table for table in self._reader.snapshot.tables if name in table.specs]
        counts, sizes = zip(*(table.extent(name) for table in tables), strict=True)
        raw_bytes = sum(counts) * spec.row_bytes if spec.is_array else sum(sizes)
        kind = "array" if spec.is_array else spec.encoding
        return LeafInfo(kind, spec.dtype, spec.shape, sum(sizes), raw_bytes)

    def split(self, *shares: float, seed: int = 0) -> tuple["Dataset", ...]:
        """Views that divide the episodes in about these shares, which must add up to 1.

        An episode's part depends on its id and `seed` alone, so it stays as the dataset grows.
        """
        ids = self._per_episode("recording"), self._per_episode("counter")
        parts = assign_parts(*ids, shares, seed)
        return tuple(self[parts == part] for part in range(len(shares)))

    def stats(self, fields: Iterable[str] | None = None) -> dict[str, Any]:
        """A tree like a batch, with each leaf's float64 mean, std, min, max and count.

        By default it has the observations, actions and rewards. The data is streamed.
        """
        return compute_stats(self._reader, self._places, fields)
