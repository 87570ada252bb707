"""Spotting a wrapper that changes a same-step env's observations, but not its final ones."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from recorder.capture.autoreset import layers
from recorder.core.freeform import is_mapping
from recorder.core.values import Tree, numeric_array

# These change final observations too, or no observation, or refuse same-step mode.
_TRUSTED = (
    "gymnasium.wrappers.vector.",
    "gymnasium.wrappers.common",
    "gymnasium.vector.",
    "stable_baselines3.",
    "recorder.",
)


class WrapperWatch:
    """Stands in for a method of the innermost env, to compare its results with the outermost's."""

    def __init__(self, base: Any, method: str, finals_of: Callable[[Any], Tree]) -> None:
        self._step, self._finals_of = getattr(base, method), finals_of
        self._changes_observations = self._changes_finals = False
        self._bare: tuple[Any, Any] | None = None
        setattr(base, method, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._step(*arguments, **keywords)
        if not self._changes_finals:
            self._bare = self._contents(result)
        return result

    def _contents(self, result: Any) -> tuple[Any, Any]:
        observations = None if self._changes_observations else list(_flat(result[0]))
        return observations, list(_flat(self._finals_of(result[-1])))

    def misses_finals(self, result: Any) -> bool:
        """Call this on every step, since a change such as clipping need not show at an ending."""
        bare, self._bare = self._bare, None
        if bare is None:
            return False
        observations, finals = self._contents(result)
        self._changes_observations |= observations != bare[0]
        self._changes_finals = finals != bare[1]
        if not (finals and self._changes_observations) or self._changes_finals:
            return False
        warnings.warn(
            "A wrapper changes the observations but not the final ones in the info, so those are "
            "stored as unknown. Change both alike, or record beneath the wrapper.",
            stacklevel=2,
        )
        return True


def watch_wrappers(
    env: Any, base: Any, finals_of: Callable[[Any], Tree], method: str = "step"
) -> WrapperWatch | None:
    """None if every wrapper around `base` is known to be harmless. `finals_of` reads an info."""
    for layer in layers(env):
        if layer is base:
            break
        if not type(layer).__module__.startswith(_TRUSTED):
            return WrapperWatch(base, method, finals_of)
    return None


def _flat(tree: Tree) -> Iterator[Any]:
    """A copy of the keys and values, in a form that compares with ==."""
    if is_mapping(tree):
        for key, value in sorted(tree.items(), key=lambda item: str(item[0])):
            yield key
            yield from _flat(value)
    elif isinstance(tree, list | tuple) or (isinstance(tree, np.ndarray) and tree.dtype == object):
        for item in tree:
            yield from _flat(item)
    elif (array := numeric_array(tree)) is not None:
        yield array.shape, array.tobytes()
    elif tree is not None:
        yield repr(tree)
