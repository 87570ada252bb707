"""Each batched simulator's adapter against the Gymnasium vector path, on the same data."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from .harness import Options, Row, interleave, scratch
from .harness.envs import box
from .harness.recorders import Ours, check_stored

_GROUPS = {"obs": 48, "critic": 60}
_ACTIONS = 12
_LENGTH = 100


def _tape(size: int) -> list[SimpleNamespace]:
    """One period of steps. Each env ends once in it, every other one by a time-out."""
    rng = np.random.default_rng(0)
    ends, times_out = rng.integers(_LENGTH, size=size), np.arange(size) % 2 == 1
    pool = [{n: rng.random((size, w), np.float32) for n, w in _GROUPS.items()} for _ in range(8)]
    return [
        SimpleNamespace(
            obs=pool[t % 8],
            reward=rng.random(size, np.float32),
            terminated=(ends == t) & ~times_out,
            truncated=(ends == t) & times_out,
            info={"steps": (t - ends) % _LENGTH},
            final_observation=pool[(t + 4) % 8] if t in ends else None,
        )
        for t in range(_LENGTH)
    ]


class _Playback:
    """Returns results that were built beforehand, so that all the time is the recorder's."""

    def __init__(self, results: list[Any], first: Any, size: int) -> None:
        self._results, self._first, self.num_envs = itertools.cycle(results), first, size

    def reset(self, **_: Any) -> tuple[Any, dict]:
        return self._first, {}

    def step(self, actions: Any) -> Any:
        return next(self._results)

    def close(self) -> None:
        pass


def _five_values(step: SimpleNamespace) -> tuple:
    finals = {} if step.final_observation is None else {"final_obs": step.final_observation}
    return step.obs, step.reward, step.terminated, step.truncated, step.info | finals


class _Vector(_Playback, gym.vector.VectorEnv):
    autoreset_mode = gym.vector.AutoresetMode.SAME_STEP
    single_observation_space = gym.spaces.Dict({n: box(w) for n, w in _GROUPS.items()})
    single_action_space = box(_ACTIONS)
    result = staticmethod(_five_values)


class _Isaac(_Playback, gym.Env):
    single_action_space, episode_length_buf = box(_ACTIONS), None
    result = staticmethod(_five_values)


class _UniLab(_Playback):
    obs_groups_spec, action_space, state, init_state = _GROUPS, box(_ACTIONS), None, None
    result = staticmethod(lambda step: step)


class _RslRl(_Playback):
    num_actions, get_observations = _ACTIONS, None

    @staticmethod
    def result(step: SimpleNamespace) -> tuple:
        from tensordict import TensorDict

        groups, rewards, terminated, truncated, extras = _five_values(step)
        if "final_obs" in extras:
            extras["final_obs"] = TensorDict(extras["final_obs"], rewards.shape)
        extras["time_outs"] = truncated
        return TensorDict(groups, rewards.shape), rewards, (terminated | truncated).long(), extras


_KINDS = {
    "UniLab, torch": (_UniLab, True),
    "UniLab, NumPy": (_UniLab, False),
    "Isaac Lab": (_Isaac, True),
    "RSL-RL": (_RslRl, True),
}


def _job(kind: Any, is_torch: bool, tape: list[SimpleNamespace], calls: int) -> Callable[[], float]:
    """Records the tape, and returns the CPU µs of all threads for each env's step."""
    import optree
    import torch

    convert = partial(optree.tree_map, torch.from_numpy if is_torch else np.asarray)
    results = [kind.result(SimpleNamespace(**convert(vars(step)))) for step in tape]
    size = len(tape[0].reward)
    actions = convert(np.random.default_rng(1).random((size, _ACTIONS), np.float32))

    def job() -> float:
        with scratch() as folder:
            start = time.process_time()
            env = Ours().wrap(kind(results, convert(tape[0].obs), size), folder)
            env.reset()
            for _ in range(calls):
                env.step(actions)
            env.close()
            seconds = time.process_time() - start
            check_stored(Ours(), folder, calls * size)
        return seconds / (calls * size) * 1e6

    return job


def adapters(size: int, calls: int, repeats: int, options: Options) -> list[Row]:
    kinds = _KINDS if options.only_ours else {**_KINDS, "vector": (_Vector, False)}
    tape = _tape(size)
    jobs = {name: _job(*kind, tape, options.scale(calls)) for name, kind in kinds.items()}
    runs = interleave(jobs, 1 + options.repeats(repeats))  # The first round warms up.
    micros = {name: statistics.median(values[1:]) for name, values in runs.items()}
    note = (
        "The peer is our own Gymnasium vector path in same-step mode, on the same values as NumPy "
        "arrays: 48, 60 and 12 float32 and one info, in staggered 100-step episodes. The target "
        "is at most 1.3 times its cost. Tensors are on the CPU."
    )
    peer = micros.get("vector")
    return [
        Row(f"{name}, {size:,} envs: CPU", "µs/step", micros[name], peer, 1 / 1.3, note=note)
        for name in _KINDS
    ]


CASES = {"64-envs": partial(adapters, 64, 1500, 5), "4096-envs": partial(adapters, 4096, 100, 3)}
