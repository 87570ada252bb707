"""Sealing: moving finished episodes from a journal into shards."""

import shutil
import warnings
from functools import partial
from pathlib import Path

from recorder.core.values import Array
from recorder.store import catalog, claims, files
from recorder.store.cache import journal_home
from recorder.store.cutter import Cutter
from recorder.store.follower import committed_episodes, local_journals
from recorder.store.journal import OWNER_CLAIM
from recorder.store.journal_table import JournalTable
from recorder.store.segment import (
    Segment,
    flushed_end,
    read_segments,
    segment_number,
    segment_paths,
)
from recorder.store.shard import read_shards
from recorder.store.shard_writer import Written, commit_shards, write_shard
from recorder.store.table import join_episodes
from recorder.store.urls import Location

_SPENT_PREFIX = ".spent-"
_SHARD_ROWS = 1 << 19
# While most waiting rows belong to running episodes, sealing would walk many segments for little.
_WORTHWHILE_SHARE = 0.25


class Sealer:
    """Seals one journal. Only synced segments are sealed, so no shard is ever ahead of them."""

    def __init__(self, root: Location, claim: claims.Claim, *, is_new: bool = False) -> None:
        """`claim` is in the journal. Unless that `is_new`, this goes on from the catalog."""
        folder = claim.path.parent
        self._root, self._folder, self._claim = root, folder, claim
        committed: Array = join_episodes([])
        if not is_new:
            shards = read_shards(root, catalog.read_catalog(root).commits)
            committed = committed_episodes(shards, int(folder.name, 16))
        self._cutter = Cutter(int(folder.name, 16), committed)
        self._next_segment = 0

    def _unread(self) -> list[Path]:
        paths = segment_paths(self._folder)
        return [self._folder / p.name for p in paths if segment_number(p) >= self._next_segment]

    def seal_synced(self, synced_segments: int, *, all_finished: bool = False) -> None:
        for path in self._unread():
            if segment_number(path) < synced_segments:
                self._cutter.add(Segment(path, pinned=False))
                self._next_segment = segment_number(path) + 1
                if self._cutter.finished_share() >= _WORTHWHILE_SHARE:
                    self._seal_and_release()
        if all_finished:
            self._seal_and_release()

    def _seal_and_release(self) -> None:
        self._seal_finished()
        for segment in self._cutter.release_unneeded():
            segment.path.unlink()
            files.sync(self._folder)  # so that a power cut leaves no gap among the segments

    def finish(self) -> None:
        """Seal all that is left, running episodes as interrupted, and remove the journal."""
        for segment in read_segments([*self._unread()], flushed_end(self._folder), pinned=False):
            if not segment.is_synced:
                files.sync(self._folder / segment.path.name)
            self._cutter.add(segment)
        self._cutter.interrupt_running()
        self._seal_finished()
        # The journal goes in one step. A part of it would number interrupted episodes otherwise.
        spent = self._folder.with_name(_SPENT_PREFIX + self._folder.name)
        self._folder.rename(spent)
        files.sync(spent.parent)
        shutil.rmtree(spent, ignore_errors=True)

    def _seal_finished(self) -> None:
        for tables in self._cutter.take_finished(_SHARD_ROWS):
            written = [self._write(table) for table in tables]
            self._claim.renew()
            commit_shards(self._root, written)

    def _write(self, table: JournalTable) -> Written:
        columns = {name: partial(table.find, name) for name in table.names}
        return write_shard(self._root, self._folder, table.episodes, columns, table.agent)


def seal_dead_journals(root: Location) -> None:
    """Finish the work of writers that were killed. Their episodes stay readable if this fails."""
    for spent in journal_home(root).glob(_SPENT_PREFIX + "*"):
        shutil.rmtree(spent, ignore_errors=True)
    for folder in local_journals(root):
        try:
            if not claims.is_held(folder / OWNER_CLAIM):
                _seal_dead_journal(root, folder)
        except FileNotFoundError:
            pass  # another writer got there first
        except Exception as error:  # it would otherwise stop every later writer too
            warnings.warn(f"{folder} was left unsealed: {error}", stacklevel=1)


def _seal_dead_journal(root: Location, folder: Path) -> None:
    if not (root / "catalog" / f"recording-{folder.name}").exists():
        return  # it belongs to an earlier dataset at the same URL
    with claims.exclusive(folder, "sealing") as claim:
        if claim is not None:
            # A writer on another machine that was only asleep must find that it cannot go on.
            (folder / OWNER_CLAIM).unlink(missing_ok=True)
            # What the writer left unsynced must last before anything is built on it.
            for path in (folder, folder.parent, root / "catalog"):
                if isinstance(path, Path):
                    files.sync(path)
            Sealer(root, claim).finish()
