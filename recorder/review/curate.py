"""Making new datasets out of stored ones, and looking after a dataset."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.errors import ContractError, DatasetError
from recorder.replay.dataset import Dataset, load
from recorder.replay.games import Lineup
from recorder.replay.scan import LeafRows, lot_bounds
from recorder.replay.view import View
from recorder.store import catalog
from recorder.store.agents import declare_agent
from recorder.store.builder import Lot, add_lots, new_dataset
from recorder.store.compaction import MERGED_BYTES, Compaction, compact_shards
from recorder.store.table import GAME
from recorder.store.urls import locate

Progress = Callable[[int, int], object]
_SCORES = ("ref_min_score", "ref_max_score")


def save(
    dataset: Dataset,
    path: str | os.PathLike[str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> Dataset:
    """Write a view as a new dataset, and load it. It is `merge` with one source."""
    return merge([dataset], path, force=force, progress=progress)


def merge(
    datasets: Iterable[Dataset],
    path: str | os.PathLike[str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> Dataset:
    """Write the episodes of datasets or views as a new dataset, and load it.

    Ids, provenance and metadata are kept, and frames are not compressed again. An episode that
    stands twice is written once. Like any dataset, the new one is in order of recording.

    Args:
        datasets: They must have the same spaces. Where their metadata differs, the last wins.
        path: A new or empty folder, or a URL.
        force: Replace the dataset at `path`, unless it is a source.
        progress: Called with the episodes written, and their total.
    """
    datasets = list(datasets)
    if not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise ContractError("merge takes Datasets. Open each path with recorder.load first.")
    views = _distinct([dataset._view for dataset in datasets if len(dataset)])
    if not views:
        raise ContractError(f"There are no episodes to write, so {path} was not made.")
    done, total = 0, sum(map(len, views))
    sources = [dataset._reader.snapshot.root for dataset in datasets]
    with new_dataset(path, force=force, sources=sources) as root:
        for view in views:
            _copy_records(view, root, views[0])
        _copy_metadata(datasets, root)
        for lot in (lot for view in views for lot in stored_lots(view)):
            add_lots(root, _lots_of(lot))
            done += len(lot)
            if progress is not None:
                progress(done, total)
    return load(path)


def _distinct(views: Sequence[View]) -> list[View]:
    """Each id once, and the episodes in their stored order."""
    if any(view.reader.keys != (GAME,) for view in views):
        raise ContractError(
            "An agent's episodes cannot be stored without their games. Save a view of the games, "
            "or export the agent's view."
        )
    views = [View(view.reader, np.unique(view.places)) for view in views]
    if len(views) < 2:
        return views
    recordings, counters = map(np.concatenate, zip(*(view.ids for view in views), strict=True))
    order = np.lexsort((counters, recordings))
    is_first = np.ones(len(order), bool)
    is_first[order[1:]] = (np.diff(recordings[order]) != 0) | (np.diff(counters[order]) != 0)
    masks = np.split(is_first, np.cumsum([len(view) for view in views])[:-1])
    return [view.select(mask) for view, mask in zip(views, masks, strict=True) if mask.any()]


def _copy_records(view: View, root: Path, first: View) -> None:
    snapshot = view.reader.snapshot
    assert snapshot.spaces is not None
    try:
        catalog.declare_spaces(root, snapshot.spaces)
        for key, name in view.reader.agent_names.items():
            declare_agent(root, name, snapshot.agents[key]["spaces"])
    except DatasetError as error:
        other = first.reader.snapshot.root
        cause = str(error).replace(str(root), str(other)).removesuffix(" Record to another path.")
        raise DatasetError(f"Cannot merge {snapshot.root}: {cause}") from None
    used = set(np.unique(view.ids[0]).tolist())
    for record in snapshot.recordings:
        if int(record["id"], 16) in used:
            catalog.write_record(root, f"recording-{int(record['id'], 16):016x}", record)


def _copy_metadata(datasets: list[Dataset], root: Path) -> None:
    """As one edit, since it may come from edits or from recordings that are left behind."""
    merged = {key: value for dataset in datasets for key, value in dataset.metadata.items()}
    recorded = {key for ds in datasets for record in ds.recordings for key in record["metadata"]}
    if merged or recorded:
        catalog.add_metadata(root, merged, list(recorded - merged.keys()))


def stored_lots(view: View) -> list[View]:
    """The view in parts that are about the right size for a shard."""
    reader = view.reader
    row_bytes = reader.snapshot.size_bytes / max(int(reader.step_starts[-1]), 1)
    return [view.select(part) for part in lot_bounds(view.lengths, row_bytes, MERGED_BYTES)]


def _lots_of(view: View) -> list[Lot]:
    """The lot of these episodes or games, and then one for each agent who is in them."""
    members = (Lineup(view, (key,)).view for key in view.reader.agent_names)
    return [_lot(own) for own in (view, *members) if len(own)]


def _lot(view: View) -> Lot:
    columns = {name: LeafRows(view, name).stored for name in view.reader.names}
    return Lot(view.reader.episodes[view.places], columns, view.reader.keys[0])


def set_metadata(path: str | os.PathLike[str], /, **values: Any) -> None:
    """Change the metadata of the dataset at `path`. None removes a key.

    `description`, `author`, `ref_min_score` and `ref_max_score` are shown and exported.
    """
    merged = load(path).metadata | values
    scores: list[Any] = [merged.get(name) for name in _SCORES]
    if values.keys() & set(_SCORES):
        for name, score in zip(_SCORES, scores, strict=True):
            if score is not None and not (isinstance(score, Real) and math.isfinite(score)):
                raise ContractError(f"{name} must be a finite number, not {score!r}.")
        if None not in scores and scores[0] >= scores[1]:
            raise ContractError(
                "ref_min_score must be below ref_max_score: {} and {}.".format(*scores)
            )
    given = {key: value for key, value in values.items() if value is not None}
    catalog.add_metadata(locate(path), given, sorted(values.keys() - given.keys()))


def compact(path: str | os.PathLike[str], *, progress: Progress | None = None) -> Compaction:
    """Merge the dataset's small shards. Others may read and write meanwhile, and ids stay."""
    return compact_shards(locate(path), progress or (lambda _done, _total: None))
