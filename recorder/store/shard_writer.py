"""Writing a shard, and then the commit that makes it part of the dataset."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.columns import Column
from recorder.core.documents import Document
from recorder.core.indexing import starts_of
from recorder.core.limits import LEAVES
from recorder.core.values import Array
from recorder.store import catalog, files
from recorder.store.agents import read_agent
from recorder.store.lock import Lock
from recorder.store.shard import BLOCK_DTYPE
from recorder.store.table import GAME, episode_id
from recorder.store.urls import Location
from recorder.store.validation import check_column, check_episodes

_ZSTANDARD_FILTER = 32015
_BLOCK_BYTES = 1 << 16
_COPY_BYTES = 1 << 24
# Cached, a stream of large shards would push a trainer's data out, and keep asking for new pages.
_LARGE_SHARD_BYTES = 1 << 24

# A fork waits until no shard is open. The child's HDF5 would flush its stale copy when it exits.
# The lock is reentrant so that, if Ctrl-C cuts that wait short, the fork cannot release it.
# h5py must be imported first: later hooks run earlier, and its own takes a lock that writing needs.
_open_shard = Lock()
os.register_at_fork(
    before=_open_shard.acquire,
    after_in_parent=_open_shard.release,
    after_in_child=_open_shard._at_fork_reinit,  # type: ignore[attr-defined]
)


class Written(NamedTuple):
    """A shard on disk, and what its commit has to say about it."""

    entry: Document
    payload: bytes


def write_shard(
    root: Location,
    scratch: Path,
    episodes: Array,
    columns: Mapping[str, Callable[[], Column]],
    agent: int = GAME,
    tag: str = "",
) -> Written:
    """Put `episodes` into a file. They join the dataset when `commit_shards` is called.

    Args:
        root: The dataset.
        scratch: A folder for the unfinished file, on the same file system.
        episodes: (E,) of EPISODE_DTYPE.
        columns: For each name, a function that gives the Column. One is in memory at a time.
        agent: The key of the agent whose episodes these are.
        tag: Hex digits that set the file apart from another that begins with the same episode.
    """
    check_episodes(episodes)
    LEAVES.check(len(columns), "A shard")
    name = episode_id(int(episodes["recording"][0]), int(episodes["counter"][0]))
    name += ("" if agent == GAME else f"-{agent:016x}") + (tag and f"-{tag}")
    path = root / "shards" / f"{name}.h5"
    with files.publishing(path, scratch) as temporary:
        header = json.dumps(_header(root, episodes, agent)).encode()
        with _open_shard, _new_file(temporary) as file:
            shard = _ShardFile(file, columns)
            layout = {n: entry for n, get in columns.items() if (entry := shard.add(n, get()))}
            header_offset = shard.add_array("header", np.array(header))
            file["episodes"] = episodes
        blocks = _checksum_blocks(temporary, shard.edges)
    if blocks["end"][-1] >= _LARGE_SHARD_BYTES and isinstance(path, Path):
        files.drop_from_cache(path)
    entry = {
        "file": f"{name}.h5",
        "agent": None if agent == GAME else f"{agent:016x}",
        "episodes": len(episodes),
        "blocks": len(blocks),
        "header": [header_offset, len(header)],
        "columns": layout,
    }
    return Written(entry, episodes.tobytes() + blocks.tobytes())


@contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    """An HDF5 file for which every failed write is an OSError."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    # Version 1.10 of the file format has a compact index for chunks, and every tool reads it.
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    access.set_alignment(1, 16)
    access.set_file_locking(False, False)
    # What HDF5 holds back here is written when h5py drops a dataset, which swallows any error.
    access.set_sieve_buf_size(0)
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    try:
        with h5py.File(h5py.h5f.create(bytes(path), fcpl=creation, fapl=access)) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if not (match := re.search(r"errno = (\d+)", f"{error} {error.__context__}")):
            raise
        raise OSError(int(match[1]), os.strerror(int(match[1])), str(path)) from error


def _header(root: Location, episodes: Array, agent: int) -> Document:
    """What lets a shard describe itself."""
    names = (f"recording-{own:016x}" for own in np.unique(episodes["recording"]).tolist())
    return {
        "format": catalog.FORMAT,
        "version": catalog.VERSION,
        "spaces": catalog.read_spaces(root),
        "recordings": [catalog.read_record(root / "catalog" / name).document for name in names],
        **({} if agent == GAME else read_agent(root, agent) or {}),
    }


def commit_shards(root: Location, shards: Sequence[Written], **details: Any) -> None:
    """Add shards to the dataset in one step, so that a game never appears without its agents."""
    name = shards[0].entry["file"].removesuffix(".h5")
    entries, payloads = zip(*shards, strict=True)
    document = {"shards": entries, **details}
    catalog.write_record(root, f"commit-{name}", document, b"".join(payloads))


class _ShardFile:
    """Adds columns to an open HDF5 file, and notes the byte ranges at which they land."""

    def __init__(self, file: h5py.File, names: Iterable[str]) -> None:
        self._file = file
        self._parents = {n[:end] for n in names for end, char in enumerate(n) if char == "/"}
        self.edges = {0}

    def add(self, name: str, column: Column) -> Document | None:
        """The column's entry in the commit, or None if it has no values."""
        spec, values, present = column
        if not len(values):
            return None
        check_column(name, spec)
        path = f"{name}/%value" if name in self._parents else name
        entry: Document = {"spec": spec.to_json(), "count": len(values)}
        if spec.encoding == "plain":
            entry["offset"], entry["bytes"] = self._add_plain(path, column)
        else:
            add = self._add_frames if spec.encoding == "zstd" else self._add_text
            entry["offset"], spans = add(path, column)
            entry["bytes"] = int(spans[:, 1].sum())
            entry["spans"] = self.add_array(f"spans/{path}", spans)
        if present is not None:
            runs = np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2)
            entry["present"] = [self.add_array(f"present/{path}", runs), len(runs)]
        return entry

    def _note(self, dataset: h5py.Dataset) -> int:
        offset: int = dataset.id.get_offset() or 0
        self.edges.update((offset, offset + dataset.nbytes))
        return offset

    def add_array(self, path: str, array: Array) -> int:
        return self._note(self._file.create_dataset(path, data=array))

    def _add_plain(self, path: str, column: Column) -> tuple[int, int]:
        spec, values, _ = column
        dataset = self._file.create_dataset(path, (len(values), *spec.shape), spec.dtype)
        if spec.row_bytes:
            for rows in _slices(len(values), spec.row_bytes):
                dataset[rows] = values[rows]
        return self._note(dataset), dataset.nbytes

    def _add_text(self, path: str, column: Column) -> tuple[int, Array]:
        blobs = column.values[:]
        sizes = np.fromiter(map(len, blobs), np.int64, len(blobs))
        offset = self.add_array(path, np.frombuffer(b"".join(blobs), np.uint8))
        self._file[path].attrs["encoding"] = np.bytes_(column.spec.encoding)
        return offset, np.stack([starts_of(sizes)[:-1], sizes], axis=1)

    def _add_frames(self, path: str, column: Column) -> tuple[int, Array]:
        """The frames are compressed already, so each becomes a chunk as it is."""
        spec, values, _ = column
        dataset = self._file.create_dataset(
            path,
            (len(values), *spec.shape),
            spec.dtype,
            chunks=(1, *spec.shape),
            compression=_ZSTANDARD_FILTER,
            allow_unknown_filter=True,
        )
        write, corner = dataset.id.write_direct_chunk, (0,) * len(spec.shape)
        for rows in _slices(len(values), spec.row_bytes):
            for row, frame in enumerate(values[rows], rows.start):
                write((row, *corner), frame)
        spans = np.empty((len(values), 2), np.int64)

        def note(chunk: Any) -> None:
            spans[chunk.chunk_offset[0]] = chunk.byte_offset, chunk.size

        dataset.id.chunk_iter(note)
        self.edges.update((int(spans[:, 0].min()), int(spans.sum(axis=1).max())))
        return 0, spans


def _slices(rows: int, row_bytes: int) -> Iterator[slice]:
    step = max(_COPY_BYTES // row_bytes, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _checksum_blocks(path: Path, edges: set[int]) -> Array:
    """Blocks cover the file and stop at the edges of columns, so each column is checked alone."""
    bounds = sorted(edges | {path.stat().st_size})
    blocks = []
    with open(path, "rb", buffering=0) as file:
        for begin, end in itertools.pairwise(bounds):
            for start in range(begin, end, _BLOCK_BYTES):
                stop = min(start + _BLOCK_BYTES, end)
                blocks.append((stop, xxh3_64_intdigest(file.read(stop - start))))
    return np.array(blocks, BLOCK_DTYPE)
