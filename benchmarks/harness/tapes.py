"""Capture a real env once and play it back, where the emulator's cost would drown a recorder's."""

import itertools
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from .envs import draw, fresh


@dataclass(frozen=True)
class Tape:
    """What `reset` and `step` returned under a random policy, in the order of the calls."""

    observation_space: gym.Space
    action_space: gym.Space
    resets: list[tuple]
    steps: list[tuple]


def capture(env_id: str, steps: int) -> Tape:
    """Run a registered env. The last step is flagged truncated, so that the tape can loop."""
    with gym.make(env_id) as env:
        tape = Tape(env.observation_space, env.action_space, [], [])
        ended = True
        for t, action in enumerate(draw(env.action_space, steps), 1):
            if ended:
                tape.resets.append(tuple(map(fresh, env.reset(seed=0 if t == 1 else None))))
            observation, reward, terminated, truncated, info = map(fresh, env.step(action))
            tape.steps.append((observation, reward, terminated, truncated or t == steps, info))
            ended = terminated or truncated
    return tape


def capture_atari(game: str, steps: int) -> Tape:
    """210x160x3 frames of an ALE game with its v5 defaults."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return capture(f"ALE/{game}-v5", steps)


class PlaybackEnv(gym.Env):
    """Loop over a tape, with a fresh observation and info each time.

    With `endless`, the flags are cleared and the whole playback is one episode.
    """

    def __init__(self, tape: Tape, endless: bool = False) -> None:
        self.observation_space = tape.observation_space
        self.action_space = tape.action_space
        steps = tape.steps
        if endless:
            steps = [(obs, reward, False, False, info) for obs, reward, _, _, info in steps]
        self._resets = itertools.cycle(tape.resets)
        self._steps = itertools.cycle(steps)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        observation, info = next(self._resets)
        return observation.copy(), info.copy()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = next(self._steps)
        return observation.copy(), reward, terminated, truncated, info.copy()
