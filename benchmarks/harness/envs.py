"""Envs that cost almost nothing, so that what a recorder adds stands out.

They return a fresh array on every step, as real envs do, filled with noise that cannot be
compressed.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

_POOL = 8191  # Distinct samples before a stream repeats: longer than any episode.


def box(size: int, dtype: type = np.float32) -> gym.spaces.Box:
    """A vector of values from -1 to 1."""
    return gym.spaces.Box(-1, 1, (size,), dtype)


def draw(space: gym.Space, count: int, seed: int = 0) -> list[Any]:
    """`count` seeded samples of a Box, a Discrete, a MultiDiscrete or a Dict of those."""
    if isinstance(space, gym.spaces.Dict):
        columns = [draw(part, count, seed + i) for i, part in enumerate(space.values())]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    # In small blocks: one large draw would set a memory peak that hides the recorder's.
    block = max(1, 4096 // math.prod(space.shape))
    batched = batch_space(space, block)
    batched.seed(seed)
    return [sample for _ in range(0, count, block) for sample in batched.sample()][:count]


def fresh(value: Any) -> Any:
    """A copy of an array, or of nested dicts of arrays and scalars."""
    if isinstance(value, dict):
        return {key: fresh(part) for key, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value


class NoiseEnv(gym.Env):
    """Episodes of the given lengths, in turn and then over again."""

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, lengths: Sequence[int]
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self._observations = itertools.cycle(draw(observation_space, _POOL, seed=1))
        self._rewards = itertools.cycle(np.random.default_rng(2).random(_POOL).tolist())
        self._lengths = itertools.cycle(lengths)
        self._left = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._left = next(self._lengths)
        return fresh(next(self._observations)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._left -= 1
        return fresh(next(self._observations)), next(self._rewards), self._left == 0, False, {}


class NoiseVectorEnv(gym.vector.VectorEnv):
    """A batched simulator with next-step autoreset and episodes of one length.

    With `staggered`, the first episodes are cut short so that some env ends on every step.
    """

    def __init__(
        self,
        observation_space: gym.spaces.Box,
        action_space: gym.Space,
        num_envs: int,
        length: int,
        staggered: bool = False,
    ) -> None:
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(action_space, num_envs)
        self._length = length
        self._rng = np.random.default_rng(1)
        self._noise = self._rng.random(
            (16 * num_envs, *observation_space.shape), observation_space.dtype
        )
        self._first_ages = self._rng.integers(length if staggered else 1, size=num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._ages = self._first_ages
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        self._ages = (self._ages + 1) % (self._length + 1)
        rewards = self._rng.random(self.num_envs, np.float32) * (self._ages > 0)
        return (
            self._observe(),
            rewards,
            self._ages == self._length,
            np.zeros_like(rewards, bool),
            {},
        )

    def _observe(self) -> np.ndarray:
        start = self._rng.integers(len(self._noise) - self.num_envs)
        return self._noise[start : start + self.num_envs].copy()
