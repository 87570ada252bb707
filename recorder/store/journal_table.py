"""Episodes that are still in a journal, as a table. Sealing and reading both go through it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from recorder.core.columns import Column, Spec, interleave
from recorder.core.indexing import groups
from recorder.core.names import axis_of, root_of
from recorder.core.values import Array, object_array
from recorder.store.catalog import parsing
from recorder.store.segment import Segment, row_dtype, rows_at_every_byte
from recorder.store.table import GAME, row_starts

_CACHE_BYTES = 1 << 18


class ScatteredRows:
    """A column's values, each at some byte of some segment."""

    def __init__(
        self,
        spec: Spec,
        segments: Sequence[Segment],
        sources: Array,
        positions: Array,
        sizes: Array,
    ) -> None:
        self._spec, self._segments = spec, segments
        self._sources, self._positions, self.sizes = sources, positions, sizes

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: slice | Array) -> Any:
        spec, sources, positions = self._spec, self._sources[index], self._positions[index]
        if spec.encoding != "plain":
            return self._read_blobs(sources, positions, positions + self.sizes[index])
        values = np.empty((len(positions), *spec.shape), spec.dtype)
        if values.size:
            rows = values.reshape(-1).view(row_dtype(spec))
            for source, where in groups(sources):
                segment = self._segments[source]
                with parsing(segment.path):
                    _copy(rows_at_every_byte(segment.data(), spec), positions, rows, where)
        return values

    def _read_blobs(self, sources: Array, starts: Array, ends: Array) -> list[bytes]:
        blobs = np.empty(len(sources), object)
        for source, where in groups(sources):
            data = self._segments[source].data()
            spans = zip(starts[where].tolist(), ends[where].tolist(), strict=True)
            blobs[where] = object_array(data[start:end] for start, end in spans)
        return blobs.tolist()


def _copy(source: Array, positions: Array, target: Array, where: slice | Array) -> None:
    """`target[where] = source[positions[where]]`, in lots that stay in the processor's cache."""
    if isinstance(where, slice):
        positions, target = positions[where], target[where]
    lot = _CACHE_BYTES // source.itemsize + 1
    for at in range(0, len(positions) if isinstance(where, slice) else len(where), lot):
        places = slice(at, at + lot) if isinstance(where, slice) else where[at : at + lot]
        target[places] = source[positions[places]]


class JournalTable:
    """Row i of the episodes, laid end to end, is in `segments[sources[i]]`.

    It is that segment's row `order[places[i]]`, where an order of None changes nothing.
    """

    def __init__(
        self,
        episodes: Array,
        segments: Sequence[Segment],
        orders: Sequence[Array | None],
        sources: Array,
        places: Array,
        agent: int = GAME,
    ) -> None:
        self.episodes, self._segments, self.agent = episodes, segments, agent
        self._sources, self._places, self._orders = sources, places, orders
        self._selections: dict[str, tuple[Array, list[tuple[int, Any, Array]]]] = {}
        self._columns: dict[str, Column] = {}

    def part(self, episodes: Array, rows: Array, agent: int) -> "JournalTable":
        """A table of some of the rows, which make up `episodes`."""
        sources, places = self._sources[rows], self._places[rows]
        return JournalTable(episodes, self._segments, self._orders, sources, places, agent).summed()

    def summed(self) -> "JournalTable":
        """Fill in the episodes' returns."""
        lengths, returns = self.episodes["length"], self.episodes["return"]
        if len(rewards := self.find("rewards").values):
            starts = row_starts(lengths, "step")[:-1][lengths > 0]
            returns[lengths > 0] = np.add.reduceat(
                rewards[:].astype(np.float64, copy=False), starts
            )
        if self.agent != GAME:
            _, initial, present = self.find("starts/reward")
            returns[... if present is None else present] += initial[:]
        return self

    @property
    def has_agents(self) -> bool:
        return any("agents" in segment.numbers for segment in self._segments)

    @property
    def names(self) -> list[str]:
        """The segments' columns, some of which may have no value in these episodes."""
        names = dict.fromkeys(name for segment in self._segments for name in segment.numbers)
        return [name for name in names if name not in ("flags", "lanes", "agents")]

    @cached_property
    def specs(self) -> dict[str, Spec]:
        columns = {name: self.column(name) for name in self.names}
        return {name: column.spec for name, column in columns.items() if len(column.values)}

    def is_dense(self, name: str) -> bool:
        return self.column(name).present is None

    def extent(self, name: str) -> tuple[int, int]:
        spec, values, _ = self.column(name)
        if spec.encoding == "plain":
            return len(values), len(values) * spec.row_bytes
        sizes = values.sizes if isinstance(values, ScatteredRows) else list(map(len, values))
        return len(values), int(np.sum(sizes))

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.find(name)
        return self._columns[name]

    def find(self, name: str) -> Column:
        """As `column`, without keeping the result."""
        sources, wanted = self._selection(name)
        found: dict[Spec, tuple[Array, Array]] = {}
        for source, where, rows in wanted:
            segment = self._segments[source]
            for number in segment.numbers.get(name, ()):
                with parsing(segment.path):
                    positions, sizes = segment.locate(number)
                positions = positions.take(rows)
                has = positions >= 0
                places, own = (where, slice(None)) if has.all() else (_subset(where, has), has)
                if not has.any():
                    continue
                spec = segment.columns[number][1]
                if spec not in found:
                    all_sizes = np.zeros(0 if sizes is None else len(sources), np.int64)
                    found[spec] = np.full(len(sources), -1), all_sizes
                found[spec][0][places] = positions[own]
                if sizes is not None:
                    found[spec][1][places] = sizes[rows[own]]
        columns = [self._scattered(spec, sources, *arrays) for spec, arrays in found.items()]
        if not columns:
            return Column(Spec("json"), [], np.zeros(len(sources), bool))
        return columns[0] if len(columns) == 1 else interleave(columns)

    def _scattered(self, spec: Spec, sources: Array, positions: Array, sizes: Array) -> Column:
        present = positions >= 0
        if present.all():
            return Column(spec, ScatteredRows(spec, self._segments, sources, positions, sizes))
        sizes = sizes[present] if len(sizes) else sizes
        rows = ScatteredRows(spec, self._segments, sources[present], positions[present], sizes)
        return Column(spec, rows, present)

    def _selection(self, name: str) -> tuple[Array, list[tuple[int, Any, Array]]]:
        """The source of each of the column's rows; and by source, their places and rows there."""
        kind = "successors" if root_of(name) == "observations" else axis_of(name)
        if kind == "successors" and self.episodes["has_final_observation"].all():
            kind = "observation"
        if kind not in self._selections:
            chosen = self._chosen_rows(kind)
            sources, places = self._sources[chosen], self._places[chosen]
            wanted = []
            for source, where in groups(sources):
                order = self._orders[source]
                rows = places[where] if order is None else order.take(places[where])
                wanted.append((source, where, rows.astype(np.intp, copy=False)))
            self._selections[kind] = sources, wanted
        return self._selections[kind]

    def _chosen_rows(self, kind: str) -> Array | slice:
        starts = row_starts(self.episodes["length"], "observation")
        if kind == "episode":
            return starts[:-1]
        if kind == "step":
            is_step = np.ones(starts[-1], bool)
            is_step[starts[:-1]] = False
            return is_step
        if kind == "successors":  # an unknown final observation repeats the one before
            rows = np.arange(starts[-1])
            rows[starts[1:][~self.episodes["has_final_observation"]] - 1] -= 1
            return rows
        return slice(None)


def _subset(where: slice | Array, kept: Array) -> Array:
    return where.start + np.flatnonzero(kept) if isinstance(where, slice) else where[kept]
