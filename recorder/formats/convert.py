"""The front door of conversion: `import_dataset` and `export_dataset`.

A format is a module, or a package, of its name here. It has
`read(source: Path, sink: Sink, job: Job, *, options...)` and
`write(dataset: Dataset, destination: Path, job: Job, *, options...)`, which creates `destination`.
"""

import importlib
import os
from pathlib import Path
from typing import Any

from recorder.formats.job import Conversion, Job, Progress
from recorder.formats.sink import Sink
from recorder.replay.dataset import Dataset
from recorder.store.builder import new_dataset
from recorder.store.staging import staging


def import_dataset(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    format: str,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Conversion:
    """Make a new dataset at `path` from another tool's."""
    job = Job(Conversion(format), progress)
    with new_dataset(path, force=force, sources=[Path(source)]) as root:
        sink = Sink(root)
        importlib.import_module(f"recorder.formats.{format}").read(
            Path(source), sink, job, **options
        )
        sink.finish()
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
    """Write a dataset, or any view of one, in another tool's format."""
    job = Job(Conversion(format, len(dataset), dataset.total_steps), progress)
    with staging(Path(destination), force=force, may_replace=Path.is_file) as staged:
        importlib.import_module(f"recorder.formats.{format}").write(dataset, staged, job, **options)
    return job.outcome
