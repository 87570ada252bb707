"""Putting an env through one stored episode, and comparing what it gives with what was stored."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from recorder.core.columns import Column, decode
from recorder.core.episode import Episode
from recorder.core.names import Position, path_of, root_of
from recorder.core.trees import map_leaves
from recorder.core.values import Array, numeric_array, to_json

_ROWS_DECODED_AT_ONCE = 64


class Outcome(NamedTuple):
    """What a step gave. After a reset, the reward is 0 and the flags are False."""

    observation: Any
    reward: Any = 0.0
    terminated: bool = False
    truncated: bool = False


class Difference(NamedTuple):
    """`step` is the action's index, or None for the reset. `leaf` is None if the env raised."""

    step: int | None
    leaf: str | None
    detail: str

    def __str__(self) -> str:
        return f"{'at the reset' if self.step is None else f'at step {self.step}'}, {self.detail}"


def run(env: gym.Env[Any, Any], episode: Episode, action_dtype: Any = None) -> Iterator[Outcome]:
    """The reset and each stored action, until the env ends. `action_dtype` casts float actions."""
    if episode.seed is None and (state := episode._start("starts/rng")) is not None:
        _restore(env.unwrapped, state)
    yield Outcome(env.reset(seed=episode.seed, options=deepcopy(episode.options))[0])
    actions = episode.actions
    if action_dtype is not None:
        actions = map_leaves(lambda _, leaf: _cast(leaf, action_dtype), actions, "actions")
    for step in range(len(episode)):
        observation, reward, terminated, truncated, _ = env.step(_row(actions, step))
        yield Outcome(observation, reward, bool(terminated), bool(truncated))
        if terminated or truncated:
            return


def _restore(env: gym.Env[Any, Any], words: Array) -> None:
    """The inverse of `rng_state`. In place, since an env's parts may hold its generator."""
    if type(env.np_random.bit_generator) is not np.random.PCG64:
        env.np_random = np.random.default_rng()
    state, increment = (int.from_bytes(words[n : n + 2].tobytes(), "little") for n in (0, 2))
    env.np_random.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment},
        "has_uint32": int(words[4]) & 1,
        "uinteger": int(words[4]) >> 1,
    }


def _cast(leaf: Any, dtype: Any) -> Any:
    is_exact = leaf.dtype.kind == "f" and np.array_equal(leaf.astype(dtype), leaf)
    return leaf.astype(dtype) if is_exact else leaf


def _row(tree: Any, step: int) -> Any:
    """A copy that the env may write into."""
    if isinstance(tree, dict):
        return {key: _row(item, step) for key, item in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_row(item, step) for item in tree)
    return deepcopy(tree[step]) if tree.dtype == object else tree[step].copy()


class Comparison:
    """Holds one episode's outcomes, in their order, against the stored ones."""

    def __init__(self, episode: Episode, tolerance: float) -> None:
        self._episode, self._tolerance = episode, tolerance
        self._leaves = {
            name: _rows(column)
            for name, column in episode._columns.items()
            if root_of(name) == "observations"
        }
        self._rewards, self._end, self._last = episode.rewards, episode.end, len(episode) - 1
        self.step: int | None = None
        """The step whose outcome comes next."""

    def difference(self, outcome: Outcome) -> Difference | None:
        step, self.step = self.step, 0 if self.step is None else self.step + 1
        for leaf, stored, replayed in self._pairs(step, outcome):
            if detail := _mismatch(stored, replayed, self._tolerance):
                return Difference(step, leaf, leaf + detail)
        return None

    def _pairs(self, step: int | None, outcome: Outcome) -> Iterator[tuple[str, Any, Any]]:
        is_last = step == self._last
        if not is_last or self._episode.has_final_observation:
            for name, rows in self._leaves.items():
                yield name, next(rows), _leaf_of(outcome.observation, name)
        if step is None:
            return
        yield "rewards", self._rewards[step], np.reshape(outcome.reward, ())
        if outcome.terminated != (is_last and self._end == "terminated"):
            yield "terminations", np.bool_(not outcome.terminated), np.bool_(outcome.terminated)
        # Whoever collected an episode may have cut it short, so the env need not truncate it.
        if outcome.truncated and not is_last:
            yield "truncations", np.False_, np.True_


def _rows(column: Column) -> Iterator[Any]:
    for start in range(0, len(column.values), _ROWS_DECODED_AT_ONCE):
        yield from decode(column.spec, column.values[start : start + _ROWS_DECODED_AT_ONCE])


def _leaf_of(observation: Any, name: str) -> Any:
    try:
        for key in path_of(name)[1:]:
            observation = observation[key.number if type(key) is Position else key]
    except (LookupError, TypeError):
        return None
    return observation


def _mismatch(stored: Any, replayed: Any, tolerance: float) -> str | None:
    """How the two differ, in words that follow the leaf's name."""
    old, new = numeric_array(stored), numeric_array(replayed)
    if old is None or new is None:
        if to_json(stored) == to_json(replayed) or _is_equivalent(stored, replayed):
            return None
        return f" is {stored!r:.60} in the data but {replayed!r:.60} in the env"
    if old.shape != new.shape:
        return f" has shape {old.shape} in the data but {new.shape} in the env"
    if old.dtype == new.dtype and old.tobytes() == new.tobytes():
        return None
    with np.errstate(all="ignore"):
        same = old == new
        if old.dtype.kind == "f":  # vector envs and other formats round to the space's dtype
            same |= (old == new.astype(old.dtype)) | (old == new.astype(np.float32))
            same |= np.isnan(old) & np.isnan(new)
        if tolerance:
            same |= np.abs(old.astype(np.float64) - new) <= tolerance
    if same.all():
        return None
    place = tuple(np.argwhere(~same)[0].tolist())
    index = str(list(place)) if place else ""
    return f"{index} is {old[place]!s} in the data but {new[place]!s} in the env"


def _is_equivalent(stored: Any, replayed: Any) -> bool:
    """For samples of a Sequence, Graph or OneOf space, and for text."""
    if isinstance(stored, dict) and isinstance(replayed, dict):
        return stored.keys() == replayed.keys() and all(
            _mismatch(item, replayed[key], 0) is None for key, item in stored.items()
        )
    if isinstance(stored, tuple | list) and isinstance(replayed, tuple | list):
        return len(stored) == len(replayed) and all(
            _mismatch(old, new, 0) is None for old, new in zip(stored, replayed, strict=True)
        )
    return False


def first_difference(
    env: gym.Env[Any, Any], episode: Episode, tolerance: float, action_dtype: Any = None
) -> Difference | None:
    """The whole episode runs even so, since the next one may start from where it ends."""
    comparison, found = Comparison(episode, tolerance), None
    try:
        for outcome in run(env, episode, action_dtype):
            found = found or comparison.difference(outcome)
    except Exception as error:  # an env refuses an action with any exception it likes
        raised = f"the env raised {type(error).__name__}: {error}"
        return found or Difference(comparison.step, None, raised)
    return found
