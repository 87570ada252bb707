"""Importing a flat file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.errors import ContractError
from recorder.core.spaces import Space
from recorder.core.values import Array
from recorder.formats.d4rl.columns import (
    count_steps,
    leave_out_pickles,
    marked_ends,
    take_columns,
    take_extras,
)
from recorder.formats.d4rl.ends import Ends
from recorder.formats.hdf5 import open_foreign
from recorder.formats.job import Job, listed
from recorder.formats.rows import Rows
from recorder.formats.sink import Sink
from recorder.formats.steps import importing
from recorder.formats.steps.containers import Contents, group_contents, npz_contents
from recorder.formats.steps.layout import take_layout
from recorder.replay.scan import LOT_BYTES, lot_bounds


def read(source: Path, sink: Sink, job: Job, *, max_episode_steps: int | None = None) -> None:
    """`max_episode_steps` is the env's time limit, for a file that does not flag timeouts."""
    limit = max_episode_steps
    if limit is not None and not (isinstance(limit, int | np.integer) and limit > 0):
        raise ContractError(f"max_episode_steps must be a positive integer, not {limit!r}.")
    with _contents(source, sink.root, job) as (contents, is_npz):
        leave_out_pickles(contents, job)
        layout = take_layout(contents)
        columns = layout.take_columns(contents) if layout else take_columns(contents)
        starts = {name: columns.pop(name) for name in importing.names_under(columns, "starts")}
        if not (steps := count_steps(columns)):
            return
        importing.check_rows(columns, steps)
        importing.pair_successors(columns, "next_observations")
        columns |= take_extras(contents, steps)
        columns |= marked_ends(columns, job)
        ends = Ends(columns, limit, job)
        if ends.has_stray_terminals:
            columns["extras/terminals"] = columns["flags/terminated"]
        if "rewards" not in columns:
            job.note("There is no `rewards`, so every reward is 0.")
            if is_npz:
                ends.take_terminals_for_cuts()
        metadata = _metadata(contents, job)
        if layout:
            described = layout.observation_space, layout.action_space, layout.env
            sink.begin(*described, metadata | layout.metadata)
        else:
            ends.doubt_successors()
            actions = _action_space(columns, metadata, job)
            sink.begin(importing.space_of(columns, "observations"), actions, None, metadata)
        if any(len(rows) != len(ends.flagged) for rows in starts.values()):
            job.note("Seeds and options are left out: the episodes have changed since the export.")
            starts = {}
        _copy(columns, starts, ends, sink, job)
        ends.tell()


@contextmanager
def _contents(source: Path, scratch: Path, job: Job) -> Iterator[tuple[Contents, bool]]:
    if source.is_dir():
        raise ValueError("it is a folder, but a flat dataset is one file")
    with open(source, "rb") as file:
        is_npz = file.read(2) == b"PK"
    if is_npz:
        with npz_contents(source, scratch, job) as contents:
            yield contents, True
    else:
        with open_foreign(source) as file:
            yield group_contents(file), False


def _metadata(rest: Contents, job: Job) -> dict[str, Any]:
    outside = [p for p, v in rest.items() if isinstance(v, Rows) and not p.startswith("metadata/")]
    if outside:
        job.note(f"Kept as metadata, having no row a step: {listed(outside)}.")
    metadata = importing.nested(rest)
    group = metadata.get("metadata")
    if isinstance(group, dict) and not group.keys() & metadata.keys():
        del metadata["metadata"]
        metadata |= group
    return metadata


def _action_space(columns: dict[str, Rows], metadata: Mapping[str, Any], job: Job) -> Space:
    """One integer a step is a choice among actions. Trainers need to know how many there are."""
    actions, space = columns.get("actions"), importing.space_of(columns, "actions")
    shapes = [(), (1,)] if metadata.get("discrete_action") is True else [()]
    if actions is not None and actions.dtype.kind in "iu" and actions.shape[1:] in shapes:
        parts = (actions[rows] for rows in actions.slices())
        lows, highs = zip(*((int(part.min()), int(part.max())) for part in parts), strict=True)
        if min(lows) >= 0 and max(highs) < 2**31:
            columns["actions"] = actions.mapped(lambda part: part.ravel().astype(np.int64))
            space = spaces.Discrete(max(highs) + 1)
    guess = f" Going by the largest action, theirs is {space}." * isinstance(space, spaces.Discrete)
    job.note(f"The file stores no spaces, so they were inferred from the arrays.{guess}")
    return space


def _copy(
    columns: Mapping[str, Rows], starts: Mapping[str, Rows], ends: Ends, sink: Sink, job: Job
) -> None:
    columns = {name: rows for name, rows in columns.items() if not name.startswith("flags/")}
    row_bytes = sum(rows.row_bytes for name, rows in columns.items() if name[:5] != "next/")
    edges = np.append(0, ends.flagged + 1)
    for lot in lot_bounds(np.diff(edges), row_bytes):
        start, stop = int(edges[lot.start]), int(edges[lot.stop])
        stretch = {name: rows.window(start, stop) for name, rows in columns.items()}
        if (stop - start) * row_bytes <= 2 * LOT_BYTES:  # so that each array is read only once
            stretch = {name: Rows.of(rows[:]) for name, rows in stretch.items()}
        episodes = ends.episodes(stretch, start, ends.flagged[lot])
        own: Array = np.append(0, episodes.lasts + 1 - start)
        lengths = np.diff(own)
        is_as_flagged = len(lengths) == lot.stop - lot.start
        given = {name: rows[lot] for name, rows in starts.items() if is_as_flagged}
        # Unflagged ends can make many lots of one stretch.
        for part in lot_bounds(lengths, row_bytes, 2 * LOT_BYTES):
            first, end = int(own[part.start]), int(own[part.stop])
            importing.add_steps(
                sink,
                {name: rows.window(first, end) for name, rows in stretch.items()},
                lengths[part],
                terminated=episodes.terminated[part],
                truncated=episodes.truncated[part],
                has_final=episodes.has_final[part],
                seeds=list(given.get("starts/seed", ())[part]),
                options=list(given.get("starts/options", ())[part]),
            )
            job.progress(start + end, int(edges[-1]))
        del stretch  # before the next one is read
