"""`check` against reading the dataset's files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import recorder

from .datasets import million_steps
from .harness import Options, Row, check, median_seconds, scratch

_SLOWEST = 3


def state_vectors(options: Options) -> list[Row]:
    with million_steps(options.scale(4_000_000), writers=4) as dataset:
        return _rows("17 and 6 float32, episodes of 1,000 steps", Path(dataset.path), options)


def short_episodes(options: Options) -> list[Row]:
    def fill(path: Path) -> None:
        envs = gym.make_vec("CartPole-v1", 1000)
        envs.action_space.seed(0)
        with recorder.record(envs, path) as envs:
            envs.reset(seed=0)
            for _ in range(options.scale(5_000)):
                envs.step(envs.action_space.sample())

    with _dataset(fill) as path:
        return _rows("random CartPole", path, options)


def frames(options: Options) -> list[Row]:
    steps = options.scale(15_000)
    with _dataset(partial(recorder.collect, "ALE/MsPacman-v5", steps=steps, seed=0)) as path:
        return _rows("MsPacman frames", path, options)


@contextmanager
def _dataset(fill: Callable[[Path], object]) -> Iterator[Path]:
    with scratch() as folder:
        fill(folder / "dataset")
        yield folder / "dataset"


def _read_bytes(path: Path) -> None:
    buffer = bytearray(1 << 20)
    for file in filter(Path.is_file, path.rglob("*")):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def _read_arrays(path: Path) -> None:
    import h5py
    import hdf5plugin  # noqa: F401

    def read(_name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            rows = (1 << 24) // max(item.dtype.itemsize * int(np.prod(item.shape[1:])), 1) + 1
            for start in range(0, len(item), rows):
                item[start : start + rows]

    for file in path.glob("shards/*.h5"):
        with h5py.File(file) as shard:
            shard.visititems(read)


def _rows(name: str, path: Path, options: Options) -> list[Row]:
    report, size = recorder.check_dataset(path), recorder.load(path).size_bytes
    check(not report["findings"], "clean data has findings")
    jobs = {"ours": partial(recorder.check_dataset, path), "bytes": partial(_read_bytes, path)}
    if not options.only_ours:
        jobs["h5py"] = partial(_read_arrays, path)
    millis = {job: 1e3 * s for job, s in median_seconds(jobs, options.repeats(3)).items()}
    note = (
        f"{report['episodes']:,} episodes, {report['steps']:,} steps, {size / 1e6:,.0f} MB. Wall "
        "time in one process with a warm page cache, opening the dataset included. The floor reads "
        f"every file's bytes into one reused buffer, in {millis['bytes']:.1f} ms."
    )
    ratio = millis["ours"] / millis["bytes"]
    return [
        Row(f"check over reading the files: {name}", "x", ratio, limit=_SLOWEST, note=note),
        Row("The same, against h5py reading all arrays", "ms", millis["ours"], millis.get("h5py")),
    ]


CASES = {"check-states": state_vectors, "check-short": short_episodes, "check-frames": frames}
