"""The user's loop around an env, the same with a recorder and without."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from .envs import draw

_DRAWN_ACTIONS = 300_000  # Over all envs. A longer run goes through them again.


@dataclass(frozen=True)
class Workload:
    """An env, and how many times its `step` is called."""

    make_env: Callable[[], Any]
    calls: int

    def draw_actions(self, env: Any) -> list[Any]:
        """A seeded random policy, drawn ahead of the clock."""
        count = _DRAWN_ACTIONS // getattr(env, "num_envs", 1)
        return draw(env.action_space, min(self.calls, count))


class Loop:
    """Reset an env and step it in instalments, counting the steps that a recorder must store."""

    def __init__(self, env: Any, actions: list[Any]) -> None:
        self.steps = 0
        self._env = env
        self._actions = itertools.cycle(actions)
        self._ended = 0
        env.reset(seed=0)

    def advance(self, calls: int) -> None:
        """Call `step` that many times."""
        if isinstance(self._env, gym.vector.VectorEnv):
            self._advance_vector(calls)
        else:
            self._advance_single(calls)

    def _advance_single(self, calls: int) -> None:
        env, ended = self._env, self._ended
        for action in itertools.islice(self._actions, calls):
            if ended:
                env.reset()
            _, _, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated
        self._ended = ended
        self.steps += calls

    def _advance_vector(self, calls: int) -> None:
        env = self._env
        next_step = env.metadata["autoreset_mode"] == gym.vector.AutoresetMode.NEXT_STEP
        for actions in itertools.islice(self._actions, calls):
            _, _, terminated, truncated, _ = env.step(actions)
            self.steps += len(terminated) - self._ended  # A row that carries a reset is no step.
            if next_step:
                self._ended = int(np.count_nonzero(terminated | truncated))
