"""A dataset's summary as strict JSON, computed from its episode table alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from recorder.core.names import root_of
from recorder.core.spaces import CustomSpace
from recorder.replay.dataset import Dataset, LeafInfo

_ENDS = ("terminated", "truncated", "interrupted")
_HISTOGRAM_BINS = 20
_ROOT_RANKS = {"observations": 0, "actions": 1, "rewards": 2}


def summarize(ds: Dataset) -> dict[str, Any]:
    """Describe a dataset or a view in the form that `recorder info --json` prints.

    `returns` and `lengths` cover the episodes that ran to their end, and are None when there
    are none: an interrupted episode's score says nothing about the policy. NaN and infinity
    become None, and metadata with no JSON form becomes its repr.

    For multi-agent data, episodes are games and steps are ticks; `agents` describes each agent's
    own episodes, spaces and leaves in the same form.
    """
    agents = ds.agents if ds._reader.has_games else []
    summary = {
        "path": str(ds.path),
        "env_id": ds.env_id,
        **_describe_episodes(ds),
        "agents": [{"name": name, **_describe_episodes(ds.agent(name))} for name in agents],
        "size_bytes": ds.size_bytes,
        "metadata": ds.metadata,
        "recordings": ds.recordings,
    }
    return {key: _strict_json(value) for key, value in summary.items()}


def _describe_episodes(ds: Dataset) -> dict[str, Any]:
    ended_as = {end: ds.ends == end for end in _ENDS}
    whole = ~ended_as["interrupted"]
    returns = ds.returns[whole]
    finite = np.isfinite(returns)
    leaves = ds.leaves
    return {
        "episodes": len(ds),
        "steps": ds.total_steps,
        "ends": {end: np.count_nonzero(mask) for end, mask in ended_as.items()},
        "unknown_final_observations": len(ds) - np.count_nonzero(ds.has_final_observation),
        "non_finite_returns": np.count_nonzero(~finite),
        "returns": _distribution(returns[finite]),
        "lengths": _distribution(ds.lengths[whole]),
        "observation_space": _describe_space(ds.observation_space),
        "action_space": _describe_space(ds.action_space),
        "leaves": {name: _describe_leaf(leaves[name]) for name in sorted(leaves, key=_leaf_rank)},
    }


def _distribution(values: NDArray[Any]) -> dict[str, Any] | None:
    if not values.size:
        return None
    with np.errstate(over="ignore", invalid="ignore"):  # Returns near the float limit.
        p25, median, p75 = np.percentile(values, [25, 50, 75])
        return {
            "count": values.size,
            "mean": values.mean(),
            "std": values.std(),
            "min": values.min(),
            "p25": p25,
            "median": median,
            "p75": p75,
            "max": values.max(),
            "histogram": _histogram(values),
        }


def _histogram(values: NDArray[Any]) -> dict[str, Any]:
    """Bin i holds edges[i] <= value < edges[i + 1]; the last bin holds its upper edge too."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        edges = np.array([low, high])
    elif max(-low, high) < 2**52 and np.array_equal(values, np.round(values)):
        # Whole numbers need whole widths, or alternate bins would hold more of them.
        width = math.ceil((high - low + 1) / _HISTOGRAM_BINS)
        edges = np.arange(low, high + width + 1, width)
    else:
        share = np.linspace(0, 1, _HISTOGRAM_BINS + 1)
        edges = np.unique(np.clip(low * (1 - share) + high * share, low, high))
    return {"edges": edges, "counts": np.histogram(values, edges)[0]}


def _leaf_rank(name: str) -> tuple[int, str]:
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


def _describe_space(space: spaces.Space[Any] | None) -> dict[str, Any] | None:
    if space is None:
        return None
    low, high = _bounds(space)
    return {
        "type": space.name if isinstance(space, CustomSpace) else type(space).__name__,
        "dtype": None if space.shape is None or space.dtype is None else str(space.dtype),
        "shape": space.shape,
        "low": low,
        "high": high,
        "children": [
            {"name": str(name), "space": _describe_space(child)}
            for name, child in _children(space).items()
            if child is not None
        ],
    }


def _bounds(space: spaces.Space[Any]) -> tuple[Any, Any]:
    """The least and the greatest value that any element may take."""
    if isinstance(space, spaces.Box) and space.low.size:
        return float(space.low.min()), float(space.high.max())
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.size:
        return space.start.min(), (space.start + (space.nvec - 1)).max()
    return None, None


def _children(space: spaces.Space[Any]) -> Mapping[Any, spaces.Space[Any] | None]:
    if isinstance(space, spaces.Dict):
        return space.spaces
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return dict(enumerate(space.spaces))
    if isinstance(space, spaces.Sequence):
        return {"items": space.feature_space}
    if isinstance(space, spaces.Graph):
        return {"nodes": space.node_space, "edges": space.edge_space}
    return {}


def _strict_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return [_strict_json(item) for item in sorted(value, key=repr)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else repr(value)
