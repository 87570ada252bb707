"""Infos and extras: trees with no space, whose keys, types and shapes may change at any step."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from recorder.core.columns import (
    JSON,
    TEXT,
    Column,
    Columns,
    array_column,
    blank,
    concatenate,
    decode,
    encode_text,
    take,
)
from recorder.core.errors import ContractError
from recorder.core.indexing import groups
from recorder.core.limits import AXES, MAX_DEPTH, NESTING
from recorder.core.names import Branch, Position, build, child, outline, path_of
from recorder.core.values import (
    NUMBER_TYPES,
    Array,
    Tree,
    count_rows,
    has_masked_items,
    is_array,
    numeric_array,
    object_array,
    read_only,
    to_json,
)

# A private copy of a tree. Its leaves are numbers, text, arrays, or JSON as bytes.
type Frozen = dict[Any, Any]


class AlreadyFrozen(dict[Any, Any]):
    """Marks a tree that had to be copied early, so that `freeze` lets it pass."""


_IMMUTABLE = NUMBER_TYPES | {str}
_all_immutable = _IMMUTABLE.issuperset


def freeze(tree: Any, root: str, parents: tuple[int, ...] = ()) -> Frozen:
    """Copy one step's infos or extras. A tuple is a branch in extras, and a value in infos."""
    if type(tree) is dict:
        if _all_immutable(map(type, tree.values())):
            return tree.copy()
    elif type(tree) is AlreadyFrozen:
        return tree
    elif not is_mapping(tree):
        raise ContractError(f"{root} must be a dict, not {type(tree).__name__}.")
    parents += (id(tree),)
    frozen = {}
    for key, value in tree.items():
        kind = type(value)
        if kind in _IMMUTABLE:
            frozen[key] = value
        elif kind is np.ndarray:
            frozen[key] = freeze_value(value)
        else:
            branch = _as_branch(value, root)
            if branch is None or id(value) in parents or len(parents) >= MAX_DEPTH:
                frozen[key] = freeze_value(value)
            else:
                frozen[key] = freeze(branch, root, parents)
    return frozen


def is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping)  # TensorDict is one too


def _as_branch(value: Any, root: str) -> Any:
    if is_mapping(value):
        return value if len(value.keys()) else None
    if root == "extras" and isinstance(value, tuple) and value:
        return {Position(number): item for number, item in enumerate(value)}
    return None


def freeze_value(value: Any, strict_name: str | None = None) -> Any:
    """Copy one leaf. With `strict_name` a live object is refused, not replaced by its repr."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    array = numeric_array(value)
    if array is not None and (
        array is value or (not has_masked_items(value) if is_array(value) else _is_exact(array))
    ):
        return array.copy()
    return to_json(value, strict_name)


def _is_exact(array: Array) -> bool:
    """Whether NumPy can be trusted to have kept the numbers that it stacked into `array`."""
    if array.dtype != np.float64:  # the only dtype that it rounds integers into
        return array.size > 0
    huge = np.abs(array) >= 2.0**53
    return array.size > 0 and (not huge.any() or bool(np.isinf(array[huge]).all()))


def stack_values(values: Sequence[Any], present: Array | None = None) -> Column:
    """One column of frozen leaves, in the narrowest spec that holds them all."""
    kinds = set(map(type, values))
    if len(kinds) == 1:
        (kind,) = kinds
        if kind is str:
            return Column(TEXT, [encode_text(value) for value in values], present)
        if kind is bytes:
            return Column(JSON, list(values), present)
        if kind is not int and kind is not np.ndarray:
            return array_column(np.array(values, kind), present)
    if kinds <= NUMBER_TYPES:
        array = np.array(values)
        if array.dtype.kind != "O" and _is_exact(array):
            return array_column(array, present)
        return Column(JSON, [to_json(value) for value in values], present)
    # Stack like with like, then let `concatenate` find what holds them all.
    forms: dict[Any, int] = {}
    labels = np.array([forms.setdefault(_form(value), len(forms)) for value in values])
    if len(forms) == 1:
        if np.ndim(values[0]) > AXES.most:
            return Column(JSON, [to_json(value) for value in values], present)
        return array_column(np.array(values), present)
    rows = np.arange(len(values))
    places = [rows[where] for _, where in groups(labels)]
    column = concatenate([stack_values(take(list(values), where)) for where in places])
    return Column(column.spec, take(column.values, np.argsort(np.concatenate(places))), present)


def _form(value: Any) -> Any:
    return (value.dtype, value.shape) if type(value) is np.ndarray else type(value)


def stack(name: str, rows: Sequence[Frozen], present: Array | None = None) -> Columns:
    """Columns of frozen trees. `present` says where the rows stand among all rows."""
    columns: Columns = {}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        values = [row[key] for row in rows if key in row]
        has_key = present
        if len(values) < len(rows):
            has_key = _narrow(present, [key in row for row in rows])
        columns.update(stack_any(child(name, key), values, has_key))
    return columns


def stack_any(name: str, values: Sequence[Any], present: Array | None) -> Columns:
    """Columns of frozen values, each a leaf or a tree."""
    if dict not in map(type, values):
        return {name: stack_values(values, present)}
    is_tree = [type(value) is dict for value in values]
    if all(is_tree):
        return stack(name, values, present)
    trees = [value for value in values if type(value) is dict]
    leaves = [value for value in values if type(value) is not dict]
    leaf_column = stack_values(leaves, _narrow(present, [not flag for flag in is_tree]))
    return {name: leaf_column, **stack(name, trees, _narrow(present, is_tree))}


def _narrow(present: Array | None, kept: list[bool]) -> Array:
    mask = np.frombuffer(bytes(kept), bool)
    if present is None:
        return mask
    narrowed = np.zeros(len(present), bool)
    narrowed[present] = mask
    return narrowed


def from_batch(name: str, batch: Any, rows: int, present: Array | None = None) -> Columns:
    """Copy a batched tree, whose leaves have `rows` rows, into columns.

    Rows outside `present`, or masked in a masked array, are left out.
    """
    if present is not None and not present.any():
        return {}
    if is_mapping(batch) or isinstance(batch, tuple):
        NESTING.check(name.count("/") + 1, name)  # it may even hold itself
        items = (
            batch.items() if is_mapping(batch) else ((Position(n), v) for n, v in enumerate(batch))
        )
        columns: Columns = {}
        for key, value in items:
            columns.update(from_batch(child(name, key), value, rows, present))
        return columns
    if count_rows(batch) != rows:
        raise ContractError(f"{name} must have {rows} rows along its first axis.")
    if isinstance(batch, np.ma.MaskedArray):
        unmasked: Any = ~np.ma.getmaskarray(batch).reshape(rows, -1).any(axis=1)
        return from_batch(
            name, batch.data, rows, unmasked if present is None else present & unmasked
        )
    if present is not None and present.all():
        present = None
    array = None if isinstance(batch, list) else numeric_array(batch)
    if array is not None:
        kept = array if present is None else array[present]
        if kept.ndim - 1 > AXES.most:
            return {name: stack_values(list(kept), present)}
        return {name: array_column(kept, present, copy=present is None)}
    items = batch if present is None else take(list(batch), np.flatnonzero(present))
    root = path_of(name)[0]
    return stack_any(name, [freeze({0: item}, root)[0] for item in items], present)


def to_tree(columns: Columns, root: str) -> Tree:
    """The read-only tree under `root`. A leaf that is absent on some rows is a masked array."""
    leaves = {name: _decoded(column) for name, column in columns.items()}
    return build(outline(leaves).get(root, Branch()), leaves, lambda node: as_objects(node, leaves))


def _decoded(column: Column) -> Array:
    values = decode(column.spec, column.values)
    if column.present is None or len(values) == len(column.present):
        return read_only(values)
    filled = blank(column.spec, len(column.present))
    filled[column.present] = values
    return masked(filled, column.present)


def masked(values: Array, present: Array) -> Array:
    mask = np.empty(values.shape, bool)
    mask.T[...] = ~present
    return np.ma.MaskedArray(read_only(values), read_only(mask))


_ABSENT = object()


def as_objects(node: Branch, leaves: dict[str, Array]) -> Array:
    """One object a row, for a key that holds a dict on some rows and a value on others."""
    assert node.own is not None
    rows = [_row(node, leaves, row) for row in range(len(leaves[node.own]))]
    present = np.array([row is not _ABSENT for row in rows])
    values = object_array(None if row is _ABSENT else row for row in rows)
    return read_only(values) if present.all() else masked(values, present)


def _row(node: Branch | str, leaves: dict[str, Array], row: int) -> Any:
    if isinstance(node, str):
        leaf = leaves[node]
        absent = np.ma.isMaskedArray(leaf) and np.ma.getmaskarray(leaf)[row].any()
        return _ABSENT if absent else np.ma.getdata(leaf)[row]
    items = {key: _row(below, leaves, row) for key, below in node.items()}
    items = {key: item for key, item in items.items() if item is not _ABSENT}
    return items or (_ABSENT if node.own is None else _row(node.own, leaves, row))
