"""Single values: turning them into arrays, and into JSON where they have no array form."""

import base64
import json
import math
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.core.errors import ContractError
from recorder.core.limits import MAX_DEPTH, check_array, parse_dtype

type Array = NDArray[Any]
type Tree = Any

NUMERIC_KINDS = "biufc"
NUMBER_TYPES = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")})
_KINDS_WITH_BYTES = NUMERIC_KINDS + "SUmM"
_SEQUENCES = list, tuple, deque
_NUMBERS_AND_SEQUENCES = int, float, complex, *_SEQUENCES


def to_numpy(value: Any) -> Array:
    """View a number, list or NumPy, torch or JAX array as a NumPy array, copying only if needed.

    Floats that NumPy lacks, such as bfloat16, become float32, which holds them exactly.
    """
    if type(value) is not np.ndarray:
        if hasattr(value, "detach"):
            if value.dtype.itemsize < 4 and str(value.dtype).startswith(_TORCH_ONLY_FLOATS):
                value = value.float()
            value = value.numpy(force=True)
        try:
            value = np.asarray(value)
        except (RuntimeError, TypeError):
            if not isinstance(value, _SEQUENCES):
                raise
            value = np.asarray([to_numpy(item) for item in value])  # tensors that NumPy cannot read
    dtype = value.dtype
    if dtype.isbuiltin == 2:  # registered by another library
        value = value.astype(np.float32)
    elif not dtype.isnative:
        value = value.astype(dtype.newbyteorder("="))
    return value  # type: ignore[no-any-return]


_TORCH_ONLY_FLOATS = ("torch.bfloat", "torch.float8")


def numeric_array(value: Any) -> Array | None:
    """`to_numpy(value)` if that gives numbers, otherwise None."""
    if not isinstance(value, _NUMBERS_AND_SEQUENCES) and not is_array(value):
        return None
    try:
        array = to_numpy(value)
    except (ValueError, TypeError):  # ragged lists, random keys
        return None
    return array if array.dtype.kind in NUMERIC_KINDS else None


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "dtype") and not isinstance(value, type)


def count_rows(batch: Any) -> int | None:
    """The length of a list or of an array's first axis. None for a single value."""
    if isinstance(batch, str) or not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0:
        return None
    return len(batch)


def read_only(array: Array) -> Array:
    """Lock an array that nobody else holds. The view that comes back cannot be unlocked."""
    array.flags.writeable = False
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False
    return array.view()


def object_array(items: Iterable[Any]) -> Array:
    """(n,) objects, even where NumPy would stack the items into more axes."""
    return np.fromiter(items, object)


def to_json(value: Any, strict_name: str | None = None) -> bytes:
    """Strict JSON, with `$` tags for what JSON lacks. A live object becomes its repr.

    With `strict_name`, a live object is refused instead, under that name.
    """
    return json.dumps(tagged(value, strict_name), separators=(",", ":")).encode()


def from_json(text: bytes | str) -> Any:
    return json.loads(text, object_hook=_untag)


def _is_graph(value: Any) -> bool:
    spaces = sys.modules.get("gymnasium.spaces")
    return spaces is not None and isinstance(value, spaces.GraphInstance)


def untagged(document: Any) -> Any:
    """The inverse of `tagged`."""
    return from_json(json.dumps(document))


def tagged(value: Any, strict_name: str | None = None, parents: tuple[int, ...] = ()) -> Any:
    """`value` as the plain lists, dicts and scalars that `to_json` writes."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$float": str(float(value))}
    if isinstance(value, bytes | bytearray):
        return {"$bytes": base64.b64encode(value).decode()}
    if id(value) not in parents and len(parents) < MAX_DEPTH:
        parents += (id(value),)
        if isinstance(value, Mapping):
            items = [(key, tagged(item, strict_name, parents)) for key, item in value.items()]
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return dict(items)
            return {"$dict": [[tagged(key, strict_name, parents), item] for key, item in items]}
        if isinstance(value, list | tuple | deque | set | frozenset):
            members = [tagged(item, strict_name, parents) for item in value]
            if isinstance(value, tuple):
                return {"$graph" if _is_graph(value) else "$tuple": members}
            return members if isinstance(value, list | deque) else {"$set": members}
        if isinstance(value, np.bool_ | np.int64):
            return value.item()
        if isinstance(value, np.generic) and value.dtype.char in "bhiBHILQef":
            return {"$scalar": [value.dtype.str, tagged(value.item())]}
        if has_masked_items(value):
            return tagged(value.tolist(), strict_name, parents)
        if (array := _any_array(value)) is not None:
            if array.dtype.kind in "OVT":  # their bytes are pointers, or need more than a dtype
                return tagged(array.tolist(), strict_name, parents)
            check_array("An array", array.dtype, array.shape)
            data = base64.b64encode(array.tobytes()).decode()
            return {"$array": [array.dtype.str, list(array.shape), data]}
    if strict_name is not None:
        raise ContractError(
            f"{strict_name} holds a {type(value).__name__}, which has no array, text or JSON "
            "form. Convert it in a wrapper beneath the recorder."
        )
    try:
        return repr(value)
    except Exception:  # a half-built or closed object
        return object.__repr__(value)


def has_masked_items(value: Any) -> bool:
    """Such an array is kept as a list with None in their places."""
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def _any_array(value: Any) -> Array | None:
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else numeric_array(value)


def _untag(document: dict[str, Any]) -> Any:
    if len(document) != 1:
        return document
    match next(iter(document.items())):
        case "$array", [dtype, shape, data]:
            dtype = parse_dtype(dtype, _KINDS_WITH_BYTES)
            check_array("An array", dtype, shape)
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
        case "$scalar", [dtype, number]:
            return parse_dtype(dtype, NUMERIC_KINDS).type(number)
        case "$tuple", members:
            return tuple(members)
        case "$graph", members:
            from gymnasium.spaces import GraphInstance  # not at the top, since it is slow to import

            return GraphInstance(*members)
        case "$set", members:
            return frozenset(members)
        case "$dict", items:
            return dict(items)
        case "$float", text:
            return float(text)
        case "$bytes", data:
            return base64.b64decode(data)
    return document
