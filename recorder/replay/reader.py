"""A snapshot's columns and episodes. Every view of one `load` shares a reader."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.columns import Column, Columns, blank
from recorder.core.episode import Episode
from recorder.core.errors import DatasetError
from recorder.core.indexing import starts_of
from recorder.core.memory import memory_limit
from recorder.core.names import Axis, axis_of, root_of
from recorder.core.values import Array, untagged
from recorder.replay.gather import Gatherer
from recorder.replay.joined import Joined, Rows
from recorder.store.catalog import MULTI_AGENT
from recorder.store.snapshot import Snapshot
from recorder.store.table import GAME, episode_id, join_episodes, row_starts
from recorder.store.urls import Url, locate

ABSENT = -1
_COUNTER_BITS = 40


class _Family:
    """What the readers of one snapshot have in common."""

    def __init__(self) -> None:
        self.readers: dict[tuple[int, ...], Reader] = {}
        self.join_budget = memory_limit() // 4


class Reader:
    """The tables of the agents `keys`, or of GAME. Episodes and rows are numbered across them."""

    def __init__(
        self, snapshot: Snapshot, keys: tuple[int, ...] = (GAME,), parent: "Reader | None" = None
    ) -> None:
        self.snapshot, self.keys = snapshot, keys
        self.tables = [table for key in keys for table in snapshot.tables[key]]
        own = [table.episodes for table in self.tables]
        self.episodes = snapshot.episodes if keys == (GAME,) else join_episodes(own)
        self._table_starts = starts_of(np.array(list(map(len, own)), np.int64))
        self._gatherers: dict[str, Gatherer] = {}
        self._joined: dict[str, Joined] = {}
        self._outgrown: dict[str, Joined] = {}  # from before a refresh
        self._indices: dict[int, tuple[Array, Array]] = {}
        self._family: _Family = _Family() if parent is None else parent._family
        if parent is not None:
            self._family.readers[keys] = self
        self._root = None if parent is None else parent.of((GAME,))

    def refreshed(self) -> "Reader":
        """A reader of the games or episodes here and then the newer ones, in the same places."""
        with reading(self.snapshot.root):
            later = Reader(self.snapshot.refreshed())
        for earlier in (self, *self._family.readers.values()):
            if len(earlier.keys) == 1:  # in a pool, one agent's new rows shift the next one's
                later.of(earlier.keys)._outgrown = earlier._outgrown | earlier._joined
        return later

    def of(self, keys: tuple[int, ...]) -> "Reader":
        """The reader of other agents, or of the games, in the same snapshot."""
        if keys == (GAME,):
            return self._root or self
        return self._family.readers.get(keys) or Reader(self.snapshot, keys, self)

    @property
    def has_games(self) -> bool:
        return self.keys == (GAME,) and self.snapshot.spaces == MULTI_AGENT

    @cached_property
    def agent_names(self) -> dict[int, Any]:
        return {key: untagged(agent["name"]) for key, agent in self.snapshot.agents.items()}

    @cached_property
    def agent_numbers(self) -> Array:
        """(P,) for each episode, where its agent stands in `keys`."""
        numbers = np.array([self.keys.index(table.agent) for table in self.tables], np.int64)
        return np.repeat(numbers, np.diff(self._table_starts))

    def find(self, recordings: Array, counters: Array, agent_number: int = 0) -> Array:
        """The places of the episodes with these ids, or ABSENT."""
        if agent_number not in self._indices:
            places = np.flatnonzero(self.agent_numbers == agent_number)
            codes = self._codes(*(self.episodes[n][places] for n in ("recording", "counter")))
            order = np.argsort(codes, kind="stable")
            self._indices[agent_number] = (
                np.append(codes[order], -1),
                np.append(places[order], ABSENT),
            )
        codes, places = self._indices[agent_number]
        wanted = self._codes(recordings, counters)
        found = codes[:-1].searchsorted(wanted)
        return np.where(codes[found] == wanted, places[found], ABSENT)

    def _codes(self, recordings: Array, counters: Array) -> Array:
        """One integer for each id. An unknown recording gives one that no episode has."""
        known = self._recordings
        numbers = known.searchsorted(recordings)
        numbers[np.append(known, np.uint64(0))[numbers] != recordings] = len(known)
        return np.asarray(numbers << _COUNTER_BITS | counters)

    @cached_property
    def _recordings(self) -> Array:
        return np.sort(np.array([int(r["id"], 16) for r in self.snapshot.recordings], np.uint64))

    @cached_property
    def names(self) -> list[str]:
        """Every column of any table."""
        return list(dict.fromkeys(name for table in self.tables for name in table.specs))

    @cached_property
    def step_starts(self) -> Array:
        """(P+1,) each episode's first step row, then the number of steps."""
        return row_starts(self.episodes["length"], "step")

    def first_rows(self, episodes: Array, axis: Axis) -> Array:
        if axis == "episode":
            return episodes
        steps: Array = self.step_starts[episodes]
        return steps if axis == "step" else steps + episodes

    def gatherer(self, name: str) -> Gatherer:
        if name not in self._gatherers:
            starts = self.first_rows(self._table_starts, axis_of(name))
            self._gatherers[name] = Gatherer(name, self.tables, starts)
        return self._gatherers[name]

    def taker(self, name: str, places: Array) -> Callable[[Rows], Array]:
        """The fastest way to take rows of these episodes from a column.

        Within a memory budget, arrays and text are joined across tables first, so that a batch
        costs the same however many shards there are.
        """
        gatherer = self.gatherer(name)
        spec, rows = gatherer.spec, gatherer.rows + 1
        joined = self._joined.get(name)
        if joined is not None and places.max() < len(joined.filled) and joined.filled[places].all():
            return joined.take
        if joined is None or len(joined.filled) != len(self.episodes):
            if spec.encoding not in ("plain", "text"):
                return gatherer.take
            if rows * spec.row_bytes > self._family.join_budget:
                return gatherer.mapped_taker
            self._family.join_budget -= rows * spec.row_bytes
            outgrown = self._outgrown.pop(name, None)
            joined = self._joined[name] = Joined.make(spec, rows, len(self.episodes), outgrown)
        missing = places[~joined.filled[places]]
        for table in np.unique(self._table_starts.searchsorted(missing, side="right") - 1).tolist():
            gatherer.copy_table(table, joined.array)
            joined.filled[self._table_starts[table] : self._table_starts[table + 1]] = True
        return joined.take

    def shareable(self) -> list[Any]:
        """What `adopt` needs, in another process, to use the columns that are joined here."""
        return [
            (
                reader.keys,
                len(reader.episodes),
                reader._fingerprint(len(reader.episodes)),
                {name: joined for name, joined in reader._joined.items() if joined.can_be_shared},
            )
            for reader in (self.of((GAME,)), *self._family.readers.values())
        ]

    def adopt(self, shared: list[Any]) -> None:
        for keys, count, fingerprint, columns in shared:
            # Rows keep their numbers unless episodes have been added in front of others since.
            if self.of(keys)._fingerprint(count) == fingerprint:
                self.of(keys)._joined.update(columns)

    def _fingerprint(self, count: int) -> int:
        return xxh3_64_intdigest(self.episodes[:count].view(np.uint8).data)

    def columns(self, place: int) -> Columns:
        """Copies of one episode's rows."""
        table = int(self._table_starts.searchsorted(place, side="right")) - 1
        first = int(self._table_starts[table])
        number = place - first
        step, end = (self.step_starts[place : place + 2] - self.step_starts[first]).tolist()
        spans = {
            "episode": (number, number + 1),
            "step": (step, end),
            "observation": (step + number, end + number + 1),
        }
        columns = {}
        if step == end:  # its table may have no actions at all
            for name in self.names:
                if root_of(name) in ("actions", "rewards"):
                    spec = self.gatherer(name).spec
                    columns[name] = Column(spec, blank(spec, 0) if spec.encoding == "plain" else [])
        for name in self.tables[table].specs:
            start, stop = spans[axis_of(name)]
            if start < stop and (column := self.gatherer(name).slice(table, start, stop)):
                columns[name] = column
        return columns

    def episode(self, place: int) -> Episode:
        recording, counter, length, _, ordinal, env, *ending = self.episodes[place].item()
        identity = {"id": episode_id(recording, counter), "env_index": env, "ordinal": ordinal}
        if self.keys != (GAME,):
            identity["agent"] = self.agent_names[self.keys[self.agent_numbers[place]]]
        return Episode.from_columns(self.columns(place), length, tuple(ending), **identity)


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error}") from error


def open_reader(path: str | os.PathLike[str] | Url) -> Reader:
    with reading(path):
        return Reader(Snapshot(locate(path)))
