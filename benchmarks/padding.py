"""Cutting a rollout into padded trajectories, against rsl_rl."""

from functools import partial

from .harness import Options, Row, check, median_seconds

ENVS, STEPS, WIDTH, DONE_SHARE = 4096, 24, 48, 0.02


def pad_rollout(options: Options) -> list[Row]:
    import numpy as np
    import torch

    from recorder.core.padding import transitions_to_trajectories

    random, envs = np.random.default_rng(0), options.scale(ENVS)
    arrays = (
        random.standard_normal((STEPS, envs, WIDTH), np.float32),
        random.random((STEPS, envs)) < DONE_SHARE,
    )
    tensors = [torch.tensor(array) for array in arrays]
    pad = partial(transitions_to_trajectories, time_major=True, length=STEPS)
    ours = {"torch": partial(pad, *tensors), "NumPy": partial(pad, *arrays)}
    peers = {}
    if not options.only_ours:
        from rsl_rl.utils import split_and_pad_trajectories

        peers["peer"] = partial(split_and_pad_trajectories, *tensors)
        want, mask = peers["peer"]()
        for name, job in ours.items():
            padded, layout = job()
            same = np.array_equal(padded, want) and np.array_equal(layout.mask, mask)
            check(same, f"padding in {name} differs from rsl_rl's")
    seconds = median_seconds(ours | peers, options.repeats(21))
    peer = seconds["peer"] * 1e3 if peers else None
    work = f"Pad a rollout of {envs:,} envs by {STEPS} steps by {WIDTH}"
    note = "The peer is rsl_rl's split_and_pad_trajectories, in torch. 2% of steps are done."
    return [
        Row(f"{work}, {name}", "ms", seconds[name] * 1e3, peer, target=2, note=note)
        for name in ours
    ]


CASES = {"pad_rollout": pad_rollout}
