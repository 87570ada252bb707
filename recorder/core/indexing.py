"""Index arithmetic that stands in for loops over episodes and envs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from recorder.core.values import Array

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits


def starts_of(counts: Array) -> Array:
    """(n+1,) where each of n runs begins when they are laid end to end, then the total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def ranges(starts: Array, counts: Array, step: int = 1) -> Array:
    """The concatenation of `start + step * arange(count)` for each pair."""
    offsets = starts_of(counts)
    result: Array = np.repeat(starts - step * offsets[:-1], counts)
    if step:
        result += np.arange(0, step * offsets[-1], step)
    return result


def run_starts(labels: Array) -> Array:
    """Where each run of equal labels begins."""
    begins = np.ones(len(labels), bool)
    np.not_equal(labels[1:], labels[:-1], out=begins[1:])
    return np.flatnonzero(begins)


def stable_order(labels: Array) -> Array:
    """A stable argsort of non-negative integers, in linear time when they fit 16 bits."""
    return np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")


def groups(labels: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each non-negative label, with the places where it stands."""
    begins = run_starts(labels)
    counts, labels = np.diff(begins, append=len(labels)), labels[begins]
    # Sorting runs is cheaper than sorting rows, and labels that stand together need no indices.
    order = stable_order(labels)
    firsts = run_starts(labels[order])
    if len(firsts) == len(order):
        for label, begin, count in zip(
            labels.tolist(), begins.tolist(), counts.tolist(), strict=True
        ):
            yield label, slice(begin, begin + count)
        return
    places = ranges(begins[order], counts[order])
    bounds = [*starts_of(counts[order])[firsts].tolist(), len(places)]
    for label, (begin, end) in zip(labels[order[firsts]].tolist(), pairwise(bounds), strict=True):
        yield label, places[begin:end]


def hash_pairs(first: Array, second: Array | np.uint64) -> Array:
    """A uint64 hash of each pair of uint64."""
    mixed: Array = (first * GOLDEN_RATIO + second) * GOLDEN_RATIO
    mixed ^= mixed >> np.uint64(32)
    mixed *= GOLDEN_RATIO
    return mixed


def appended(array: Array, new: Array) -> Array:
    """`array` and then `new`, in amortised time for `new` alone.

    The result keeps spare room behind it, which the next call fills. So append to each result only
    once, and never to a slice of another array.
    """
    size, room = len(array) + len(new), array.base
    if not isinstance(room, np.ndarray) or len(room) < size:
        room = np.empty(2 * size, array.dtype)
        room.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    room[len(array) : size] = new
    return room[:size]
