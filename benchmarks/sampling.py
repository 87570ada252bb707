"""Drawing transitions and windows, against the fastest replay buffers."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import recorder

from . import sampling_peers as peers
from .atari import GAMES
from .datasets import million_steps
from .harness import Options, Row, check, median_seconds, scratch
from .harness.loops import Workload
from .harness.recorders import Ours, record
from .harness.tapes import PlaybackEnv, capture_atari

STEPS = 1_000_000
TRANSITIONS = 256
WINDOWS, LENGTH = 64, 32
FRAMES = 64

DRAWS = "256 transitions", "64 windows of 32"
SETUP = "17 and 6 float32 from 20 writers; wall time a batch, drawing included, with a warm cache."


def transitions(options: Options) -> list[Row]:
    with million_steps(options.scale(STEPS)) as dataset:
        columns = peers.columns_of(dataset)
        draws = {"ours": _drawing(dataset.transitions(TRANSITIONS))}
        if not options.only_ours:
            if find_spec("cpprb"):
                draws["cpprb"] = peers.cpprb_transitions(columns, TRANSITIONS)
            draws["TorchRL"] = peers.torchrl_transitions(columns, TRANSITIONS)
            draws["bare NumPy `take`"] = peers.numpy_transitions(dataset, columns, TRANSITIONS)
        for name, draw in draws.items():
            _check_rows(name, draw(), columns, (TRANSITIONS,))
        note = f"{SETUP} The fastest peer, cpprb, installs only on Python 3.12."
        target = 2 if "cpprb" in draws else None
        return _against(DRAWS[0], _micros(draws, options), target, note)


def windows(options: Options) -> list[Row]:
    with million_steps(options.scale(STEPS)) as dataset:
        columns = peers.columns_of(dataset)
        draws = {"ours": _drawing(dataset.windows(WINDOWS, LENGTH))}
        if not options.only_ours:
            draws["Flashbax under jit"] = peers.flashbax_windows(columns, WINDOWS, LENGTH)
            draws["TorchRL"] = peers.torchrl_windows(columns, WINDOWS, LENGTH)
        del columns["next_observations"]
        for name, draw in draws.items():
            _check_rows(name, draw(), columns, (WINDOWS, LENGTH))
        note = f"{SETUP} Flashbax's windows cross episode ends; TorchRL has `cache_values` on."
        return _against(DRAWS[1], _micros(draws, options), 2, note)


def frames(game: str, options: Options) -> list[Row]:
    tape = capture_atari(game, options.scale(2_000))
    with scratch() as ours, scratch() as theirs, ExitStack() as stack:
        record(Ours(), Workload(partial(PlaybackEnv, tape), len(tape.steps)), ours)
        dataset = Ours().load(ours)
        draws = {"ours": _drawing(dataset.transitions(FRAMES))}
        if not options.only_ours:
            peer = peers.h5py_transitions(dataset, theirs / "frames.h5", FRAMES)
            draws["h5py with Zstandard"] = stack.enter_context(peer)
        stored = {
            pair
            for episode in dataset
            for pair in _hashes(episode.observations[:-1], episode.observations[1:])
        }
        for name, draw in draws.items():
            batch = draw()
            drawn = _hashes(batch["observations"], batch["next_observations"])
            check(len(drawn) == FRAMES and set(drawn) <= stored, f"{name} gave wrong frames")
        note = "Real 210x160x3 frames, 128 a batch, lossless on both sides; wall time."
        return _against(f"64 transitions of {game}", _micros(draws, options, 20), 4, note)


def shapes(options: Options) -> list[Row]:
    """The same two draws on data that is laid out less kindly."""
    kinds = {
        "22-step episodes": {"episode_length": 22},
        "nested observations": {"nested": True},
        "text observations": {"text": True},
    }
    rows = []
    for label, kind in kinds.items():
        with million_steps(options.scale(STEPS), **kind) as dataset:
            rows += _alone(_both(dataset, label), options)
    return rows


def variants(options: Options) -> list[Row]:
    with million_steps(options.scale(STEPS)) as dataset:
        better = dataset.returns > np.median(dataset.returns)
        mixed = recorder.mix([dataset[better], dataset[~better]], [0.75, 0.25])
        transitions = partial(dataset.transitions, TRANSITIONS)
        windows = partial(dataset.windows, WINDOWS, LENGTH)
        context = ["observations", "actions", "returns_to_go", "timesteps"]
        chunks = {"observations": [-1, 0], "actions": range(-1, 31)}
        samplers = {
            **_both(dataset[better], "filtered view"),
            **_both(mixed, "mix of two"),
            f"{DRAWS[0]}, 5-step": transitions(n_step=5),
            f"{DRAWS[0]}, weighted": transitions(weights=np.abs(dataset.returns)),
            f"{DRAWS[0]}, goals": transitions(goals=recorder.Goals(0.2, 0.5, 0.3, discount=0.99)),
            f"{DRAWS[1]}, left-padded with returns": windows(padding="left", fields=context),
            f"{DRAWS[1]}, offsets and edge fill": windows(offsets=chunks, fill="edge"),
        }
        rows = _alone(samplers, options)
        check(len(dataset.arrays()["rewards"]) == dataset.total_steps, "arrays() lost steps")
        jobs = {
            "`arrays()`": dataset.arrays,
            "Opening the dataset and drawing once": lambda: next(
                recorder.load(dataset.path).transitions(TRANSITIONS)
            ),
        }
        seconds = median_seconds(jobs, options.repeats(5))
        return rows + [Row(work, "ms", value * 1e3) for work, value in seconds.items()]


def loaders(options: Options) -> list[Row]:
    from torch.utils.data import DataLoader

    rows = []
    with million_steps(options.scale(STEPS)) as dataset:
        for workers in (0, 2):
            for work, sampler in _both(dataset, f"DataLoader with {workers} workers").items():
                batches = iter(DataLoader(sampler, batch_size=None, num_workers=workers))
                check(np.array_equal(next(batches)["actions"], sampler[0]["actions"]), work)
                rows += _alone({work: batches}, options, 100)
    return rows


def _both(source: Any, label: str) -> dict[str, recorder.Sampler]:
    return {
        f"{DRAWS[0]}, {label}": source.transitions(TRANSITIONS),
        f"{DRAWS[1]}, {label}": source.windows(WINDOWS, LENGTH),
    }


def _drawing(batches: Iterator[Any]) -> peers.Draw:
    return partial(next, batches)


def _micros(
    draws: Mapping[str, peers.Draw], options: Options, calls: int = 1_000
) -> dict[str, float]:
    """Each side's median time a batch. A round is long enough to include work done in blocks."""
    calls = options.scale(calls)

    def repeat(draw: peers.Draw) -> None:
        for _ in range(calls):
            draw()

    jobs = {name: partial(repeat, draw) for name, draw in draws.items()}
    for job in jobs.values():
        job()
    seconds = median_seconds(jobs, options.repeats(9))
    return {name: value / calls * 1e6 for name, value in seconds.items()}


def _against(work: str, micros: dict[str, float], target: float | None, note: str) -> list[Row]:
    """A row for each peer. The target is set against the first."""
    ours = micros.pop("ours")
    rows = [
        Row(f"{work}, against {name}", "µs", ours, value, None if n else target, note=note)
        for n, (name, value) in enumerate(micros.items())
    ]
    return rows or [Row(work, "µs", ours, note=note)]


def _alone(samplers: Mapping[str, Iterator[Any]], options: Options, calls: int = 500) -> list[Row]:
    draws = {work: _drawing(sampler) for work, sampler in samplers.items()}
    return [Row(work, "µs", value) for work, value in _micros(draws, options, calls).items()]


def _check_rows(name: str, batch: Any, columns: peers.Columns, shape: tuple[int, ...]) -> None:
    """Each row of `batch` is a stored step, or a run of them, in every column."""
    got = {
        key: np.asarray(batch[key]).reshape(shape[0], -1, *v.shape[1:])
        for key, v in columns.items()
    }
    length = got["rewards"].shape[1]
    check(got["rewards"].size == np.prod(shape), f"{name} gave a batch of another size")
    sizes = batch["mask"].sum(axis=1) if name == "ours" and length > 1 else [length] * shape[0]
    for row, size in list(enumerate(sizes))[:16]:
        near = np.flatnonzero(columns["observations"][:, 0] == got["observations"][row, 0, 0])
        found = any(
            all(np.array_equal(got[k][row, :size], v[at : at + size]) for k, v in columns.items())
            for at in near
        )
        check(found, f"row {row} of {name} is not in the data")


def _hashes(frames: np.ndarray, successors: np.ndarray) -> list[int]:
    return [hash((a.tobytes(), b.tobytes())) for a, b in zip(frames, successors, strict=True)]


CASES = {
    "transitions": transitions,
    "windows": windows,
    **{f"frames-{game.lower()}": partial(frames, game) for game in GAMES},
    "shapes": shapes,
    "variants": variants,
    "loaders": loaders,
}
