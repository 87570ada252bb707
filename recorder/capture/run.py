"""One run of a policy in a registered environment, for a set amount of experience."""

import importlib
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


class Goal(NamedTuple):
    amount: int
    counts_steps: bool

    def quotas(self, num_envs: int) -> NDArray[np.int64]:
        """Shares that differ by at most one and add up to the amount."""
        return self.amount // num_envs + (np.arange(num_envs) < self.amount % num_envs)


class Run(NamedTuple):
    """`seeds` has the random policy's, and then one for each env."""

    env_id: str
    goal: Goal
    seeds: list[int]
    policy: Policy | None
    env_kwargs: Mapping[str, Any]
    infos: bool
    metadata: Mapping[str, Any] | None

    def record_to(self, path: Any, report: Progress = lambda _: None) -> Collected:
        policy_seed, *env_seeds = self.seeds
        # `closing` covers a refused path, where no recording wrapper comes to own the env.
        with closing(_make_env(self.env_id, len(env_seeds), self.env_kwargs)) as bare_env:
            bare_env.action_space.seed(policy_seed)
            with record(bare_env, path, infos=self.infos, metadata=self.metadata) as env:
                if len(env_seeds) == 1:
                    return _run_single(env, self.goal, env_seeds[0], self.policy, report)
                return _run_vector(env, self.goal, env_seeds, self.policy, report)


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
    env: gym.Env[Any, Any], goal: Goal, seed: int, policy: Policy | None, report: Progress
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
    env: Any, goal: Goal, seeds: list[int], policy: Policy | None, report: Progress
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
