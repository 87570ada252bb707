"""A column that is too large to join, gathered straight from all of its mapped shards at once."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from recorder.core.columns import Spec
from recorder.core.memory import address_space_limit, memory_limit
from recorder.core.values import Array
from recorder.replay.joined import Rows, row_numbers
from recorder.store.shard import MOST_MAPS, Shard
from recorder.store.shard_rows import MissingShard, PlainRows
from recorder.store.table import Table
from recorder.store.urls import Url


def can_stay_mapped(name: str, spec: Spec, tables: Sequence[Table]) -> bool:
    """A column that outgrows memory waits for the disk anyway, and is verified bit by bit."""
    shards = [table for table in tables if isinstance(table, Shard)]
    return (
        spec.encoding == "plain"
        and all(table.specs.get(name) == spec for table in tables)
        and not any(isinstance(shard.path, Url) for shard in shards)
        and len(shards) <= MOST_MAPS
        and sum(shard.size for shard in shards) <= address_space_limit() // 8
        and sum(table.extent(name)[1] for table in tables) <= memory_limit()
    )


class Mapped:
    """Finds each row's address in memory, so that a batch costs one gather, not one a shard."""

    def __init__(self, name: str, spec: Spec, tables: Sequence[Table], starts: Array) -> None:
        """`starts` is (tables+1,): each table's first row, then the number of rows."""
        self._name, self._spec, self._tables, self._starts = name, spec, tables, starts
        self._row = np.dtype(f"V{spec.row_bytes}")
        # Label 0 is padding, whose row is -1, and label t+1 is table t.
        self._firsts = np.append(-1, starts[:-1])
        self._addresses = np.zeros(len(tables) + 1, np.int64)
        self._arrays: list[Array] = []  # they keep the addresses valid
        self._hold(0, np.zeros(1, self._row))

    def _hold(self, label: int, array: Array) -> None:
        self._arrays.append(array)
        self._addresses[label] = array.ctypes.data

    def _verified(self, table: Table) -> Array:
        values = table.column(self._name).values
        try:
            if isinstance(values, PlainRows):
                return values.view(slice(None))
        except MissingShard:
            pass
        return np.ascontiguousarray(values[:])

    def take(self, rows: Rows) -> Array:
        numbers = row_numbers(rows)
        flat = numbers.ravel()
        if not len(flat) or flat.min() < -1 or flat.max() >= self._starts[-1]:
            nothing: Array = np.empty((0, *self._spec.shape), self._spec.dtype)
            return nothing.take(numbers, axis=0)  # raises if any
        labels = self._starts.searchsorted(flat, side="right")
        if not (bases := self._addresses[labels]).all():
            for label in np.unique(labels[bases == 0]).tolist():
                self._hold(label, self._verified(self._tables[label - 1]))
            bases = self._addresses[labels]
        size = self._row.itemsize
        addresses = bases + (flat - self._firsts[labels]) * size
        lowest = int(addresses.min())
        # Only the indexed rows of this view exist, and nothing else may be read from it.
        lowest_row: Any = (ctypes.c_char * size).from_address(lowest)
        first = np.frombuffer(lowest_row, self._row)
        memory = np.lib.stride_tricks.as_strided(first, (int(addresses.max()) - lowest + 1,), (1,))
        result: Array = memory[addresses - lowest].view(self._spec.dtype)
        return result.reshape(*numbers.shape, *self._spec.shape)
