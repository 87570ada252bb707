"""Recording vector envs, which Minari refuses."""

import itertools
import os
import time
from functools import partial

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from .harness import Options, Row, median_seconds, scratch
from .harness.cost import compare
from .harness.envs import NoiseEnv, NoiseVectorEnv, box
from .harness.loops import Workload

_MODES = {"next-step": AutoresetMode.NEXT_STEP, "same-step": AutoresetMode.SAME_STEP}


def small(num_envs: int, mode: str, options: Options) -> list[Row]:
    make_env = partial(
        gym.make_vec, "CartPole-v1", num_envs, "sync", {"autoreset_mode": _MODES[mode]}
    )
    ours = Workload(make_env, options.scale(48_000 // num_envs))
    peer = Workload(make_env, options.scale(max(100, 3_200 // num_envs)))
    note = "A real SyncVectorEnv. Minari has a collector and a dataset for each env inside it."
    return compare(options, ours, peer).rows(f"{num_envs} CartPoles, {mode}", note=note)


def large(staggered: bool, options: Options) -> list[Row]:
    spaces = box(48), box(12)
    ours = Workload(partial(NoiseVectorEnv, *spaces, 4096, 100, staggered), options.scale(303))
    peer = Workload(partial(NoiseEnv, *spaces, [100]), options.scale(10_000))
    costs = compare(options, ours, peer)
    work = f"4,096 envs, {'staggered' if staggered else 'ending together'}"
    note = "48 and 12 float32, 100-step episodes, next-step autoreset. Minari records one env."
    plain = Row(
        f"{work}: CPU against a plain write",
        "µs/step",
        costs.ours.micros,
        _plain_write_seconds(ours, options) / costs.ours.runs[0].steps * 1e6,
        note="The peer writes each call's arrays to one file as they are, then calls fsync.",
    )
    return [*costs.rows(work, cheaper=100, note=note), plain]


def _plain_write_seconds(workload: Workload, options: Options) -> float:
    env = workload.make_env()
    env.reset(seed=0)
    actions = env.action_space.sample()
    arrays = (actions, *env.step(actions)[:4])
    with scratch() as folder:
        paths = (folder / str(number) for number in itertools.count())

        def write() -> None:
            with next(paths).open("wb") as file:
                for _ in range(workload.calls):
                    file.writelines(arrays)
                file.flush()
                os.fsync(file.fileno())

        return median_seconds({"write": write}, options.repeats(3), time.process_time)["write"]


CASES = {
    **{f"{n}-{mode}": partial(small, n, mode) for n in (8, 64) for mode in _MODES},
    "4096-together": partial(large, False),
    "4096-staggered": partial(large, True),
}
