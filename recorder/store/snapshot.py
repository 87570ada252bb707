"""A snapshot: the episodes that a dataset held at one moment, and the tables that hold them."""

import copy
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from recorder.core.documents import Document
from recorder.core.errors import DamageError, DatasetError, damaged
from recorder.core.indexing import appended, run_starts
from recorder.core.values import Array, untagged
from recorder.store import catalog, files
from recorder.store.agents import agents_by_key
from recorder.store.follower import Follower, journal_folders
from recorder.store.moved import excerpts
from recorder.store.shard import Shard, read_shards
from recorder.store.table import GAME, Table, join_episodes
from recorder.store.urls import Location, Url

_FIRST_ID = re.compile(r"([0-9a-f]{16})-(\d{1,18})[-.]")
MERGED_NAME = re.compile(r"[0-9a-f]{16}-\d+(-[0-9a-f]{16})?-[0-9a-f]{12}\.h5")
_ATTEMPTS = 20
_UNKNOWN_RECORDING: Document = {"began": "", "env": None, "metadata": {}, "versions": {}}


class Snapshot:
    """Reads the catalog and any journals, and opens no shard.

    Attributes:
        tables: For GAME and each agent's key, its shards and its episodes in journals.
        shards: The shards that the catalog has, by their commit's name.
        lots: The tables that were there at first, with those of one commit together.
        agents: Each agent's record, by key.
        edits: For each metadata edit, in order, the values that it sets and the keys it removes.
        episodes: (P,) of EPISODE_DTYPE, the episodes of GAME's tables end to end.
        order: (E,) places in `episodes`, by when each recording began and then by counter.
        is_in_order: True only if `order` has every place, from first to last.
    """

    def __init__(self, root: Location, on_damage: catalog.OnDamage = catalog.refuse) -> None:
        catalog.check_dataset(root, on_damage)
        self.root, self.catalog, self._on_damage = root, catalog.Catalog({}), on_damage
        self.shards: dict[str, list[Shard]] = {}
        self.recordings: list[Document] = []
        self._followers: dict[Location, Follower] = {}
        self._empty()
        for attempt in range(_ATTEMPTS, 0, -1):
            names = files.list_names(root / "shards")
            lots = self._read_new()
            faults = self._lost_files(names)
            # Compaction may have come between the listings.
            if not faults or attempt == 1 or files.list_names(root / "shards") == names:
                break
            self.shards, self._followers = {}, {}
        for fault in faults:
            on_damage(fault)
        self.lots = lots
        self._append(list(chain.from_iterable(lots)))

    def _empty(self) -> None:
        self.tables: dict[int, list[Table]] = {GAME: []}
        self.episodes, self.order = join_episodes([]), np.empty(0, np.int64)
        self.is_in_order = True
        self._counters: dict[int, Array] = {}

    def part(self, lots: list[Sequence[Table]], records: catalog.Catalog) -> "Snapshot":
        """Only these lots, as `records` describe them. It cannot be refreshed."""
        part = copy.copy(self)
        part._empty()
        part._describe(records)
        part._append(list(chain.from_iterable(lots)))
        return part

    def refreshed(self) -> "Snapshot":
        """This snapshot and then what was added since. From then on, refresh only the result."""
        later = copy.copy(self)
        later._followers, self._followers = self._followers, {}  # spoilt, should this fail
        later._counters, self._counters = self._counters, {}
        lots = later._read_new()
        if self.recordings and later._ranks.keys().isdisjoint(self._ranks):
            raise DatasetError(f"{self.root} is no longer the dataset that was loaded.")
        # A new shard may be mostly episodes that came from a journal or a smaller shard before.
        tables = chain.from_iterable(lots)
        later._append([own for t in tables for own in excerpts(t, later._is_new(t.episodes))])
        return later

    def _read_new(self) -> list[Sequence[Table]]:
        """The tables that have not been seen yet, in lots that belong together."""
        root, folders = self.root, journal_folders(self.root)
        self._followers = {
            f: self._followers.get(f) or Follower(f, self._on_damage) for f in folders
        }
        for follower in self._followers.values():
            follower.read()
        records = catalog.read_catalog(root, self.catalog.records, self._on_damage)
        self._describe(records)
        seen, self.shards = self.shards, {}
        for commit in records.commits:
            if (name := commit.path.name) in seen:
                self.shards[name] = seen[name]
                continue
            with catalog.reporting(self._on_damage):
                self.shards[name] = read_shards(root, [commit])
        lots: list[Sequence[Table]] = [own for name, own in self.shards.items() if name not in seen]
        shards = list(chain.from_iterable(self.shards.values()))
        self.size_bytes = sum(shard.size for shard in shards)
        for follower in self._followers.values():
            # This machine may keep the journals of an earlier dataset at the same URL.
            if follower.recording in self._ranks or not isinstance(root, Url):
                with catalog.reporting(self._on_damage):
                    lots += follower.cut(shards)
                self.size_bytes += follower.size_bytes
        if lots and self.spaces is None:
            self._on_damage(damaged(root / "catalog" / "spaces", "it is missing"))
        return lots

    def _describe(self, records: catalog.Catalog) -> None:
        self.catalog = records
        self.spaces = next((record.document for record in records.of_kind("spaces")), None)
        self.recordings = _in_order_of_beginning(records.of_kind("recording"))
        self._ranks = {int(record["id"], 16): rank for rank, record in enumerate(self.recordings)}
        self.edits = [_edit(record) for record in records.of_kind("metadata")]

    def _lost_files(self, listed_before: list[str]) -> list[DamageError]:
        """A shard, or a shard's commit, that a copy has left behind."""
        folder, shards = self.root / "shards", list(chain.from_iterable(self.shards.values()))
        present = {*listed_before, *files.list_names(folder)}
        journals = {follower.recording for follower in self._followers.values()}
        return [
            *(damaged(s.path, "it is missing") for s in shards if s.path.name not in present),
            *(
                damaged(folder / name, "its commit is missing from the catalog")
                for name in _orphans(listed_before, shards, self.recordings, journals)
            ),
        ]

    def _is_new(self, episodes: Array) -> Array:
        """Which of these episodes the snapshot lacks."""
        is_new = np.ones(len(episodes), bool)
        for recording in np.unique(episodes["recording"]).tolist():
            held, own = self._counters_of(recording), episodes["recording"] == recording
            counters = episodes["counter"][own]
            is_new[own] = held.searchsorted(counters) == held.searchsorted(counters, side="right")
        return is_new

    def _counters_of(self, recording: int) -> Array:
        """Sorted."""
        if recording not in self._counters:
            is_own = self.episodes["recording"] == recording
            self._counters[recording] = np.sort(self.episodes["counter"][is_own])
        return self._counters[recording]

    def _append(self, tables: list[Table]) -> None:
        keys = {table.agent for table in tables}
        self.agents: dict[int, Document] = {}
        try:
            self.agents = agents_by_key(self.root, self.catalog.of_kind("agent"), keys)
        except DamageError as error:
            self._on_damage(error)
            tables = []  # no game is whole without its agents
        self.tables = {key: list(self.tables.get(key, ())) for key in (GAME, *self.agents)}
        tables.sort(key=self._first_episode)
        for table in tables:
            self.tables[table.agent].append(table)
        new = join_episodes([table.episodes for table in tables if table.agent == GAME])
        order = self._ordered(new)
        if not len(self.episodes):
            self.episodes, self.order, self._counters = new, order, {}
            return
        order = order[self._is_new(new)[order]]
        self.is_in_order &= len(order) == len(new)
        recordings, all_counters = new["recording"][order], new["counter"][order]
        for recording in np.unique(recordings).tolist():
            held, counters = self._counters[recording], all_counters[recordings == recording]
            is_later = not len(held) or held[-1] < counters[0]
            self._counters[recording] = (appended if is_later else np.union1d)(held, counters)
        self.order = appended(self.order, order + len(self.episodes))
        self.episodes = appended(self.episodes, new)

    def _first_episode(self, table: Table) -> tuple[int, int]:
        recording, counter = table.episodes[0].item()[:2]
        return self._ranks.get(recording, -1), counter

    def _rank(self, recording: int) -> int:
        if recording not in self._ranks:
            name = f"{recording:016x}"
            self._on_damage(damaged(self.root / "catalog" / f"recording-{name}", "it is missing"))
            self._ranks[recording] = len(self.recordings)  # its episodes are worth more than it
            self.recordings.append({**_UNKNOWN_RECORDING, "id": name})
        return self._ranks[recording]

    def _ordered(self, episodes: Array) -> Array:
        recordings, counters = episodes["recording"], episodes["counter"]
        begins = run_starts(recordings)
        run_ranks = np.array([self._rank(own) for own in recordings[begins].tolist()], np.int64)
        rises = counters[1:] > counters[:-1]
        rises[begins[1:] - 1] = np.diff(run_ranks) > 0
        if rises.all():
            return np.arange(len(counters))
        self.is_in_order = False
        rank = np.repeat(run_ranks, np.diff(begins, append=len(counters)))
        order = np.lexsort((counters, rank))
        is_new = (np.diff(rank[order], prepend=-1) != 0) | (
            np.diff(counters[order], prepend=-1) != 0
        )
        return np.compress(is_new, order)  # an id that stands twice counts once


def _orphans(
    names: list[str], shards: list[Shard], recordings: list[Document], journals: set[int]
) -> list[str]:
    """The shard files whose first episode is in no commit and no journal.

    A crash leaves none such, unless the writer's journal was in another place than the dataset.
    """
    committed = {shard.path.name for shard in shards}
    excused = journals | {int(r["id"], 16) for r in recordings if r.get("journal_elsewhere")}
    firsts = {
        name: (int(match[1], 16), int(match[2]))
        for name in names
        if name not in committed and name.endswith(".h5") and (match := _FIRST_ID.match(name))
    }
    if not firsts:
        return []
    episodes = join_episodes([shard.episodes for shard in shards])
    orphans = []
    for recording in {first[0] for first in firsts.values()}:
        counters = episodes["counter"][episodes["recording"] == recording]
        for name, (own, counter) in firsts.items():
            if own == recording and counter not in counters:
                # A writer commits in order, so only its latest shards can be waiting for theirs.
                is_latest = counter > counters.max(initial=-1) and not MERGED_NAME.match(name)
                if not (is_latest and recording in excused):
                    orphans.append(name)
    return sorted(orphans)


def _in_order_of_beginning(records: list[catalog.Record]) -> list[Document]:
    return sorted((r.document for r in records), key=lambda r: (r["began"], r["id"]))


def _edit(record: catalog.Record) -> tuple[Document, list[Any]]:
    return untagged(record.document["set"]), untagged(record.document["removed"])
