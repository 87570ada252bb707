"""Mapping over pytrees of NumPy, torch and JAX arrays, without importing torch or JAX."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optree

from recorder.core.errors import ContractError
from recorder.core.values import Tree, is_array, numeric_array, read_only

_ONLY_NUMPY = frozenset({np.ndarray})


def array_library(array: Any) -> Any:
    """The module that makes arrays like this one: torch, jax.numpy or numpy."""
    if type(array) is np.ndarray:
        return np
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return torch
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.Array):
        return jax.numpy
    return np


def is_tensordict(value: Any) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, tensordict.TensorDictBase)


def map_leaves(function: Callable[[str, Any], Any], tree: Tree, name: str) -> Tree:
    """`tree` with each leaf replaced by `function(leaf's name, leaf)`.

    TensorDicts and the nodes that are registered with JAX count as branches.
    """
    if type(tree) is dict and _ONLY_NUMPY.issuperset(map(type, tree.values())):
        return {key: function(f"{name}/{key}", leaf) for key, leaf in tree.items()}

    def visit(path: tuple[Any, ...], leaf: Any) -> Any:
        leaf_name = "/".join([name, *map(str, path)])
        if is_tensordict(leaf):
            result = map_leaves(function, dict(leaf.items()), leaf_name)
            return _tensordict_like(leaf, result)
        if not is_array(leaf) and (jax := sys.modules.get("jax")):
            parts, structure = jax.tree.flatten_with_path(leaf, is_leaf=lambda x: x is not leaf)
            if parts and parts[0][0]:
                keys = [jax.tree_util.keystr(key, simple=True) for key, _ in parts]
                mapped = visit(path, dict(zip(keys, (part for _, part in parts), strict=True)))
                return structure.unflatten(mapped[key] for key in keys)
        return function(leaf_name, leaf)

    return optree.tree_map_with_path(visit, tree)


def _tensordict_like(original: Any, items: dict[str, Any]) -> Any:
    """A TensorDict with as many batch axes as `original`, whose sizes may have changed."""
    first = next(iter(items.values()), original)
    batch_size = first.shape[: original.batch_dims]
    return sys.modules["tensordict"].TensorDict(items, batch_size, device=original.device)


def named_leaves(tree: Tree, name: str) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    map_leaves(lambda leaf_name, leaf: leaves.setdefault(leaf_name, leaf), tree, name)
    return leaves


class Fields(dict[Any, Any]):
    """The children of a NamedTuple, dataclass or registered node, by name and in their order."""


def open_node(node: Any) -> dict[Any, Any] | tuple[Any, ...] | None:
    """The children of any pytree node, as a dict or a tuple. None for a leaf.

    A list of plain numbers, at any depth, is one leaf.
    """
    if isinstance(node, Mapping):
        return Fields(node) if dataclasses.is_dataclass(node) else dict(node.items())
    if node is None or is_array(node) or _is_literal(node):
        return None
    if isinstance(node, tuple | list):
        names = getattr(node, "_fields", None)
        return tuple(node) if names is None else Fields(zip(names, node, strict=True))
    if jax := sys.modules.get("jax"):
        parts, _ = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
        keys = [path[0] for path, _ in parts if path]
        unnamed = jax.tree_util.SequenceKey, jax.tree_util.FlattenedIndexKey
        if keys or not parts:
            if keys and all(isinstance(key, unnamed) for key in keys):
                return tuple(part for _, part in parts)
            return Fields((jax.tree_util.keystr(key, simple=True), part) for key, part in parts)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return Fields((field.name, getattr(node, field.name)) for field in dataclasses.fields(node))
    return None


def _is_literal(node: Any) -> bool:
    if type(node) is list:
        return bool(node) and all(map(_is_literal, node))
    return isinstance(node, int | float | str | np.generic)


def snapshot(tree: Tree) -> Tree:
    """A copy of one sample in which every array is a read-only NumPy array."""
    return optree.tree_map(_copy_leaf, tree)


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, Mapping):  # one that optree does not know, such as a TensorDict
        return snapshot(dict(leaf.items()))
    if isinstance(leaf, np.generic) or not is_array(leaf):
        return leaf
    array = numeric_array(leaf)
    return read_only(np.array(leaf if array is None else array))


def check_same_outline(name: str, first: Tree, other: Tree) -> None:
    """Refuse a sample whose dict keys or array shapes differ from those of the first one.

    Tuples pass, because they may be samples of a Sequence, Graph or OneOf space.
    """
    if isinstance(first, dict) and isinstance(other, dict):
        for key in first.keys() ^ other.keys():
            fault = "is missing" if key in first else "was not there at first"
            raise ContractError(f"{name}/{key} {fault}. Every step must have the same leaves.")
        for key in first:
            check_same_outline(f"{name}/{key}", first[key], other[key])
    elif (wanted := _shape(first)) not in (None, found := _shape(other)):
        raise ContractError(
            f"{name} must have shape {wanted}, but has shape {found}. "
            "If its size is meant to vary, give the buffer a Sequence space."
        )


def _shape(sample: Any) -> tuple[int, ...] | None:
    array = None if isinstance(sample, tuple) else numeric_array(sample)
    return None if array is None else array.shape
