"""A dataset's summary as strict JSON, computed from its episode table alone."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.core.documents import outline_space
from recorder.core.names import root_of
from recorder.replay.dataset import Dataset, LeafInfo
from recorder.replay.scan import LeafRows
from recorder.store.catalog import parsing

_HISTOGRAM_BINS = 20
_ROOT_RANKS = {"observations": 0, "actions": 1, "rewards": 2}


def summarize(ds: Dataset) -> dict[str, Any]:
    """Describe a dataset or a view in the form that `recorder info --json` prints.

    `returns` and `lengths` cover the episodes that ran to their end, and are None when there
    are none: an interrupted episode's score says nothing about the policy. NaN and infinity
    become None, and metadata with no JSON form becomes its repr. `normalized_scores` puts the
    returns on a scale from 0 at the metadata's `ref_min_score` to 100 at its `ref_max_score`.

    For multi-agent data, episodes are games and steps are ticks; `agents` describes each agent's
    own episodes, spaces and leaves in the same form.
    """
    agents = ds.agents if ds._reader.has_games else []
    episodes, metadata = _describe_episodes(ds), ds.metadata
    summary = {
        "path": str(ds.path),
        "env_id": ds.env_id,
        **episodes,
        "normalized_scores": _normalized(episodes["returns"], metadata),
        "agents": [{"name": name, **_describe_episodes(ds.agent(name))} for name in agents],
        "size_bytes": ds.size_bytes,
        "metadata": metadata,
        "recordings": ds.recordings,
    }
    return {key: strict_json(value) for key, value in summary.items()}


def env_name(ds: Dataset) -> str | None:
    """The env's id or, for one that has none, as in PettingZoo, the name that it gives itself."""
    names = ((recording["env"] or {}).get("name") for recording in ds.recordings)
    return ds.env_id or next(map(str, filter(None, names)), None)


def ran_to_end(ds: Dataset) -> NDArray[np.bool_]:
    """(E,) False for an episode whose return is partial: it was interrupted, or joined midway."""
    if "starts/midway" not in ds._reader.names or not len(ds):
        return _has_flag(ds)
    return np.logical_and(_has_flag(ds), ~LeafRows(ds._view, "starts/midway")[:])


def _has_flag(ds: Dataset) -> NDArray[np.bool_]:
    """Far quicker than comparing the text of `ds.ends`."""
    return np.logical_or(ds._view.terminated, ds._view.per_episode("truncated"))


def _describe_episodes(ds: Dataset) -> dict[str, Any]:
    whole = ran_to_end(ds)
    ended, terminated = np.count_nonzero(_has_flag(ds)), np.count_nonzero(ds._view.terminated)
    returns = ds.returns[whole & np.isfinite(ds.returns)]
    leaves = ds.leaves
    return {
        "episodes": len(ds),
        "steps": ds.total_steps,
        "ends": {
            "terminated": terminated,
            "truncated": ended - terminated,
            "interrupted": len(ds) - ended,
        },
        "unknown_final_observations": len(ds) - np.count_nonzero(ds.has_final_observation),
        "non_finite_returns": np.count_nonzero(whole) - len(returns),
        "returns": distribution(returns),
        "lengths": distribution(ds.lengths[whole]),
        "observation_space": _describe_space(ds, "observations"),
        "action_space": _describe_space(ds, "actions"),
        "leaves": {name: _describe_leaf(leaves[name]) for name in sorted(leaves, key=leaf_rank)},
    }


def _normalized(returns: dict[str, Any] | None, metadata: dict[str, Any]) -> dict[str, Any] | None:
    try:
        low, high = float(metadata["ref_min_score"]), float(metadata["ref_max_score"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    if returns is None or not 0 < high - low < math.inf:
        return None
    scale = 100 / (high - low)
    scores = {key: (float(returns[key]) - low) * scale for key in ("mean", "min", "median", "max")}
    return {**scores, "std": float(returns["std"]) * scale}


@np.errstate(over="ignore", invalid="ignore")  # Values near the float limit.
def distribution(values: NDArray[Any], bins: int = _HISTOGRAM_BINS) -> dict[str, Any] | None:
    """The statistics and histogram of (n,) finite numbers, which are sorted in place."""
    if not values.size:
        return None
    values.sort()  # One sort gives the extremes, the quartiles and the bins.
    edges = _edges(values, bins)
    firsts = values.searchsorted(edges[:-1].astype(values.dtype))
    return {
        "count": values.size,
        "mean": values.mean(),
        "std": values.std(),
        "min": values[0],
        "p25": _quantile(values, 0.25),
        "median": _quantile(values, 0.5),
        "p75": _quantile(values, 0.75),
        "max": values[-1],
        "histogram": {"edges": edges, "counts": np.diff(firsts, append=values.size)},
    }


def _quantile(ordered: NDArray[Any], share: float) -> float:
    place = share * (len(ordered) - 1)
    below, above = float(ordered[math.floor(place)]), float(ordered[math.ceil(place)])
    return below if below == above else below * (1 - place % 1) + above * (place % 1)


def _edges(ordered: NDArray[Any], bins: int) -> NDArray[np.float64]:
    """Bin i holds edges[i] <= value < edges[i + 1]; the last bin holds its upper edge too."""
    low, high = float(ordered[0]), float(ordered[-1])
    if low == high:
        return np.array([low, high])
    is_whole = low.is_integer() and np.array_equal(ordered.round(), ordered)
    if is_whole and max(-low, high) < 2**52:
        # Whole numbers need whole widths, or alternate bins would hold more of them.
        width = math.ceil((high - low + 1) / bins)
        return np.arange(low, high + width + 1, width)
    share = np.linspace(0, 1, bins + 1)
    return np.array(sorted(set(np.clip(low * (1 - share) + high * share, low, high))))


def leaf_rank(name: str) -> tuple[int, str]:
    """Leaves are stored in order of arrival, which scatters the infos."""
    root = root_of(name)
    return _ROOT_RANKS.get(root, len(_ROOT_RANKS)), root


def _describe_leaf(leaf: LeafInfo) -> dict[str, Any]:
    return {
        "kind": leaf.kind,
        "dtype": str(leaf.dtype) if leaf.kind == "array" else None,
        "shape": leaf.shape if leaf.kind == "array" else None,
        "stored_bytes": leaf.stored_bytes,
        "raw_bytes": leaf.raw_bytes,
    }


def _describe_space(ds: Dataset, name: str) -> dict[str, Any] | None:
    with parsing(ds._reader.snapshot.root / "catalog"):
        document = ds._space_document(name)
        return None if document is None else outline_space(document)


def strict_json(value: Any, non_finite: Callable[[float], Any] = lambda _: None) -> Any:
    """`value` as JSON's own types, with `non_finite(number)` in place of NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else non_finite(value)
    if isinstance(value, Mapping):
        return {str(key): strict_json(item, non_finite) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [strict_json(item, non_finite) for item in value]
    return value if isinstance(value, int | str | None) else repr(value)
