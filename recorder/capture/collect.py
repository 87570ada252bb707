"""Run a policy in a registered environment and record a set amount of experience."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from recorder.capture.record import record
from recorder.core.errors import RecorderError

Policy = Callable[[Any], Any]
Progress = Callable[[int], object]

# Id prefix -> (the module that registers such ids when imported, its distribution).
_ENV_FAMILIES = {
    "ALE/": ("ale_py", "ale-py"),
    "BabyAI-": ("minigrid", "minigrid"),
    "MiniGrid-": ("minigrid", "minigrid"),
}


class Collected(NamedTuple):
    """What a call of `collect` added to the dataset, interrupted episodes included."""

    episodes: int
    steps: int


class _Goal(NamedTuple):
    amount: int
    counts_steps: bool

    def quotas(self, num_envs: int) -> NDArray[np.int64]:
        """Shares that differ by at most one and add up to the amount."""
        return self.amount // num_envs + (np.arange(num_envs) < self.amount % num_envs)


def collect(
    env_id: str,
    path: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int = 1,
    seed: int | None = None,
    policy: Policy | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    infos: bool = True,
    metadata: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Collected:
    """Add exactly `episodes` episodes, or exactly `steps` steps, to the dataset at `path`.

    Each env gets its share of the amount beforehand. Keeping the first episodes to finish
    would favour short ones.

    Args:
        env_id: A Gymnasium id, or `module:Env-v0` to import the module that registers it.
        path: The dataset's folder. An existing dataset is appended to.
        episodes: How many whole episodes to record.
        steps: How many steps to record. Episodes cut short by it are stored as interrupted.
        num_envs: How many copies of the env to step side by side.
        seed: Decides every env's seed and the random policy. None draws a fresh one.
        policy: Maps one env's observation to its action, whatever `num_envs` is.
            None samples the action space.
        env_kwargs: Passed to `gymnasium.make`.
        infos: Whether to store the env's infos.
        metadata: Stored with the recording.
        progress: Called with the number of episodes, or steps, recorded so far.

    Raises:
        ValueError: Unless exactly one of `episodes` and `steps` is given, and is positive.
        RecorderError: If the env cannot be made, or cannot be recorded at `path`.
    """
    goal = _goal(episodes, steps)
    if num_envs < 1:
        raise ValueError(f"num_envs must be at least 1, got {num_envs}")
    num_envs = min(num_envs, goal.amount)
    policy_seed, *env_seeds = _spawn_seeds(seed, 1 + num_envs)
    report = progress or (lambda _: None)

    # `closing` covers a refused path, where no recording wrapper comes to own the env.
    with closing(_make_env(env_id, num_envs, env_kwargs or {})) as bare_env:
        bare_env.action_space.seed(policy_seed)
        with record(bare_env, path, infos=infos, metadata=metadata) as env:
            if num_envs == 1:
                return _run_single(env, goal, env_seeds[0], policy, report)
            return _run_vector(env, goal, env_seeds, policy, report)


def _goal(episodes: int | None, steps: int | None) -> _Goal:
    amounts = [amount for amount in (episodes, steps) if amount is not None]
    if len(amounts) != 1:
        raise ValueError("give exactly one of episodes and steps")
    if amounts[0] < 1:
        name = "episodes" if steps is None else "steps"
        raise ValueError(f"{name} must be at least 1, got {amounts[0]}")
    return _Goal(amounts[0], counts_steps=steps is not None)


def _spawn_seeds(seed: int | None, count: int) -> list[int]:
    """Independent seeds. With `seed + i`, runs seeded 0 and 1 would share most of their envs."""
    children = np.random.SeedSequence(seed).spawn(count)
    return [int(child.generate_state(1)[0]) for child in children]


def _make_env(env_id: str, num_envs: int, env_kwargs: Mapping[str, Any]) -> Any:
    _register_family(env_id)
    try:
        if num_envs == 1:
            return gym.make(env_id, **env_kwargs)
        # Sync, because a native vector env may be another task (ALE's preprocesses its frames).
        # No autoreset, because it batches reset infos with step infos and casts one to the other.
        return gym.make_vec(
            env_id,
            num_envs,
            vectorization_mode="sync",
            vector_kwargs={"autoreset_mode": AutoresetMode.DISABLED},
            **env_kwargs,
        )
    except Exception as error:  # Env constructors refuse arguments with any exception they like.
        raise RecorderError(f"cannot make {env_id}: {type(error).__name__}: {error}") from error


def _register_family(env_id: str) -> None:
    for prefix, (module, distribution) in _ENV_FAMILIES.items():
        if env_id.startswith(prefix) and env_id not in gym.registry:
            try:
                importlib.import_module(module)
            except ImportError as error:
                remedy = f"run `pip install {distribution}`"
                raise RecorderError(f"cannot make {env_id}: {error}; {remedy}") from error


def _run_single(
    env: gym.Env[Any, Any], goal: _Goal, seed: int, policy: Policy | None, report: Progress
) -> Collected:
    action_space = env.action_space
    episodes = steps = recorded = 0
    while recorded < goal.amount:
        observation, _ = env.reset(seed=None if episodes else seed)
        episodes += 1
        done = False
        while not done and recorded < goal.amount:
            action = action_space.sample() if policy is None else policy(observation)
            observation, _, terminated, truncated, _ = env.step(action)
            steps += 1
            done = terminated or truncated
            if done or goal.counts_steps:
                recorded += 1
                report(recorded)
    return Collected(episodes, steps)


def _run_vector(
    env: Any, goal: _Goal, seeds: list[int], policy: Policy | None, report: Progress
) -> Collected:
    remaining = goal.quotas(env.num_envs)
    active = remaining > 0
    episodes = steps = 0
    observations, _ = env.reset(seed=seeds)
    while True:
        observations, _, terminated, truncated, _ = env.step(_act(env, policy, observations))
        done = terminated | truncated
        remaining -= active if goal.counts_steps else active & done
        finished = active & (remaining == 0)
        ended = done | finished  # A quota of steps ends an episode too.
        steps += int(np.count_nonzero(active))
        episodes += int(np.count_nonzero(active & ended))
        report(steps if goal.counts_steps else episodes)
        if finished.any():
            env.retire(finished)
            active = remaining > 0
            if not active.any():
                return Collected(episodes, steps)
        if ended.any():
            observations, _ = env.reset(options={"reset_mask": ended})


def _act(env: VectorEnv[Any, Any, Any], policy: Policy | None, observations: Any) -> Any:
    if policy is None:
        return env.action_space.sample()
    actions = [policy(observation) for observation in iterate(env.observation_space, observations)]
    space = env.single_action_space
    try:
        return concatenate(space, actions, create_empty_array(space, env.num_envs))  # type: ignore[arg-type]
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise RecorderError(
            f"the policy must return one action of {space} for one observation, "
            f"but returned {actions[0]!r}: {error}"
        ) from error
