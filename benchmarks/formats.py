"""Importing and exporting a flat D4RL file: time against h5py, and peak memory."""

import shutil
from itertools import count
from pathlib import Path

import h5py
import numpy as np

import recorder

from .datasets import ACTION_SIZE, OBSERVATION_SIZE
from .harness import Options, Row, check, in_child, median_seconds, scratch
from .memory import peak_bytes

EPISODE_LENGTH = 1_000
_BLOCK_EPISODES = 100


def flat_file(options: Options) -> list[Row]:
    steps, numbers = options.scale(1_000_000), count()
    with scratch() as folder:
        source = _write_flat(folder / "source.hdf5", steps, OBSERVATION_SIZE)
        recorder.import_dataset(source, folder / "dataset")
        _export(folder / "dataset", folder / "copy.hdf5")
        _check_equal(source, folder / "copy.hdf5")
        jobs = {
            "Import": lambda: recorder.import_dataset(source, folder / f"{next(numbers)}"),
            "Export": lambda: _export(folder / "dataset", folder / f"{next(numbers)}.hdf5"),
        }
        peers = {"peer": lambda: _rewrite(source, folder / f"{next(numbers)}.hdf5")}
        seconds = median_seconds(jobs if options.only_ours else jobs | peers, options.repeats(5))
    note = (
        "The peer is h5py reading every array and writing it to a new file; the goal is three "
        "times its time at most. Ours waits for the disk, and the peer does not. Export includes "
        "`load`."
    )
    work, peer = f"a flat file of {steps:,} steps", seconds.get("peer")
    return [Row(f"{name} {work}", "s", seconds[name], peer, 1 / 3, note=note) for name in jobs]


def large_file(options: Options) -> list[Row]:
    size, width = options.scale(10**10), 376  # Humanoid's observations
    steps = size // (8 * width) // EPISODE_LENGTH * EPISODE_LENGTH
    with scratch() as folder:
        free = shutil.disk_usage(folder).free
        check(free > 2 * size, f"{2 * size / 1e9:.0f} GB must be free under TMPDIR")
        source = _write_flat(folder / "source.hdf5", steps, width)
        peaks = {"import": in_child(_weigh, recorder.import_dataset, source, folder / "dataset")}
        source.unlink()
        peaks["export"] = in_child(_weigh, _export, folder / "dataset", source)
        with h5py.File(source) as file:
            check(len(file["next_observations"]) == steps, "steps were lost")
    note = "Peak resident memory of the whole process. No peer is run."
    return [
        Row(f"Memory, {name} of {size / 1e9:g} GB", "MB", peak / 1e6, limit=500, note=note)
        for name, peak in peaks.items()
    ]


def _write_flat(path: Path, steps: int, width: int) -> Path:
    """Episodes of noise. Every other one terminates, and the rest time out."""
    rng, shape = np.random.default_rng(0), (_BLOCK_EPISODES, EPISODE_LENGTH)
    seen = rng.random((_BLOCK_EPISODES, EPISODE_LENGTH + 1, width), np.float32)
    times = np.arange(_BLOCK_EPISODES * EPISODE_LENGTH) % (2 * EPISODE_LENGTH) + 1
    block = {
        "observations": seen[:, :-1].reshape(-1, width),
        "next_observations": seen[:, 1:].reshape(-1, width),
        "actions": rng.random((*shape, ACTION_SIZE), np.float32).reshape(-1, ACTION_SIZE),
        "rewards": rng.random(shape, np.float32).ravel(),
        "terminals": times == EPISODE_LENGTH,
        "timeouts": times == 2 * EPISODE_LENGTH,
    }
    with h5py.File(path, "w") as file:
        for name, rows in block.items():
            array = file.create_dataset(name, (steps, *rows.shape[1:]), rows.dtype)
            for start in range(0, steps, len(rows)):
                array[start : start + len(rows)] = rows[: steps - start]
    return path


def _export(path: Path, destination: Path) -> None:
    recorder.export_dataset(recorder.load(path), destination, "d4rl")


def _rewrite(source: Path, destination: Path) -> None:
    with h5py.File(source) as old, h5py.File(destination, "w") as new:
        for name in old:
            new[name] = old[name][:]


def _check_equal(source: Path, copy: Path) -> None:
    with h5py.File(source) as old, h5py.File(copy) as new:
        for name in old:
            check(np.array_equal(old[name][:], new[name][:]), f"{name} came back changed")


def _weigh(convert, source: Path, destination: Path) -> int:
    convert(source, destination)
    return peak_bytes()


CASES = {"flat-file": flat_file, "large-file": large_file}
