"""Parquet files as one stream of batches that have the same plain columns."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from recorder.formats.arrow.arrays import plain_columns
from recorder.formats.faults import blaming

FILE = "file"
"""A column that no file needs to have: the name of the file that a row is in."""

_BATCH_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16
_SAMPLE_ROWS = 4
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def natural(text: str) -> tuple[str, str]:
    """A sort key under which "run2" comes before "run10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), text), text


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Errors in the block are put down to the file."""
    with blaming(path), pa.OSFile(str(path)) as file:
        try:
            # Unbuffered, a row group is read whole, and it may be as large as the file.
            options = {"buffer_size": 1 << 16, "pre_buffer": False}
            opened = pq.ParquetFile(file, page_checksum_verification=True, **options)
        except pa.ArrowInvalid as error:
            raise ValueError(
                "it is cut short, is still being written, or is not Parquet"
            ) from error
        yield opened


class Source:
    """The rows of `files`, in order. Folders named `key=value` below `root` give columns too.

    Attributes:
        types: Every column's type. A column that a file lacks is null there.
        sample: The first few rows.
        metadata: The schema metadata of each file.
    """

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root, self.rows = root, 0
        self.metadata: list[dict[bytes, bytes]] = []
        self._batch_rows: dict[Path, int] = {}
        self._parents: dict[str, set[str]] = {}
        self._partitions = _partitions(root, files)
        self.types: dict[str, pa.DataType] = {}
        first = None
        for path in files:
            with open_parquet(path) as file:
                if file.metadata.num_rows:
                    sample = self._survey(path, file)
                    first = first or (path, sample, min(file.metadata.num_rows, _SAMPLE_ROWS))
        if first is None:
            raise ValueError("it has no rows")
        self.files = list(self._batch_rows)
        self.sample = self._batch(*first, self.types)

    def _survey(self, path: Path, file: pq.ParquetFile) -> dict[str, pa.Array]:
        head = next(file.iter_batches(_SAMPLE_ROWS, use_threads=False))
        sample = dict(self._partitions[path])
        for parent, array in zip(head.schema.names, head.columns, strict=True):
            if head.schema.names.count(parent) > 1:
                raise ValueError(f"it has two columns named {parent}")
            for name, plain in plain_columns(parent, array):
                self._parents.setdefault(name, set()).add(parent)
                sample[name] = plain
        for name, array in sample.items():
            self.types[name] = _common_type(name, self.types.get(name, array.type), array.type)
        about = file.metadata
        stored = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        # On its way in, each number in a list has its levels beside it, whatever its own width.
        values = sum(about.row_group(0).column(n).num_values for n in range(about.num_columns))
        row_bytes = max(
            head.nbytes // len(head),
            stored // about.num_rows,
            4 * values // max(about.row_group(0).num_rows, 1),
        )
        self._batch_rows[path] = min(_BATCH_BYTES // max(row_bytes, 1) + 1, _BATCH_ROWS)
        self.rows += about.num_rows
        self.metadata.append(file.schema_arrow.metadata or {})
        return sample

    def batches(
        self, names: Collection[str], files: Sequence[Path] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Batches of every column, or of a few small ones."""
        for path in files or self.files:
            with open_parquet(path) as file:
                parents = {parent for name in names for parent in self._parents.get(name, ())}
                wanted = [name for name in file.schema_arrow.names if name in parents]
                size = self._batch_rows[path] if self.types.keys() <= {*names} else _BATCH_ROWS
                for batch in file.iter_batches(size, columns=wanted):
                    columns = dict(self._partitions[path])
                    for parent in wanted:
                        columns.update(plain_columns(parent, batch[parent]))
                    yield self._batch(path, columns, len(batch), names)

    def first_row(self, path: Path, names: Collection[str]) -> str:
        """As text, to be compared."""
        return str(next(self.batches(sorted(names), [path]))[:1].to_pydict())

    def _batch(
        self, path: Path, columns: dict[str, pa.Array], rows: int, names: Collection[str]
    ) -> pa.RecordBatch:
        def column(name: str) -> pa.Array:
            if name not in self.types:  # FILE
                file = os.path.relpath(path, self._root) if path != self._root else path.name
                return pa.repeat(pa.scalar(file, pa.large_string()), rows)
            if name not in columns:
                return pa.nulls(rows, self.types[name])
            found = columns[name].cast(self.types[name])
            is_partition = columns[name] is self._partitions[path].get(name)
            return pa.repeat(found[0], rows) if is_partition else found

        return pa.RecordBatch.from_pydict({name: column(name) for name in names})


def _common_type(name: str, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    schemas = [pa.schema([(name, kind)]) for kind in (one, other)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ValueError(f"column {name} is {other} here, but {one} in the files before") from error


def _partitions(root: Path, files: Sequence[Path]) -> dict[Path, dict[str, pa.Array]]:
    """For each file, the values that its folders' names give, as arrays of one row."""
    found = {
        path: dict(unquote(p).split("=", 1) for p in path.relative_to(root).parts[:-1] if "=" in p)
        for path in files
    }
    given = [pair for pairs in found.values() for pair in pairs.items() if pair[1] != _NO_PARTITION]
    text_keys = {key for key, value in given if not re.fullmatch(r"0|-?[1-9]\d{0,17}", value)}

    def array(key: str, value: str) -> pa.Array:
        text = pa.array([None if value == _NO_PARTITION else value], pa.large_string())
        return text if key in text_keys else text.cast(pa.int64())

    return {path: {k: array(k, v) for k, v in pairs.items()} for path, pairs in found.items()}
