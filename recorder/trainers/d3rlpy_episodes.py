"""Episodes and single transitions for d3rlpy's scalers and evaluators, read when they are used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.extras import require
from recorder.core.values import Array

_d3 = require("d3rlpy.dataset", "d3rlpy")


def row_of(observations: Any, index: int) -> Any:
    """One row of d3rlpy's observations, which are an array or a list of arrays."""
    if isinstance(observations, list):
        return [leaf[index] for leaf in observations]
    return observations[index]


class LazyEpisode(_d3.Episode):  # type: ignore[misc, name-defined]
    """d3rlpy's Episode with T+1 observations, so that a time-out keeps its last transition."""

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    def __init__(
        self, read: Callable[[str, int], Any], number: int, count: int, terminated: bool
    ) -> None:
        """`read(field, number)` gives a field of the dataset's episode in d3rlpy's form."""
        self.__dict__.update(_read=read, _number=number, _count=count, terminated=terminated)

    @property
    def observations(self) -> Any:
        # Not kept: a scaler visits every episode, and decoded frames would fill the memory.
        return self._read("observations", self._number)

    @cached_property
    def actions(self) -> Any:
        return self._read("actions", self._number)

    @cached_property
    def rewards(self) -> Any:
        return self._read("rewards", self._number)

    @property
    def transition_count(self) -> int:
        return int(self._count)

    def __len__(self) -> int:
        # Evaluators count their batches by this, and fail on an empty one.
        return self.transition_count


@dataclass(frozen=True)
class Picker:
    """d3rlpy's transition picker, giving what the batched sampler gives for the same step."""

    n_step: int
    gamma: float

    def __call__(self, episode: Any, index: int) -> Any:
        if not 0 <= index < episode.transition_count:
            raise IndexError(f"There is no transition {index} of {episode.transition_count}.")
        observations, actions, rewards = episode.observations, episode.actions, episode.rewards
        end = min(index + self.n_step, episode.transition_count)
        reward = rewards[index]
        if end > index + 1:
            reward = (self.gamma ** np.arange(end - index) @ rewards[index:end]).astype(np.float32)
        rows = len(observations[0] if isinstance(observations, list) else observations)
        return _d3.Transition(
            observation=row_of(observations, index),
            action=actions[index],
            reward=reward,
            # d3rlpy's own episodes, which an evaluator may be given, lack the final observation.
            next_observation=row_of(observations, min(end, rows - 1)),
            next_action=actions[end] if end < len(actions) else np.zeros_like(actions[index]),
            terminal=float(episode.terminated and end == len(actions)),
            interval=end - index,
            rewards_to_go=rewards[index:],
        )


class BatchTransitions(Sequence[Any]):
    """The rows of a batch as Transitions. Only Cal-QL reads them, so they are built on demand."""

    def __init__(self, arrays: dict[str, Any], rewards_to_go: Callable[[int], Array]) -> None:
        self._arrays, self._rewards_to_go = arrays, rewards_to_go

    def __len__(self) -> int:
        return len(self._arrays["rewards"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        arrays = self._arrays
        return _d3.Transition(
            observation=row_of(arrays["observations"], index),
            action=arrays["actions"][index],
            reward=arrays["rewards"][index],
            next_observation=row_of(arrays["next_observations"], index),
            next_action=arrays["next_actions"][index],
            terminal=float(arrays["terminals"][index, 0]),
            interval=int(arrays["intervals"][index, 0]),
            rewards_to_go=self._rewards_to_go(index),
        )
