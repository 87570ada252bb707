"""Exporting a view as a LeRobot dataset."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recorder.core.columns import array_spec
from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.names import path_of
from recorder.core.values import Array
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.writing import write_parquet
from recorder.formats.job import Job, listed
from recorder.formats.lerobot import layout
from recorder.formats.lerobot.features import Feature, plan_features
from recorder.formats.lerobot.frames import FrameEncoder
from recorder.formats.lerobot.video import video_writer
from recorder.formats.transitions import FLAG, INTEGER, Cells, Transitions
from recorder.replay.dataset import Dataset
from recorder.replay.scan import lot_bounds

_FPS = 30
_DATA_MB, _VIDEO_MB = 100, 200
_VIDEO_SHRINKS = 20
# LeRobot finds a frame by its time as a float32, to 0.1 ms, which fails late in a long video.
_VIDEO_SECONDS = 300
_TASK_WORDS = ("task", "mission", "instruction", "language_instruction")
_SECONDS = array_spec(np.dtype(np.float32), ())
_FIXED = {"next.done": FLAG, "timestamp": _SECONDS, **dict.fromkeys(layout.COUNTERS, INTEGER)}
# LeRobot reads a task's text from pandas' index, and this is how Parquet tells pandas of one.
_TASK_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def write(
    dataset: Dataset,
    destination: Path,
    job: Job,
    *,
    fps: int | None = None,
    task: str | None = None,
    lossy_video: bool = False,
) -> None:
    """Cameras are PNG pictures, or with `lossy_video` H.264. `task` is that of every frame."""
    rate, table = _frame_rate(dataset, fps, job), Transitions(dataset, job)
    features = plan_features(table.specs, table.sparse_columns(), lossy_video)
    task_of = _task_source(dataset, features, task, job)
    videos = [own for own in features.values() if own.kind == "video"]
    stamps = features.get("extras/timestamp")
    if stamps and (stamps.kind, stamps.spec) == ("number", _SECONDS) and not videos and not fps:
        features["extras/timestamp"] = stamps._replace(key="timestamp")
    _report(dataset, features, job)
    parts = _parts(dataset, table.row_bytes, rate if videos else None)
    with ThreadPoolExecutor(4) as pool:
        encoder = FrameEncoder(features, task_of, rate, dataset.total_steps, pool)
        for number, part in enumerate(parts):
            chunk, file = divmod(number, layout.FILES_A_CHUNK)
            with ExitStack() as stack:
                streams = {}
                for key, _, spec in videos:
                    path = layout.locate(destination, layout.VIDEO, chunk, file, key)
                    streams[key] = stack.enter_context(video_writer(path, spec.shape, rate))
                batches = (encoder.encode(rows, streams) for rows in table.chunks(part))
                write_parquet(layout.locate(destination, layout.DATA, chunk, file), batches)
    episodes = _episode_table(dataset, parts, encoder, [own.key for own in videos], rate)
    write_parquet(layout.locate(destination, layout.EPISODES, 0, 0), [episodes])
    tasks = {"task_index": pa.array(encoder.tasks.values()), "task": pa.array(list(encoder.tasks))}
    write_parquet(destination / layout.TASKS, [tasks], {"pandas": json.dumps(_TASK_INDEX)})
    keys = {name: own.key for name, own in features.items()}
    as_json = [name for name, own in features.items() if own.kind == "json"]
    documents = {
        layout.DESCRIPTION: Description.of(dataset, table.specs, keys, as_json).to_json(),
        layout.STATS: json.dumps({key: own.result() for key, own in encoder.stats.items()}),
        layout.INFO: json.dumps(_info(dataset, features, len(encoder.tasks), rate), indent=4),
    }
    for name, text in documents.items():
        (destination / name).write_text(text, encoding="utf-8")


def _frame_rate(dataset: Dataset, fps: int | None, job: Job) -> int:
    rate: Any = dataset.metadata.get("fps") if fps is None else fps
    if rate is None:
        job.note(f"The data has no frame rate, so timestamps assume {_FPS} a second. See --fps.")
        return _FPS
    if not isinstance(rate, int | float | np.integer | np.floating) or not (
        rate >= 1 and rate % 1 == 0
    ):
        raise ContractError(
            f"The frame rate must be a whole number from 1, not {rate!r}. Use --fps."
        )
    return int(rate)


def _task_source(
    dataset: Dataset, features: dict[str, Feature], task: str | None, job: Job
) -> Callable[[Mapping[str, Cells]], Array]:
    """Gives (n,) texts for a chunk. If they are `extras/task`, that needs no feature of its own."""
    texts = [name for name, own in features.items() if own.kind == "string"]
    found = [name for word in _TASK_WORDS for name in texts if path_of(name)[-1] == word]
    if task is None and found:
        name = "extras/task" if "extras/task" in found else found[0]
        if name == "extras/task":
            features[name] = features[name]._replace(key="task", kind="task")
        job.note(f"Took each frame's task from {name}.")
        return lambda chunk: chunk[name].values
    if task is None:
        task = str(dataset.env_id or dataset.metadata.get("description") or "unknown")
        job.note(f"The data names no task, so every frame has the task {task!r:.80}. See --task.")
    return lambda chunk: np.full(len(chunk["step"].values), task, object)


def _report(dataset: Dataset, features: Mapping[str, Feature], job: Job) -> None:
    if dataset.has_final_observation.any():
        job.note(
            "Left out each episode's final observation: LeRobot has a frame "
            "for each action and no other. --format parquet keeps them."
        )
    sentences = {
        "json": "Wrote as JSON text, which is empty where there is no value: {}.",
        "image": "Wrote as lossless PNG: {}. --lossy-video makes smaller files.",
        "video": "Wrote as lossy H.264 video: {}.",
    }
    for kind, sentence in sentences.items():
        if keys := [own.key for own in features.values() if own.kind == kind]:
            job.note(sentence.format(listed(keys)))


def _parts(dataset: Dataset, row_bytes: int, video_fps: int | None) -> list[slice]:
    """The episodes of each data file, and of each camera's video."""
    frame_bytes = row_bytes / 2  # a frame has no next observation
    if video_fps is None:
        return lot_bounds(dataset.lengths, frame_bytes, _DATA_MB << 20)
    most = _VIDEO_MB << 20
    weight = max(frame_bytes / _VIDEO_SHRINKS, most / (_VIDEO_SECONDS * video_fps))
    return lot_bounds(dataset.lengths, weight, most)


def _episode_table(
    dataset: Dataset, parts: list[slice], encoder: FrameEncoder, videos: list[str], fps: int
) -> dict[str, pa.Array]:
    numbers, starts = np.arange(len(dataset)), starts_of(dataset.lengths)
    firsts = np.array([part.start for part in parts])
    part = firsts.searchsorted(numbers, side="right") - 1
    chunk, file = np.divmod(part, layout.FILES_A_CHUNK)
    episodes, tasks = np.unique(np.concatenate(encoder.episode_tasks), axis=0).T
    offsets = starts_of(np.bincount(episodes)).astype(np.int32)
    columns = {
        "episode_index": numbers,
        "tasks": pa.ListArray.from_arrays(offsets, pa.array(list(encoder.tasks)).take(tasks)),
        "length": dataset.lengths,
        "data/chunk_index": chunk,
        "data/file_index": file,
        "dataset_from_index": starts[:-1],
        "dataset_to_index": starts[1:],
        "meta/episodes/chunk_index": np.zeros_like(numbers),
        "meta/episodes/file_index": np.zeros_like(numbers),
    }
    for key in videos:
        columns |= {
            f"videos/{key}/chunk_index": chunk,
            f"videos/{key}/file_index": file,
            f"videos/{key}/from_timestamp": (starts[:-1] - starts[firsts[part]]) / fps,
            f"videos/{key}/to_timestamp": (starts[1:] - starts[firsts[part]]) / fps,
        }
    return columns


def _info(
    dataset: Dataset, features: Mapping[str, Feature], tasks: int, fps: int
) -> dict[str, Any]:
    metadata = dataset.metadata
    names = own if isinstance(own := metadata.get("feature_names"), dict) else {}
    robot = metadata.get("robot_type")
    every = [*features.values(), *(Feature(key, "number", spec) for key, spec in _FIXED.items())]
    return {
        "codebase_version": layout.VERSION,
        "robot_type": robot if isinstance(robot, str) else None,
        "total_episodes": len(dataset),
        "total_frames": dataset.total_steps,
        "total_tasks": tasks,
        "chunks_size": layout.FILES_A_CHUNK,
        "data_files_size_in_mb": _DATA_MB,
        "video_files_size_in_mb": _VIDEO_MB,
        "fps": fps,
        "splits": {"train": f"0:{len(dataset)}"},
        "data_path": layout.DATA,
        "video_path": layout.VIDEO if any(own.kind == "video" for own in every) else None,
        "features": {f.key: f.declared(fps, names.get(f.key)) for f in every if f.kind != "task"},
    }
