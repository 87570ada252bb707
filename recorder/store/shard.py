"""Reading a shard by the byte offsets in its commit, checking each block when first touched.

HDF5's own structures are never parsed here, so they cannot lead to another file or slow a batch.
"""

import json
import operator
import re
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from recorder.core.columns import Column, Spec
from recorder.core.documents import Document
from recorder.core.errors import DamageError, damaged
from recorder.core.indexing import ranges, run_starts
from recorder.core.memory import address_space_limit
from recorder.core.names import axis_of
from recorder.core.values import Array
from recorder.store import cache, files
from recorder.store.catalog import Record, parsing, read_catalog
from recorder.store.moved import find_run, part_of
from recorder.store.shard_rows import MissingShard, PackedRows, PlainRows
from recorder.store.table import EPISODE_DTYPE, GAME, row_counts
from recorder.store.urls import Location, Url
from recorder.store.validation import check_columns, check_episodes, frames_fit

BLOCK_DTYPE = np.dtype([("end", "<i8"), ("checksum", "<u8")])
_FILE_NAME = re.compile(r"[0-9a-f-]+\.h5")
_BYTE = Spec("plain", np.dtype("u1"))
_PAIR = Spec("plain", np.dtype("<i8"), (2,))
MOST_MAPS = 1 << 14  # a quarter of what Linux lets a process have
_UNLIMITED = 1 << 48
_STEPS_ON_TRUST = 1 << 21

_mapped: weakref.WeakKeyDictionary["Shard", Any] = weakref.WeakKeyDictionary()  # oldest first
_successors: dict[Location, list["Shard"]] = {}

release_maps = _mapped.clear
"""For a pass over a whole dataset, whose mapped pages would otherwise pile up in the process."""


class Shard:
    """A committed shard. Its file is not opened until a column is read."""

    def __init__(self, root: Location, commit: Record, entry: Document, offset: int) -> None:
        """`entry` is the shard's in the commit, and its part of the payload begins at `offset`."""
        self.commit, self.entry, self._root = commit, entry, root
        if not _FILE_NAME.fullmatch(entry["file"]):
            raise ValueError(f"{entry['file']!r} is not the name of a shard")
        self.path = root / "shards" / entry["file"]
        self.agent = GAME if entry["agent"] is None else int(entry["agent"], 16)
        self.generation = int(commit.document.get("generation", 0))
        if min(entry["episodes"], entry["blocks"]) < 1:
            raise ValueError("a shard is empty")
        self.episodes: Array = np.frombuffer(
            commit.payload, EPISODE_DTYPE, entry["episodes"], offset
        )
        offset += self.episodes.nbytes
        self._blocks = np.frombuffer(commit.payload, BLOCK_DTYPE, entry["blocks"], offset)
        self.payload_end = offset + self._blocks.nbytes
        self._layout: dict[str, Any] = entry["columns"]
        self.size = int(self._blocks["end"][-1])
        self._columns: dict[str, Column] = {}

    @cached_property
    def specs(self) -> dict[str, Spec]:
        with parsing(self.commit.path):
            specs = {name: Spec.from_json(entry["spec"]) for name, entry in self._layout.items()}
            check_columns(specs.items(), "a shard")
            for name, spec in specs.items():
                count, size = map(operator.index, self.extent(name))
                if count < 1 or not (0 <= size <= self.size and frames_fit(spec, count, size)):
                    raise ValueError(f"{name} does not fit the shard")
            return specs

    def is_dense(self, name: str) -> bool:
        return "present" not in self._layout[name]

    def extent(self, name: str) -> tuple[int, int]:
        return self._layout[name]["count"], self._layout[name]["bytes"]

    def column(self, name: str) -> Column:
        if name not in self._columns:
            try:
                with parsing(self.commit.path):
                    self._columns[name] = self._open_column(name)
            except MissingShard:
                return self.moved_column(name)
        return self._columns[name]

    def moved_column(self, name: str) -> Column:
        """The column, from the shard into which compaction has put this one."""
        successor, first = self._successor
        self._columns[name] = part_of(successor, name, first, len(self.episodes))
        return self._columns[name]

    @cached_property
    def _successor(self) -> tuple["Shard", int]:
        for attempt in range(2):  # what another shard found will mostly do
            if attempt or self._root not in _successors:
                _successors.clear()
                _successors[self._root] = read_shards(self._root, read_catalog(self._root).commits)
            for shard in _successors.get(self._root, ()):
                is_later = shard.agent == self.agent and shard.generation > self.generation
                if is_later and (first := find_run(shard.episodes, self.episodes)) is not None:
                    return shard, first
        raise damaged(self.path, "it is missing")

    def _open_column(self, name: str) -> Column:
        entry, spec = self._layout[name], self.specs[name]
        rows, present = int(row_counts(self.episodes["length"], axis_of(name)).sum()), None
        if "present" in entry:
            runs = PlainRows(self, _PAIR, *entry["present"])[:]
            if (np.diff(runs.ravel().clip(-1, rows + 1), prepend=0, append=rows) < 0).any():
                raise ValueError(f"the rows of {name} do not fit the episodes")
            present = np.zeros(rows, bool)
            present[ranges(runs[:, 0], runs[:, 1] - runs[:, 0])] = True
            rows = int(np.count_nonzero(present))
        if entry["count"] != rows:
            raise ValueError(f"{name} has {entry['count']} rows, not {rows}")
        if spec.encoding == "plain":
            return Column(spec, PlainRows(self, spec, entry["offset"], rows, name), present)
        if not 0 <= entry["offset"] <= self.size:
            raise ValueError(f"{name} lies outside the shard")
        spans = PlainRows(self, _PAIR, entry["spans"], rows)
        return Column(spec, PackedRows(self, operator.index(entry["offset"]), spans, name), present)

    @cached_property
    def _block_ends(self) -> Array:
        ends = self._blocks["end"].copy()
        if ends[0] < 1 or (ends[1:] <= ends[:-1]).any():
            raise damaged(self.commit.path, "its blocks are out of order")
        return ends

    @cached_property
    def _unchecked(self) -> Array:
        return np.ones(len(self._blocks), bool)

    def data(self) -> Any:
        """The file's bytes. Only ranges that were passed to `check` may be used."""
        if (data := _mapped.get(self)) is None:
            self._make_room()
            data = _mapped[self] = self._map()
        return data

    def _make_room(self) -> None:
        most_bytes = address_space_limit() // 8
        if isinstance(self.path, Url):  # a mapped copy takes disk space even after its eviction
            most_bytes = min(most_bytes, cache.cache_limit())
        if len(_mapped) >= MOST_MAPS:
            release_maps()
        if most_bytes < _UNLIMITED:
            others = [shard for ref in _mapped.keyrefs() if (shard := ref())]
            excess = self.size + sum(shard.size for shard in others) - most_bytes
            for shard in others:
                if excess > 0:
                    _mapped.pop(shard, None)
                    excess -= shard.size

    def _map(self) -> Any:
        try:
            if isinstance(self.path, Url):
                data = cache.fetch(self.path, self._content_key, self.size)
            else:
                data = files.map_file(self.path)
        except FileNotFoundError:
            raise MissingShard(*damaged(self.path, "it is missing").args) from None
        if len(data) != self.size:
            raise self._damaged(f"it has {len(data)} bytes, not {self.size}")
        return data

    @property
    def _content_key(self) -> str:
        return xxh3_128_hexdigest(self._blocks.tobytes())

    def _damaged(self, reason: str) -> DamageError:
        if isinstance(self.path, Url):  # so that a restored object is fetched anew
            cache.forget(self._content_key)
            _mapped.pop(self, None)
        return damaged(self.path, reason)

    def header(self) -> Document:
        """What the shard says about itself: a copy of its catalog records."""
        with parsing(self.commit.path):
            text = PlainRows(self, _BYTE, *self.entry["header"])[:].tobytes()
            return dict(json.loads(text))

    def check_whole(self) -> None:
        """Verify the whole file, or the one to which compaction has moved its episodes."""
        try:
            self.check(np.array([0]), np.array([self.size]))
        except MissingShard:
            self._successor[0].check_whole()
        _mapped.pop(self, None)

    def check(self, starts: Array, ends: Array) -> None:
        """Verify the blocks that overlap these byte ranges."""
        first = self._block_ends.searchsorted(starts, side="right")
        last = self._block_ends.searchsorted(ends, side="left")
        blocks = first if (first == last).all() else ranges(first, (last - first + 1).clip(min=0))
        with parsing(self.commit.path):
            blocks = np.sort(blocks[self._unchecked[blocks]])
        if len(blocks):
            view, blocks = memoryview(self.data()), blocks[run_starts(blocks)]
            begins = np.where(blocks, self._block_ends[blocks - 1], 0).tolist()
            for start, (end, checksum) in zip(begins, self._blocks[blocks].tolist(), strict=True):
                if xxh3_64_intdigest(view[start:end]) != checksum:
                    raise self._damaged(f"bytes {start} to {end} do not match their checksum")
            self._unchecked[blocks] = False

    def is_checked(self, start: int, end: int) -> bool:
        first, last = self._block_ends.searchsorted([start + 1, end]).tolist()
        return not self._unchecked[first : last + 1].any()


def read_shards(root: Location, commits: Iterable[Record]) -> list[Shard]:
    shards = []
    for commit in commits:
        with parsing(commit.path):
            own: list[Shard] = []
            for entry in commit.document["shards"]:
                own.append(Shard(root, commit, entry, own[-1].payload_end if own else 0))
            _check_commit(own)
        shards += own
    return shards


def _check_commit(shards: list[Shard]) -> None:
    """Memory is set aside by the episodes' lengths, so files must vouch for large ones."""
    size = sum(shard.size for shard in shards)
    if shards[0].agent != GAME:
        raise ValueError("it has an agent's episodes without their games")
    for shard in shards:
        check_episodes(shard.episodes)
        lengths, most = shard.episodes["length"], max(size, _STEPS_ON_TRUST)
        steps = lengths.sum(dtype=np.float64)
        if lengths.min() < int(shard.agent == GAME) or steps > most or shard.size < 1:
            raise ValueError("the episodes' lengths do not fit the shard")
        if steps > _STEPS_ON_TRUST and isinstance(shard.path, Path):
            for own in shards:
                with suppress(MissingShard):  # which is reported when it matters
                    own._map()
