"""Columns: the flat, named form that every tree takes between the env and the batch."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from recorder.core.compression import compress, decompress_into, is_worth_compressing
from recorder.core.errors import MALFORMED, DamageError
from recorder.core.limits import parse_dtype
from recorder.core.values import NUMERIC_KINDS, Array, from_json, object_array, to_json

_EXACT_IN_FLOAT64 = 2**53


class Spec(NamedTuple):
    """What one row of a column is. Rows that are not plain arrays are held as byte strings."""

    encoding: Literal["plain", "zstd", "text", "json"]
    dtype: np.dtype[Any] = np.dtype(object)
    shape: tuple[int, ...] = ()

    @property
    def is_array(self) -> bool:
        return self.encoding in ("plain", "zstd")

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def to_json(self) -> list[Any]:
        if self.is_array:
            return [self.encoding, self.dtype.str, list(self.shape)]
        return [self.encoding]

    @staticmethod
    def from_json(document: list[Any]) -> "Spec":
        match document:
            case ["text" | "json" as encoding]:
                return Spec(encoding)
            case ["plain" | "zstd" as encoding, dtype, shape]:
                spec = Spec(encoding, parse_dtype(dtype, NUMERIC_KINDS), tuple(map(int, shape)))
                if min(shape, default=0) >= 0 and (encoding == "plain" or all(spec.shape)):
                    return spec
        raise ValueError(f"unknown kind of column {document!r:.80}")


TEXT = Spec("text")
JSON = Spec("json")


class Column(NamedTuple):
    """The rows of one leaf.

    `values` is an (n, ...) array for a plain spec and a list of n byte strings otherwise. On its
    way to the journal a plain column may hold just the array's bytes, and a stored column may hold
    a stand-in that reads rows when it is indexed. With `present`, a bool array over all rows,
    `values` has the n rows that are present and no others.
    """

    spec: Spec
    values: Any
    present: Array | None = None


type Columns = dict[str, Column]

# Makes a Column of a 3-tuple in a third of the constructor's time, for code that runs per episode.
new_column: Callable[[tuple[Spec, Any, Array | None]], Column] = partial(tuple.__new__, Column)


@lru_cache(maxsize=4096)
def array_spec(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Spec:
    large = is_worth_compressing(dtype, dtype.itemsize * math.prod(shape))
    return Spec("zstd" if large else "plain", dtype, shape)


def array_column(array: Array, present: Array | None = None, *, copy: bool = False) -> Column:
    """A column of the (n, ...) `array`, which it keeps unless `copy` is set."""
    spec = array_spec(array.dtype, array.shape[1:])
    if spec.encoding == "zstd":
        return Column(spec, [compress(row) for row in array], present)
    return new_column((spec, array.copy() if copy else np.ascontiguousarray(array), present))


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(spec: Spec, values: Any) -> Array:
    """(n, ...) numbers, or (n,) objects for text and JSON."""
    if spec.encoding == "plain":
        if type(values) is bytes:
            return np.frombuffer(values, spec.dtype).reshape(-1, *spec.shape)
        return values  # type: ignore[no-any-return]
    try:
        if spec.encoding == "text":
            return object_array(value.decode(errors="surrogatepass") for value in values)
        if spec.encoding == "json":
            return object_array(map(from_json, values))
    except MALFORMED as error:
        raise DamageError(f"a stored value cannot be decoded: {error!r:.120}") from error
    rows = np.empty((len(values), *spec.shape), spec.dtype)
    decompress_into(values, rows, range(len(values)))
    return rows


def blank(spec: Spec, rows: int) -> Array:
    """Decoded rows that stand for padding and absence: zeros, empty text or None."""
    if spec.is_array:
        return np.zeros((rows, *spec.shape), spec.dtype)
    return np.full(rows, "" if spec == TEXT else None, object)


def take(values: Any, rows: Array) -> Any:
    return [values[row] for row in rows.tolist()] if isinstance(values, list) else values[rows]


def common_spec(columns: Sequence[Column]) -> Spec:
    """The narrowest spec that holds every column's values exactly. JSON holds anything."""
    specs = {column.spec for column in columns}
    if len(specs) == 1:
        return specs.pop()
    if not all(spec.is_array for spec in specs) or len({spec.shape for spec in specs}) > 1:
        return JSON
    dtype = np.result_type(*(spec.dtype for spec in specs))
    if dtype.kind in "fc":
        if any(_has_huge_integers(column) for column in columns):
            return JSON
        if all(spec.dtype.kind in "biu" for spec in specs):  # NumPy's int64 with uint64 is a float
            dtype = np.dtype(np.int64)
    return array_spec(dtype, specs.pop().shape)


def _has_huge_integers(column: Column) -> bool:
    if column.spec.dtype.kind not in "iu" or column.spec.dtype.itemsize < 8:
        return False
    array = decode(column.spec, column.values[:])
    return max(int(array.max(initial=0)), -int(array.min(initial=0))) > _EXACT_IN_FLOAT64


def convert(spec: Spec, values: Any, target: Spec) -> Any:
    """`values` under a spec that `common_spec` chose for them."""
    if spec == target:
        return values
    rows = decode(spec, values)
    if target == JSON:
        return [to_json(row) for row in rows]
    rows = rows.astype(target.dtype)
    return rows if target.encoding == "plain" else [compress(row) for row in rows]


def join_values(spec: Spec, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if spec.encoding == "plain" else list(chain.from_iterable(parts))


def concatenate(columns: Sequence[Column]) -> Column:
    """The present rows of every column, in one spec."""
    spec = common_spec(columns)
    parts = [convert(column.spec, column.values[:], spec) for column in columns]
    return Column(spec, join_values(spec, parts))


def interleave(columns: Sequence[Column]) -> Column:
    """One column from several that have different rows, in a spec that holds them all."""
    masks = [column.present for column in columns if column.present is not None]
    joined = concatenate(columns)
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]), kind="stable")
    present = np.logical_or.reduce(masks)
    return Column(joined.spec, take(joined.values, order), None if present.all() else present)


def fit(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` as `dtype` if that loses nothing, and otherwise in a dtype that holds both."""
    if array.dtype == dtype or array.dtype.kind == "c":
        return array
    for candidate in (dtype, np.promote_types(dtype, array.dtype)):
        if candidate == array.dtype:
            break
        with np.errstate(all="ignore"):
            cast = array.astype(candidate)
            # A way back alone would miss wrap-around, and a comparison alone would round.
            same = (cast == array) & (cast.real.astype(array.dtype) == array)
        if same.all() or (same | ((cast != cast) & (array != array))).all():
            return cast
    return array
