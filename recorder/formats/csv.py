"""CSV, for a look at small data in a spreadsheet. It is written, and never read."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from recorder.core.columns import Spec
from recorder.core.errors import ContractError
from recorder.core.values import Array, object_array
from recorder.formats.job import Job
from recorder.formats.transitions import Cells, Transitions, needs_json
from recorder.replay.dataset import Dataset

_SHEET_COLUMNS, _SHEET_ROWS = 16_384, 1_048_576
_CELLS_AT_ONCE = 1 << 18
# Some locales split a line at semicolons or tabs and heed no quotes, so a cell can begin there too.
_FORMULA = re.compile(
    r'^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[^\S\t\r\n]*"*[-=+@\uff0d\uff1d\uff0b\uff20])'
)


def write(dataset: Dataset, destination: Path, job: Job) -> None:
    """One row a transition, and one column a number."""
    table = Transitions(dataset, job)
    widths = {name: math.prod(_shape(spec)) for name, spec in table.specs.items()}
    if (width := sum(widths.values())) > _SHEET_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        raise ContractError(
            f"This data needs {width:,} columns, {widths[widest]:,} of them for {widest}, and a "
            f"spreadsheet has {_SHEET_COLUMNS:,}. Use --format parquet."
        )
    if dataset.total_steps >= _SHEET_ROWS:
        job.note(f"A spreadsheet shows only the first {_SHEET_ROWS:,} rows of this file.")
    if as_json := [name for name, spec in table.specs.items() if needs_json(spec)]:
        job.note(f"Wrote as JSON text: {', '.join(as_json)}.")
    if not dataset.has_final_observation.all():
        job.note("next_observation is empty where the final observation is unknown.")
    job.note("CSV keeps no dtypes, spaces or metadata. To import again, use --format parquet.")
    size = _CELLS_AT_ONCE // width
    with open(destination, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            _inert(name + "".join(f"[{number}]" for number in place), job)
            for name, spec in table.specs.items()
            for place in np.ndindex(_shape(spec))
        )
        for chunk in table.chunks():
            for start in range(0, len(chunk["step"].values), size):
                rows = slice(start, start + size)
                parts = [_cells(chunk[n].take(rows), spec, job) for n, spec in table.specs.items()]
                writer.writerows(np.concatenate(parts, axis=1).tolist())


def _shape(spec: Spec) -> tuple[int, ...]:
    return () if needs_json(spec) else spec.shape


def _cells(cells: Cells, spec: Spec, job: Job) -> Array:
    """(n, width) Python objects, whose text is exact. None is an empty cell."""
    values = (cells.as_json() if needs_json(spec) else cells).values
    if values.dtype == object:
        pairs = zip(values, cells.values, strict=True)
        values = object_array(
            own if type(own) in (int, float) else _inert(text, job) for text, own in pairs
        )
    block = values.reshape(len(values), -1).astype(object)
    block[~cells.mask] = None
    return block


def _inert(text: str, job: Job) -> str:
    guarded, count = _FORMULA.subn("'", text)
    if count:
        job.note("Put an apostrophe before text that a spreadsheet would run as a formula.")
    return guarded
