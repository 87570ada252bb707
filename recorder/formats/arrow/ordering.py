"""Rows in any order, as lots of whole episodes in order. Memory grows with episodes, not rows."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recorder.core.indexing import run_starts, stable_order, starts_of
from recorder.core.values import Array, object_array
from recorder.formats.arrow.arrays import to_flags
from recorder.formats.arrow.roles import Roles
from recorder.formats.arrow.source import Source, natural

RANK = "\0episode"
"""A column of the lots: the place of a row's episode among all episodes."""

LOT_BYTES = 1 << 24
HELD_BYTES = 1 << 25
_LOT_ROWS = 1 << 18
_ENDS = ("terminated", "truncated", "done")

# A batch's distinct keys, and (n,) each row's place among them.
Keys = tuple[Array, Array]


def keys_of(batch: pa.RecordBatch, names: Sequence[str]) -> Keys:
    """Several columns make one key of text. An env may be null, but an episode may not."""
    parts = [batch[name] for name in names] or [pa.repeat(0, len(batch))]
    if len(parts) > 1 or parts[0].null_count:
        texts = [part.cast(pa.string()) for part in parts]
        parts = [pc.binary_join_element_wise(*texts, "\x1f", null_handling="replace")]
    encoded = parts[0].dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()


def counts_steps(column: pa.Array) -> bool:
    """Whether a column holds whole numbers."""
    kind = column.type
    is_whole = pa.types.is_floating(kind) and pc.all(pc.equal(pc.floor(column), column)).as_py()
    return bool(pa.types.is_integer(kind) or is_whole)


class _Named:
    """Tells episodes apart by the columns that name them."""

    def __init__(self, roles: Roles) -> None:
        self._episode = roles.columns["episode"]
        self.names = list(dict.fromkeys([*roles.columns["env"], *self._episode]))

    def __call__(self, batch: pa.RecordBatch) -> Keys:
        for name in self._episode:
            if pc.any(batch[name].is_null(nan_is_null=True)).as_py():
                raise ValueError(f"column {name} is empty on some rows, so they have no episode")
        return keys_of(batch, self.names)


class _Unnamed:
    """Ends each env's episode at a flag, or where its steps start again. A key is a first row."""

    def __init__(self, roles: Roles) -> None:
        self._envs, self._step = roles.columns["env"], roles.one("step")
        self._clock = self._step or roles.one("time")
        self._flags = [name for role in _ENDS for name in roles.columns[role]]
        self.names = [*self._envs, *self._flags, *roles.columns["step"], *roles.columns["time"]]
        self._running: dict[Any, tuple[int, bool, Any]] = {}
        self._rows = 0

    def __call__(self, batch: pa.RecordBatch) -> Keys:
        envs, places = keys_of(batch, self._envs)
        order = stable_order(places)
        firsts = run_starts(places[order])
        ends = np.logical_or.reduce([to_flags(batch, name) for name in (None, *self._flags)])[order]
        steps = order + self._rows
        if self._clock:
            steps = _sortable(pa.chunked_array([batch[self._clock]]))[order]
        before = [self._running.get(env, (0, True, steps[0])) for env in envs.tolist()]
        keys, ended, previous = order + self._rows, np.roll(ends, 1), np.roll(steps, 1)
        earlier_keys, ended[firsts], previous[firsts] = map(np.array, zip(*before, strict=True))
        begins = ended.copy()
        if self._step:
            begins |= (steps < previous) & (steps <= 1)
        if (~begins & (steps <= previous if self._step else steps < previous)).any():
            raise ValueError(
                f"column {self._clock} repeats or goes back in mid-episode. Sort the rows, or say "
                "whose they are with --column episode=NAME or --column env=NAME"
            )
        keys[firsts] = np.where(begins[firsts], keys[firsts], earlier_keys)
        begins[firsts] = True
        keys = keys[begins][np.cumsum(begins) - 1]
        lasts = np.append(firsts[1:], len(order)) - 1
        after = zip(keys[lasts].tolist(), ends[lasts].tolist(), steps[lasts], strict=True)
        self._running.update(zip(envs.tolist(), after, strict=True))
        self._rows += len(order)
        distinct, own = np.unique(keys, return_inverse=True)
        return distinct, own[np.argsort(order)]


class Ordering:
    """Passes once over the columns that tell episodes apart.

    Attributes:
        keys: (E,) what each episode is called, in order.
        counts: (E,) its rows.
        runs: How many stretches of adjacent rows the episodes come in.
        has_plain_steps: Whether every episode's steps go 0, 1, 2, ...
    """

    def __init__(self, source: Source, roles: Roles) -> None:
        self._source, self._roles = source, roles
        self._teller = _Named if roles.columns["episode"] else _Unnamed
        tell, step = self._teller(roles), roles.one("step")
        tallies: list[tuple[Array, Array]] = []
        step_sum, self.runs, latest = 0.0, 0, None
        for batch in source.batches({*tell.names, *roles.columns["step"]}):
            distinct, places = tell(batch)
            self.runs += np.count_nonzero(np.diff(places)) + (distinct[places[0]] != latest)
            latest = distinct[places[-1]]
            tallies.append((distinct, np.bincount(places)))
            if sum(len(keys) for keys, _ in tallies[1:]) > len(tallies[0][0]) + _LOT_ROWS:
                tallies = [_merged(tallies)]
            if step:
                step_sum += np.abs(batch[step].to_numpy(zero_copy_only=False).astype(float)).sum()
        self._sorted_keys, counts = _merged(tallies)
        order = np.arange(len(counts))
        if isinstance(self._sorted_keys[0], str):
            order = np.argsort(object_array(map(natural, self._sorted_keys)))
        self._ranks = np.argsort(order)
        self.keys, self.counts = self._sorted_keys[order], counts[order]
        self.has_plain_steps = step_sum == (counts * (counts - 1) // 2).sum()

    def lots(
        self,
        names: Sequence[str],
        lighten: Callable[[pa.RecordBatch], pa.RecordBatch],
        extra_row_bytes: int,
        spill: IO[bytes],
    ) -> Iterator[pa.Table]:
        """Rows that come before their turn wait in memory, and when that is full, in `spill`."""
        tell = self._teller(self._roles)
        sample = self._source.sample
        row_bytes = lighten(sample).nbytes // len(sample) + extra_row_bytes + 1
        starts = starts_of(self.counts)
        firsts = run_starts(starts[:-1] // min(LOT_BYTES // row_bytes + 1, _LOT_ROWS))
        room = _WaitingRoom(np.diff(starts[firsts], append=starts[-1]), spill)
        for batch in self._source.batches(names):
            distinct, places = tell(batch)
            ranks = self._ranks[self._sorted_keys.searchsorted(distinct)]
            lots = (firsts.searchsorted(ranks, side="right") - 1)[places]
            room.add(lighten(batch).append_column(RANK, pa.array(ranks[places])), lots)
            for table in map(self._in_order, room.complete()):
                pa.default_memory_pool().release_unused()  # or NumPy's memory comes on top of it
                yield table

    def _in_order(self, table: pa.Table) -> pa.Table:
        name = self._roles.one("step") or self._roles.one("time")
        ranks = table[RANK].to_numpy()
        keys = [ranks]
        if name is not None:
            if pc.any(table[name].is_null(nan_is_null=True)).as_py():
                raise ValueError(f"column {name} is empty on some rows, so they have no place")
            if self._teller is _Named:
                keys.insert(0, _sortable(table[name]))
        in_order = ranks[1:] > ranks[:-1]
        in_order |= (ranks[1:] == ranks[:-1]) & (keys[0][1:] >= keys[0][:-1])
        return table if in_order.all() else table.take(np.lexsort(keys))


def _sortable(column: pa.ChunkedArray) -> Array:
    values: Array = column.to_numpy()
    is_text = column.type == pa.large_string()
    return np.array([natural(text)[0] for text in values]) if is_text else values


def _merged(tallies: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    keys, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)


class _WaitingRoom:
    """Collects each lot's rows, in the order in which they came."""

    def __init__(self, sizes: Array, spill: IO[bytes]) -> None:
        self._missing, self._spill, self._next = sizes, spill, 0
        self._held: defaultdict[int, list[pa.RecordBatch]] = defaultdict(list)
        self._spilled: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        # A piece keeps its whole batch alive: until which lot, and how many bytes that is.
        self._loads: list[tuple[int, int]] = []

    def add(self, batch: pa.RecordBatch, lots: Array) -> None:
        self._loads = [load for load in self._loads if load[0] >= self._next]
        if sum(size for _, size in self._loads) > HELD_BYTES:
            self._put_away()
        if (lots[1:] < lots[:-1]).any():
            order = stable_order(lots)
            batch, lots = batch.take(order), lots[order]
        for start, stop in pairwise([*run_starts(lots).tolist(), len(lots)]):
            self._held[int(lots[start])].append(batch[start:stop])
            self._missing[lots[start]] -= stop - start
        self._schema = batch.schema
        self._loads.append((int(lots[-1]), batch.nbytes))

    def _put_away(self) -> None:
        for lot, pieces in self._held.items():
            (joined,) = pa.Table.from_batches(pieces).combine_chunks().to_batches()
            data = joined.serialize()
            self._spilled[lot].append((self._spill.tell(), self._spill.write(data)))
        self._spill.flush()
        self._held.clear()
        self._loads.clear()

    def complete(self) -> Iterator[pa.Table]:
        while self._next < len(self._missing) and not self._missing[self._next]:
            spans = self._spilled.pop(self._next, ())
            data = (os.pread(self._spill.fileno(), size, offset) for offset, size in spans)
            pieces = [pa.ipc.read_record_batch(pa.py_buffer(own), self._schema) for own in data]
            pieces += self._held.pop(self._next, ())
            self._next += 1
            yield pa.Table.from_batches(pieces)
