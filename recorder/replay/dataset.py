"""Dataset: a snapshot of stored episodes, or a view of some of them."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from recorder.core.documents import Document, difference
from recorder.core.episode import Episode
from recorder.core.errors import ContractError
from recorder.core.game import Game
from recorder.core.names import root_of
from recorder.core.values import Array, read_only, untagged
from recorder.replay import games
from recorder.replay.batches import Batches
from recorder.replay.reader import open_reader
from recorder.replay.split import assign_parts
from recorder.replay.stats import compute_stats
from recorder.replay.view import View
from recorder.store.catalog import parsing
from recorder.store.table import episode_id

# Gymnasium is imported where it is used. It would take a command longer than its own work does.
if TYPE_CHECKING:
    import gymnasium as gym

    from recorder.core.spaces import Space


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
    return Dataset(View(reader, reader.snapshot.order), is_whole=True)


class Dataset(Batches):
    """A fixed sequence of E episodes, from `load`.

    An integer index gives an Episode. A slice, a list of indices or an (E,) bool mask gives a
    view, which is a Dataset too. In multi-agent data the episodes are Games and steps are ticks.
    """

    def __init__(self, view: View, is_whole: bool = False) -> None:
        self._is_whole = is_whole
        self._view, self._reader, self._places = view, view.reader, view.places
        self._per_episode = view.per_episode

    def refresh(self) -> "Dataset":
        """Append the episodes that have been finished since, and return this dataset.

        Views and samplers that were made before keep the episodes that they had.
        """
        if not self._is_whole:
            raise ContractError(
                "A view cannot tell which new episodes belong in it. Refresh the dataset that "
                "`load` gave, and take the view again."
            )
        reader = self._reader.refreshed()
        places = reader.snapshot.order
        if self._places is not self._reader.snapshot.order:  # as after unpickling
            places = np.append(self._places, places[~np.isin(places, self._places)])
        vars(self).clear()
        Dataset.__init__(self, View(reader, places), is_whole=True)
        return self

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, index: slice | list[int] | Array) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Episode | Game | Dataset":
        if isinstance(index, int | np.integer):
            if not -len(self) <= index < len(self):
                raise IndexError(f"There is no episode {index}: the dataset has {len(self)}.")
            return self._read(int(self._places[int(index)]))
        if not isinstance(index, slice):
            index = np.asarray(index)
            if index.ndim != 1 or (index.size and index.dtype.kind not in "biu"):
                raise TypeError("Index a dataset with an integer, a slice, indices or a bool mask.")
            index = index if index.size else index.astype(np.intp)
        return Dataset(self._view.select(index))

    def __iter__(self) -> Iterator[Any]:
        return map(self._read, self._places.tolist())

    def _read(self, place: int) -> Episode | Game:
        if self._reader.has_games:
            return games.read_game(View(self._reader, np.array([place])))
        return self._reader.episode(place)

    def __repr__(self) -> str:
        counts = f"episodes={len(self)}, steps={self.total_steps}"
        if self._reader.has_games:
            counts = f"games={len(self)}, ticks={self.total_steps}"
        agents = f", agents={self.agents}" if self.agents else ""
        return f"Dataset({str(self.path)!r}, {counts}{agents})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._view, self._is_whole)

    @property
    def agents(self) -> list[Any]:
        """The names of the agents. Empty for single-agent data."""
        names = self._reader.agent_names
        keys = (self._view.joint or names) if self._reader.has_games else self._reader.keys
        return [names[key] for key in keys if key in names]

    def agent(self, *names: Any) -> "Dataset":
        """An agent's episodes in these games. Several agents with equal spaces are pooled."""
        keys = self._agent_keys(names)
        first, *others = (self._reader.snapshot.agents[key] for key in keys)
        for other in others:
            for root in first["spaces"].keys() & other["spaces"].keys():
                if found := difference(root, first["spaces"][root], other["spaces"][root]):
                    places = f"for {first['name']!r} but", f" for {other['name']!r}"
                    found = found.replace("in the dataset but", places[0]).removesuffix(" here")
                    raise ContractError(f"These agents cannot be pooled: {found}{places[1]}.")
        return Dataset(games.Lineup(self._view, keys).view)

    def joint(self, *names: Any) -> "Dataset":
        """The same games, whose batches stack only these agents, in this order."""
        return Dataset(View(self._reader, self._places, self._agent_keys(names)))

    def _agent_keys(self, names: tuple[Any, ...]) -> tuple[int, ...]:
        keys = games.agent_keys(self._reader, names)
        if not self._reader.has_games:
            raise ContractError("This is an agent's view already. Choose agents from the games.")
        return keys

    @property
    def path(self) -> Path | str:
        """The dataset's folder, or its URL."""
        root = self._reader.snapshot.root
        return root if isinstance(root, Path) else str(root)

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
        return list(map(episode_id, *(part.tolist() for part in self._view.ids)))

    @property
    def total_steps(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def observation_space(self) -> "Space | None":
        """For games, a Dict by agent. None only if nothing has been stored yet."""
        return self._space("observations")

    @cached_property
    def action_space(self) -> "Space | None":
        return self._space("actions")

    def _space(self, name: str) -> "Space | None":
        from recorder.core.spaces import space_from_json

        with parsing(self._reader.snapshot.root / "catalog"):
            document = self._space_document(name)
            return None if document is None else space_from_json(document)

    def _space_document(self, name: str) -> Document | None:
        snapshot, names = self._reader.snapshot, self._reader.agent_names
        if not names:
            return (snapshot.spaces or {}).get(name)
        spaces = [
            (agent["name"], agent["spaces"][name])
            for key, agent in snapshot.agents.items()
            if name in agent["spaces"] and names[key] in self.agents
        ]
        if self._reader.has_games:
            return {"type": "Dict", "spaces": spaces}
        return spaces[0][1] if spaces else None

    @property
    def recordings(self) -> list[dict[str, Any]]:
        """Each writer's id, time of beginning, env, versions and metadata, oldest first."""
        return untagged(self._reader.snapshot.recordings)  # type: ignore[no-any-return]

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of all recordings and then of `set_metadata`. The latest value wins."""
        merged = {key: value for r in self.recordings for key, value in r["metadata"].items()}
        for values, removed in self._reader.snapshot.edits:
            merged = {key: value for key, value in (merged | values).items() if key not in removed}
        return merged

    @property
    def env_id(self) -> str | None:
        return (self._env or {}).get("id")

    @property
    def _env(self) -> dict[str, Any] | None:
        """The env of the first episode that has one."""
        envs = {int(r["id"], 16): r["env"] for r in self.recordings if r["env"] is not None}
        if len(self) and (
            env := envs.get(int(self._reader.episodes[self._places[0]]["recording"]))
        ):
            return env  # type: ignore[no-any-return]
        own = self._per_episode("recording")
        known = own[np.isin(own, np.array(list(envs), np.uint64))]
        return envs[int(known[0])] if len(known) else next(iter(envs.values()), None)

    def make_env(self, *, trust: bool = False, **overrides: Any) -> "gym.Env[Any, Any]":
        """A single env like the first episode's, if its id is registered on this machine.

        With `trust`, the env's and the wrappers' entry points that the dataset names are imported
        and called, which can run any code. What cannot be rebuilt is named in a warning.
        """
        from recorder.replay import rebuild

        lane = int(self._per_episode("env")[0]) if len(self) else 0
        return rebuild.make_env(self._env, lane, trust, overrides)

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
        tables = [table for table in self._reader.tables if name in table.specs]
        counts, sizes = zip(*(table.extent(name) for table in tables), strict=True)
        raw_bytes = sum(counts) * spec.row_bytes if spec.is_array else sum(sizes)
        kind = "array" if spec.is_array else spec.encoding
        return LeafInfo(kind, spec.dtype, spec.shape, sum(sizes), raw_bytes)

    def split(self, *shares: float, seed: int = 0) -> tuple["Dataset", ...]:
        """Views that divide the episodes in about these shares, which must add up to 1.

        An episode's part depends on its id and `seed` alone, so it stays as the dataset grows.
        """
        parts = assign_parts(*self._view.ids, shares, seed)
        return tuple(self[parts == part] for part in range(len(shares)))

    def stats(self, fields: Iterable[str] | None = None) -> dict[str, Any]:
        """A tree like a batch, with each leaf's float64 mean, std, min, max and count.

        By default it has the observations, actions and rewards. The data is streamed.
        """
        return compute_stats(self._reader, self._places, fields)
