"""What an adapter costs, against the Gymnasium vector path on the same data.

Real envs are run once, and their results are played back behind each API.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from .harness import Options, Row, check, interleave, scratch

_LIMIT = 1.3

# Records into a folder, and closes.
Job = Callable[[Any], None]


class Tape:
    """A reset's result, and the action and result of each step after it."""

    def __init__(self, env: Any, calls: int, space: gym.Space, first: Any) -> None:
        self.first, self.actions, self.results = deepcopy(first), [], []
        result, pool = first, hasattr(env, "async_reset")
        space.seed(0)
        for _ in range(calls):
            actions = space.sample()
            result = env.step(actions, result[-1]["env_id"]) if pool else env.step(actions)
            self.actions.append(actions)
            self.results.append(deepcopy(result))


class Playback:
    """Gives a tape's results, from the beginning after each reset."""

    def reset(self, *_: Any, **__: Any) -> Any:
        self.results = iter(self.tape.results)
        return self.tape.first

    def step(self, *_: Any) -> Any:
        return next(self.results)

    step_wait = step

    def close(self) -> None:
        pass


def played_back(tape: Tape, *bases: type, **attributes: Any) -> Any:
    """An instance of `bases` that is made of a tape and `attributes` alone."""
    kind = type("Played", (Playback, *bases), {"tape": tape, **attributes})
    kind.__abstractmethods__ = frozenset()
    return object.__new__(kind)


def as_vector_env(tape: Tape, env: Any, mode: AutoresetMode, *bases: type, **more: Any) -> Any:
    return played_back(
        tape,
        *bases,
        VectorEnv,
        num_envs=env.num_envs,
        single_observation_space=env.single_observation_space,
        single_action_space=env.single_action_space,
        metadata={"autoreset_mode": mode},
        **more,
    )


def recording(make: Callable[[], Any], playings: int = 1, addressed: bool = False) -> Job:
    """With `addressed`, each step names the envs of the result before it."""

    def job(folder: Any) -> None:
        import recorder

        with recorder.record(source := make(), folder) as env:
            for _ in range(playings):
                result = env.reset()
                for actions in source.tape.actions:
                    address = (result[-1]["env_id"],) if addressed else ()
                    result = env.step(actions, *address)

    return job


def against_gymnasium(work: str, ours: Job, plain: Job, options: Options, note: str) -> list[Row]:
    def measure(job: Job) -> tuple[float, int]:
        import recorder

        with scratch() as folder:
            start = time.process_time()
            job(folder)
            seconds = time.process_time() - start
            steps = recorder.load(folder).total_steps
        return seconds / steps * 1e6, steps

    jobs = {"ours": partial(measure, ours), "plain": partial(measure, plain)}
    runs = {name: runs[1:] for name, runs in interleave(jobs, 1 + options.repeats(5)).items()}
    (_, steps), (_, plain_steps) = runs["ours"][0], runs["plain"][0]
    check(abs(steps / plain_steps - 1) < 0.02, f"stored {steps:,} steps against {plain_steps:,}")
    micros = {name: statistics.median(cost for cost, _ in runs[name]) for name in runs}
    note += f" CPU through close(): {micros['ours']:.3g} against {micros['plain']:.3g} µs/step."
    ratio = micros["ours"] / micros["plain"]
    return [Row(f"{work}: against Gymnasium", "x", ratio, limit=_LIMIT, note=note)]


def sb3(name: str, size: int, calls: int, options: Options) -> list[Row]:
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

    makers, calls = [partial(gym.make, name)] * size, options.scale(calls)
    envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
    plain = Tape(envs, calls, envs.action_space, envs.reset(seed=0))
    venv = DummyVecEnv(makers)
    venv.seed(0)
    tape = Tape(venv, calls, envs.action_space, venv.reset())
    names = "num_envs", "observation_space", "action_space", "reset_infos"

    def make() -> Any:
        return played_back(tape, VecEnv, **{name: getattr(venv, name) for name in names})

    return against_gymnasium(
        f"Stable-Baselines3, {size} x {name}",
        recording(make, 8),
        recording(partial(as_vector_env, plain, envs, AutoresetMode.SAME_STEP), 8),
        options,
        "A DummyVecEnv's results against a same-step SyncVectorEnv's.",
    )


def envpool(name: str, size: int, num_envs: int, options: Options) -> list[Row]:
    import envpool
    from envpool.python.envpool import EnvPoolMixin

    def capture(count: int) -> tuple[Tape, Any]:
        with warnings.catch_warnings(action="ignore"):  # about the precision of its bounds
            envs = envpool.make(name, "gymnasium", num_envs=count, batch_size=size, num_threads=1)
            space = gym.vector.utils.batch_space(envs.action_space, size)
            return Tape(envs, options.scale(min(2500, 300_000 // size)), space, envs.reset()), envs

    plain, lockstep = capture(size)
    tape, envs = capture(num_envs) if num_envs > size else (plain, lockstep)
    mode = AutoresetMode.NEXT_STEP
    make = partial(as_vector_env, tape, envs, mode, EnvPoolMixin, config=envs.config)
    return against_gymnasium(
        f"EnvPool, {size} of {num_envs} x {name}",
        recording(make, addressed=True),
        recording(partial(as_vector_env, plain, lockstep, mode)),
        options,
        f"Against the results of a sync pool of {size} envs, recorded as a plain VectorEnv.",
    )


def atari(size: int, num_envs: int, options: Options) -> list[Row]:
    from ale_py import AtariVectorEnv

    def capture(count: int) -> tuple[Tape, Any]:
        envs = AtariVectorEnv("breakout", count, batch_size=size)
        return Tape(envs, options.scale(300), envs.action_space, envs.reset(seed=0)), envs

    plain, lockstep = capture(size)
    tape, envs = capture(num_envs) if num_envs > size else (plain, lockstep)
    mode = AutoresetMode.NEXT_STEP
    return against_gymnasium(
        f"ALE, {size} of {num_envs} x Breakout",
        recording(partial(as_vector_env, tape, envs, mode, AtariVectorEnv, batch_size=size)),
        recording(partial(as_vector_env, plain, lockstep, mode)),
        options,
        f"Against the results of {size} envs in lockstep, recorded as a plain VectorEnv.",
    )


def gymnax(size: int, scanned: bool, options: Options) -> list[Row]:
    import gymnax
    import jax
    from gymnax.wrappers import GymnaxToVectorGymWrapper

    import recorder

    envs, mode = GymnaxToVectorGymWrapper(gymnax.make("CartPole-v1")[0], size), "same_step"
    tape = Tape(envs, options.scale(640), envs.action_space, envs.reset(seed=0))
    plain = deepcopy(tape)
    for *_, info in plain.results:  # in Gymnasium's form, so that the final infos are stored too
        info["final_info"] = {k: v for k, v in info.items() if k != "final_observation"}
    seen = [tape.first[0], *(result[0] for result in tape.results)]
    names = "obs", "action", "reward", "terminated", "truncated", "info"
    steps = [
        dict(zip(names, (before, actions, *result[1:]), strict=True))
        for before, actions, result in zip(seen, tape.actions, tape.results, strict=False)
    ]
    rollouts = [
        jax.tree.map(lambda *rows: jax.numpy.asarray(np.stack(rows)), *steps[start : start + 32])
        for start in range(0, len(steps), 32)
    ]

    def add_rollouts(folder: Any) -> None:
        with recorder.Writer(folder) as writer:
            for rollout in rollouts * 3:
                writer.add_rollout(rollout)

    wrapper = partial(as_vector_env, tape, envs, mode, GymnaxToVectorGymWrapper)
    return against_gymnasium(
        f"gymnax, {size} CartPoles, {'scans of 32 steps' if scanned else 'Gymnasium wrapper'}",
        add_rollouts if scanned else recording(wrapper, 3),
        recording(partial(as_vector_env, plain, envs, mode), 3),
        options,
        "Against the same JAX arrays from a same-step VectorEnv.",
    )


CASES = {
    "sb3-8": partial(sb3, "CartPole-v1", 8, 500),
    "sb3-64": partial(sb3, "CartPole-v1", 64, 250),
    "sb3-hopper": partial(sb3, "Hopper-v5", 16, 200),
    "envpool-8": partial(envpool, "CartPole-v1", 8, 8),
    "envpool-1024": partial(envpool, "CartPole-v1", 1024, 1024),
    "envpool-async-16": partial(envpool, "CartPole-v1", 16, 48),
    "envpool-async-512": partial(envpool, "CartPole-v1", 512, 1536),
    "ale-8": partial(atari, 8, 8),
    "ale-async": partial(atari, 8, 16),
    "gymnax-wrapper": partial(gymnax, 64, False),
    "gymnax-scan": partial(gymnax, 64, True),
}
