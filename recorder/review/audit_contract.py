"""The parts of the episode contract that stored data could break."""

from collections.abc import Iterator

import numpy as np

from recorder.core.names import root_of
from recorder.core.spaces import is_array_space
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows, lots
from recorder.review.findings import Finding, counted
from recorder.review.survey import Survey

_REMEDY = "No recording gives this. Import or record the data again, or leave these episodes out."
_LOT_BYTES = 1 << 22


def _broken(episodes: Array, fault: str, leaf: str | None = None) -> Iterator[Finding]:
    if len(episodes):
        message = f"In {counted(episodes)}, {fault}."
        yield Finding("contract", "error", message, _REMEDY, episodes, leaf)


def audit_contract(survey: Survey) -> Iterator[Finding]:
    dataset = survey.dataset
    yield from _leaves(survey)
    if "rewards" in survey.leaves and "rewards" not in survey.gaps:
        yield from _broken(_wrong_returns(survey), "the rewards do not add up to the return")
    invented = ~dataset.has_final_observation & (survey.last != survey.before_last)
    fault = "the final observation is marked unknown but does not repeat the one before"
    yield from _broken(np.flatnonzero(invented), fault)
    if "ticks" in dataset._reader.names:
        yield from _broken(_wrong_ticks(dataset), "the agent's ticks do not fit its game", "ticks")


def _leaves(survey: Survey) -> Iterator[Finding]:
    lengths = survey.dataset.lengths
    for name, episodes in survey.gaps.items():
        yield from _broken(episodes, f"{name} is absent on some steps", name)
    stored = {name for name in survey.leaves if root_of(name) in ("observations", "actions")}
    for name in sorted({*survey.spaces, *stored, "rewards"}):
        leaf, space, fault = survey.leaves.get(name), survey.spaces.get(name), None
        if leaf is None:
            fault = "is missing"
        elif space is None:
            fault = None if name == "rewards" else "is not in the space"
        elif is_array_space(space) and leaf.spec.is_array and leaf.spec.shape != space.shape:
            fault = f"has shape {leaf.spec.shape}, but its space has {space.shape}"
        if fault:
            rows = lengths + (root_of(name) == "observations")
            yield from _broken(np.flatnonzero(rows), f"{name} {fault}", name)


def _wrong_returns(survey: Survey) -> Array:
    dataset, sums = survey.dataset, survey.reward_sums
    with np.errstate(all="ignore"):
        if "starts/reward" in dataset._reader.names:
            sums = sums + LeafRows(dataset._view, "starts/reward")[:]
        suspects = np.flatnonzero(sums != dataset.returns)
        # Sums in another order round differently, by a share of the rewards' own size.
        gaps = np.abs(sums[suspects] - dataset.returns[suspects])
        suspects = suspects[~(gaps <= 1e-9 * np.abs(sums[suspects]))]
        suspects = suspects[np.isfinite(sums[suspects]) | np.isfinite(dataset.returns[suspects])]
        rewards, sizes = LeafRows(dataset[suspects]._view, "rewards"), np.zeros(len(suspects))
        for rows, values in rewards.chunks(_LOT_BYTES):
            owners = rewards.starts.searchsorted(np.arange(rows.start, rows.stop), "right") - 1
            np.add.at(sizes, owners, np.abs(values, dtype=np.float64))
        is_near = np.abs(sums[suspects] - dataset.returns[suspects]) <= 1e-9 * sizes
    return np.compress(~is_near, suspects)


def _wrong_ticks(dataset: Dataset) -> Array:
    """An agent acts at most once a tick, and within its game."""
    wrong = []
    for lot in lots(dataset, _LOT_BYTES):
        leaf = LeafRows(lot._view, "ticks")
        ticks, starts = leaf[:].astype(np.int64), leaf.starts
        is_wrong = np.append(ticks[1:] <= ticks[:-1], False) | (ticks < 0)
        is_wrong[starts[1:] - 1] = ticks[starts[1:] - 1] > lot._view.games.lengths
        wrong.append(np.logical_or.reduceat(is_wrong, starts[:-1]))
    return np.flatnonzero(np.concatenate(wrong))
