"""Sealing: moving finished episodes from a journal into shards."""

import shutil
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from recorder.core.values import Array
from recorder.store import catalog, files
from recorder.store.cutter import Cutter
from recorder.store.journal import OWNER_LOCK, SEGMENT_NAME
from recorder.store.journal_table import JournalTable
from recorder.store.segment import Segment, read_segments, segment_paths
from recorder.store.shard import read_shards
from recorder.store.shard_writer import Written, commit_shards, write_shard
from recorder.store.snapshot import committed_episodes, journal_folders
from recorder.store.table import EPISODE_DTYPE

_SPENT_PREFIX = ".spent-"
_SHARD_ROWS = 1 << 19
# While most waiting rows belong to running episodes, sealing would walk many segments for little.
_WORTHWHILE_SHARE = 0.25


class Sealer:
    """Seals one journal. Only synced segments are sealed, so no shard is ever ahead of them."""

    def __init__(self, root: Path, folder: Path, committed: Array | None = None) -> None:
        self._root, self._folder = root, folder
        committed = np.empty(0, EPISODE_DTYPE) if committed is None else committed
        self._cutter = Cutter(int(folder.name, 16), committed)
        self._next_segment = 0

    def _unread(self) -> list[tuple[int, Path]]:
        matches = (
            (SEGMENT_NAME.fullmatch(path.name), path) for path in segment_paths(self._folder)
        )
        numbered = ((int(match["number"]), path) for match, path in matches if match)
        return [(number, path) for number, path in numbered if number >= self._next_segment]

    def seal_synced(self, synced_segments: int) -> None:
        for number, path in self._unread():
            if number < synced_segments:
                self._cutter.add(Segment(path, pinned=False))
                self._next_segment = number + 1
                self._seal_if_worthwhile()

    def _seal_if_worthwhile(self) -> None:
        if self._cutter.finished_share() >= _WORTHWHILE_SHARE:
            self._seal_finished()
            for segment in self._cutter.release_unneeded():
                segment.path.unlink()
                files.sync(self._folder)  # so that a power cut leaves no gap among the segments

    def finish(self) -> None:
        """Seal all that is left, running episodes as interrupted, and remove the journal."""
        for segment in read_segments([path for _, path in self._unread()], pinned=False):
            if not segment.is_synced:
                files.sync(segment.path)
            self._cutter.add(segment)
        self._cutter.interrupt_running()
        self._seal_finished()
        # The journal goes in one step. A part of it would number interrupted episodes otherwise.
        spent = self._folder.with_name(_SPENT_PREFIX + self._folder.name)
        self._folder.rename(spent)
        shutil.rmtree(spent, ignore_errors=True)

    def _seal_finished(self) -> None:
        for tables in self._cutter.take_finished(_SHARD_ROWS):
            commit_shards(self._root, [self._write(table) for table in tables])

    def _write(self, table: JournalTable) -> Written:
        columns = {name: partial(table.find, name) for name in table.names}
        return write_shard(self._root, self._folder, table.episodes, columns, table.agent)


def seal_dead_journals(root: Path) -> None:
    """Finish the work of writers that were killed. Their episodes stay readable if this fails."""
    for spent in (root / "journal").glob(_SPENT_PREFIX + "*"):
        shutil.rmtree(spent, ignore_errors=True)
    for folder in journal_folders(root):
        try:
            if not files.is_locked(folder / OWNER_LOCK):
                _seal_dead_journal(root, folder)
        except FileNotFoundError:
            pass  # another writer got there first
        except Exception as error:  # it would otherwise stop every later writer too
            warnings.warn(f"{folder} was left unsealed: {error}", stacklevel=1)


def _seal_dead_journal(root: Path, folder: Path) -> None:
    lock = files.try_lock(folder / "sealing")
    if lock is None:
        return
    try:
        shards = read_shards(root, catalog.read_catalog(root).commits)
        Sealer(root, folder, committed_episodes(shards, folder)).finish()
    finally:
        files.unlock(lock)
