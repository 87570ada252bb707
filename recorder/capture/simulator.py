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
    if not freeform.is_mapping(observations):
        if (address := _address(finals)) and address == _address(observations):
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


def _address(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.ctypes.data
    return leaf.data_ptr() if hasattr(leaf, "data_ptr") else None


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
