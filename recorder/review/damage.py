"""Finding every damaged file of a dataset, and saving what they have not spoilt."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from recorder.core.errors import DamageError, DatasetError
from recorder.core.spaces import Document
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.games import Lineup
from recorder.replay.reader import Reader, reading
from recorder.replay.scan import LeafRows
from recorder.replay.view import View
from recorder.review.curate import save, stored_lots
from recorder.store.snapshot import Snapshot
from recorder.store.urls import locate

_ROWS_A_READ = 4096


class Damage(NamedTuple):
    file: str
    reason: str


class Salvaged(NamedTuple):
    """The new dataset, the ids that are known to be lost, and what was damaged.

    A damaged commit or journal takes the ids of its lost episodes with it.
    """

    dataset: Dataset
    lost: list[str]
    damage: list[Damage]


def find_damage(
    path: str | os.PathLike[str], progress: Callable[[int, int], object] | None = None
) -> list[Damage]:
    """Verify every byte of the catalog, the shards and the journals."""
    return _survey(path, progress)[1]


def _survey(
    path: str | os.PathLike[str], progress: Callable[[int, int], object] | None = None
) -> tuple[Snapshot, list[Damage]]:
    errors: list[DamageError] = []
    with reading(path):
        snapshot = Snapshot(locate(path), errors.append)
        shards = [shard for own in snapshot.shards.values() for shard in own]
        for done, shard in enumerate(shards, 1):
            try:
                shard.check_whole()
            except DamageError as error:
                errors.append(error)
            if progress is not None:
                progress(done, len(shards))
    reasons = {error.file: error.reason for error in reversed(errors)}
    return snapshot, [Damage(*pair) for pair in sorted(reasons.items())]


def salvage(
    path: str | os.PathLike[str], destination: str | os.PathLike[str], *, force: bool = False
) -> Salvaged:
    """Write every episode whose bytes are all verified to a new dataset. `path` is not changed."""
    snapshot, damage = _survey(path)
    if snapshot.spaces is None:
        snapshot.spaces = _spaces_from_headers(snapshot)
    whole = View(Reader(snapshot), snapshot.order)
    kept = np.concatenate([np.empty(0, bool), *map(_intact, stored_lots(whole))])
    if not kept.any():
        raise DatasetError(f"No episode of {path} can be saved. Restore it from a copy.")
    saved = save(Dataset(whole.select(kept)), destination, force=force)
    return Salvaged(saved, Dataset(whole.select(~kept)).ids, damage)


def _spaces_from_headers(snapshot: Snapshot) -> Document:
    for shard in (shard for own in snapshot.shards.values() for shard in own):
        with suppress(DamageError):
            return shard.header()["spaces"]  # type: ignore[no-any-return]
    raise DatasetError(f"Nothing tells the spaces of {snapshot.root}. Restore it from a copy.")


def _intact(view: View) -> Array:
    """(E,) bool, found by halving, since damage is rare."""
    if _is_readable(view):
        return np.ones(len(view), bool)
    if len(view) == 1:
        return np.zeros(1, bool)
    halves = slice(len(view) // 2), slice(len(view) // 2, None)
    return np.concatenate([_intact(view.select(half)) for half in halves])


def _is_readable(view: View) -> bool:
    try:
        for own in (view, *(Lineup(view, (key,)).view for key in view.reader.agent_names)):
            for name in own.reader.names if len(own) else ():
                values = LeafRows(own, name).stored().values
                for start in range(0, len(values), _ROWS_A_READ):
                    values[start : start + _ROWS_A_READ]
    except DamageError:
        return False
    return True
