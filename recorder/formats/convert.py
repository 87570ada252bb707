"""The front door of conversion: `import_dataset` and `export_dataset`.

A format is a module, or a package, of its name here. It has
`read(source: Path, sink: Sink, job: Job, *, options...)` and
`write(dataset: Dataset, destination: Path, job: Job, *, options...)`, which creates `destination`.
A ValueError in `read` is put down to the source. `write` gets single-agent episodes, at least one,
each with at least one step.
"""

import os
from pathlib import Path
from typing import Any

from recorder.core.errors import ContractError
from recorder.formats import agents, known
from recorder.formats.faults import blaming
from recorder.formats.job import Conversion, Job, Progress
from recorder.formats.sink import Sink
from recorder.replay.dataset import Dataset
from recorder.store.builder import new_dataset
from recorder.store.staging import staging


def import_dataset(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Conversion:
    """Make a new dataset from another tool's. It appears whole, or not at all.

    Args:
        source: A file, a folder, or the id of a local Minari dataset.
        path: Where the new dataset goes.
        format: "d4rl", "lerobot", "minari", "parquet" or "robomimic". By default, the content
            tells.
        force: Whether to replace a dataset at `path`.
        progress: Called with how much is done, and how much there is to do.
        **options: The format's own.
    """
    found = known.find_source(source)
    format = format or known.format_of(found)
    read = known.converter(format, "read", options)
    job = Job(Conversion(format, destination=os.fspath(path)), progress)
    with new_dataset(path, force=force, sources=[found]) as root:
        sink = Sink(root)
        with blaming(found):
            read(found, sink, job)
            sink.finish()
            if not sink.episodes:
                raise ValueError("it holds no steps")
    job.outcome.episodes, job.outcome.steps = sink.episodes, sink.steps
    return job.outcome


def export_dataset(
    dataset: Dataset,
    destination: str | os.PathLike[str],
    format: str = "minari",
    *,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Conversion:
    """Write a dataset, or any view of one, in another tool's format: whole, or not at all.

    Args:
        dataset: What `load` gave, or a view of it. Games become a folder with an entry an agent.
        destination: The file or folder to create, or the id of a new local Minari dataset.
        format: "csv", "d4rl", "lerobot", "minari", "parquet" or "robomimic".
        force: Whether to replace an earlier dataset of this format.
        progress: Called with how much is done, and how much there is to do.
        **options: The format's own.
    """
    if not isinstance(dataset, Dataset):
        raise ContractError(f"Export what `load` gives, or a view of it, not {dataset!r:.80}.")
    write = known.converter(format, "write", options)
    target = known.find_destination(destination, format)
    job = Job(Conversion(format, destination=str(target)), progress, target)
    has_games = dataset._reader.has_games
    if dataset.agents and not has_games:
        dataset = agents.acting(dataset, job)
    if not len(dataset):
        raise ContractError("There is nothing to export: the view has no episode with a step.")
    is_replaceable = agents.holds_agents if has_games else known.is_of_format
    with staging(
        target,
        force=force,
        may_replace=lambda path: is_replaceable(path, format),
        sources=[Path(dataset.path)],
    ) as staged:
        if has_games:
            agents.write_agents(dataset, staged, job, write)
        else:
            job.outcome.episodes, job.outcome.steps = len(dataset), dataset.total_steps
            write(dataset, staged, job)
    return job.outcome
