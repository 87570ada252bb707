"""The episodes of Minari's Arrow and Parquet storage: a folder each, with a table of T+1 rows."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.extras import require
from recorder.core.values import Array, object_array
from recorder.formats.faults import blaming, inside
from recorder.formats.job import Job
from recorder.formats.minari.layout import FLAGS, METADATA_FILE, Stored

_PADDED = ("actions", "rewards", *FLAGS)


class ArrowStorage:
    """`numbers` lists the episodes, and `strangers` whatever else the folder holds."""

    def __init__(self, root: Path, folder: Path, kind: str, job: Job) -> None:
        self._root, self._folder, self._kind, self._job = root, folder, kind, job
        self._arrow = require("pyarrow", "parquet")
        self._parquet = require("pyarrow.parquet", "parquet")
        names = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
        self.numbers = [int(name) for name in names if name.isdecimal()]
        self.strangers = [name for name in names if not name.isdecimal() and name != METADATA_FILE]

    def place(self, number: int) -> str:
        return str(self._folder / str(number))

    def episode(self, number: int) -> Stored:
        folder = self._folder / str(number)
        table, attributes = self._table(folder), self._attributes(folder)
        steps = attributes.get("total_steps", len(table) - 1)
        if len(table) - steps not in (0, 1):
            raise ValueError(f"it has {len(table)} rows, but {METADATA_FILE} says {steps} steps")
        leaves: dict[str, Any] = {}
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.name != "episode_id":
                own = column[:steps] if field.name in _PADDED else column
                self._collect(field.name, field, own, leaves)
        return Stored(leaves, attributes)

    def _table(self, folder: Path) -> Any:
        parts = sorted(folder.glob(f"part-*.{self._kind}"), key=lambda p: (len(p.name), p.name))
        if not parts:
            raise ValueError(f"part-0.{self._kind} is missing")
        tables = []
        for part in parts:
            with blaming(part), self._arrow.OSFile(str(inside(self._root, part))) as file:
                if self._kind == "arrow":
                    tables.append(self._arrow.ipc.open_file(file).read_all())
                else:
                    tables.append(self._parquet.ParquetFile(file).read(use_threads=False))
                tables[-1].validate(full=True)  # or its offsets could point anywhere in memory
        return self._arrow.concat_tables(tables)

    def _attributes(self, folder: Path) -> dict[str, Any]:
        if not (folder / METADATA_FILE).exists():
            self._job.note(f"{folder / METADATA_FILE} is missing, with any seed and options.")
            return {}
        try:
            return dict(json.loads(inside(self._root, folder / METADATA_FILE).read_bytes()))
        except json.JSONDecodeError as error:
            raise ValueError(f"{METADATA_FILE} is not JSON: {error}") from None

    def _collect(self, path: str, field: Any, column: Any, leaves: dict[str, Any]) -> None:
        if not self._arrow.types.is_struct(field.type):
            values = self._values(column)
            shape = _declared_shape(field, math.prod(values.shape[1:]))
            leaves[path] = values if shape is None else values.reshape(len(values), *shape)
            return
        is_tuple = [part.name for part in field.type] == list(map(str, range(len(field.type))))
        for part, values in zip(field.type, column.flatten(), strict=True):
            key = f"_index_{part.name}" if is_tuple else part.name
            self._collect(f"{path}/{key}", part, values, leaves)

    def _values(self, column: Any) -> Array:
        types, kind, shape = self._arrow.types, column.type, [len(column)]
        chunks = column.chunks
        while types.is_fixed_size_list(kind) and not any(chunk.null_count for chunk in chunks):
            shape.append(kind.list_size)
            kind, chunks = kind.value_type, [chunk.flatten() for chunk in chunks]
        is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
        if not is_number or not chunks or any(chunk.null_count for chunk in chunks):
            return object_array(column.to_pylist())
        parts = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
        values: Array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values.reshape(shape)


def _declared_shape(field: Any, size: int) -> tuple[int, ...] | None:
    """The shape of an info's rows: "2,3" as text, or in older versions a byte for each axis."""
    declared = (field.metadata or {}).get(b"shape")
    if declared is None:
        return None
    parts = declared.split(b",")
    if all(map(bytes.isdigit, parts)) and math.prod(map(int, parts)) == size:
        return tuple(map(int, parts))
    return tuple(declared)
