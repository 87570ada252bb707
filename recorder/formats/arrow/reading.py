"""From Parquet rows, whose roles are known, to episodes in a sink."""

import math
import tempfile
from collections.abc import Callable, Mapping
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from gymnasium.spaces import Discrete

from recorder.core.spaces import Space
from recorder.formats.arrow.building import Builder
from recorder.formats.arrow.columns import ColumnReader
from recorder.formats.arrow.cuts import Cutter
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.frames import Counter, Depot
from recorder.formats.arrow.ordering import Ordering
from recorder.formats.arrow.roles import Roles
from recorder.formats.arrow.source import Source
from recorder.formats.job import Job
from recorder.formats.sink import Sink

# Frames are fetched a few at a time, so a lot can have more of them than memory would hold.
_FRAME_DISCOUNT = 8
# Less than the sink would hold by itself, since Arrow needs its share of the memory.
_WAITING_BYTES = 3 << 23


def read_rows(
    source: Source,
    roles: Roles,
    ordering: Ordering,
    description: Description,
    sink: Sink,
    job: Job,
    is_log: bool = True,
    counters: Mapping[str, Counter] = {},
    complete: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> None:
    """`complete` adds columns to each lot, and `counters` has those of them that hold tickets."""
    # Beside the dataset, because the system's temporary folder may well be in memory.
    with tempfile.TemporaryFile(dir=sink.root) as spill:
        depots = _depots(source, roles, spill)
        counters = {**counters, **{name: depot.counter for name, depot in depots.items()}}

        def lighten(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            tickets = {name: depot.deposit(batch[name]) for name, depot in depots.items()}
            return pa.RecordBatch.from_pydict(columns | tickets)

        reader = ColumnReader(description.origins, counters)
        cutter = Cutter(roles, reader, is_log)
        choices = None if description.spaces else _choices(source, roles)
        builder = Builder(roles, reader, description, choices, sink, job)
        keys = [*roles.columns["env"], *roles.columns["episode"]]
        names = list(dict.fromkeys([*source.types, *keys]))
        size = sum(own.dtype.itemsize * math.prod(own.shape) for own in counters.values())
        done = waiting = 0
        for table in ordering.lots(names, lighten, size // _FRAME_DISCOUNT, spill):
            builder.add(cutter.cut(complete(table)))
            if (waiting := waiting + table.nbytes) >= _WAITING_BYTES:
                waiting = 0
                sink.finish()
            job.progress(done := done + len(table), source.rows)
        cutter.report(job)
        builder.report()


def _choices(source: Source, roles: Roles) -> Space | None:
    """One integer a step is a choice among actions. Trainers need to know how many there are."""
    name = roles.leaves.get("actions")
    if not isinstance(name, str) or not pa.types.is_integer(source.types.get(name, pa.null())):
        return None
    extremes = (pc.min_max(batch[name]).as_py().values() for batch in source.batches([name]))
    found = [value for pair in extremes for value in pair if value is not None]
    return Discrete(max(found) + 1) if found and min(found) >= 0 and max(found) < 2**31 else None


def _depots(source: Source, roles: Roles, file: IO[bytes]) -> dict[str, Depot]:
    depots = {}
    for leaf, name in roles.leaves.items():
        if isinstance(name, list) or name not in source.types:
            continue
        if depot := Depot.for_column(name, source.sample[name], file):
            depots[name] = depots[str(roles.successors.get(leaf, name))] = depot
    return depots
