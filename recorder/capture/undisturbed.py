"""Asking an env for something without changing the random numbers that it draws afterwards."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.capture.autoreset import layers

# PettingZoo's TerminateIllegalWrapper observes for itself, unless it has noted an observation.
_NOTES = ("_prev_obs", "_prev_info")
_SOURCES = (np.random.Generator, np.random.RandomState, random.Random, spaces.Space)


def ask_undisturbed(env: Any, ask: Callable[[], Any], space: Any = None) -> tuple[Any, bool]:
    """What `ask` returns, and whether it drew random numbers, which are then put back.

    This covers the global generators, those of `space`, and the generators and spaces that are
    attributes of the env or its wrappers.
    """
    attributes = [getattr(layer, "__dict__", {}) for layer in (*layers(env), env.unwrapped)]
    owned = (value for own in attributes for value in own.values())
    generators = list(_generators([space, *owned]))
    before = [_state(generator) for generator in generators]
    notes = [(own, name, own[name]) for own in attributes for name in _NOTES if name in own]
    drew = False
    try:
        answer = ask()
    finally:
        for own, name, note in notes:
            own[name] = note
        for generator, state in zip(generators, before, strict=True):
            if not _same(_state(generator), state):
                _restore(generator, state)
                drew = True
    return answer, drew


def _generators(values: Iterable[Any]) -> Iterator[Any]:
    yield from (np.random, random)
    pending = [value for value in values if issubclass(type(value), _SOURCES)]
    while pending:
        source = pending.pop()
        if isinstance(source, spaces.Space):
            # Not `np_random`, which would seed a space that has never been sampled.
            pending += filter(None, [getattr(source, "_np_random", None)])
            parts = getattr(source, "spaces", ())
            pending += parts.values() if isinstance(parts, dict) else parts
        elif not isinstance(source, random.SystemRandom):
            yield source


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return generator.get_state(legacy=False)


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_same(value, other[key]) for key, value in one.items())
    return one.tobytes() == other.tobytes() if isinstance(one, np.ndarray) else bool(one == other)
