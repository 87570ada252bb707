"""A batch through each trainer's adapter, beside that trainer's own buffer on the same data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import recorder

from .datasets import million_steps
from .harness import Options, Row, check, median_seconds

BATCH = 256
WINDOWS, LENGTH = 64, 20  # The length fits the shortest episodes, so no side leaves any out.
CALLS = 50

Draw = Callable[[], Any]


def _timed(work: str, ours: Draw, peer: Draw | None, options: Options, **details: Any) -> Row:
    draws = {"ours": ours} if peer is None else {"ours": ours, "peer": peer}

    def repeat(draw: Draw) -> None:
        for _ in range(CALLS):
            draw()

    for draw in draws.values():
        draw()
    jobs = {side: partial(repeat, draw) for side, draw in draws.items()}
    seconds = median_seconds(jobs, options.repeats(7))
    costs = {side: total / CALLS * 1e6 for side, total in seconds.items()}
    return Row(work, "µs", costs["ours"], costs.get("peer"), **details)


def _d3rlpy_rows(dataset: recorder.Dataset, label: str, options: Options) -> list[Row]:
    import d3rlpy
    from gymnasium.spaces import Dict

    from recorder.trainers.d3rlpy import ReplayBuffer

    # Both sides keep nested leaves apart, which is the only form that d3rlpy's buffer has for them.
    ours, own = ReplayBuffer(dataset, seed=0, flatten=False), None
    check(ours.transition_count == dataset.total_steps, "the adapter lost transitions")
    if not options.only_ours:
        is_nested = isinstance(dataset.observation_space, Dict)
        episodes = []
        for episode in ours.episodes:
            rows = episode.observations
            rows = [leaf[:-1].copy() for leaf in rows] if is_nested else rows[:-1].copy()
            fields = episode.actions.copy(), episode.rewards.copy(), episode.terminated
            episodes.append(d3rlpy.dataset.Episode(rows, *fields))
        own = d3rlpy.dataset.ReplayBuffer(
            d3rlpy.dataset.InfiniteBuffer(),
            episodes=episodes,
            action_space=ours.dataset_info.action_space,
            action_size=ours.dataset_info.action_size,
        )
    return [
        _timed(
            f"d3rlpy, {BATCH} transitions{label}",
            partial(ours.sample_transition_batch, BATCH),
            own and partial(own.sample_transition_batch, BATCH),
            options,
            target=None if label else 10,
        ),
        _timed(
            f"d3rlpy, {WINDOWS} windows of {LENGTH}{label}",
            partial(ours.sample_trajectory_batch, WINDOWS, LENGTH),
            own and partial(own.sample_trajectory_batch, WINDOWS, LENGTH),
            options,
        ),
    ]


def _torchrl_rows(dataset: recorder.Dataset, label: str, options: Options) -> list[Row]:
    from torchrl import data

    from recorder.trainers.torchrl import replay_buffer

    everything = replay_buffer(dataset)[:]
    check(np.array_equal(everything["action"], dataset.arrays()["actions"]), "actions differ")
    slices = partial(data.SliceSampler, slice_len=LENGTH, traj_key="episode", cache_values=True)
    rows = []
    for work, size, sampler in (
        (f"{BATCH} transitions", BATCH, data.RandomSampler),
        (f"{WINDOWS} slices of {LENGTH}", WINDOWS * LENGTH, slices),
    ):
        ours, own = replay_buffer(dataset, size, sampler=sampler()), None
        if not options.only_ours:
            storage = data.LazyTensorStorage(len(everything))
            own = data.TensorDictReplayBuffer(storage=storage, sampler=sampler(), batch_size=size)
            own.extend(everything.clone())
        peer = None if own is None else own.sample
        rows.append(_timed(f"TorchRL, {work}{label}", ours.sample, peer, options))
    return rows


def _case(
    measure: Callable[..., list[Row]], label: str, shape: dict[str, Any], options: Options
) -> list[Row]:
    with million_steps(options.scale(1_000_000), **shape) as dataset:
        return measure(dataset, label, options)


_SHAPES = {
    "": ("", {}),
    "_short": (", 22-step episodes", {"episode_length": 22}),
    "_nested": (", nested observations", {"nested": True}),
}
CASES = {
    trainer + suffix: partial(_case, measure, label, shape)
    for trainer, measure in {"d3rlpy": _d3rlpy_rows, "torchrl": _torchrl_rows}.items()
    for suffix, (label, shape) in _SHAPES.items()
}
