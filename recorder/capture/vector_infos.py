"""The infos of Gymnasium's vector envs, in which key `_k` is the mask of key `k`."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from recorder.capture.autoreset import FINAL_OBSERVATION_KEYS
from recorder.core import freeform
from recorder.core.boundary import spread_rows
from recorder.core.codecs import Codec, Leaves
from recorder.core.columns import Column, Columns, interleave, take
from recorder.core.errors import ContractError
from recorder.core.names import child
from recorder.core.values import NUMBER_TYPES, Array, is_array, object_array


def info_columns(
    info: Any,
    size: int,
    rows: Array | None = None,
    skipped: Collection[str] = (),
    name: str = "infos",
) -> Columns:
    """Copy a batched info into columns of `size` rows, of which only `rows` count."""
    if isinstance(info, list | tuple | np.ndarray) and len(info) == size:  # a dict for each env
        chosen = info if rows is None else compress(info, rows.tolist())
        return _stack_dicts(name, [item or {} for item in chosen], rows, skipped)
    if not freeform.is_mapping(info):
        raise ContractError(f"{name} must be a dict, or a list of {size} dicts.")
    columns: Columns = {}
    for key, value in info.items():
        if key in skipped or _is_mask(info, key, size):
            continue
        present = rows
        if isinstance(key, str) and _is_mask(info, "_" + key, size):
            present = info["_" + key].copy() if rows is None else info["_" + key] & rows
        leaf_name = child(name, key)
        if freeform.is_mapping(value) and len(value.keys()):
            columns.update(info_columns(value, size, present, name=leaf_name))
        elif _has_rows(value, size):
            value = list(value) if isinstance(value, tuple) else value
            columns.update(freeform.from_batch(leaf_name, value, size, present))
        elif count := size if present is None else np.count_nonzero(present):
            spec, one, _ = freeform.stack_values([freeform.freeze_value(value)])
            columns[leaf_name] = Column(spec, take(one, np.zeros(count, np.intp)), present)
    return columns


def _stack_dicts(
    name: str, dicts: Sequence[Any], rows: Array | None, skipped: Collection[str]
) -> Columns:
    """A key at a time, so that plain numbers need no copy of each dict."""
    columns: Columns = {}
    for key in dict.fromkeys(chain.from_iterable(dicts)):
        if key in skipped:
            continue
        values, present = [item[key] for item in dicts if key in item], rows
        if len(values) < len(dicts):
            has_key = np.array([key in item for item in dicts])
            present = has_key if rows is None else spread_rows(has_key, rows)
        if NUMBER_TYPES.issuperset(map(type, values)):
            columns[child(name, key)] = freeform.stack_values(values, present)
        else:
            frozen = [freeform.freeze({key: value}, "infos") for value in values]
            columns.update(freeform.stack(name, frozen, present))
    return columns


def _has_rows(value: Any, size: int) -> bool:
    """Otherwise the value describes the whole batch, and every row gets it."""
    if is_array(value):
        return tuple(value.shape[:1]) == (size,)
    return isinstance(value, list | tuple) and len(value) == size


def _is_mask(info: Mapping[Any, Any], key: Any, size: int) -> bool:
    # A user's own key `_u` has the mask `__u`, so an underscore alone proves nothing.
    if not (isinstance(key, str) and key.startswith("_") and key in info and key[1:] in info):
        return False
    mask = info[key]
    is_flags = isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == (size,)
    return is_flags and not _is_mask(info, key[1:], size)


def merge_columns(first: Columns, second: Columns) -> Columns:
    """Columns from two sets that share no row."""
    merged = {**first, **second}
    for name in first.keys() & second.keys():
        merged[name] = interleave([first[name], second[name]])
    return merged


def spread_samples(codec: Codec, samples: Any, done: Array) -> tuple[Leaves | None, Array]:
    """Full-width leaves from a sample or None for each `done` row, and the rows that they fill."""
    known = done.copy()
    known[done] = [sample is not None for sample in samples]
    given = object_array(sample for sample in samples if sample is not None)
    if not len(given):
        return None, known
    leaves = codec.split(given, len(given))
    return {name: spread_rows(leaf, known) for name, leaf in leaves.items()}, known


def entry(info: Any, key: str) -> Any:
    """A key's batched value, or None. A list of dicts gives an object array, None where absent."""
    if type(info) is dict or freeform.is_mapping(info):
        return info.get(key)
    values = [item.get(key) for item in info]
    return None if all(value is None for value in values) else object_array(values)


def given_finals(info: Any) -> Any:
    """The final observations under either of their keys, or None."""
    found = (entry(info, key) for key in FINAL_OBSERVATION_KEYS)
    return next((finals for finals in found if finals is not None), None)
