"""Telling where a foreign file has an env's reset in the place of a step."""

from collections.abc import Iterable

import numpy as np

from recorder.core.values import Array

SAMPLED_ENDS = 64
_FEWEST_RESETS = 3


def runs_on(leaves: Iterable[Array]) -> bool:
    """Whether observations move smoothly through the ends, as in an env that is never reset.

    Each leaf is (E, 3, ...): the two observations before an end, and the one that follows.
    """
    step = swerve = np.zeros(1)
    for leaf in leaves:
        if leaf.size and leaf.dtype.kind in "biuf":
            with np.errstate(invalid="ignore"):
                moves = np.diff(leaf.astype(np.float64).reshape(len(leaf), 3, -1), axis=1)
                step = step + np.abs(moves[:, 0]).sum(axis=1)
                swerve = swerve + np.abs(moves[:, 1] - moves[:, 0]).sum(axis=1)
    return bool((swerve < step / 2).mean() > 0.75)


def check_no_reset_rows(rewards: Array, after_ends: Array) -> None:
    """A vector env that resets on the next step pays 0 for it. `after_ends` numbers rows."""
    unpaid = np.flatnonzero(rewards == 0)
    if len(after_ends) >= _FEWEST_RESETS and np.array_equal(unpaid, np.sort(after_ends)):
        raise ValueError(
            "the row after each end, and no other, has a reward of 0, so it is a vector env's "
            "reset and no step. Remove those rows"
        )
