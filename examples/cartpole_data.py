"""The data and the yardstick that the training examples share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import recorder

ENV_ID = "CartPole-v1"
RANDOM_SHARE = 0.5

Policy = Callable[[np.ndarray], Any]


def balance(observation: np.ndarray) -> int:
    """Push the cart towards where the pole is falling."""
    return int(observation @ [0.1, 0.5, 10.0, 2.0] > 0)


def record_cartpole(path: str | Path, episodes: int = 100, seed: int = 0) -> recorder.Dataset:
    """Record `balance` with half of its actions replaced by random ones, and load the result."""
    rng = np.random.default_rng(seed)

    def noisy(observation: np.ndarray) -> int:
        return int(rng.integers(2)) if rng.random() < RANDOM_SHARE else balance(observation)

    recorder.collect(ENV_ID, path, episodes=episodes, seed=seed, policy=noisy)
    return recorder.load(path)


def evaluate(
    policy: Policy, episodes: int = 10, on_reset: Callable[[], object] | None = None
) -> float:
    """The mean return, at most 500, of a policy that maps one (4,) observation to 0 or 1.

    `on_reset` is called before each episode, for a policy that has a memory to clear.
    """
    total = 0.0
    with gym.make(ENV_ID) as env:
        for episode in range(episodes):
            if on_reset is not None:
                on_reset()
            observation, _ = env.reset(seed=episode)
            terminated = truncated = False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(int(policy(observation)))
                total += float(reward)
    return total / episodes
