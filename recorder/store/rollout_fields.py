"""Finding the parts of a step in the (T, N, ...) pytree that a scan returns."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from recorder.core.errors import ContractError
from recorder.core.limits import MAX_DEPTH
from recorder.core.names import Position, child
from recorder.core.spaces import Space
from recorder.core.trees import Fields, named_leaves, open_node
from recorder.core.values import Array, Tree, is_array, numeric_array, to_numpy
from recorder.store.step_fields import (
    FLAGS,
    NAMES,
    check_flags_given,
    ignored_keys,
    key_of,
    split_flags,
)

_ALSO_IN_INFOS = "terminations", "truncations", "final_observations"


class RolloutFields(NamedTuple):
    """Trees of dicts and tuples, whose NumPy leaves are (T, N, ...) and may be the caller's."""

    observations: Tree
    actions: Tree
    rewards: Array
    terminated: Array
    truncated: Array
    last_observations: Tree  # (N, ...); only the rows of running episodes count
    final_observations: Tree  # None where the env gives none
    final_known: Array  # False where no observation may be taken for the final one
    finals_follow_every_step: bool  # as gymnax's do
    next_observations: Tree  # None if the rollout has none
    notes: dict[str, Tree]  # the infos and the extras
    has_last: bool  # False if `last_observations` only stands in, because every episode ended


def read_rollout(
    rollout: Any, last: Any, given: dict[str, Any], ignore: str | Iterable[str]
) -> RolloutFields | None:
    """`given` has the fields that the caller named, as values or paths. None if T or N is 0."""
    if unknown := given.keys() - {*NAMES, "final_mask"}:
        raise ContractError(
            f"add_rollout has no argument {unknown.pop()}=. The fields are {', '.join(NAMES)} and "
            "final_mask. Put anything else in extras=."
        )
    tree = {} if rollout is None else _opened(rollout)
    if not isinstance(tree, dict):
        raise ContractError(
            f"The rollout is a {type(rollout).__name__}, whose parts have no names. Pass them as "
            "observations=, actions=, rewards= and so on."
        )
    found = _find(tree, {name: v for name, v in given.items() if v is not None}, ignore)
    rewards = _numbers("rewards", found["rewards"])
    axes = rewards.shape[:2]
    if not axes or rewards.shape[2:] not in ((), (1,)):
        raise ContractError(
            f"rewards must have shape (T, N), but has {rewards.shape}. Add one rollout a call, "
            "and put reward components in the infos."
        )
    if not rewards.size:
        return None
    terminated, truncated = _endings(found, axes)
    finals = found.get("final_observations", False)
    every_step = finals is not False and found.get("is_gymnax", False)
    observations = _batched("observations", found["observations"], axes)
    finals = None if finals is False else _batched("final_observations", finals, axes)
    nexts = found.get("next_observations")
    nexts = None if nexts is None else _batched("next_observations", nexts, axes)
    has_last = last is not None or nexts is not None or every_step
    if last is not None:
        last = _opened(last)
        _check_precision(found["observations"], last)
        last = _batched("last_observations", last, axes[1:], 1)
    elif nexts is not None:
        last = _last_row(nexts)
    elif every_step:
        last = _last_row(finals)
    elif (terminated | truncated)[-1].all():
        last = _last_row(observations)  # of which no row counts
    else:
        raise ContractError(
            "The observations after the rollout's last step are missing. Pass the ones that the "
            "scan carries on with: add_rollout(rollout, last_observations)."
        )
    may_be_known = finals is not None or "final_observations" not in found
    known = _flags("final_mask", found.get("final_mask", True), axes) & may_be_known
    notes: dict[str, Tree] = {
        name: _batched(name, found[name], axes, spread=True)
        for name in ("infos", "extras")
        if name in found
    }
    actions = _batched("actions", found["actions"], axes)
    rewards = rewards.reshape(terminated.shape)
    steps = observations, actions, rewards, terminated, truncated
    return RolloutFields(*steps, last, finals, known, every_step, nexts, notes, has_last)


def _find(
    tree: dict[Any, Any], given: dict[str, Any], ignore: str | Iterable[str]
) -> dict[str, Any]:
    """Each field's value. What is left of `tree` joins the extras."""
    for path in ignored_keys(ignore):
        _take(tree, path)
    found = {name: _take(tree, v) for name, v in given.items() if isinstance(v, str)}
    found |= {name: _opened(v) for name, v in given.items() if not isinstance(v, str)}
    for name in NAMES:
        if name not in found and (key := key_of(name, tree)) is not None:
            found[name] = tree.pop(key)
    for name in ("observations", "actions", "rewards"):
        if name not in found:
            raise ContractError(
                f"The rollout has no {name} among {list(tree)}. Pass them, or the name of their "
                f"field, as {name}=."
            )
    for name in ("infos", "extras"):
        if not isinstance(found.get(name, {}), dict):
            raise ContractError(f"{name} must be a dict, or a node whose fields have names.")
    infos = found.get("infos", {})
    ids = _on_host("env_id", infos.get("env_id", 0))
    if ids.ndim > 1 and (ids != ids[:1]).any():
        raise ContractError(
            "The rollout's columns change envs, as those of an async EnvPool do. Use "
            "recorder.record on the env, outside jit."
        )
    is_gymnax = {"terminated", "truncated", "final_observation"} <= infos.keys()
    for name in _ALSO_IN_INFOS:
        if (key := key_of(name, infos)) is not None and name not in found:
            found[name] = infos[key] if name in FLAGS else infos.pop(key)
            if name not in FLAGS:
                found["is_gymnax"] = is_gymnax
                if "_" + key in infos:
                    found["final_mask"] = infos.pop("_" + key)
    if clash := tree.keys() & found.get("extras", {}).keys():
        raise ContractError(f"{clash.pop()!r} is in the rollout and in its extras. Rename one.")
    found["extras"] = {**tree, **found.get("extras", {})}
    return found


def _take(tree: dict[Any, Any], path: str) -> Any:
    """Remove and return what is at a path such as "info/truncation"."""
    if path in tree:
        return tree.pop(path)
    key, _, rest = str(path).partition("/")
    if not rest or not isinstance(tree.get(key), dict):
        raise ContractError(f"The rollout has no field {path!r} among {list(tree)}.")
    return _take(tree[key], rest)


def _opened(node: Any, depth: int = 0) -> Tree:
    """A new tree of dicts and tuples over the same leaves. Like JAX, it takes None for no leaf."""
    children = open_node(node)
    if children is None:
        return node
    if depth > MAX_DEPTH:
        raise ContractError(f"The rollout is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(children, tuple):
        return tuple(_opened(item, depth + 1) for item in children if item is not None)
    return type(children)((k, _opened(v, depth + 1)) for k, v in children.items() if v is not None)


def _endings(found: dict[str, Any], axes: tuple[int, ...]) -> tuple[Array, Array]:
    check_flags_given(found)
    terminated, truncated, done = (
        _flags(name, found[name], axes) if name in found else None for name in FLAGS
    )
    # Recurrent policies keep the flag that came with the observation, which is a step late.
    if terminated is not None and truncated is not None and done is not None:
        is_late = np.array_equal(done[1:], (terminated | truncated)[:-1])
        is_stated = any(isinstance(found[name], bool) for name in FLAGS)
        done = None if is_late and not is_stated else done
    return split_flags(terminated, truncated, done)


def _flags(name: str, value: Any, axes: tuple[int, ...]) -> Array:
    flags = np.full(axes, value) if isinstance(value, bool) else _numbers(name, value)
    if flags.shape not in (axes, (*axes, 1)):
        raise ContractError(f"{name} must have the rewards' shape {axes}, but has {flags.shape}.")
    return flags.reshape(axes[0], -1).astype(bool, copy=False)


def _numbers(name: str, value: Any) -> Array:
    array = numeric_array(_on_host(name, value)) if open_node(value) is None else None
    if array is None or array.dtype.kind == "c":
        raise ContractError(f"{name} must be one (T, N) array of real numbers, not {value!r:.80}.")
    return array


def _on_host(name: str, leaf: Any) -> Array:
    if isinstance(leaf, np.ma.MaskedArray):
        return leaf
    if (jax := sys.modules.get("jax")) and isinstance(leaf, jax.Array):
        if isinstance(leaf, jax.core.Tracer):
            raise ContractError(
                f"{name} is being traced, and has no values yet. Call add_rollout outside jit, or "
                "through jax.experimental.io_callback(..., ordered=True)."
            )
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
    try:
        return to_numpy(leaf)
    except ValueError as error:
        raise ContractError(f"{name} is not an array: {error}") from error


def _batched(
    name: str, tree: Tree, axes: tuple[int, ...], count: int = 2, spread: bool = False
) -> Tree:
    """`tree` in NumPy, with `count` leading axes: a lone env's `axes` lack the last of them.

    With `spread`, a (T,) or () leaf describes the whole batch, and every env gets it.
    """
    if isinstance(tree, dict):
        return type(tree)(
            (key, _batched(child(name, key), item, axes, count, spread))
            for key, item in tree.items()
        )
    if isinstance(tree, tuple):
        return tuple(
            _batched(child(name, Position(number)), item, axes, count, spread)
            for number, item in enumerate(tree)
        )
    leaf = _on_host(name, tree)
    if spread and leaf.shape in ((), axes[:1]):
        leaf = np.broadcast_to(leaf, axes[::-1]).T
    if leaf.shape[: len(axes)] != axes:
        raise ContractError(
            f"{name} has shape {leaf.shape}, which does not begin with {axes} as the rewards "
            "imply." + (" Leave it out with ignore=." if spread else "")
        )
    return leaf if len(axes) == count else np.expand_dims(leaf, count - 1)


def _last_row(tree: Tree) -> Tree:
    return map_arrays(lambda leaf: leaf[-1], tree)


def map_arrays(function: Callable[[Array], Any], tree: Tree) -> Tree:
    """Unlike the tree libraries, this keeps the order of keys, and `Fields` as they are."""
    if isinstance(tree, dict):
        return type(tree)((key, map_arrays(function, item)) for key, item in tree.items())
    if isinstance(tree, tuple):
        return tuple(map_arrays(function, item) for item in tree)
    return function(tree)


def _check_precision(observations: Tree, last: Tree) -> None:
    """Rounded observations would never equal `last`, so every call would cut its episodes."""
    exact = named_leaves(for_space(last, None), "observations")
    for name, leaf in named_leaves(for_space(observations, None), "observations").items():
        if _is_half(leaf) and name in exact and not _is_half(exact[name]):
            raise ContractError(
                f"{name} is {leaf.dtype} in the rollout, but not in last_observations. "
                "Cast both alike."
            )


def _is_half(leaf: Any) -> bool:
    return is_array(leaf) and leaf.dtype.itemsize <= 2 and "float" in str(leaf.dtype)


def for_space(tree: Tree, space: Space | None) -> Tree:
    """`tree` with its named nodes as tuples where `space` is a Tuple, and otherwise as dicts."""
    if isinstance(tree, Fields) and isinstance(space, spaces.Tuple):
        tree = tuple(tree.values())
    if isinstance(tree, dict):
        known = space.spaces if isinstance(space, spaces.Dict) else {}
        return {key: for_space(item, known.get(key)) for key, item in tree.items()}
    if isinstance(tree, tuple):
        parts = dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}
        return tuple(for_space(item, parts.get(number)) for number, item in enumerate(tree))
    return tree
