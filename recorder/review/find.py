"""Finding the datasets below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.errors import DatasetError, RecorderError
from recorder.replay.dataset import load
from recorder.replay.summary import env_name, ran_to_end, strict_json
from recorder.store.catalog import is_dataset


def find_datasets(folder: str | os.PathLike[str] = ".") -> list[dict[str, Any]]:
    """A row for each dataset at or below `folder`, in the form that `recorder ls --json` prints.

    A dataset that cannot be opened has only its "path" and an "error". Hidden folders are passed
    over, and a link is followed only if it leads straight to a dataset.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise DatasetError(f"{folder} is not a folder.")
    return [_describe(str(path)) for path in _datasets_below(root)]


def _datasets_below(folder: Path, is_link: bool = False) -> Iterator[Path]:
    try:
        if is_dataset(folder):
            yield folder
        elif not is_link:
            with os.scandir(folder) as entries:
                inner = [e for e in entries if not e.name.startswith(".") and e.is_dir()]
            for entry in sorted(inner, key=lambda entry: entry.name):
                yield from _datasets_below(Path(entry.path), entry.is_symlink())
    except PermissionError:
        return  # Someone else's folder must not end the search.


def _describe(path: str) -> dict[str, Any]:
    try:
        ds = load(path)
    except RecorderError as error:
        return {"path": path, "error": str(error)}
    returns = ds.returns[ran_to_end(ds) & np.isfinite(ds.returns)]
    row = {
        "path": path,
        "env": env_name(ds),
        "episodes": len(ds),
        "steps": ds.total_steps,
        "mean_return": returns.mean() if len(returns) else None,
        "size_bytes": ds.size_bytes,
        "agents": ds.agents,
        "description": ds.metadata.get("description"),
    }
    return {key: strict_json(value) for key, value in row.items()}
