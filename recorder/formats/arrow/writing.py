"""Writing batches of rows into one Parquet file."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(
    path: Path, batches: Iterable[Mapping[str, pa.Array]], metadata: Mapping[str, str] | None = None
) -> None:
    """Each batch becomes a row group."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            table = pa.table(batch, metadata=metadata)
            if writer is None:
                # Dictionaries and statistics of floats and lists cost time, and gain nothing.
                simple = [field.name for field in table.schema if _is_simple(field.type)]
                options = {"use_dictionary": simple, "write_statistics": simple}
                file = stack.enter_context(pa.OSFile(str(path), "wb"))
                writer = pq.ParquetWriter(file, table.schema, compression="zstd", **options)
                stack.enter_context(writer)
            writer.write_table(table)


def _is_simple(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind == pa.string())
