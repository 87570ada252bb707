"""Merging small shards into larger ones, while others read and write.

A merged shard has the old ones whole and in their own dtypes, so a reader whose shard has gone
finds the same rows in it.
"""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from recorder.core.columns import Column, Spec
from recorder.core.errors import DatasetError
from recorder.core.limits import LEAVES
from recorder.store import catalog, claims, files
from recorder.store.builder import join_column
from recorder.store.shard import Shard, read_shards, release_maps
from recorder.store.shard_writer import Written, commit_shards, write_shard
from recorder.store.snapshot import MERGED_NAME, Snapshot
from recorder.store.table import GAME, join_episodes
from recorder.store.tasks import TASK_PREFIX
from recorder.store.urls import Location, Url

MERGED_BYTES = 1 << 26
_MOST_COMMITS = 4096
_TAG_BYTES = 6


class Compaction(NamedTuple):
    """How many shards the dataset had, and has."""

    shards_before: int
    shards_after: int


class _Group:
    """Commits that can share a shard for each agent."""

    def __init__(self) -> None:
        self.commits: list[list[Shard]] = []
        self._specs: dict[tuple[int, str], Spec] = {}
        self._bytes = 0

    def try_add(self, shards: list[Shard]) -> bool:
        size = sum(shard.size for shard in shards)
        if self._bytes + size > MERGED_BYTES or len(self.commits) >= _MOST_COMMITS:
            return False
        specs = _specs_of(shards)
        if specs is None or any(self._specs.get(key, spec) != spec for key, spec in specs.items()):
            return False
        if len(self._specs) + len(specs.keys() - self._specs.keys()) > LEAVES.most:
            return False
        self.commits.append(shards)
        self._specs |= specs
        self._bytes += size
        return True


def _specs_of(shards: list[Shard]) -> dict[tuple[int, str], Spec] | None:
    """None if the shards of this one commit disagree."""
    pairs = {((shard.agent, name), spec) for shard in shards for name, spec in shard.specs.items()}
    specs = dict(pairs)
    return specs if len(specs) == len(pairs) else None


def compact_shards(root: Location, progress: Callable[[int, int], object]) -> Compaction:
    catalog.check_dataset(root)
    try:
        with _workplace(root) as (scratch, renew):
            snapshot = Snapshot(root)
            renew()
            _clear_leftovers(snapshot)
            count = before = sum(map(len, snapshot.shards.values()))
            groups = [group for group in _groups(snapshot) if len(group.commits) > 1]
            for number, group in enumerate(groups):
                progress(number, len(groups))
                old = [shard for shards in group.commits for shard in shards]
                written = _merge(root, scratch, old)
                renew()
                _commit(root, written, [shards[0] for shards in group.commits])
                _remove(root, old)
                count += len(written) - len(old)
    except OSError as error:
        raise DatasetError(f"Cannot compact {root}: {error}. No episode was lost.") from error
    return Compaction(before, count)


@contextmanager
def _workplace(root: Location) -> Iterator[tuple[Path, Callable[[], None]]]:
    """A scratch folder, and a function that raises unless this is still the only compaction.

    Two compactions in an object store only store some episodes twice, which count once.
    """
    if isinstance(root, Url):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder), lambda: None
        return
    catalog.make_folders(root)
    with claims.exclusive(root / "catalog", "compacting") as claim:
        if claim is None:
            raise DatasetError(f"{root} is being compacted already.")
        scratch = root / "shards" / ".compacting"
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch, claim.renew
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _groups(snapshot: Snapshot) -> list[_Group]:
    ranks = {table: rank for rank, table in enumerate(snapshot.tables[GAME])}
    groups: list[_Group] = []
    for shards in sorted(snapshot.shards.values(), key=lambda own: ranks.get(own[0], 0)):
        is_small = sum(shard.size for shard in shards) <= MERGED_BYTES // 4
        if is_small and not any(group.try_add(shards) for group in reversed(groups)):
            groups.append(_Group())
            groups[-1].try_add(shards)
    return groups


def _merge(root: Location, scratch: Path, old: list[Shard]) -> list[Written]:
    by_agent: dict[int, list[Shard]] = {GAME: []}
    for shard in old:
        by_agent.setdefault(shard.agent, []).append(shard)
    written, tag = [], secrets.token_hex(_TAG_BYTES)
    for agent, shards in by_agent.items():
        names = dict.fromkeys(name for shard in shards for name in shard.specs)
        columns = {name: partial(_column, name, shards) for name in names}
        episodes = join_episodes([shard.episodes for shard in shards])
        written.append(write_shard(root, scratch, episodes, columns, agent, tag))
        release_maps()
    return written


def _commit(root: Location, written: list[Written], firsts: list[Shard]) -> None:
    """`firsts` has a shard of each commit that is replaced."""
    records = [shard.commit for shard in firsts]
    # A task's name is handed down for good, so that a late retry of it never counts.
    tasks = (
        n for r in records for n in r.document.get("replaces", ()) if n.startswith(TASK_PREFIX)
    )
    generation = max(shard.generation for shard in firsts) + 1
    replaces = [*(record.path.name for record in records), *tasks]
    commit_shards(root, written, replaces=replaces, generation=generation)


def _column(name: str, shards: list[Shard]) -> Column:
    return join_column(
        name, [(s.episodes, s.column(name) if name in s.specs else None) for s in shards]
    )


def _remove(root: Location, shards: list[Shard]) -> None:
    """The commits go last, since they name what is left to delete."""
    for shard in shards:
        shard.path.unlink(missing_ok=True)
    if isinstance(root, Path):
        files.sync(root / "shards")
    for path in dict.fromkeys(shard.commit.path for shard in shards):
        path.unlink(missing_ok=True)


def _clear_leftovers(snapshot: Snapshot) -> None:
    """Finish deleting for a compaction that was stopped."""
    root, records = snapshot.root, snapshot.catalog
    if isinstance(root, Path):
        files.sync(root / "catalog")  # it may not have got as far as making its commit last
    kept = {shard.path.name for shards in snapshot.shards.values() for shard in shards}
    replaced = [
        record for record in records.of_kind("commit") if record.path.name in records.replaced
    ]
    _remove(root, [shard for shard in read_shards(root, replaced) if shard.path.name not in kept])
    if isinstance(root, Url):  # where such a file may belong to a compaction that is running
        return
    files.sync(root / "catalog")  # or a power cut could bring back what nothing replaces
    for name in files.list_names(root / "shards"):
        if name not in kept and MERGED_NAME.fullmatch(name):
            (root / "shards" / name).unlink()
