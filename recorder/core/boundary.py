"""The boundary contract: which observation follows a step on which an episode ended."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.trees import array_library, map_leaves, named_leaves
from recorder.core.values import Array, Tree, to_numpy


@dataclass(frozen=True)
class Boundary:
    """One step of N envs. Masks are (N,) bool, or () for a single env.

    Attributes:
        actor_next_obs: What the policy acts on next: `next_obs`, as it was given.
        transition_next_obs: The successor to store: the final observation where an episode ended,
            zeros where it ended and none is known, and `next_obs` elsewhere.
        done_mask: Terminated or truncated.
        timeout_mask: Truncated and not terminated, so a value should be bootstrapped.
        final_known: Done, with the true final observation in `transition_next_obs`.
    """

    actor_next_obs: Tree
    transition_next_obs: Tree
    done_mask: Any
    timeout_mask: Any
    final_known: Any


def resolve_boundary(
    next_obs: Tree,
    terminated: Any,
    truncated: Any,
    final_obs: Tree = None,
    final_mask: Any = None,
) -> Boundary:
    """Keep the policy's next observation apart from the transition's successor. No input changes.

    Args:
        next_obs: Pytree of (N, ...) NumPy, torch or JAX arrays, from an env that has already reset
            its finished rows. For an env that has not, pass it as `final_obs` too.
        terminated: (N,) flags of any dtype.
        truncated: (N,) flags of any dtype.
        final_obs: A pytree like `next_obs`, of which only done rows are read; or an (N,) object
            array of unbatched pytrees, None where there is none; or None if the env gives none.
        final_mask: (N,) flags for the rows of `final_obs` that are valid. By default all are.
    """
    terminated = _flags("terminated", terminated)
    truncated = _flags("truncated", truncated, terminated)
    done = terminated | truncated
    known = done if final_mask is None else done & _flags("final_mask", final_mask, done)
    current = named_leaves(next_obs, "obs")
    for name, leaf in current.items():
        if tuple(np.shape(leaf))[: done.ndim] != tuple(done.shape):
            raise ContractError(
                f"{name} has shape {tuple(np.shape(leaf))}, which does not begin with the "
                f"flags' shape {tuple(done.shape)}."
            )
    if final_obs is None:
        finals, known = current, done & False
    elif isinstance(final_obs, np.ndarray) and final_obs.dtype == object:
        finals, known = _spread(final_obs, current, to_numpy(known))
    else:
        finals = _matching_leaves(final_obs, current, axes_dropped=0)
    successor = map_leaves(
        lambda name, leaf: successor_rows(leaf, finals[name], done, known), next_obs, "obs"
    )
    return Boundary(next_obs, successor, done, truncated & ~terminated, _like(known, done))


def successor_rows(current: Any, final: Any, done: Any, known: Any) -> Any:
    """One leaf's successors: `final` where known, zeros where done and unknown, else `current`."""
    library = array_library(current)
    if library is np:
        current, final = np.asarray(current), to_numpy(final)
        done, known = to_numpy(done), to_numpy(known)
        result = current.astype(np.result_type(current, final))
        result[done] = np.zeros((), result.dtype)
        result[known] = final[known]
        return result
    per_row = (..., *[None] * (current.ndim - done.ndim))
    running = library.where(_like(done, current)[per_row], library.zeros_like(current), current)
    return library.where(_like(known, current)[per_row], _like(final, current), running)


def _like(array: Any, model: Any) -> Any:
    """`array` in the library of `model`, and on its device."""
    library = array_library(model)
    if library is np:
        return to_numpy(array)
    if library.__name__ == "torch":
        return library.as_tensor(array, device=model.device)
    return library.asarray(array)


def _flags(name: str, flags: Any, model: Any = None) -> Any:
    if flags is None:
        raise ContractError(f"{name} is required, because a missing flag cannot be guessed.")
    flags = _like(flags, flags if model is None else model) != 0
    if model is not None and tuple(flags.shape) != tuple(model.shape):
        raise ContractError(
            f"{name} has shape {tuple(flags.shape)}, but terminated has {tuple(model.shape)}."
        )
    return flags


def _matching_leaves(final_obs: Tree, current: dict[str, Any], axes_dropped: int) -> dict[str, Any]:
    finals = named_leaves(final_obs, "obs")
    for name in (*current, *finals):
        if name not in finals or name not in current:
            lacking = "final_obs" if name in current else "next_obs"
            raise ContractError(f"{lacking} has no leaf {name}. Both must have the same leaves.")
        wanted, found = tuple(np.shape(current[name]))[axes_dropped:], tuple(np.shape(finals[name]))
        if wanted != found:
            raise ContractError(f"final_obs has shape {found} at {name}, but must have {wanted}.")
    return finals


def _spread(samples: Array, current: dict[str, Any], known: Array) -> tuple[dict[str, Any], Array]:
    """Full-width leaves from one final observation an env, and the rows that they fill."""
    if samples.shape != known.shape:
        raise ContractError(f"final_obs has {len(samples)} rows, but there are {known.size} envs.")
    known = known & np.array([sample is not None for sample in samples])
    if not known.any():
        return current, known
    rows = [_matching_leaves(sample, current, axes_dropped=1) for sample in samples[known]]
    stacked = {name: np.array([to_numpy(row[name]) for row in rows]) for name in current}
    return {name: spread_rows(leaf, known) for name, leaf in stacked.items()}, known


def spread_rows(rows: Array, mask: Array) -> Array:
    """(N, ...) zeros, with `rows` where the (N,) `mask` is set."""
    full = np.zeros((len(mask), *rows.shape[1:]), rows.dtype)
    full[mask] = rows
    return full
