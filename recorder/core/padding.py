"""Cutting an in-memory rollout at its dones into zero-padded trajectories, and back."""

import sys
from typing import Any, NamedTuple

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.trees import array_library, map_leaves, named_leaves
from recorder.core.values import Array, Tree, is_array, numeric_array


class Layout(NamedTuple):
    """Where the steps of a rollout went among K trajectories, padded to L steps.

    Its arrays are of the library and on the device of the rollout's first leaf.

    Attributes:
        mask: (L, K) bool, or (K, L) if batch-first. True on real steps.
        lengths: (K,) steps in each trajectory.
        places: (N, T), or (T, N) if time-major. Each step's index in the flattened mask.
    """

    mask: Any
    lengths: Any
    places: Any


def transitions_to_trajectories(
    tree: Tree,
    dones: Any,
    batch_first: bool = False,
    time_major: bool = False,
    *,
    length: int | None = None,
    count: int | None = None,
) -> tuple[Tree, Layout]:
    """Cut a rollout of N envs and T steps after every done, and at its edge.

    Trajectories run env by env, in time order. Leaves keep their library, dtype and device, and
    gradients flow. Only `dones` is read on the host, because the result's shape depends on it.

    Args:
        tree: Pytree of (N, T, ...) NumPy, torch or JAX arrays, or TensorDicts.
        dones: (N, T) or (N, T, 1) of any dtype, nonzero on the last step of an episode.
        batch_first: Give leaves of (K, L, ...) instead of (L, K, ...).
        time_major: `tree` and `dones` are (T, N, ...).
        length: Fix L, which is otherwise the length of the longest trajectory.
        count: Fix K, by adding trajectories of length 0.

    Returns:
        The padded tree, and the layout that `trajectories_to_transitions` takes.
    """
    flags = _flags(dones, time_major)
    layout = _plan(flags.T if time_major else flags, batch_first, length, count)
    if time_major:
        layout = layout._replace(places=np.ascontiguousarray(layout.places.T))
    leaves = named_leaves(tree, "tree")
    for name, leaf in leaves.items():
        _check_leaf(name, leaf, flags.shape, "dones")
    first = next(iter(leaves.values()), dones)
    layout = Layout(*(_beside(first, array) for array in layout))
    return map_leaves(lambda _, leaf: _scatter(leaf, layout), tree, "tree"), layout


def trajectories_to_transitions(padded: Tree, layout: Layout) -> Tree:
    """The exact inverse: leaves of (N, T, ...), or (T, N, ...) if the rollout was time-major.

    `padded` may be any tree whose leaves begin with the mask's axes, such as an RNN's output.
    """
    if not isinstance(layout, Layout):
        raise ContractError(
            "layout must be the second result of transitions_to_trajectories, "
            f"not a {type(layout).__name__}."
        )

    def gather(name: str, leaf: Any) -> Any:
        _check_leaf(name, leaf, tuple(layout.mask.shape), "layout.mask")
        rows, places = _merge_axes(leaf), _beside(leaf, layout.places)
        if array_library(leaf).__name__ != "torch":
            return rows.take(places, axis=0)
        return rows.index_select(0, places.reshape(-1)).unflatten(0, places.shape)

    return map_leaves(gather, padded, "padded")


def _flags(dones: Any, time_major: bool) -> Array:
    """A bool copy of `dones`, with two axes."""
    if _is_traced(dones):
        raise ContractError(
            "dones decides the result's shape, so it cannot be traced. Pad outside jit and pass "
            "the layout in; length= and count= keep the shapes fixed."
        )
    array = numeric_array(dones)
    if array is None or array.ndim < 2 or array.shape[2:] not in ((), (1,)) or not array.size:
        axes = "T, N" if time_major else "N, T"
        found = f"{dones!r:.80}" if array is None else f"shape {array.shape}"
        raise ContractError(
            f"dones must be numbers of shape ({axes}) or ({axes}, 1) with at least one step, "
            f"but got {found}."
        )
    return array.reshape(array.shape[:2]).astype(bool)


def _plan(ends: Array, batch_first: bool, length: int | None, count: int | None) -> Layout:
    """The layout in NumPy, from (N, T) flags that it may change."""
    ends[:, -1] = True
    stops = np.flatnonzero(ends) + 1
    lengths = np.diff(stops, prepend=0)
    length = _at_least("length", length, int(lengths.max()), "steps in the longest trajectory")
    count = _at_least("count", count, len(lengths), "trajectories in the rollout")
    per_trajectory, per_step = (length, 1) if batch_first else (1, count)
    shifts = np.arange(len(lengths)) * per_trajectory - (stops - lengths) * per_step
    places = np.repeat(shifts, lengths)
    places += np.arange(0, ends.size * per_step, per_step)
    lengths = np.concatenate([lengths, np.zeros(count - len(lengths), lengths.dtype)])
    times = np.arange(length)
    mask = times < lengths[:, None] if batch_first else times[:, None] < lengths
    return Layout(mask, lengths, places.reshape(ends.shape))


def _at_least(name: str, given: int | None, needed: int, what: str) -> int:
    if given is None:
        return needed
    if not isinstance(given, int | np.integer) or given < needed:
        raise ContractError(
            f"{name} must be a whole number that covers the {needed} {what}, not {given!r}."
        )
    return int(given)


def _check_leaf(name: str, leaf: Any, axes: tuple[int, ...], model: str) -> None:
    if not is_array(leaf):
        raise ContractError(f"{name} must be an array, not a {type(leaf).__name__}.")
    if isinstance(leaf, np.ma.MaskedArray):
        raise ContractError(f"{name} is a masked array. Give its data and its mask as two leaves.")
    if tuple(leaf.shape[:2]) != axes:
        raise ContractError(
            f"{name} must begin with the axes {axes}, like {model}, "
            f"but has shape {tuple(leaf.shape)}."
        )


def _is_traced(array: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.core.Tracer)


def _beside(leaf: Any, array: Any) -> Any:
    """`array` in the library of `leaf`, and on its device."""
    library = array_library(leaf)
    if library is not array_library(array):
        array = np.array(numeric_array(array))
    if library.__name__ == "torch":
        array = library.as_tensor(array, device=leaf.device)
        return array.long() if array.dtype == library.int32 else array  # JAX counts in 32 bits
    if library is not np and not _is_traced(leaf) and leaf.committed and len(leaf.devices()) == 1:
        return sys.modules["jax"].device_put(array, leaf.device)
    return library.asarray(array)


def _merge_axes(leaf: Any) -> Any:
    return leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])


def _scatter(leaf: Any, layout: Layout) -> Any:
    library, places = array_library(leaf), _beside(leaf, layout.places)
    axes, tail = layout.mask.shape, leaf.shape[2:]
    shape = (axes[0] * axes[1], *tail)
    if library is np:
        padded = np.zeros(shape, leaf.dtype)
        if leaf.size and leaf.flags.c_contiguous and not leaf.dtype.hasobject:
            # Moving each row as one opaque item is twice as fast as fancy indexing.
            row = np.dtype((np.void, leaf.nbytes // places.size))
            padded.reshape(-1).view(row).put(places, leaf.reshape(-1).view(row))
        else:
            padded[places] = leaf
    elif library.__name__ == "torch":
        padded = leaf.new_zeros(shape).index_copy_(0, places.reshape(-1), _merge_axes(leaf))
    else:
        padded = library.zeros(shape, leaf.dtype).at[places].set(leaf, unique_indices=True)
    return padded.reshape(*axes, *tail)
