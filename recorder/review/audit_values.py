"""NaN, infinity, and values outside their space."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import optree
from gymnasium import spaces

from recorder.core.names import Position, child, root_of
from recorder.core.spaces import CustomSpace, Space
from recorder.core.values import Array, numeric_array
from recorder.replay.scan import LeafRows
from recorder.review.findings import Finding, counted

_WIDE_ROW = 4096


def leaf_spaces(name: str, space: Space | None) -> dict[str, Space]:
    """The space of each column under `name`."""
    parts: Any
    if isinstance(space, spaces.Dict):
        parts = space.spaces.items()
    elif isinstance(space, spaces.Tuple):
        parts = ((Position(number), part) for number, part in enumerate(space.spaces))
    else:
        return {} if space is None else {name: space}
    return {k: v for key, part in parts for k, v in leaf_spaces(child(name, key), part).items()}


def _bounds(space: Space | None) -> tuple[Array, Array] | None:
    match space:
        case spaces.Box():
            return space.low, space.high
        case spaces.Discrete():
            return np.asarray(space.start), np.asarray(space.start + (space.n - 1))
        case spaces.MultiDiscrete():
            return space.start, space.start + (space.nvec - 1)
        case spaces.MultiBinary():
            return np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
    return None


class _Tally:
    """The episodes that have a fault, and its first instance."""

    def __init__(self, leaf: LeafRows) -> None:
        self._starts = leaf.starts
        self._episodes: list[Array] = []
        self.first = ""

    def add(self, first_row: int, values: Array, wrong: Array) -> None:
        """`wrong` is a mask of `values`, or of its rows."""
        rows = first_row + np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))
        if not len(rows):
            return
        owners = self._starts.searchsorted(rows, side="right") - 1
        if not self._episodes:
            row, *place = np.argwhere(wrong)[0].tolist()
            value, index = values[(row, *place)], [int(rows[0] - self._starts[owners[0]]), *place]
            self.first = f"The first is {value!s:.40}, at index {index}."
        self._episodes.append(np.unique(owners))

    def episodes(self) -> Array | None:
        return np.unique(np.concatenate(self._episodes)) if self._episodes else None


class ValueAudit:
    """Looks at one leaf, chunk by chunk. A clean chunk costs one or two reductions."""

    def __init__(self, leaf: LeafRows, space: Space | None) -> None:
        self._name, self._dtype = leaf.name, leaf.dtype
        self._space = None if isinstance(space, CustomSpace) else space
        self._not_finite, self._outside = _Tally(leaf), _Tally(leaf)
        # A masked action's logit is -inf by design.
        self._allows_infinity = root_of(leaf.name) == "extras"
        self._bounds = (
            _bounds(space) if space is not None and space.shape == leaf.spec.shape else None
        )
        if leaf.dtype.kind == "c" or (self._bounds and self._surely_holds(-np.inf, np.inf)):
            self._bounds = None
        self._needs_integers = self._is_uneven = False
        if self._bounds is not None:
            self._is_uneven = any((side != side.flat[:1]).any() for side in self._bounds)
            self._needs_integers = self._bounds[0].dtype.kind != "f" and leaf.dtype.kind == "f"
        self.has_work = self._has_work(leaf)

    def _has_work(self, leaf: LeafRows) -> bool:
        if not leaf.spec.is_array:
            return self._space is not None or leaf.spec.encoding == "json"
        if not leaf.spec.row_bytes:
            return False
        if leaf.dtype.kind in "fc" or self._bounds is None:
            return leaf.dtype.kind in "fc"
        limits = None if leaf.dtype.kind == "b" else np.iinfo(leaf.dtype)
        least, most = (0, 1) if limits is None else (limits.min, limits.max)
        return not self._surely_holds(least, most)

    def _surely_holds(self, least: Any, most: Any) -> bool:
        assert self._bounds is not None
        return bool((self._bounds[0] <= least).all() and (most <= self._bounds[1]).all())

    def look(self, first_row: int, values: Array) -> None:
        if values.dtype == object:
            self._look_at_samples(first_row, values)
            return
        if self._bounds is None:
            self._look_for_nan(first_row, values)
            return
        lows, highs = _extremes(values) if self._is_uneven else (values.min(), values.max())
        if not (np.isfinite(lows) & np.isfinite(highs)).all():
            self._look_for_nan(first_row, values)
        if self._needs_integers or not self._surely_holds(lows, highs):
            self._outside.add(first_row, values, self._is_outside(values))

    def _look_for_nan(self, first_row: int, values: Array) -> None:
        if not (is_finite := np.isfinite(values)).all():
            wrong = np.isnan(values) if self._allows_infinity else ~is_finite
            self._not_finite.add(first_row, values, wrong)

    def _is_outside(self, values: Array) -> Array:
        assert self._bounds is not None
        low, high = self._bounds
        with np.errstate(all="ignore"):
            # A float64 that sits on a float32 bound may be just past it.
            rounded = values.astype(low.dtype) if low.dtype.kind == "f" else values
            wrong: Array = (rounded < low) | (rounded > high)
        if self._needs_integers:
            wrong |= values != np.floor(values)
        return np.logical_and(wrong, np.isfinite(values))

    def _look_at_samples(self, first_row: int, samples: Array) -> None:
        is_finite = np.array([type(s) is str or self._is_finite(s) for s in samples])
        self._not_finite.add(first_row, samples, ~is_finite)
        if (space := self._space) is not None:
            with warnings.catch_warnings(action="ignore"):  # Gymnasium's, about its casts
                texts = {text: text in space for text in {s for s in samples if type(s) is str}}
                fits = [texts[s] if type(s) is str else s in space for s in samples]
            self._outside.add(first_row, samples, is_finite & ~np.array(fits))

    def _is_finite(self, sample: Any) -> bool:
        arrays = (a for a in map(numeric_array, optree.tree_leaves(sample)) if a is not None)
        return not any(
            (np.isnan(array) if self._allows_infinity else ~np.isfinite(array)).any()
            for array in arrays
        )

    def findings(self) -> Iterator[Finding]:
        name = self._name
        if (episodes := self._not_finite.episodes()) is not None:
            yield Finding(
                "non_finite",
                "warning",
                f"{name} has NaN or infinity in {counted(episodes)}. {self._not_finite.first}",
                "Leave these episodes out: one such value spoils the loss of its whole batch.",
                episodes,
                name,
            )
        if (episodes := self._outside.episodes()) is not None:
            remedy = "Correct the declared space, or leave these episodes out."
            if root_of(name) == "actions":
                remedy = (
                    "If the env clips actions, clip them likewise before training. "
                    "Otherwise leave these episodes out."
                )
            message = f"{name} is outside its space in {counted(episodes)}. {self._outside.first}"
            yield Finding("outside_space", "warning", message, remedy, episodes, name)


def _extremes(values: Array) -> tuple[Array, Array]:
    """Each element's least and greatest over the rows."""
    # NumPy reduces a few wide rows much faster than many narrow ones.
    together = min(max(_WIDE_ROW // values[:1].size, 1), len(values))
    wide = values[: len(values) // together * together].reshape(-1, together, *values.shape[1:])
    rest = values[-together:]
    least, most = np.minimum(wide.min(axis=0), rest), np.maximum(wide.max(axis=0), rest)
    return least.T.copy().min(axis=-1).T, most.T.copy().max(axis=-1).T
