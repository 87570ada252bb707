"""Choosing episodes by how they went."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.indexing import ranges
from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.games import members
from recorder.replay.reader import ABSENT
from recorder.replay.scan import LeafRows, lots
from recorder.replay.summary import ran_to_end
from recorder.replay.view import View

ENDS = ("terminated", "truncated", "interrupted")


def select(
    dataset: Dataset,
    *,
    min_return: float | None = None,
    max_return: float | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    ends: str | Iterable[str] | None = None,
    best: float | None = None,
    infos: Mapping[str, Any] | None = None,
) -> Dataset:
    """A view of the episodes that meet every condition, in their order. Bounds are inclusive.

    Args:
        ends: Any of "terminated", "truncated" and "interrupted".
        best: Of the episodes that meet the other conditions, this share with the highest returns,
            rounded up. Interrupted episodes rank last, and ties go to the earlier episode.
        infos: For each key, such as "success" or "task/name", the value that the episode gave it
            last. A game needs one agent that meets them all.
    """
    kept = np.ones(len(dataset), bool)
    for values, least, most in (
        (dataset.returns, min_return, max_return),
        (dataset.lengths, min_length, max_length),
    ):
        if least is not None:
            kept &= values >= least
        if most is not None:
            kept &= values <= most
    if ends := [ends] if isinstance(ends, str) else list(ends or ()):
        if unknown := set(ends) - set(ENDS):
            raise ContractError(f"An episode's end is one of {ENDS}, not {min(unknown)!r}.")
        kept &= np.isin(dataset.ends, ends)
    chosen = dataset[kept]
    if infos:
        chosen = chosen[_has_infos(chosen._view, infos)]
    return chosen if best is None else chosen[_best(chosen, best)]


def _best(dataset: Dataset, share: float) -> Array:
    if not 0 < share <= 1:
        raise ContractError(f"best is a share above 0 and up to 1, such as 0.1, not {share}.")
    count = math.ceil(round(share * len(dataset), 6))  # 0.07 * 100 is a little over 7
    # Where rewards are costs, the part of a return that a cut episode has would beat whole ones.
    is_unranked = ~ran_to_end(dataset) | np.isnan(dataset.returns)
    return np.sort(np.lexsort((-dataset.returns, is_unranked))[:count])


def _has_infos(view: View, infos: Mapping[str, Any]) -> Array:
    if view.reader.has_games:
        keys = view.joint or tuple(view.reader.agent_names)
        places = members(view, keys)
        found = np.zeros(places.shape, bool)
        agents = View(view.reader.of(keys), places[places != ABSENT])
        found[places != ABSENT] = _has_infos(agents, infos)
        return np.asarray(found.any(axis=1))
    kept = np.ones(len(view), bool)
    for key, wanted in infos.items():
        name = _info_column(view, key)
        matches = [_ends_with(LeafRows(lot._view, name), wanted) for lot in lots(Dataset(view))]
        kept &= np.concatenate([np.empty(0, bool), *matches])
    return kept


def _info_column(view: View, key: str) -> str:
    known = {
        name.partition("/")[2]: name
        for root in ("extras", "infos")  # an import keeps a source's per-step columns as extras
        for name in view.reader.names
        if root_of(name) == root
    }
    if key in view.reader.names and key in known.values():
        return key
    if key not in known:
        raise ContractError(f"No episode has the info {key!r}. There are: {sorted(known)}.")
    return known[key]


def _ends_with(leaf: LeafRows, wanted: Any) -> Array:
    """(E,) whether each episode's last value is `wanted`."""
    firsts, counts, present = leaf.starts[:-1], np.diff(leaf.starts), leaf.present()
    rows = ranges(firsts, counts) if present is None else np.flatnonzero(present)
    lasts = np.append(-1, rows)[rows.searchsorted(leaf.starts[1:])]
    has_value = lasts >= firsts
    values, matches = leaf[lasts[has_value]], np.zeros(len(firsts), bool)
    if leaf.spec.is_array and not leaf.spec.shape and isinstance(wanted, int | float):
        matches[has_value] = values == wanted
    else:
        matches[has_value] = [np.array_equal(value, wanted) for value in values]
    return matches
