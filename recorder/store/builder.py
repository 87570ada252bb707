"""Building a new dataset from whole episodes, with no journal. It appears whole, or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from recorder.core.columns import Column
from recorder.core.values import Array
from recorder.store import catalog
from recorder.store.shard_writer import commit_shards, write_shard
from recorder.store.staging import staging
from recorder.store.table import GAME


class Lot(NamedTuple):
    """What goes into one shard: (E,) of EPISODE_DTYPE, and a function that gives each column."""

    episodes: Array
    columns: Mapping[str, Callable[[], Column]]
    agent: int = GAME


@contextmanager
def new_dataset(
    path: str | os.PathLike[str], *, force: bool, sources: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder to fill with records and lots. It then becomes the dataset `path`."""
    with staging(Path(path), force=force, may_replace=catalog.is_dataset, sources=sources) as root:
        catalog.make_folders(root)
        yield root
        catalog.write_marker(root)  # last, so that no tool takes unfinished work for a dataset


def add_lots(root: Path, lots: Sequence[Lot]) -> None:
    """Commit a lot of episodes, or one of games and one for each of their agents."""
    commit_shards(root, [write_shard(root, root / "shards", *lot) for lot in lots])
