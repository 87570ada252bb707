"""Finding the datasets below a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.errors import DatasetError, RecorderError
from recorder.replay.dataset import load
from recorder.replay.summary import env_name, ran_to_end, strict_json
from recorder.store.catalog import is_dataset
from recorder.store.urls import Location, Url, locate


def find_datasets(folder: str | os.PathLike[str] = ".") -> list[dict[str, Any]]:
    """A row for each dataset at or below `folder`, in the form that `recorder ls --json` prints.

    A dataset that cannot be opened has only its "path" and an "error". Hidden folders are passed
    over, and a link is followed only if it leads straight to a dataset.
    """
    root = locate(folder)
    if not (root.exists() if isinstance(root, Url) else root.is_dir()):
        raise DatasetError(f"{folder} is not a folder.")
    if isinstance(root, Path) and root.is_relative_to(Path.cwd()) and not os.path.isabs(folder):
        root = root.relative_to(Path.cwd())
    return [_describe(str(path)) for path in _datasets_below(root)]


def _datasets_below(folder: Location, is_link: bool = False) -> Iterator[Location]:
    with suppress(PermissionError):  # Someone else's folder must not end the search.
        if is_dataset(folder):
            yield folder
        elif not is_link:
            for name, leads_away in sorted(_entries(folder)):
                if not name.startswith("."):
                    yield from _datasets_below(folder / name, leads_away)


def _entries(folder: Location) -> list[tuple[str, bool]]:
    """The names of what may be folders, and whether each is a link."""
    if isinstance(folder, Url):
        return [(name, False) for name in folder.list_names() if name]
    with os.scandir(folder) as entries:
        return [(entry.name, entry.is_symlink()) for entry in entries if entry.is_dir()]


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
