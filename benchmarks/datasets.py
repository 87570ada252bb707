"""The stored datasets that the sampling and trainer suites draw from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import recorder

from .harness import check, scratch

OBSERVATION_SIZE = 17
ACTION_SIZE = 6


@contextmanager
def million_steps(
    steps: int = 1_000_000,
    *,
    episode_length: int = 1_000,
    nested: bool = False,
    text: bool = False,
    writers: int = 20,
    seed: int = 0,
) -> Iterator[recorder.Dataset]:
    """Noise of 17 and 6 float32 with float32 rewards, in a folder that is removed on exit.

    Every other episode terminates, and the rest time out.

    Args:
        steps: The total, rounded down to whole episodes.
        episode_length: The steps in each episode.
        nested: Spread the 17 numbers over four leaves of nested dicts.
        text: Give observations as {"state": ..., "mission": a sentence}.
        writers: How many separate writers share the episodes.
        seed: Decides every value.
    """
    rng = np.random.default_rng(seed)
    episodes = max(1, steps // episode_length)
    with scratch() as folder:
        for numbers in np.array_split(np.arange(episodes), min(writers, episodes)):
            with recorder.Writer(folder / "dataset") as writer:
                for number in numbers.tolist():
                    writer.add(_episode(rng, number, episode_length, nested, text))
        dataset = recorder.load(folder / "dataset")
        check(dataset.total_steps == episodes * episode_length, f"only {dataset!r} was stored")
        yield dataset


def _episode(
    rng: np.random.Generator, number: int, length: int, nested: bool, text: bool
) -> recorder.Episode:
    observations: Any = rng.standard_normal((length + 1, OBSERVATION_SIZE), np.float32)
    if nested:
        angles, speeds, pose, goal = np.split(observations, [5, 10, 14], axis=1)
        observations = {"arm": {"angles": angles, "speeds": speeds}, "pose": pose, "goal": goal}
    if text:
        mission = f"carry box {number} to the green door"
        observations = {"state": observations, "mission": [mission] * (length + 1)}
    last = np.arange(length) == length - 1
    return recorder.Episode(
        observations=observations,
        actions=rng.uniform(-1, 1, (length, ACTION_SIZE)).astype(np.float32),
        rewards=rng.standard_normal(length, np.float32),
        terminations=last & (number % 2 == 0),
        truncations=last & (number % 2 == 1),
    )
