"""The samplers' draws and row arithmetic in a form that JAX can trace."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from recorder.core.indexing import starts_of
from recorder.core.values import Array
from recorder.replay.goals import GoalRows, Goals
from recorder.replay.joined import PADDING
from recorder.replay.steps import Steps

_WEIGHT_UNITS = 2**31 - 1


def take(column: Any, rows: Any) -> Any:
    """Rows that are known to exist. PADDING is the last row."""
    return column.at[rows].get(mode="promise_in_bounds")


class DevicePicker(NamedTuple):
    """Draws an episode and a time below its count, as `Picker` does."""

    counts: Any
    starts: Any
    owners: Any
    weight_ends: Any

    @classmethod
    def of(cls, counts: Array, weight_ends: Array | None = None) -> "DevicePicker":
        if weight_ends is None:
            return cls(None, starts_of(counts), np.arange(len(counts)).repeat(counts), None)
        # A running total in float32 would swallow the weights of a large dataset's episodes.
        units = np.round(weight_ends / weight_ends[-1] * _WEIGHT_UNITS).astype(np.int32)
        return cls(counts, None, None, units)

    def pick(self, key: Any, size: int) -> tuple[Any, Any]:
        """(size,) episodes and times."""
        if self.weight_ends is None:
            steps = jax.random.randint(key, (size,), 0, len(self.owners))
            episodes = take(self.owners, steps)
            return episodes, steps - take(self.starts, episodes)
        episode_key, time_key = jax.random.split(key)
        units = jax.random.randint(episode_key, (size,), 0, _WEIGHT_UNITS)
        episodes = jnp.searchsorted(self.weight_ends, units, side="right").astype(int)
        return episodes, jax.random.randint(time_key, (size,), 0, self.counts[episodes])


class DeviceView(NamedTuple):
    """The (E,) arrays of a View, for columns that hold its episodes alone.

    `columns` and `returns` have a last row of zeros, for padding.
    """

    lengths: Any
    known_observations: Any
    terminated: Any
    truncated: Any
    first_steps: Any
    first_observations: Any
    columns: dict[str, Any]
    presence: dict[str, Any]
    returns: dict[float, Any]


class DeviceSteps(Steps):
    """Steps for one batch, with the parts replaced that look at values or call NumPy."""

    _view: Any

    @property
    def lengths(self) -> Any:
        return self._view.lengths[self.episodes]

    @property
    def _known(self) -> Any:
        return self._view.known_observations[self.episodes]

    def _rows(self, firsts: Any, counts: Any, valid: Any, shift: int = 0) -> Any:
        rows = firsts[self.episodes][self._spread] + self._times(counts, shift)
        return rows if self._edge else jnp.where(valid, rows, PADDING)

    @property
    def _is_last(self) -> Any:
        return self._offsets == (self.lengths - 1 - self._anchors)[self._spread]

    @property
    def discounts(self) -> Any:
        return self._gamma * (self.mask & ~self.terminations)

    def _returns(self, gamma: float) -> Any:
        return take(self._view.returns[gamma], self.step)


class Sums(NamedTuple):
    """(B,) of transitions that span several steps."""

    rewards: Any
    discounts: Any

    @classmethod
    def of(cls, view: DeviceView, first: Any, last: Any, spans: Any, powers: Array) -> "Sums":
        """`powers` is (n+1,), gamma to each span from 0 to n."""
        rewards, ahead = None, np.arange(len(powers) - 1)
        if "rewards" in view.columns:
            rows = jnp.where(ahead < spans[:, None], first.step[:, None] + ahead, PADDING)
            rewards = (take(view.columns["rewards"], rows) * powers[:-1]).sum(axis=1)
        return cls(rewards, jnp.asarray(powers)[spans] * ~last.terminations)


def pick_goals(
    key: Any, goals: Goals, view: DeviceView, anywhere: Any, episodes: Any, times: Any
) -> GoalRows:
    """As `GoalPicker` does. `anywhere` is a DevicePicker of observations, if the goals need one."""
    kind_key, distance_key, other_key = jax.random.split(key, 3)
    own = view.first_observations[episodes] + times
    later = view.known_observations[episodes] - 1 - times
    if goals.discount is None:
        distances = jax.random.randint(distance_key, times.shape, 0, later)
    else:
        uniform = jax.random.uniform(distance_key, times.shape)
        distances = jnp.minimum(jnp.log1p(-uniform) / jnp.log(goals.discount), later).astype(int)
    kinds = jax.random.uniform(kind_key, times.shape)
    rows: Any = jnp.where(kinds < goals.current, own, own + jnp.minimum(distances + 1, later))
    if goals.anywhere:
        others, other_times = anywhere.pick(other_key, len(times))
        other_rows = view.first_observations[others] + other_times
        rows = jnp.where(kinds >= 1 - goals.anywhere, other_rows, rows)
    return GoalRows(rows, rows == own)
