"""A dataset as the replay buffer that d3rlpy's `fit` takes."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from recorder.core.extras import require
from recorder.core.values import Array, Tree
from recorder.replay.dataset import Dataset
from recorder.replay.fields import Batch
from recorder.trainers.d3rlpy_episodes import BatchTransitions, LazyEpisode, Picker, row_of
from recorder.trainers.d3rlpy_spaces import Actions, Observations
from recorder.trainers.leaves import transition_counts

__all__ = ["ReplayBuffer"]

_d3rlpy = require("d3rlpy", "d3rlpy")
_d3 = _d3rlpy.dataset


class ReplayBuffer:
    """A read-only buffer for d3rlpy's Q-learning algorithms and Decision Transformers.

    Args:
        dataset: A dataset or a view.
        seed: Decides the batches. None draws one from the generator that `d3rlpy.seed` sets.
        n_step: How many rewards a transition sums.
        gamma: Discounts that sum. With `n_step` above 1, it must be the algorithm's gamma.
        observations: The keys of a nested observation to keep, such as "arm" or "arm/0".
        flatten: True gives one vector, as `gymnasium.spaces.flatten` does. False gives a list of
            leaves, for a custom encoder. None flattens all but a lone image.
        channels_last: Whether images were recorded as (height, width, channels).
        action_size: The number of discrete actions, if more exist than the dataset tells.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        seed: int | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        observations: Iterable[str] | None = None,
        flatten: bool | None = None,
        channels_last: bool | None = None,
        action_size: int | None = None,
    ) -> None:
        self._dataset, self._counts = dataset, transition_counts(dataset)
        self._seed = int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002
        self._observations = Observations(dataset, observations, flatten, channels_last)
        self._actions = Actions(dataset, action_size)
        self._transitions: dict[int, Iterator[Batch]] = {}
        self._windows: dict[tuple[int, int], Iterator[Batch]] = {}
        self._last_read: tuple[int, Any] = (-1, None)
        self.transition_picker = Picker(n_step, gamma)
        self.trajectory_slicer = _d3.BasicTrajectorySlicer()
        self.transition_count = int(self._counts.sum())
        example, kinds = self.sample_transition(), _d3rlpy.ActionSpace
        self.dataset_info = _d3.DatasetInfo(
            observation_signature=example.observation_signature,
            action_signature=example.action_signature,
            reward_signature=example.reward_signature,
            action_space=kinds.DISCRETE if self._actions.is_discrete else kinds.CONTINUOUS,
            action_size=self._actions.size,
        )

    @cached_property
    def episodes(self) -> list[LazyEpisode]:
        """The episodes that have a transition, for scalers and evaluators."""
        return [episode for episode in self._all_episodes if episode.transition_count]

    @cached_property
    def _all_episodes(self) -> list[LazyEpisode]:
        ends = zip(self._counts.tolist(), self._dataset.ends.tolist(), strict=True)
        return [
            LazyEpisode(self._read, number, count, end == "terminated")
            for number, (count, end) in enumerate(ends)
        ]

    def _read(self, field: str, number: int) -> Any:
        if field == "observations" and self._last_read[0] == number:
            return self._last_read[1]
        episode = self._dataset[number]
        if field == "rewards":
            return _column(episode.rewards)
        if field == "actions":
            return self._actions.encode(episode.actions, (len(episode),))
        observations = self._observations.encode(episode.observations, (len(episode) + 1,))
        self._last_read = number, observations
        return observations

    @property
    def buffer(self) -> "ReplayBuffer":
        """PRDC looks for the episodes here."""
        return self

    def size(self) -> int:
        return len(self.episodes)

    def _fields(self, *others: str) -> list[str]:
        names = [leaf.name for leaf in self._observations.leaves]
        return [*names, "actions", "rewards", "terminations", "timesteps", *others]

    def sample_transition_batch(self, batch_size: int) -> Any:
        """d3rlpy's TransitionMiniBatch, uniform over steps."""
        n_step, gamma = self.transition_picker.n_step, self.transition_picker.gamma
        if batch_size not in self._transitions:
            successors = (f"next_{leaf.name}" for leaf in self._observations.leaves)
            fields = self._fields(*successors, "next_actions", "episodes")
            self._transitions[batch_size] = self._dataset.transitions(
                batch_size, seed=self._seed, n_step=n_step, gamma=gamma, fields=fields
            )
        batch, lead = next(self._transitions[batch_size]), (batch_size,)
        episodes, steps = batch["episodes"], batch["timesteps"]
        left = self._counts.take(episodes) - steps
        intervals = np.minimum(left, n_step)
        next_actions = self._actions.encode(batch["next_actions"], lead)
        if self._actions.is_discrete:  # The absent ones are 0 only before the shift by `start`.
            next_actions[steps + intervals == self._dataset.lengths.take(episodes)] = 0
        arrays = {
            "observations": self._observations.encode(batch["observations"], lead),
            "actions": self._actions.encode(batch["actions"], lead),
            "rewards": _column(batch["rewards"]),
            "next_observations": self._observations.encode(batch["next_observations"], lead),
            "next_actions": next_actions,
            "terminals": _column(batch["terminations"]),
            "intervals": _column(intervals),
        }
        transitions = BatchTransitions(
            arrays, lambda row: self._all_episodes[episodes[row]].rewards[steps[row] :]
        )
        return _d3.TransitionMiniBatch(**arrays, transitions=transitions)

    def sample_transition(self) -> Any:
        return self.sample_transition_batch(1).transitions[0]

    def sample_trajectory_batch(self, batch_size: int, length: int) -> Any:
        """d3rlpy's TrajectoryMiniBatch: windows that end at a uniform step, padded on the left."""
        lead = batch_size, length
        if lead not in self._windows:
            self._windows[lead] = self._dataset.windows(
                *lead, seed=self._seed, padding="left", fields=self._fields("returns_to_go", "mask")
            )
        batch = next(self._windows[lead])
        mask = batch["mask"]
        observations = self._observations.encode(batch["observations"], lead)
        actions = self._actions.encode(batch["actions"], lead)
        # One-hot codes and shifted actions turn the padding's zeros into something else.
        padding = np.nonzero(~mask)
        for leaf in [actions, *(observations if type(observations) is list else [observations])]:
            leaf[padding] = 0
        return _d3.TrajectoryMiniBatch(
            observations=observations,
            actions=actions,
            rewards=_column(batch["rewards"]),
            returns_to_go=_column(batch["returns_to_go"]),
            terminals=_column(batch["terminations"]),
            timesteps=(batch["timesteps"] + mask).astype(np.float32),  # d3rlpy counts from 1
            masks=mask.astype(np.float32),
            length=length,
        )

    def sample_trajectory(self, length: int) -> Any:
        arrays = vars(self.sample_trajectory_batch(1, length))
        rows = {name: row_of(array, 0) for name, array in arrays.items() if name != "length"}
        rows["timesteps"] = rows["timesteps"].astype(np.int32)
        return _d3.PartialTrajectory(**rows, length=length)

    def encode_observation(self, observation: Tree) -> Any:
        """One observation of the env, in the form that the algorithm was trained on."""
        return self._observations.encode(observation, ())

    def decode_action(self, action: Any) -> Any:
        """One action that the algorithm predicted, in the form that the env takes."""
        return self._actions.decode(action)

    def wrap_env(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """`env` with the buffer's observations and actions, for `EnvironmentEvaluator`."""
        shapes = self.dataset_info.observation_signature.shape
        boxes = [gym.spaces.Box(-np.inf, np.inf, shape) for shape in shapes]
        seen = boxes[0] if len(boxes) == 1 else gym.spaces.Tuple(boxes)
        taken = (
            gym.spaces.Discrete(self._actions.size)
            if self._actions.is_discrete
            else gym.spaces.flatten_space(env.action_space)
        )
        env = gym.wrappers.TransformObservation(env, self.encode_observation, seen)
        return gym.wrappers.TransformAction(env, self.decode_action, taken)


def _column(values: Array) -> Array:
    return values.astype(np.float32, copy=False)[..., None]
