"""Importing a LeRobot dataset."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from recorder.core.values import Array
from recorder.formats.arrow.arrays import to_arrow, to_cells
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.ordering import RANK, Ordering
from recorder.formats.arrow.reading import read_rows
from recorder.formats.arrow.roles import Roles, columns_of, find_roles
from recorder.formats.arrow.source import Source
from recorder.formats.faults import inside
from recorder.formats.job import Job, listed
from recorder.formats.lerobot import layout
from recorder.formats.lerobot.meta import Meta
from recorder.formats.lerobot.video import VideoReader
from recorder.formats.sink import Sink
from recorder.formats.transitions import Cells

_USUAL = {
    "episode": ["episode_index"],
    "step": ["frame_index"],
    "observation": ["observation", "state"],
    "next_observation": ["next_observation"],
    "action": ["action", "actions"],
    "reward": ["next.reward", "reward", "rewards"],
    "terminated": ["next.terminated", "terminated", "is_terminal"],
    "truncated": ["next.truncated", "truncated"],
    "done": ["next.done", "done"],
}
_FLAGS = ("terminated", "truncated", "done")
_EPISODE_COLUMNS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")

# Gives a column that the data files do not have, for a lot of their rows.
Maker = Callable[[pa.Table], pa.Array]


def read(
    source: Path, sink: Sink, job: Job, *, columns: Mapping[str, str | Sequence[str]] | None = None
) -> None:
    """`columns` gives the feature, or features, of any role."""
    meta = Meta(source.parents[1] if source.is_file() else source)
    if not (files := meta.files("data")):
        meta.check_files(meta.column("episode_index"))
    rows, description = Source(meta.root, files), meta.description()
    _check_features(meta, rows, job)
    cameras = {key: _Camera(meta, key) for key, kind in meta.kinds.items() if kind == "video"}
    makers: dict[str, Maker] = {key: camera.tickets for key, camera in cameras.items()}
    if not description.origins:
        makers |= _episode_columns(meta, rows)
    for kind in ("task", "subtask"):
        is_listed = kind == "task" or (meta.root / "meta/subtasks.parquet").exists()
        if is_listed and f"{kind}_index" in rows.types and kind not in rows.types:
            makers[kind] = partial(_labels, kind, meta.labels(kind))
    types = rows.types | dict.fromkeys(makers, pa.null())
    roles = _find_roles(meta, types, columns or {}, description, job)
    ordering = Ordering(rows, roles)
    meta.check(ordering, job)

    def complete(table: pa.Table) -> pa.Table:
        made = {name: make(table) for name, make in makers.items()}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | made)

    with ExitStack() as stack:
        counters = {}
        for key, camera in cameras.items():
            video = stack.enter_context(closing(VideoReader(camera.paths, meta.fps)))
            counters[key] = video.counter(camera.first)
        read_rows(rows, roles, ordering, description, sink, job, False, counters, complete)


def _check_features(meta: Meta, rows: Source, job: Job) -> None:
    for name in ("episode_index", "frame_index", "timestamp"):
        if name not in rows.types:
            raise ValueError(f"the files in data/ have no column {name}")
    stored = {name.partition("/")[0] for name in rows.types}
    absent = [key for key, kind in meta.kinds.items() if kind != "video" and key not in stored]
    if absent:
        job.note(f"Left out {listed(absent)}: declared in {layout.INFO}, but not in data/.")


def _find_roles(
    meta: Meta,
    types: Mapping[str, pa.DataType],
    given: Mapping[str, str | Sequence[str]],
    description: Description,
    job: Job,
) -> Roles:
    for role in given.keys() & {"episode", "step"}:
        raise ValueError(f"LeRobot fixes the column of the {role}, so leave out --column {role}")
    seen = [name for name in types if name.startswith(("observation.", "observation/"))]
    if not description.origins and "observation" not in given:
        # Some datasets have plain names, such as `state` and `wrist_image`.
        seen = seen or [name for name in types if name in ("observation", "state")]
        cameras = [key for key, kind in meta.kinds.items() if kind in ("image", "video")]
        seen += [key for key in cameras if key in types and not key.startswith("next")]
        given = {"observation": seen, **given}
    roles = find_roles(types, given, description, _USUAL)
    used = {*columns_of(roles.leaves, roles.successors), *roles.columns["reward"], *layout.COUNTERS}
    if description.origins:
        used.update(name for role in _FLAGS for name in roles.columns[role])
        used.update({"timestamp"})
    if "subtask" in types:
        used.add("subtask_index")
    roles.keep(others := [name for name in types if name not in used])
    job.note(f"Took {roles.summary()}.")
    if others:
        job.note(f"Kept as extras: {listed(others)}.")
    return roles


def _labels(kind: str, texts: Mapping[int, str], table: pa.Table) -> pa.Array:
    numbers, places = np.unique(to_cells(table[f"{kind}_index"]).values, return_inverse=True)
    for number in set(numbers.tolist()) - texts.keys():
        if number >= 0:  # -1 marks a frame that has none
            raise ValueError(f"meta/{kind}s.parquet has no {kind} {number}, which data/ uses")
    own = pa.array([texts.get(number) for number in numbers.tolist()], pa.large_string())
    return own.take(places.reshape(-1))


def _episode_columns(meta: Meta, rows: Source) -> dict[str, Maker]:
    """What a dataset's author has added to the table of episodes, such as success."""

    def spread(name: str, table: pa.Table) -> pa.Array:
        return meta.episodes[name].take(table[RANK])

    return {
        f"episode.{name}" if name in rows.types else name: partial(spread, name)
        for name in meta.episodes.column_names
        if name not in _EPISODE_COLUMNS and not name.startswith(("data/", "videos/", "meta/"))
    }


class _Camera:
    """Where in which file each episode's frames are."""

    def __init__(self, meta: Meta, key: str) -> None:
        self._key, self._period = key, 1 / meta.fps
        parts = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        chunk, file, self._starts, self._stops = (meta.column(f"videos/{key}/{p}") for p in parts)
        pairs, self._files = np.unique(np.stack([chunk, file], 1), axis=0, return_inverse=True)
        paths = (layout.locate(meta.root, meta.info["video_path"], c, f, key) for c, f in pairs)
        self.paths = [inside(meta.root, path) for path in paths]
        self.first: Array = np.array([self._files[0], self._starts[0]])

    def tickets(self, table: pa.Table) -> pa.Array:
        episodes = table[RANK].to_numpy()
        offsets = to_cells(table["timestamp"]).values.reshape(-1).astype(np.float64)
        times = self._starts[episodes] + offsets
        # Past its end, the file goes on with another episode's frames.
        is_within = (offsets > -self._period / 2) & (
            times < self._stops[episodes] - self._period / 4
        )
        for row in np.flatnonzero(~is_within):
            raise ValueError(
                f"episode {table['episode_index'][row]} has a frame at {offsets[row]:.3f} s, "
                f"which is outside its part of the video {self._key}"
            )
        return to_arrow(Cells(np.stack([self._files[episodes], times], axis=1)))
