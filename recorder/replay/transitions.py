"""Transitions: one step, or n steps summed, with what a temporal-difference target needs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.indexing import ranges
from recorder.core.names import child, root_of
from recorder.core.values import Array
from recorder.replay.arguments import fraction, whole_number
from recorder.replay.draws import Draws, Picker
from recorder.replay.fields import (
    STEP_FIELDS,
    Batch,
    Field,
    Fields,
    as_names,
    available_fields,
    choose_fields,
    default_fields,
)
from recorder.replay.goals import GoalPicker, Goals
from recorder.replay.joined import PADDING
from recorder.replay.steps import Steps
from recorder.replay.view import View

ALL = object()
"""The batch size of a plan that is only asked for `everything`."""

_DEFAULT_FIELDS = (*STEP_FIELDS, "next_observations", "discounts")
_OF_LAST_STEP = ("terminations", "terminals", "truncations")


class TransitionPlan:
    """See `Dataset.transitions`."""

    def __init__(
        self,
        view: View,
        batch_size: Any,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        weights: Any = None,
        goals: Goals | Mapping[str, Goals] | None = None,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
    ) -> None:
        self._view = view
        self.rows_per_batch = self._size = whole_number(
            "batch_size", 1 if batch_size is ALL else batch_size
        )
        self._n_step, self._gamma = whole_number("n_step", n_step), fraction("gamma", gamma)
        available = available_fields(view)
        if view.reader.has_games and (n_step > 1 or goals is not None):
            raise ContractError(
                "Joint batches have no n_step or goals. Use ds.agent(name) for those."
            )
        if n_step > 1:
            for name, field in available.items():
                if name.startswith("next_") or name in _OF_LAST_STEP:
                    available[name] = field._replace(group="last")
            available.update({name: Field(name, group="sum") for name in ("rewards", "discounts")})
        asked = as_names(fields, default_fields(view, _DEFAULT_FIELDS))
        self._goals = {name: GoalPicker(view, kind) for name, kind in _named(goals).items()}
        for name in self._goals:
            asked += _add_goal_fields(available, name, asked)
        self.fields = Fields(view, choose_fields(view, available, asked), dtype)
        self._counts = view.lengths
        self._has_next = "next_observations" in map(root_of, self.fields.chosen)
        if self._has_next:
            self._counts = view.lengths - ~(view.has_final | view.terminated)
        if batch_size is not ALL:
            self._picker = Picker(self._counts, weights)

    def build(self, leaves: list[Array]) -> Batch:
        return self.fields.build(leaves)

    def locate(self, draws: Draws) -> Callable[[int], list[Array]]:
        episodes, times = self._picker.pick(draws, self._size)
        goals = {
            f"goal {name}": picker.pick(draws.child(name), episodes, times)
            for name, picker in self._goals.items()
        }
        return self.fields.locate({**self._groups(episodes, times), **goals})

    def everything(self) -> Batch:
        """Every transition, in order."""
        episodes = np.repeat(np.arange(len(self._view)), self._counts)
        times = ranges(np.zeros_like(self._counts), self._counts)
        gather = self.fields.locate(self._groups(episodes[None], times[None]))
        return self.build(gather(0))

    def _groups(self, episodes: Array, times: Array) -> dict[str, Any]:
        first = Steps(
            self._view, episodes, times, gamma=self._gamma, needs_successor=self._has_next
        )
        if self._n_step == 1:
            return {"": first}
        spans = np.minimum(self._counts[episodes] - times, self._n_step)
        last = Steps(self._view, episodes, times + spans - 1, gamma=self._gamma)
        return {"": first, "last": last, "sum": _Sums(self._view, first, last, spans, self._gamma)}


class _Sums:
    """The rewards and discounts of transitions that span several steps."""

    def __init__(self, view: View, first: Steps, last: Steps, spans: Array, gamma: float) -> None:
        self._view, self._first, self._last = view, first, last
        self._spans, self._powers = spans, gamma ** np.arange(spans.max(initial=0) + 1)
        self._dtype = view.reader.gatherer("rewards").spec.dtype

    @property
    def rewards(self) -> Array:
        take, rows = (
            self._view.reader.taker("rewards", self._view.places),
            np.asarray(self._first.step),
        )
        sums = np.zeros(rows.shape)
        for ahead, power in enumerate(self._powers[:-1]):
            sums += power * take(np.where(ahead < self._spans, rows + ahead, PADDING))
        return sums.astype(self._dtype)

    @property
    def discounts(self) -> Array:
        return np.asarray(self._powers[self._spans] * ~self._last.terminations, self._dtype)


def _named(goals: Any) -> Mapping[str, Goals]:
    named = {} if goals is None else {"goals": goals} if isinstance(goals, Goals) else goals
    if not isinstance(named, Mapping) or not all(isinstance(g, Goals) for g in named.values()):
        raise ContractError(f"goals must be a recorder.Goals, or a dict of them, not {goals!r}.")
    return named


def _add_goal_fields(available: dict[str, Field], name: str, asked: list[str]) -> list[str]:
    """Make a goal's leaves available, and return those that `asked` does not speak for."""
    taken = {root_of(field) for field in available} | {"present", "sources"}
    if not isinstance(name, str) or child("", name) != f"/{name}" or name in taken:
        raise ContractError(f"{name!r} cannot name goals: it is a field already, or no plain word.")
    for column in [field for field in available if root_of(field) == "observations"]:
        leaf = name + column.removeprefix("observations")
        available[leaf] = Field("observation", column, f"goal {name}")
    available[f"{name}_reached"] = Field("reached", group=f"goal {name}")
    return [f"{name}_reached"] + ([] if name in map(root_of, asked) else [name])
