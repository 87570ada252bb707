"""Costs as a dataset grows: in steps, in episodes, in shards, and beyond memory."""

import resource
import statistics
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import recorder

from .harness import Options, Row, check, in_child, median_seconds, scratch
from .harness.envs import NoiseEnv, box
from .harness.loops import Workload
from .harness.recorders import Ours, record
from .memory import peak_bytes

_FLAT = "The peer is the same work at the small size. Flat means within a factor of two."


def _write(path: Path, steps: int, width: int = 17, length: int = 1_000) -> float:
    """Append noise through a Writer, and return the CPU seconds that it took."""
    rng = np.random.default_rng(0)
    episode = recorder.Episode(
        observations=rng.standard_normal((length + 1, width), np.float32),
        actions=rng.standard_normal((length, 6), np.float32),
        rewards=rng.standard_normal(length, np.float32),
        terminations=np.zeros(length, bool),
        truncations=np.arange(length) == length - 1,
    )
    start = time.process_time()
    with recorder.Writer(path) as writer:
        for _ in range(steps // length):
            writer.add(episode)
    return time.process_time() - start


def _costs(path: Path, steps: int) -> dict[str, float]:
    """Nanoseconds a step, or a sampled transition."""
    writing = _write(path, steps) / steps
    start = time.perf_counter()
    dataset = recorder.load(path)
    check(dataset.total_steps == steps, f"only {dataset!r} was stored")
    sampler = dataset.transitions(256, seed=0)
    for _ in range(2_000):
        next(sampler)
    starting = (time.perf_counter() - start) / steps
    jobs = {"sample": lambda: [next(sampler) for _ in range(640)], "scan": dataset.stats}
    seconds = median_seconds(jobs, 3)
    costs = {
        "writing a step": writing,
        "loading and a sampler's first 2,000 batches, a step": starting,
        "statistics, a step": seconds["scan"] / steps,
        "sampling a transition": seconds["sample"] / 640 / 256,
    }
    return {work: cost * 1e9 for work, cost in costs.items()}


def steps(options: Options) -> list[Row]:
    sizes = options.scale(1_000_000), options.scale(100_000_000)
    with scratch() as folder:
        small, large = (in_child(_costs, folder / str(size), size) for size in sizes)
    title = f"{sizes[1]:,} steps of 17 and 6 float32 against {sizes[0]:,}"
    return [Row(f"{title}: {w}", "ns", large[w], small[w], 0.5, note=_FLAT) for w in small]


def episodes(options: Options) -> list[Row]:
    count = options.scale(1_000_000)
    with scratch() as folder:
        make_env = partial(NoiseEnv, box(4), gym.spaces.Discrete(2), [1])
        record(Ours(), Workload(make_env, count), folder)
        (path,) = (marker.parent for marker in folder.rglob("dataset.json"))
        check(len(recorder.load(path)) == count, "episodes are missing")
        opening = median_seconds({"": lambda: recorder.load(path).total_steps}, 5)[""]
        _write(folder / "small", 100, 4, 10)
        small, large = _refresh_seconds(folder / "small"), _refresh_seconds(path)
    work = f"`refresh` with one new episode, {count:,} episodes against 10"
    return [
        Row(f"Opening {count:,} episodes", "s", opening, limit=0.5),
        Row(work, "µs", large * 1e6, small * 1e6, 0.5, note=_FLAT),
    ]


def _refresh_seconds(path: Path) -> float:
    dataset, seconds = recorder.load(path), []
    episode, before = dataset[0], len(dataset)
    with recorder.Writer(path) as writer:
        for _ in range(200):
            writer.add(episode)
            start = time.perf_counter()
            dataset.refresh()
            seconds.append(time.perf_counter() - start)
    check(len(dataset) == before + 200, "refresh missed an episode")
    return statistics.median(seconds)


def shards(options: Options) -> list[Row]:
    count = options.scale(5_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with scratch() as folder:
        for _ in range(count):
            _write(folder / "many", 1_000)
        check(len(list(folder.glob("many/shards/*.h5"))) == count, "shards are missing")
        recorder.save(recorder.load(folder / "many"), folder / "few")
        starting = median_seconds(
            {n: lambda n=n: recorder.load(folder / n).transitions(256)[0] for n in ("many", "few")},
            3,
        )
        samplers = {n: recorder.load(folder / n).transitions(256) for n in ("many", "few")}
        batches = median_seconds(
            {n: lambda s=s: [next(s) for _ in range(1_000)] for n, s in samplers.items()}, 5
        )
    title = f"{count:,} shards under `ulimit -n 256`"
    note = "The peer is the same episodes in shards of the usual size."
    return [
        Row(f"{title}: opening, to the first batch", "s", *starting.values(), note=note),
        Row(
            f"{title}: 256 transitions", "µs", *(s * 1e3 for s in batches.values()), 0.5, note=note
        ),
    ]


def beyond_memory(options: Options) -> list[Row]:
    limit = 1 << 30
    steps = options.scale(4 * limit // (4 * (128 + 6 + 1)) // 1_000 + 10) * 1_000
    with scratch() as folder:
        _write(folder / "dataset", steps, 128)
        size = recorder.load(folder / "dataset").size_bytes
        works = ("sampling", "checking", "exporting")
        peaks = {work: in_child(_within, limit, work, folder) for work in works}
    note = "Peak resident memory, mapped files included, under `ulimit -v` of 1 GiB."
    return [
        Row(f"Memory, {work} {size / 2**30:.1f} GiB", "MiB", peak / 2**20, limit=1024, note=note)
        for work, peak in peaks.items()
    ]


def _within(limit: int, work: str, folder: Path) -> int:
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    dataset = recorder.load(folder / "dataset")
    if work == "sampling":
        for sampler in (dataset.transitions(256), dataset.windows(64, 32)):
            check(all(next(sampler)["observations"].any() for _ in range(200)), "a batch is blank")
    elif work == "checking":
        check(recorder.check_dataset(dataset)["ok"], "the check failed")
    else:
        exported = recorder.export_dataset(dataset, folder / "noise-v0", "minari")
        check(exported.steps == dataset.total_steps, "steps are missing")
    return peak_bytes()


CASES = {"steps": steps, "episodes": episodes, "shards": shards, "beyond-memory": beyond_memory}
