"""Following the journals of a dataset, so that each reading costs only what has been added."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from recorder.core.errors import DamageError
from recorder.core.values import Array
from recorder.store import claims, files
from recorder.store.cache import journal_home
from recorder.store.catalog import OnDamage, parsing
from recorder.store.cutter import Cutter
from recorder.store.journal import OWNER_CLAIM
from recorder.store.journal_table import JournalTable
from recorder.store.segment import (
    Segment,
    flushed_end,
    read_segments,
    segment_number,
    segment_paths,
)
from recorder.store.shard import Shard
from recorder.store.table import GAME, join_episodes
from recorder.store.urls import Location, Url
from recorder.store.validation import KEY

_ATTEMPTS = 20


def _journal_names(home: Location) -> list[str]:
    return [name for name in files.list_names(home) if KEY.fullmatch(name)]


def local_journals(root: Location) -> list[Path]:
    return [journal_home(root) / name for name in _journal_names(journal_home(root))]


def journal_folders(root: Location) -> list[Location]:
    """An object store has journals of its own only if a folder was copied there with them."""
    copied = _journal_names(root / "journal") if isinstance(root, Url) else []
    return [*local_journals(root), *(root / "journal" / name for name in copied)]


def committed_episodes(shards: Sequence[Shard], recording: int) -> Array:
    games = (shard.episodes for shard in shards if shard.agent == GAME)
    return join_episodes([own[own["recording"] == recording] for own in games])


class Follower:
    """Call `read`, then read the catalog, then call `cut`; and so on in turn.

    In that order, whatever leaves the journal in the meantime has reached the catalog.
    """

    def __init__(self, folder: Location, on_damage: OnDamage) -> None:
        self.folder, self.recording, self._on_damage = folder, int(folder.name, 16), on_damage
        self._sizes: dict[int, int] = {}
        self._latest: Segment | None = None
        self._cutter: Cutter | None = None
        self._unread: list[Segment] = []
        self._is_live = True

    @property
    def size_bytes(self) -> int:
        return sum(self._sizes.values())

    def read(self) -> None:
        self._is_live = claims.is_held(self.folder / OWNER_CLAIM)
        for attempt in range(_ATTEMPTS, 0, -1):
            flushed, paths = flushed_end(self.folder), segment_paths(self.folder)
            try:
                self._read(paths, flushed)
            except (FileNotFoundError, DamageError) as error:
                # A writer renames and deletes segments, which can spoil a listing.
                if attempt > 1 and segment_paths(self.folder) != paths:
                    continue
                if not isinstance(error, DamageError):
                    raise
                self._on_damage(error)
                self._read_up_to_damage(paths)
            return

    def _read_up_to_damage(self, paths: list[Location]) -> None:
        """The episodes that were running there are left out, since they went on."""
        self._is_live, self._unread = True, []
        with suppress(DamageError):
            for segment in read_segments(paths, pinned=True, up_to_damage=True):
                self._unread.append(segment)

    def _read(self, paths: list[Location], flushed: tuple[int, int]) -> None:
        numbers = list(map(segment_number, paths))
        if self._latest is not None and self._latest.number in numbers:
            paths = paths[numbers.index(self._latest.number) :]
        else:  # sealing has overtaken this reader, which starts again from the catalog
            self._latest = self._cutter = None
        self._unread = list(read_segments(paths, flushed, pinned=True, after=self._latest))
        sizes = self._sizes | {segment.number: segment.end for segment in self._unread}
        self._sizes = {number: sizes.get(number, 0) for number in numbers}

    def cut(self, shards: Sequence[Shard]) -> list[list[JournalTable]]:
        """The newly finished episodes, in lots, given all committed `shards`."""
        if self._cutter is None:
            self._cutter = Cutter(self.recording, committed_episodes(shards, self.recording))
        with parsing(self.folder):
            for segment in self._unread:
                self._cutter.add(segment)
                self._latest = segment
            self._unread = []
            if not self._is_live:
                self._cutter.interrupt_running()
            lots = list(self._cutter.take_finished(sys.maxsize))
        self._cutter.release_unneeded()
        return lots
