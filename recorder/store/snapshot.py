"""A snapshot: the episodes that a dataset held at one moment, and the tables that hold them."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recorder.core.errors import DamageError, damaged
from recorder.core.indexing import run_starts
from recorder.core.spaces import Document
from recorder.core.values import Array
from recorder.store import catalog, files
from recorder.store.agents import agents_by_key
from recorder.store.cutter import Cutter
from recorder.store.journal import OWNER_LOCK
from recorder.store.segment import Segment, read_segments, segment_paths
from recorder.store.shard import Shard, read_shards
from recorder.store.table import EPISODE_DTYPE, GAME, Table

_RECORDING_ID = re.compile(r"[0-9a-f]{16}")
_ATTEMPTS = 20


class Snapshot:
    """Reads the catalog and any journals, and opens no shard.

    Attributes:
        tables: For GAME and each agent's key, its shards and its episodes in journals.
        agents: Each agent's record, by key.
        episodes: (P,) of EPISODE_DTYPE, the episodes of GAME's tables end to end.
        order: (E,) places in `episodes`, by when each recording began and then by counter.
    """

    def __init__(self, root: Path) -> None:
        catalog.check_dataset(root)
        self.root = root
        # Journals come first. Whatever leaves them meanwhile has reached the catalog by then.
        journals = {folder: _read_journal(folder) for folder in journal_folders(root)}
        records = catalog.read_catalog(root)
        self.spaces = None if records.spaces is None else records.spaces.document
        self.recordings = _in_order_of_beginning(records.recordings)
        shards = read_shards(root, records.commits)
        _check_present(root, shards)
        ranks = {int(record["id"], 16): rank for rank, record in enumerate(self.recordings)}
        tables: list[Table] = list(shards)
        for folder, (segments, is_live) in journals.items():
            tables += _cut(folder, segments, is_live, committed_episodes(shards, folder))
        if tables and self.spaces is None:
            raise damaged(root / "catalog" / "spaces", "it is missing")
        self.agents = agents_by_key(root, records.agents, {table.agent for table in tables})
        self.tables: dict[int, list[Table]] = {key: [] for key in (GAME, *self.agents)}
        for table in sorted(tables, key=lambda table: _first_episode(table, ranks)):
            self.tables[table.agent].append(table)
        self.episodes = join_episodes([table.episodes for table in self.tables[GAME]])
        self.order = self._ordered(ranks)
        self.size_bytes = sum(shard.size for shard in shards) + sum(
            len(segment.data()) for segments, _ in journals.values() for segment in segments
        )

    def _ordered(self, ranks: dict[int, int]) -> Array:
        recordings, counters = self.episodes["recording"], self.episodes["counter"]
        begins = run_starts(recordings)
        try:
            run_ranks = [ranks[recording] for recording in recordings[begins].tolist()]
        except KeyError as missing:
            record = self.root / "catalog" / f"recording-{missing.args[0]:016x}"
            raise damaged(record, "it is missing") from None
        rank = np.repeat(np.array(run_ranks, np.int64), np.diff(begins, append=len(counters)))
        if ((np.diff(rank) > 0) | ((np.diff(rank) == 0) & (np.diff(counters) > 0))).all():
            return np.arange(len(counters))
        order = np.lexsort((counters, rank))
        is_new = (np.diff(rank[order], prepend=-1) != 0) | (
            np.diff(counters[order], prepend=-1) != 0
        )
        return np.compress(is_new, order)  # an id that stands twice counts once


def journal_folders(root: Path) -> list[Path]:
    names = files.list_names(root / "journal")
    return [root / "journal" / name for name in names if _RECORDING_ID.fullmatch(name)]


def committed_episodes(shards: Sequence[Shard], journal: Path) -> Array:
    recording = int(journal.name, 16)
    games = (shard.episodes for shard in shards if shard.agent == GAME)
    return join_episodes([own[own["recording"] == recording] for own in games])


def join_episodes(episodes: list[Array]) -> Array:
    # Joined as bytes, since NumPy copies structured arrays one field at a time.
    return np.frombuffer(b"".join(part.view(np.uint8).data for part in episodes), EPISODE_DTYPE)


def _read_journal(folder: Path) -> tuple[list[Segment], bool]:
    """The journal's segments, and whether its writer was alive before they were read."""
    is_live = files.is_locked(folder / OWNER_LOCK)
    for attempt in range(_ATTEMPTS, 0, -1):
        paths = segment_paths(folder)
        try:
            return list(read_segments(paths, pinned=True)), is_live
        except (FileNotFoundError, DamageError):
            # A writer renames and deletes segments, which can spoil a listing.
            if attempt == 1 or segment_paths(folder) == paths:
                raise
    raise AssertionError("unreachable")


def _cut(folder: Path, segments: list[Segment], is_live: bool, committed: Array) -> list[Table]:
    cutter = Cutter(int(folder.name, 16), committed)
    for segment in segments:
        cutter.add(segment)
    if not is_live:
        cutter.interrupt_running()
    return [table for tables in cutter.take_finished(sys.maxsize) for table in tables]


def _in_order_of_beginning(records: list[catalog.Record]) -> list[Document]:
    for record in records:
        with catalog.parsing(record.path):
            int(record.document["id"], 16)
            if not isinstance(record.document["began"], str):
                raise TypeError("its time is not text")
    return sorted((r.document for r in records), key=lambda r: (r["began"], r["id"]))


def _check_present(root: Path, shards: list[Shard]) -> None:
    names = set(files.list_names(root / "shards"))
    for shard in shards:
        if shard.path.name not in names:
            raise damaged(shard.path, "it is missing")


def _first_episode(table: Table, ranks: dict[int, int]) -> tuple[int, int]:
    recording, counter = table.episodes[0].item()[:2]
    return ranks.get(recording, -1), counter
