"""Per-element statistics of a view's leaves, streamed."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from recorder.core.columns import Spec
from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.names import axis_of, build, outline, root_of
from recorder.core.values import Array, Tree
from recorder.replay.fields import as_names, match_fields
from recorder.replay.reader import Reader
from recorder.store.shard import release_maps

_DEFAULT_FIELDS = ("observations", "actions", "rewards")
_CHUNK_ELEMENTS = 1 << 19


def compute_stats(
    reader: Reader, places: Array, fields: Iterable[str] | str | None = None
) -> dict[str, Tree]:
    """A tree like a batch, with a dict of statistics in place of each leaf of real numbers.

    "mean", "std" (of the population), "min" and "max" are float64, in the shape of one row.
    "count" is the number of rows behind them; where it is 0, they are NaN. Rows on which a leaf
    is absent do not count, nor does an unknown final observation.
    """
    if not len(places):
        raise ContractError("There are no episodes to take statistics of: the view is empty.")
    stats = {}
    for name in _numeric_leaves(reader, fields):
        gatherer = reader.gatherer(name)
        moments = Moments(gatherer.spec.shape)
        for rows in _row_chunks(reader, places, name):
            if not gatherer.is_dense:
                rows = rows[gatherer.presence(rows)]
            if len(rows):
                moments.add(gatherer.take(rows))
            release_maps()
        stats[name] = moments.result()
    return build(outline(stats), stats)  # type: ignore[no-any-return]


def _numeric_leaves(reader: Reader, fields: Iterable[str] | str | None) -> list[str]:
    stored = [name for name in reader.names if axis_of(name) != "episode"]
    asked = as_names(fields, ["state"] if reader.has_games else _DEFAULT_FIELDS)
    if (
        reader.has_games and not all(str(field).startswith("state") for field in asked)
    ) or not stored:
        raise ContractError(
            "Games have statistics of their state alone. Use ds.agent(name).stats()."
        )
    names: list[str] = []
    for field in asked:
        numeric = [n for n in match_fields(field, stored) if _is_real(reader.gatherer(n).spec)]
        if not numeric and fields is not None:
            raise ContractError(f"{field} has no statistics: it holds no array of real numbers.")
        names += numeric
    if not names:
        raise ContractError(f"fields is empty. Choose among: {', '.join(stored)}.")
    return list(dict.fromkeys(names))


def _is_real(spec: Spec) -> bool:
    return spec.is_array and spec.dtype.kind != "c"


def _row_chunks(reader: Reader, places: Array, name: str) -> Iterator[Array]:
    """The view's rows of one column, a bounded number at a time however long an episode is."""
    places = np.sort(places)  # so that a chunk touches few shards
    counts = reader.episodes["length"][places].astype(np.int64)
    if root_of(name) == "observations":
        counts += reader.episodes["has_final_observation"][places]
    elif axis_of(name) == "observation":
        counts += 1
    starts = starts_of(counts)
    shifts = reader.first_rows(places, axis_of(name)) - starts[:-1]
    size = max(_CHUNK_ELEMENTS // max(math.prod(reader.gatherer(name).spec.shape), 8), 1)
    for first in range(0, starts[-1], size):
        numbers = np.arange(first, min(first + size, starts[-1]))
        yield numbers + shifts[starts.searchsorted(numbers, side="right") - 1]


class Moments:
    """Merges each chunk's squared deviations from its own mean, so large offsets do no harm."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count = 0
        self._total, self._squares = np.zeros(shape), np.zeros(shape)
        self._low, self._high = np.full(shape, np.inf), np.full(shape, -np.inf)

    @np.errstate(invalid="ignore")  # infinite values give a NaN deviation
    def add(self, rows: Array) -> None:
        np.minimum(self._low, rows.min(axis=0), out=self._low)
        np.maximum(self._high, rows.max(axis=0), out=self._high)
        values, count = rows.astype(np.float64), len(rows)
        total = values.sum(axis=0)
        values -= total / count
        self._squares += np.einsum("i...,i...->...", values, values)
        if self._count:
            gap = total / count - self._total / self._count
            self._squares += gap**2 * (self._count * count / (self._count + count))
        self._total += total
        self._count += count

    def result(self) -> dict[str, Any]:
        count = self._count or np.nan
        figures = {
            "mean": self._total / count,
            "std": np.sqrt(self._squares / count),
            "min": np.where(self._count, self._low, np.nan)[()],
            "max": np.where(self._count, self._high, np.nan)[()],
        }
        return {**figures, "count": self._count}
