"""Building a new dataset from whole episodes, with no journal. It appears whole, or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recorder.core.columns import Column, concatenate
from recorder.core.errors import DatasetError
from recorder.core.names import axis_of
from recorder.core.values import Array
from recorder.store import catalog, files
from recorder.store.cache import cache_folder
from recorder.store.shard_writer import commit_shards, write_shard
from recorder.store.staging import staging
from recorder.store.table import GAME, row_counts
from recorder.store.urls import Location, Url, locate

_FOLDERS = ("shards", "catalog")


class Lot(NamedTuple):
    """What goes into one shard: (E,) of EPISODE_DTYPE, and a function that gives each column."""

    episodes: Array
    columns: Mapping[str, Callable[[], Column]]
    agent: int = GAME


@contextmanager
def new_dataset(
    path: str | os.PathLike[str], *, force: bool, sources: Iterable[Location] = ()
) -> Iterator[Path]:
    """Yield an empty folder to fill with records and lots. It then becomes the dataset `path`."""
    destination, sources = locate(path), list(sources)
    if isinstance(destination, Url):
        staged = _uploading(destination, force, sources)
    else:
        local = [source for source in sources if isinstance(source, Path)]
        staged = staging(destination, force=force, may_replace=catalog.is_dataset, sources=local)
    with staged as root:
        catalog.make_folders(root)
        yield root
        catalog.write_marker(root)  # last, so that no tool takes unfinished work for a dataset


@contextmanager
def _uploading(url: Url, force: bool, sources: list[Location]) -> Iterator[Path]:
    """With no rename to be had, the dataset is built here, and its marker is uploaded last."""
    if url in sources:
        raise DatasetError(f"{url} is the source too. Choose another path.")
    if names := set(files.list_names(url)):
        if not (names <= set(_FOLDERS) or catalog.is_dataset(url)):
            raise DatasetError(f"{url} holds something else. Choose another path.")
        if not force:
            raise DatasetError(f"{url} exists. Choose another path, or use --force.")
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        yield Path(scratch)
        catalog.remove_marker(url)
        for folder in _FOLDERS:
            for name in files.list_names(url / folder):
                (url / folder / name).unlink()
            for name in files.list_names(Path(scratch, folder)):
                (url / folder / name).upload(Path(scratch, folder, name))
        catalog.write_marker(url)


def join_column(name: str, parts: Sequence[tuple[Array, Column | None]]) -> Column:
    """One column from those of several tables, each given with its episodes."""
    own = [column for _, column in parts if column is not None]
    joined = concatenate(own)
    if len(own) == len(parts) and all(column.present is None for column in own):
        return joined
    masks = []
    for episodes, column in parts:
        if column is None or column.present is None:
            rows = row_counts(episodes["length"], axis_of(name)).sum()
            masks.append(np.full(rows, column is not None))
        else:
            masks.append(column.present)
    return joined._replace(present=np.concatenate(masks))


def add_lots(root: Path, lots: Sequence[Lot]) -> None:
    """Commit a lot of episodes, or one of games and one for each of their agents."""
    commit_shards(root, [write_shard(root, root / "shards", *lot) for lot in lots])
