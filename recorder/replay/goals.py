"""Goal relabelling."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.replay.arguments import fraction
from recorder.replay.draws import Draws, Picker
from recorder.replay.view import View


@dataclass(frozen=True)
class Goals:
    """How to choose an observation as a transition's goal. The three shares add up to 1.

    Attributes:
        current: The share of goals that are the transition's own observation.
        future: The share taken from later in the episode. By default, what the others leave.
        anywhere: The share taken from any episode of the view.
        discount: If set, a future goal lies k steps on with probability proportional to
            discount**k, and at the episode's end if that is nearer. Otherwise k is uniform.
    """

    current: float = 0.0
    future: float | None = None
    anywhere: float = 0.0
    discount: float | None = None

    def __post_init__(self) -> None:
        others = fraction("current", self.current) + fraction("anywhere", self.anywhere)
        future = max(1 - others, 0) if self.future is None else fraction("future", self.future)
        if not np.isclose(others + future, 1):
            raise ContractError(
                f"current, future and anywhere must add up to 1, not {others + future}."
            )
        if self.discount is not None and fraction("discount", self.discount) == 1:
            raise ContractError("discount must be below 1. Leave it out for uniform future goals.")


class GoalRows(NamedTuple):
    """(M, B) observation rows, and whether each is the transition's own."""

    observation: Array
    reached: Array


class GoalPicker:
    def __init__(self, view: View, goals: Goals) -> None:
        self._view, self._goals = view, goals
        self._anywhere = Picker(view.known_observations) if goals.anywhere else None

    def pick(self, draws: Draws, episodes: Array, times: Array) -> GoalRows:
        view, goals, size = self._view, self._goals, episodes.shape[1]
        own = view.first_observations[episodes] + times
        later = view.known_observations[episodes] - 1 - times
        uniform = draws.uniform("distance", size)
        if goals.discount is None:
            distances = uniform * later
        else:
            with np.errstate(divide="ignore"):
                distances = np.log1p(-uniform) / np.log(goals.discount)
        rows = own + np.minimum(distances + 1, later).astype(np.int64)
        kinds = draws.uniform("kind", size)
        rows = np.where(kinds < goals.current, own, rows)
        if self._anywhere is not None:
            others, other_times = self._anywhere.pick(draws, size)
            anywhere = view.first_observations[others] + other_times
            rows = np.where(kinds >= 1 - goals.anywhere, anywhere, rows)
        return GoalRows(rows, rows == own)
