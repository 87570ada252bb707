"""Finding every damaged file of a dataset, and saving what they have not spoilt."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from recorder.core.documents import Document
from recorder.core.errors import DamageError, DatasetError
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.games import Lineup
from recorder.replay.reader import Reader, reading
from recorder.replay.scan import LeafRows
from recorder.replay.view import View
from recorder.review.curate import merge, stored_lots
from recorder.store import catalog
from recorder.store.shard import Shard
from recorder.store.snapshot import Snapshot
from recorder.store.table import GAME, Table
from recorder.store.urls import locate
from recorder.store.validation import check_record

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
    records, names = _restored_records(snapshot), {own.file for own in damage}
    if "spaces" not in records.records:
        raise DatasetError(f"Nothing tells the spaces of {path}. Restore it from a copy.")
    # A damaged lot is read on its own, since a reader looks at all of its tables at once.
    harmed = [lot for lot in snapshot.lots if any(_file(table) in names for table in lot)]
    sound = [lot for lot in snapshot.lots if not any(_file(table) in names for table in lot)]
    parts, lost = [], []
    for lots in (sound, *([lot] for lot in harmed)):
        with reading(path):
            part = snapshot.part(lots, records)
            whole = View(Reader(part), part.order)
            kept = np.concatenate([np.empty(0, bool), *map(_intact, stored_lots(whole))])
        parts.append(Dataset(whole.select(kept)))
        lost += Dataset(whole.select(~kept)).ids
    if not any(map(len, parts)):
        raise DatasetError(f"No episode of {path} can be saved. Restore it from a copy.")
    saved = merge(parts, destination, force=force)
    held = set(saved.ids) if lost else set()
    return Salvaged(saved, [own for own in dict.fromkeys(lost) if own not in held], damage)


def _file(table: Table) -> str | None:
    return str(table.path) if isinstance(table, Shard) else None


def _restored_records(snapshot: Snapshot) -> catalog.Catalog:
    """The catalog, with what it has lost taken from the copies in the shards' headers."""
    found: dict[str, Document] = {}
    for shard in (shard for own in snapshot.shards.values() for shard in own):
        with suppress(DamageError), catalog.parsing(shard.path):
            header = shard.header()
            copies = {f"recording-{own['id']}": own for own in header["recordings"]}
            name = f"agent-{shard.agent:016x}"
            if shard.agent == GAME:
                copies["spaces"] = header["spaces"]
            # An agent's action space may be known only to later shards.
            elif "actions" not in found.get(name, {}).get("spaces", ()):
                copies[name] = {part: header[part] for part in ("name", "number", "spaces")}
            found |= _checked(copies)
    folder = snapshot.root / "catalog"
    records = {n: catalog.Record(folder / n, own, memoryview(b"")) for n, own in found.items()}
    return catalog.Catalog(records | snapshot.catalog.records)


def _checked(documents: dict[str, Document]) -> dict[str, Document]:
    for name, document in documents.items():
        check_record(name, document, json.dumps(document).encode())
    return documents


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
