"""Where a report or a video is written."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from recorder.core.errors import ContractError
from recorder.replay.dataset import Dataset
from recorder.store.staging import staging
from recorder.store.urls import locate


def new_file(
    ds: Dataset, destination: str | os.PathLike[str], suffixes: Collection[str], force: bool
) -> AbstractContextManager[Path]:
    """A path to write, which then moves to `destination`, outside the dataset."""
    path = locate(destination)
    if not isinstance(path, Path):
        raise ContractError(f"{destination} is a URL. Name a file on this machine.")
    if path.suffix.lower() not in suffixes:
        raise ContractError(f"The name of {destination} must end in {' or '.join(suffixes)}.")
    return staging(path, force=force, may_replace=Path.is_file, sources=[Path(ds.path)])
