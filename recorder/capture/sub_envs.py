"""What a recorder has to know about the sub-envs of a vector env, here or in workers."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from recorder.core.codecs import Leaves
from recorder.core.columns import JSON, Column, Columns
from recorder.core.pieces import RNG_SPEC, rng_state
from recorder.core.values import Array, to_json


def json_column(values: Sequence[Any]) -> Column:
    """Each env's seed or options, which is None where it was given none."""
    given = [to_json(value) for value in values if value is not None]
    return Column(JSON, given, np.array([value is not None for value in values]))


class RandomStates:
    """Each sub-env's random state before its reset, from which the episode can be replayed."""

    def __init__(self, base: Any, sub_envs: Sequence[Any]) -> None:
        """`sub_envs` is empty unless they run in this process."""
        self._base = base
        self._sub_envs = [env.unwrapped for env in sub_envs]
        self._states: dict[int, bytes | None] = {}

    def note(self, lane: int) -> None:
        self._states[lane] = rng_state(getattr(self._sub_envs[lane], "np_random", None))

    def note_all(self, mask: Array) -> None:
        if self._sub_envs:
            for lane in mask.nonzero()[0].tolist():
                self.note(lane)

    def note_unseeded(self, mask: Array) -> None:
        """Before a manual reset. Asking async workers is slow, so it is done for full ones only."""
        if isinstance(self._base, AsyncVectorEnv) and mask.all():
            self._states.update(enumerate(map(rng_state, self._base.get_attr("np_random"))))
        self.note_all(mask)

    def take_columns(self) -> Columns:
        """What was noted since the last call, as a column over all envs."""
        states = {lane: state for lane, state in self._states.items() if state is not None}
        self._states.clear()
        if not states:
            return {}
        present = np.zeros(self._base.num_envs, bool)
        present[list(states)] = True
        words = np.frombuffer(b"".join(states.values()), RNG_SPEC.dtype).reshape(len(states), -1)
        return {"starts/rng": Column(RNG_SPEC, words, present)}


class FinalStepTap:
    """Stands in for a sync sub-env's `step`, to act between its ending and its same-step reset.

    A sub-env that reuses its array would otherwise overwrite its own final observation. It is no
    wrapper, so that `envs[i]` stays the object that the user knows.
    """

    def __init__(self, sub_env: Any, lane: int, states: RandomStates) -> None:
        self._step, self._lane, self._states = sub_env.step, lane, states
        sub_env.step = self

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        if not (result[2] or result[3]):
            return result
        self._states.note(self._lane)
        final = result[0]
        return final.copy() if type(final) is np.ndarray else deepcopy(final), *result[1:]


class OverwriteCheck:
    """Spots final observations that an async sub-env may have overwritten when it reset.

    No tap can be put inside a worker. An overwritten leaf equals the reset's, so a leaf is
    trusted from the first time that the two differ.
    """

    def __init__(self) -> None:
        self._trusted: set[str] = set()
        self._suspected: set[str] = set()
        self._previous: Leaves = {}

    @property
    def is_settled(self) -> bool:
        """Whether every leaf is trusted, so that nothing is left to check."""
        return bool(self._trusted) and not self._previous

    def remember(self, observations: Leaves) -> None:
        arrays = ((name, leaf) for name, leaf in observations.items() if leaf.ndim > 1)
        self._previous = {name: leaf.copy() for name, leaf in arrays if name not in self._trusted}

    def are_true(self, finals: Leaves, observations: Leaves, done: Array) -> bool:
        for name, previous in self._previous.items():
            final = finals[name][done].astype(observations[name].dtype)
            if not np.array_equal(final, observations[name][done], equal_nan=True):
                self._trusted.add(name)
            elif not np.array_equal(final, previous[done], equal_nan=True):
                self._suspected.add(name)  # it jumped to the value that the reset gave
        if self._previous and not self._trusted:
            return False
        return not self._suspected - self._trusted
