"""Dataset: a snapshot of stored episodes, or a view of some of them."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, overload

import gymnasium as gym
import numpy as np

from recorder.core.episode import Episode
from recorder.core.errors import DatasetError
from recorder.core.names import root_of
from recorder.core.spaces import Space, space_from_json
from recorder.core.values import Array, read_only, untagged
from recorder.replay import rebuild
from recorder.replay.reader import Reader
from recorder.replay.split import assign_parts
from recorder.replay.trajectories import Trajectories
from recorder.store.catalog import parsing
from recorder.store.snapshot import Snapshot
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
    try:
        snapshot = Snapshot(Path(path).expanduser().absolute())
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error}") from error
    return Dataset(Reader(snapshot), snapshot.order)


class Dataset:
    """A fixed sequence of E episodes, from `load`.

    An integer index gives an Episode. A slice, a list of indices or an (E,) bool mask gives a
    view, which is a Dataset too.
    """

    def __init__(self, reader: Reader, places: Array) -> None:
        self._reader, self._places = reader, places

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
        return Dataset(self._reader, self._places[index])

    def __iter__(self) -> Iterator[Episode]:
        return map(self._reader.episode, self._places.tolist())

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, episodes={len(self)}, steps={self.total_steps})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (self.path, self._per_episode("recording"), self._per_episode("counter"))

    def _per_episode(self, name: str) -> Array:
        return read_only(self._reader.episodes[name][self._places])

    @property
    def path(self) -> Path:
        return self._reader.snapshot.root

    @cached_property
    def lengths(self) -> Array:
        """(E,) steps in each episode."""
        return self._per_episode("length")

    @cached_property
    def returns(self) -> Array:
        """(E,) float64 sums of rewards."""
        return self._per_episode("return")

    @cached_property
    def has_final_observation(self) -> Array:
        """(E,) bool."""
        return self._per_episode("has_final_observation")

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

    def trajectories(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        batch_first: bool = True,
        group_by_length: bool = False,
        drop_last: bool = False,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
    ) -> Trajectories:
        """One pass over whole episodes, zero-padded to the longest of each batch.

        Leaves are (B, L, ...). `mask` is True on real steps, `next_mask` where `next_observations`
        is known too, and `lengths` is (B,).

        Args:
            batch_size: B. The last batch may be smaller.
            shuffle: Take the episodes in an order drawn from `seed`.
            seed: See `shuffle`.
            batch_first: If False, leaves are (L, B, ...).
            group_by_length: Batch episodes of like length together, which cuts padding.
            drop_last: Leave out the episodes that would make a smaller batch.
            fields: The keys to fill, besides `mask` and `lengths`.
            dtype: Cast floating leaves to this.
        """
        return Trajectories(
            self._reader,
            self._places,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            batch_first=batch_first,
            group_by_length=group_by_length,
            drop_last=drop_last,
            fields=fields,
            dtype=dtype,
        )


def _reload(path: Path, recordings: Array, counters: Array) -> Dataset:
    """The episodes with these ids, wherever the dataset keeps them by now."""
    dataset = load(path)
    own = dataset._per_episode("recording"), dataset._per_episode("counter")
    indices = np.empty(len(counters), np.intp)
    for recording in np.unique(recordings):
        wanted, held = recordings == recording, np.flatnonzero(own[0] == recording)
        found = own[1][held].searchsorted(counters[wanted])
        if found.max() >= len(held) or (own[1][held[found]] != counters[wanted]).any():
            raise DatasetError(f"{path} no longer holds every episode of this snapshot.")
        indices[wanted] = held[found]
    return dataset[indices]
