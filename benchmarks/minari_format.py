"""Export to Minari's format and import from it, against Minari's own writer and reader."""

import itertools
import time
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from shutil import rmtree
from statistics import median
from typing import Any

import numpy as np

import recorder

from .datasets import million_steps
from .harness import Options, Row, check, scratch
from .harness.tapes import PlaybackEnv, capture_atari
from .harness.timing import interleave

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_NOTE = (
    "Wall time with a warm page cache, on HDF5. We read one dataset from disk and write "
    "another, synced. Minari only writes buffers that are in memory, unsynced, or only reads."
)


def vectors(episodes: int, length: int, options: Options) -> list[Row]:
    episodes = options.scale(episodes)
    with million_steps(episodes * length, episode_length=length, writers=1) as dataset:
        work = f"{episodes:,} episodes of {length:,} steps"
        return _compare(work, dataset, options, jpeg=False)


def frames(jpeg: bool, options: Options) -> list[Row]:
    steps = options.scale(3_000)
    with scratch() as folder:
        env = PlaybackEnv(capture_atari("MsPacman", steps))
        with recorder.record(env, folder / "frames", infos=False) as recording:
            ended = True
            for _ in range(steps):
                if ended:
                    recording.reset()
                ended = any(recording.step(0)[2:4])
        del env, recording
        work = f"{steps:,} MsPacman frames, Minari's {'JPEG' if jpeg else 'lossless'}"
        return _compare(work, recorder.load(folder / "frames"), options, jpeg=jpeg)


def _compare(work: str, dataset: recorder.Dataset, options: Options, *, jpeg: bool) -> list[Row]:
    """Both sides read what Minari wrote."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = [EpisodeBuffer(**{name: getattr(e, name) for name in _FIELDS}) for e in dataset]
    numbers = itertools.count()

    def create() -> Path:
        with warnings.catch_warnings(action="ignore"):
            made = minari.create_dataset_from_buffers(
                f"benchmark-v{next(numbers)}",
                buffers,
                observation_space=dataset.observation_space,
                action_space=dataset.action_space,
                jpeg_encoding=jpeg,
            )
        return made.storage.data_path.parent

    source = create()
    with scratch() as folder:

        def export() -> Path:
            recorder.export_dataset(recorder.load(dataset.path), folder / "exported-v0")
            return folder / "exported-v0"

        def import_() -> Path:
            recorder.import_dataset(source, folder / "imported")
            return folder / "imported"

        def iterate() -> None:
            deque(minari.MinariDataset(source / "data").iterate_episodes(), maxlen=1)

        _check_equal(minari.MinariDataset(export() / "data"), dataset)
        _check_equal(recorder.load(import_()), minari.MinariDataset(source / "data"))
        rmtree(folder / "exported-v0")
        rmtree(folder / "imported")
        return [
            _row(f"Export, {work}", export, create, 2, options),
            _row(f"Import, {work}", import_, iterate, 1, options),
        ]


def _check_equal(left: Any, right: Any) -> None:
    check(len(left) == len(right), f"{len(left)} episodes against {len(right)}")
    for number in np.linspace(0, len(left) - 1, 5, dtype=int).tolist():
        one, other = left[number], right[number]
        for name in _FIELDS:
            is_equal = np.array_equal(getattr(one, name), getattr(other, name))
            check(is_equal, f"{name} differ in episode {number}")


def _millis(job: Callable[[], Path | None]) -> float:
    """The folder that the job returns is removed, off the clock."""
    start = time.perf_counter()
    made = job()
    seconds = time.perf_counter() - start
    if made is not None:
        rmtree(made)
    return seconds * 1e3


def _row(work: str, ours: Any, peer: Any, target: float, options: Options) -> Row:
    jobs = {"ours": ours} if options.only_ours else {"ours": ours, "peer": peer}
    times = interleave({k: partial(_millis, job) for k, job in jobs.items()}, options.repeats(3))
    middle = {side: median(millis) for side, millis in times.items()}
    return Row(work, "ms", middle["ours"], middle.get("peer"), target, note=_NOTE)


CASES = {
    "minari-short": partial(vectors, 1_000, 25),
    "minari-long": partial(vectors, 500, 1_000),
    "minari-jpeg": partial(frames, True),
    "minari-lossless": partial(frames, False),
}
