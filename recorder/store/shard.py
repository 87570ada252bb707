"""Reading a shard by the byte offsets in its commit, checking each block when first touched.

HDF5's own structures are never parsed here, so they cannot lead to another file or slow a batch.
"""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.columns import Column, Spec
from recorder.core.errors import damaged
from recorder.core.indexing import ranges
from recorder.core.names import axis_of
from recorder.core.spaces import Document
from recorder.core.values import Array
from recorder.store import files
from recorder.store.catalog import Record, parsing
from recorder.store.table import EPISODE_DTYPE, GAME, row_counts

BLOCK_DTYPE = np.dtype([("end", "<i8"), ("checksum", "<u8")])
_FILE_NAME = re.compile(r"[0-9a-f-]+\.h5")
_PAIR = Spec("plain", np.dtype("<i8"), (2,))


@lru_cache(maxsize=64)  # a map holds a descriptor, and a process may have only a few hundred
def _mapped(shard: "Shard") -> Any:
    try:
        data = files.map_file(shard.path)
    except FileNotFoundError:
        raise damaged(shard.path, "it is missing") from None
    if len(data) != shard.size:
        raise damaged(shard.path, f"it has {len(data)} bytes, not {shard.size}")
    return data


release_maps = _mapped.cache_clear
"""For a pass over a whole dataset, whose mapped pages would otherwise pile up in the process."""


class Shard:
    """A committed shard. Its file is not opened until a column is read."""

    def __init__(self, root: Path, commit: Record, entry: Document, offset: int) -> None:
        """`entry` is the shard's in the commit, and its part of the payload begins at `offset`."""
        self._commit = commit
        if not _FILE_NAME.fullmatch(entry["file"]):
            raise ValueError(f"{entry['file']!r} is not the name of a shard")
        self.path: Path = root / "shards" / entry["file"]
        self.agent = GAME if entry["agent"] is None else int(entry["agent"], 16)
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
        with parsing(self._commit.path):
            return {name: Spec.from_json(entry["spec"]) for name, entry in self._layout.items()}

    def is_dense(self, name: str) -> bool:
        return "present" not in self._layout[name]

    def extent(self, name: str) -> tuple[int, int]:
        return self._layout[name]["count"], self._layout[name]["bytes"]

    def column(self, name: str) -> Column:
        if name not in self._columns:
            with parsing(self._commit.path):
                self._columns[name] = self._open_column(name)
        return self._columns[name]

    def _open_column(self, name: str) -> Column:
        entry, spec = self._layout[name], self.specs[name]
        rows, present = int(row_counts(self.episodes["length"], axis_of(name)).sum()), None
        if "present" in entry:
            runs = PlainRows(self, _PAIR, *entry["present"])[:]
            if runs.min(initial=0) < 0 or (runs[:, 1] - runs[:, 0]).sum() > rows:
                raise ValueError(f"the rows of {name} do not fit the episodes")
            present = np.zeros(rows, bool)
            present[ranges(runs[:, 0], runs[:, 1] - runs[:, 0])] = True
            rows = int(np.count_nonzero(present))
        if entry["count"] != rows:
            raise ValueError(f"{name} has {entry['count']} rows, not {rows}")
        if spec.encoding == "plain":
            return Column(spec, PlainRows(self, spec, entry["offset"], rows), present)
        spans = PlainRows(self, _PAIR, entry["spans"], rows)
        return Column(spec, PackedRows(self, entry["offset"], spans), present)

    @cached_property
    def _block_ends(self) -> Array:
        return self._blocks["end"].copy()

    @cached_property
    def _unchecked(self) -> Array:
        return np.ones(len(self._blocks), bool)

    def data(self) -> Any:
        """The file's bytes. Only ranges that were passed to `check` may be used."""
        return _mapped(self)

    def check(self, starts: Array, ends: Array) -> None:
        """Verify the blocks that overlap these byte ranges."""
        first = self._block_ends.searchsorted(starts, side="right")
        last = self._block_ends.searchsorted(ends, side="left")
        blocks = first if (first == last).all() else ranges(first, (last - first + 1).clip(min=0))
        with parsing(self._commit.path):
            blocks = blocks[self._unchecked[blocks]]
        if len(blocks):
            view = memoryview(self.data())
            for block in np.unique(blocks).tolist():
                start = int(self._block_ends[block - 1]) if block else 0
                end, checksum = self._blocks[block].item()
                if xxh3_64_intdigest(view[start:end]) != checksum:
                    raise damaged(self.path, f"bytes {start} to {end} do not match their checksum")
                self._unchecked[block] = False

    def is_checked(self, start: int, end: int) -> bool:
        first, last = self._block_ends.searchsorted([start + 1, end]).tolist()
        return not self._unchecked[first : last + 1].any()


def read_shards(root: Path, commits: Iterable[Record]) -> list[Shard]:
    shards = []
    for commit in commits:
        with parsing(commit.path):
            own: list[Shard] = []
            for entry in commit.document["shards"]:
                own.append(Shard(root, commit, entry, own[-1].payload_end if own else 0))
            size = sum(shard.size for shard in own)
            for shard in own:
                lengths, least = shard.episodes["length"], int(shard.agent == GAME)
                if lengths.min() < least or lengths.max() > size or lengths.sum() > size:
                    raise ValueError("the episodes' lengths do not fit the shard")
        shards += own
    return shards


class PlainRows:
    """A contiguous array in a shard. Indexing it gives a verified copy."""

    def __init__(self, shard: Shard, spec: Spec, offset: int, count: int) -> None:
        self._shard, self._spec, self._offset, self._count = shard, spec, offset, count
        self._row_bytes = spec.row_bytes
        self._end = offset + count * self._row_bytes
        if not 0 <= offset <= self._end <= shard.size:
            raise ValueError("a column lies outside the shard")
        self._is_checked = offset == self._end

    def __len__(self) -> int:
        return self._count

    def _span(self, index: slice | Array) -> range | None:
        """The rows from first to last, unless `index` is too thinly spread to check them all."""
        if isinstance(index, slice):
            return range(*index.indices(self._count))
        span = range(int(index.min(initial=self._count)), int(index.max(initial=0)) + 1)
        return span if len(span) <= 4 * len(index) else None

    def view(self, index: slice | Array) -> Array:
        """The whole array, mapped, of which only the rows at `index` may be used."""
        if not self._is_checked:
            rows = self._span(index)
            if rows is None:
                starts, size = np.asarray(index) * self._row_bytes, self._row_bytes
            else:
                starts, size = np.array([rows.start * self._row_bytes]), len(rows) * self._row_bytes
            self._shard.check(starts + self._offset, starts + (self._offset + size))
            self._is_checked = self._shard.is_checked(self._offset, self._end)
        _, dtype, shape = self._spec
        return np.ndarray((self._count, *shape), dtype, self._shard.data(), self._offset)

    def __getitem__(self, index: slice | Array) -> Array:
        array = self.view(index)
        return array[index].copy() if isinstance(index, slice) else array.take(index, axis=0)


class PackedRows:
    """Byte strings in a shard, found through a (start, size) pair each."""

    def __init__(self, shard: Shard, offset: int, spans: PlainRows) -> None:
        self._shard, self._offset, self._spans = shard, offset, spans
        self._is_checked = False

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def _bounds(self) -> tuple[Array, Array, int, int]:
        """Each row's first byte and end in the file, and those of the whole column."""
        spans = self._spans[:]
        starts = spans[:, 0] + self._offset
        ends = starts + spans[:, 1]
        return starts, ends, int(starts.min()), int(ends.max())

    def __getitem__(self, index: slice | Array) -> list[bytes]:
        all_starts, all_ends, first, last = self._bounds
        starts, ends = all_starts[index], all_ends[index]
        if not self._is_checked:
            self._shard.check(starts, ends)
            self._is_checked = self._shard.is_checked(first, last)
        data = self._shard.data()
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
