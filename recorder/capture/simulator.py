"""What the wrappers of batched simulators share."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.capture.adapter import Request, StandIn
from recorder.capture.autoreset import Mode
from recorder.capture.provenance import describe_env
from recorder.capture.simulator_feed import SimulatorFeed
from recorder.core import freeform
from recorder.core.errors import ContractError
from recorder.core.spaces import Space
from recorder.core.values import Array, Tree, numeric_array, to_numpy

_SELECTORS = ("env_ids", "env_indices", "env_mask", "mask")


class RecordedSimulator(StandIn):
    """The info keys in `skipped` are not stored."""

    _feed: SimulatorFeed

    def __init__(self, env: Any, request: Request, mode: Mode, skipped: Collection[str]) -> None:
        size = int(env.num_envs if hasattr(env, "num_envs") else env.unwrapped.num_envs)
        named = describe_env(env) if hasattr(env, "unwrapped") else {"class": type(env).__name__}
        description = {"id": None, **named, "num_envs": size, "autoreset": mode}
        feed = SimulatorFeed(request.open(self, None, description), size, request.infos, skipped)
        self._keep(env=env, _feed=feed, _recording=feed.recording)

    @contextmanager
    def _resetting(self, rows: Array | None = None) -> Iterator[None]:
        self._recording.check()
        if rows is None:
            self._feed.extras = {}  # they were attached for observations that are now gone
        try:
            yield
        except BaseException:
            self._feed.give_up()
            raise

    def _attach(self, outputs: dict[str, Any]) -> None:
        self._feed.extras.update(freeform.from_batch("extras", outputs, self._feed.size))


def midway_rows(env: Any) -> Array:
    """(N,) which envs may be past their episode's first step. Without a counter, all may."""
    base = getattr(env, "unwrapped", env)
    steps = getattr(env, "episode_length_buf", None)
    if steps is None:
        steps = (getattr(getattr(env, "state", None), "info", None) or {}).get("steps", 1)
    # The counters of an env that never stepped may be random, to stagger its time-outs.
    is_new = any(getattr(base, name, None) == 0 for name in ("common_step_counter", "step_counter"))
    return np.full(env.num_envs, (to_numpy(steps).reshape(-1) != 0) & (not is_new))


def chosen_rows(arguments: Mapping[str, Any], size: int) -> Array | None:
    """The numbers of the envs that a reset's named arguments choose. None means all."""
    selector = next((arguments[n] for n in _SELECTORS if arguments.get(n) is not None), None)
    if selector is None:
        return None
    if isinstance(selector, slice):
        return np.arange(size)[selector]
    rows = to_numpy(selector).reshape(-1)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)


def true_finals(finals: Tree, observations: Tree) -> Tree:
    """`finals`, or None if they cannot stand for the whole observation before the reset."""
    if finals is None:
        return None
    if isinstance(observations, np.ndarray) or not freeform.is_mapping(observations):
        if _share_memory(finals, observations):
            _warn_unknown("share the buffer that the reset overwrote", "Clone them")
            return None
        return finals
    if not freeform.is_mapping(finals):
        return finals  # for the codec to refuse
    given, kept = dict(finals.items()), {}
    for name, group in observations.items():
        if given.get(name) is None:  # RSL-RL asks only for the groups that its networks read
            _warn_unknown(f"lack {name!r}", "Include every group")
        kept[name] = true_finals(given.get(name), group)
        if kept[name] is None:
            return None
    return kept


def _share_memory(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        # Bounds alone rule most pairs out, far faster than addresses can be read.
        return np.may_share_memory(first, second) and first.ctypes.data == second.ctypes.data
    are_tensors = hasattr(first, "data_ptr") and hasattr(second, "data_ptr")
    return are_tensors and first.data_ptr() == second.data_ptr() != 0


def _warn_unknown(fault: str, remedy: str) -> None:
    warnings.warn(
        f"The env's final observations {fault}, so they are stored as unknown. {remedy} to keep "
        "them.",
        stacklevel=2,
    )


def space_of_batch(batch: Tree, name: str = "observations") -> Space:
    """The widest space of one env's part of `batch`, a tree of (N, ...) arrays on the host."""
    if isinstance(batch, dict):
        return spaces.Dict([(k, space_of_batch(v, f"{name}/{k}")) for k, v in batch.items()])
    if isinstance(batch, tuple):
        return spaces.Tuple(space_of_batch(v, f"{name}/{n}") for n, v in enumerate(batch))
    array = numeric_array(batch)
    if array is None or not array.ndim:
        raise ContractError(f"{name} must be an array with a row an env, but is {batch!r:.80}.")
    return unbounded_box(array.shape[1:], array.dtype)


def unbounded_box(shape: tuple[int, ...], dtype: Any = np.float32) -> Space:
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    low, high = (0, 1) if kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype)
