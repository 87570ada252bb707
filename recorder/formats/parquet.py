"""Parquet, with one row a transition."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from recorder.formats.arrow.arrays import to_arrow
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.ordering import Ordering, counts_steps
from recorder.formats.arrow.reading import read_rows
from recorder.formats.arrow.roles import LABELS, Roles, columns_of, find_roles
from recorder.formats.arrow.source import FILE, Source, natural
from recorder.formats.arrow.writing import write_parquet
from recorder.formats.faults import inside
from recorder.formats.job import Job, listed
from recorder.formats.sink import Sink
from recorder.formats.transitions import Transitions, needs_json
from recorder.replay.dataset import Dataset

_KEY = "recorder"
_SUFFIXES = (".parquet", ".parq", ".pq")


def write(dataset: Dataset, destination: Path, job: Job) -> None:
    table = Transitions(dataset, job)
    as_json = [name for name, spec in table.specs.items() if needs_json(spec)]
    if as_json:
        job.note(f"Wrote as JSON text: {', '.join(as_json)}.")
    if not dataset.has_final_observation.all():
        job.note("next_observation is null where the final observation is unknown.")
    description = Description.of(dataset, table.specs, {n: n for n in table.specs}, as_json)
    batches = (
        {name: to_arrow(own.as_json() if name in as_json else own) for name, own in chunk.items()}
        for chunk in table.chunks()
    )
    write_parquet(destination, batches, {_KEY: description.to_json()})


def read(
    source: Path, sink: Sink, job: Job, *, columns: Mapping[str, str | Sequence[str]] | None = None
) -> None:
    """Read a file, or a folder of them. `columns` gives the column, or columns, of any role."""
    rows = Source(source, _files(source, job))
    descriptions = {metadata.get(_KEY.encode()) for metadata in rows.metadata}
    text = descriptions.pop()
    description = Description.from_json(text) if text and not descriptions else Description()
    roles = find_roles(rows.types, columns or {}, description)
    _settle_order(rows, roles, job)
    ordering = Ordering(rows, roles)
    _check_names_are_not_reused(rows, roles, ordering)
    used = {name for role, names in roles.columns.items() if role not in LABELS for name in names}
    used.update(columns_of(roles.leaves, roles.successors))
    # An episode's place in the dataset, and a step's in the episode, need no column.
    if (
        np.array_equal(ordering.keys, np.arange(len(ordering.keys)))
        or "episode" in description.origins
    ):
        used.update(roles.columns["episode"])
    if ordering.has_plain_steps:
        used.update(roles.columns["step"])
    names = dict.fromkeys([*rows.types, *roles.columns["episode"], *roles.columns["env"]])
    roles.keep(others := [name for name in names if name not in used])
    if not description.origins:
        job.note(f"Took {roles.summary()}.")
    if others:
        job.note(f"Kept as extras: {listed(others)}.")
    read_rows(rows, roles, ordering, description, sink, job)


def _files(source: Path, job: Job) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = []
    for path in source.rglob("*"):
        name = path.relative_to(source)
        if any(part.startswith((".", "_")) for part in name.parts):  # a writer's own files
            continue
        if path.is_dir():
            if path.is_symlink():
                job.note(f"{name} is a link to a folder, and was not followed.")
        elif name.suffix.lower() in _SUFFIXES or _is_parquet(path):
            found.append(name.as_posix())
    if not found:
        raise ValueError("it holds no .parquet file")
    return [inside(source, source / name) for name in sorted(found, key=natural)]


def _is_parquet(path: Path) -> bool:
    """Hive and Athena give their files no suffix."""
    if path.suffix or path.is_symlink() or not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _check_names_are_not_reused(rows: Source, roles: Roles, ordering: Ordering) -> None:
    """Envs that step together take turns row by row. Logs laid end to end come in blocks."""
    signs = ("step", "time", "next_observation", "terminated", "truncated", "done")
    is_in_blocks = len(ordering.keys) < ordering.runs <= rows.rows // 2
    if is_in_blocks and not any(roles.columns[role] for role in signs):
        raise ValueError(
            f"{listed(roles.columns['episode'])} comes back to earlier values, and nothing shows "
            "whether those episodes go on. Name what orders their rows with --column step=NAME, "
            "or what tells them apart with --column env=NAME"
        )


def _settle_order(rows: Source, roles: Roles, job: Job) -> None:
    """Adjust the roles that tell episodes apart and order their rows, by a look at the data."""
    columns = roles.columns
    if (step := roles.one("step")) and not counts_steps(rows.sample[step]):
        columns["step"], columns["time"] = [], [step]
    if not columns["episode"]:
        ends = [name for role in ("terminated", "truncated", "done") for name in columns[role]]
        if not ends and not columns["step"]:
            raise ValueError(
                "no column says where episodes end. Use --column episode=NAME or --column "
                f"done=NAME, or if each file is one episode, --column episode={FILE}"
            )
        signs = [f"at {name}" for name in ends] + [
            f"where {n} starts again" for n in columns["step"]
        ]
        job.note(f"No column names episodes, so in the rows' order they end {' or '.join(signs)}.")
    if len(rows.files) > 1 and FILE not in (*rows.types, *columns["episode"], *columns["env"]):
        # Files that begin alike each count from the start, and so do not continue each other.
        names = {*columns["episode"], *columns["env"], *columns["step"], *columns["time"]}
        if not names or len({rows.first_row(path, names) for path in rows.files}) < len(rows.files):
            columns["env"].insert(0, FILE)
            job.note("Nothing shows that the files continue each other, so no episode spans two.")
