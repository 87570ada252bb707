"""One padded epoch, against Minari's episodes and torch's `pad_sequence`."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .harness import Options, Row, check, median_seconds, scratch
from .harness.envs import NoiseEnv, box
from .harness.loops import Workload
from .harness.recorders import Minari, Ours, check_stored, record

BATCH_SIZE = 32

Batches = Iterator[dict[str, Any]]


def padded_epoch(options: Options) -> list[Row]:
    lengths = np.random.default_rng(0).integers(10, 401, options.scale(600)).tolist()
    workload = Workload(partial(NoiseEnv, box(17), box(6), lengths), sum(lengths))
    with scratch() as ours, scratch() as peer:
        sides = {"ours": _Side(Ours(), _our_batches, workload, ours)}
        if not options.only_ours:
            sides["peer"] = _Side(Minari(), _minari_batches, workload, peer)
            _check_equal(sides["ours"].batches(), sides["peer"].batches())
        again = median_seconds({k: side.epoch for k, side in sides.items()}, options.repeats(5))
        first = median_seconds({k: side.first for k, side in sides.items()}, options.repeats(3))

    work = f"Padded epoch, {len(lengths)} episodes of 10 to 400 steps, batch {BATCH_SIZE}"
    note = (
        f"17 and 6 float32, {workload.calls:,} steps; wall time with a warm page cache. The peer "
        "pads Minari's episodes with `pad_sequence` on one thread, into equal batches."
    )
    return [
        _row(work, again, 30, note),
        _row("The same, opening the dataset too", first, None, note),
    ]


class _Side:
    """A freshly recorded dataset, and the way to read it in padded batches."""

    def __init__(
        self, recorder: Any, pad: Callable[[Any], Batches], workload: Workload, folder: Path
    ) -> None:
        steps = record(recorder, workload, folder)
        check_stored(recorder, folder, steps)
        self._load = partial(recorder.load, folder)
        self._pad = pad
        self.batches = partial(pad, self._load())
        served = sum(int(batch["mask"].sum()) for batch in self.batches())
        check(served == steps, f"an epoch held {served:,} steps of {steps:,}")

    def epoch(self) -> None:
        deque(self.batches(), maxlen=1)

    def first(self) -> None:
        deque(self._pad(self._load()), maxlen=1)


def _our_batches(dataset: Any) -> Batches:
    return dataset.trajectories(batch_size=BATCH_SIZE)


def _minari_batches(dataset: Any) -> Batches:
    import torch
    from torch.nn.utils.rnn import pad_sequence

    def pad(arrays: Iterator[np.ndarray]) -> torch.Tensor:
        return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True)

    torch.set_num_threads(1)  # Batches this small lose time to a thread pool.
    stream = dataset.iterate_episodes()
    while episodes := list(itertools.islice(stream, BATCH_SIZE)):
        lengths = torch.tensor([len(episode) for episode in episodes])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        yield {
            "observations": pad(episode.observations[:-1] for episode in episodes),
            "next_observations": pad(episode.observations[1:] for episode in episodes),
            **{
                key: pad(getattr(episode, key) for episode in episodes)
                for key in ("actions", "rewards", "terminations", "truncations")
            },
            "lengths": lengths,
            "mask": mask,
            "next_mask": mask,
        }


def _check_equal(ours: Batches, peer: Batches) -> None:
    for number, (left, right) in enumerate(zip(ours, peer, strict=True)):
        check(left.keys() == right.keys(), f"fields {sorted(left)} against {sorted(right)}")
        for key, value in left.items():
            check(np.array_equal(value, right[key].numpy()), f"{key} differs in batch {number}")


def _row(work: str, seconds: dict[str, float], target: float | None, note: str) -> Row:
    millis = {side: value * 1e3 for side, value in seconds.items()}
    return Row(work, "ms", millis["ours"], millis.get("peer"), target, note=note)


CASES = {"padded-epoch": padded_epoch}
