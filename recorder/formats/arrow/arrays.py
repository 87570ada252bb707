"""Arrow arrays to NumPy rows, and back."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recorder.core.values import Array, object_array
from recorder.formats.transitions import Cells


def to_arrow(cells: Cells) -> pa.Array:
    """Numbers as one level of lists an axis, and objects as text. Absent rows are null."""
    values, present = cells
    absent = None if present is None else ~present
    if values.dtype == object:
        return pa.array(values, pa.string(), mask=absent)
    if values.ndim == 1:
        return pa.array(values, mask=absent)
    kept = values if present is None else values[present]
    array = pa.array(kept.reshape(-1))
    for axis in range(values.ndim - 1, 1, -1):
        offsets = np.arange(math.prod(kept.shape[:axis]) + 1, dtype=np.int32) * kept.shape[axis]
        array = pa.ListArray.from_arrays(offsets, array)
    offsets = np.append(0, np.cumsum(cells.mask) * values.shape[1]).astype(np.int32)
    mask = None if absent is None else pa.array(absent)
    return pa.ListArray.from_arrays(offsets, array, mask=mask)


def plain_columns(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """A column in the one type that stands for its kind, and a struct as `name/field` columns."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        values, present = to_cells(array.storage)
        axes = (0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape))))
        yield name, to_arrow(Cells(values.reshape(-1, *kind.shape).transpose(axes), present))
    elif isinstance(kind, pa.BaseExtensionType):
        is_uuid = kind.extension_name == "arrow.uuid"
        as_text = is_uuid and [own and str(own) for own in array.to_pylist()]
        yield from plain_columns(name, pa.array(as_text, pa.string()) if is_uuid else array.storage)
    elif pa.types.is_struct(kind):
        fields = dict(zip((field.name for field in kind), array.flatten(), strict=True))
        if fields.keys() == {"bytes", "path"}:  # how Hugging Face keeps a picture
            if fields["bytes"].null_count > array.null_count:
                raise ValueError(f"column {name} points to other files. Embed their bytes in it")
            yield name, fields["bytes"].cast(pa.large_binary())
        else:
            for key, field in fields.items():
                yield from plain_columns(f"{name}/{key}", field)
    else:
        yield name, array.cast(_plain_type(kind))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.MapType):
        return kind
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_plain_type(kind.value_type))
    if pa.types.is_decimal(kind):
        return pa.int64() if kind.scale == 0 else pa.float64()
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return kind


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def to_cells(column: pa.Array | pa.ChunkedArray) -> Cells:
    """Lists of one shape become (n, ...) numbers, and whatever else is no number (n,) objects."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_duration(array.type):
        array = array.cast(pa.int64())
    elif pa.types.is_temporal(array.type):
        array = array.cast(pa.string())
    if not array.null_count:
        return Cells(_values(array))
    present = array.is_valid().to_numpy(zero_copy_only=False)
    kept = _values(array.drop_null())
    values = np.zeros((len(array), *kept.shape[1:]), kept.dtype)
    values[present] = kept
    return Cells(values, present)


def _values(array: pa.Array) -> Array:
    if (numbers := _numbers(array)) is not None:
        return numbers
    if array.type == pa.large_string():
        text = array.dictionary_encode()  # so that a sentence on every row is made once
        return object_array(text.dictionary.to_pylist())[text.indices.to_numpy()]  # type: ignore[no-any-return]
    rows = array.to_pylist()
    return object_array(map(dict, rows) if isinstance(array.type, pa.MapType) else rows)


def _numbers(array: pa.Array) -> Array | None:
    shape = [len(array)]
    while isinstance(array.type, pa.ListType | pa.FixedSizeListType):
        sizes = pc.min_max(pc.list_value_length(array)).as_py()
        if array.null_count or sizes["min"] != sizes["max"]:
            return None
        shape.append(sizes["max"] or 0)
        array = array.flatten()
    # pandas writes NaN as null, and Arrow gives it back as NaN.
    if not is_number(array.type) or (array.null_count and not pa.types.is_floating(array.type)):
        return None
    return array.to_numpy(zero_copy_only=False).reshape(shape)  # type: ignore[no-any-return]


def to_flags(table: Any, name: str | None) -> Array:
    """(n,) bool from a column of bools, zeros and ones, or their text. Null is false."""
    if name is None:
        return np.zeros(len(table), bool)
    column = table[name]
    values, present = to_cells(
        column.cast(pa.bool_()) if column.type == pa.large_string() else column
    )
    if present is not None and not present.any():
        return present
    if values.size != len(table) or ((values != 0) & (values != 1)).any():
        raise ValueError(f"column {name} must hold one flag a row: true and false, or 0 and 1")
    return values.reshape(-1).astype(bool)
