"""Recording one env, against Minari's DataCollector."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from .harness import Options, Row, check
from .harness.cost import Comparison, compare
from .harness.envs import NoiseEnv, box
from .harness.loops import Workload
from .harness.recorders import Ours
from .harness.tapes import PlaybackEnv, capture


def cartpole(options: Options) -> list[Row]:
    costs = _compare(options, partial(gym.make, "CartPole-v1"), 150_000, 5_000)
    note = "The real `gym.make` env; episodes average 22 steps."
    return costs.rows("CartPole, random policy", cheaper=50, smaller=15, note=note)


def long_episodes(options: Options) -> list[Row]:
    make_env = partial(NoiseEnv, box(17, np.float64), box(6), [1000])
    costs = _compare(options, make_env, 200_000, 20_000)
    return costs.rows("17 float64 and 6 float32, 1,000-step episodes", cheaper=8, smaller=1)


def nested_dict(options: Options) -> list[Row]:
    arm = gym.spaces.Dict(position=box(7), velocity=box(7), gripper=gym.spaces.Discrete(2))
    goal = gym.spaces.Dict(achieved=box(3, np.float64), desired=box(3, np.float64))
    space = gym.spaces.Dict(robot=gym.spaces.Dict(arm=arm, touch=box(16)), goal=goal)
    costs = _compare(options, partial(NoiseEnv, space, box(7), [200]), 50_000, 4_000)
    return costs.rows("Nested Dict of 6 leaves, 200-step episodes")


def hopper_infos(options: Options) -> list[Row]:
    tape = capture("Hopper-v5", options.scale(3_000))
    keys = list(tape.steps[0][-1])

    def verify(folder: Path) -> None:
        missing = set(keys).difference(Ours().load(folder)[0].infos)
        check(not missing, f"infos {sorted(missing)} were not stored")

    costs = _compare(
        options,
        partial(PlaybackEnv, tape),
        60_000,
        3_000,
        minari_settings=None if options.only_ours else _zero_filled_infos(keys),
        verify=verify,
    )
    note = (
        "Real observations and infos, played back on both sides. Minari raises when an info gains "
        "keys after the reset, so it has `record_infos=True` and a callback that fills in zeros."
    )
    return costs.rows("Hopper-v5 with infos (Minari: zero-filled)", note=note)


def _zero_filled_infos(keys: list[str]) -> dict[str, Any]:
    import minari

    zeros = dict.fromkeys(keys, 0.0)

    class ZeroFill(minari.StepDataCallback):
        def __call__(self, *, info: dict, **step: Any) -> Any:
            return super().__call__(info=zeros | info, **step)

    return {"record_infos": True, "step_data_callback": ZeroFill}


def _compare(
    options: Options, make_env: Callable[[], gym.Env], ours: int, peer: int, **settings: Any
) -> Comparison:
    workloads = [Workload(make_env, options.scale(steps)) for steps in (ours, peer)]
    return compare(options, *workloads, **settings)


CASES = {
    "cartpole": cartpole,
    "long-episodes": long_episodes,
    "nested-dict": nested_dict,
    "hopper-infos": hopper_infos,
}
