"""Checks of the numbers that samplers are given."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array, numeric_array


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ContractError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ContractError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ContractError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return str(value)


def weight_array(name: str, weights: Any, count: int, of: str) -> Array:
    array = numeric_array(weights)
    if array is None or array.shape != (count,):
        raise ContractError(f"{name} must have one number for each of the {count} {of}.")
    array = array.astype(np.float64)
    if not (np.isfinite(array).all() and array.min() >= 0 and array.any()):
        raise ContractError(f"{name} must be finite, not negative, and not all zero.")
    return array


def seed_number(seed: Any) -> int:
    """A seed of None asks for a fresh one."""
    if seed is None:
        return int(np.random.default_rng().integers(2**63))
    return whole_number("seed", seed, least=0)
