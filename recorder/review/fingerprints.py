"""64-bit fingerprints of rows and of whole episodes. Equal bytes give equal fingerprints."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, starmap

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.columns import Spec
from recorder.core.indexing import hash_pairs, run_starts
from recorder.core.values import Array
from recorder.replay.scan import LeafRows
from recorder.store.shard import release_maps

CHUNK_BYTES = 1 << 21
_TEXT_BYTES = 1024


@lru_cache(maxsize=64)
def _weights(count: int) -> Array:
    return np.asarray(np.random.default_rng(0).integers(0, 2**64, count, np.uint64) | np.uint64(1))


def of_array(rows: Array) -> Array:
    """(n,) for the n rows of numbers."""
    data = np.ascontiguousarray(rows).reshape(len(rows), rows[:1].size).view(np.uint8)
    # Words are half as wide as the sum at most, or changes in their top bits could cancel.
    words = data.view(next(f"u{size}" for size in (4, 2, 1) if data.shape[1] % size == 0))
    prints: Array = np.einsum("ij,j->i", words, _weights(words.shape[1]))
    return prints


def of_rows(leaf: LeafRows, rows: Array) -> Array:
    """(n,) for these rows of a leaf. Frames are not decoded."""
    prints = np.empty(len(rows), np.uint64)
    is_plain = leaf.spec.encoding == "plain"
    for batch in _batches(leaf.spec, rows):
        values = leaf.stored_rows(rows[batch])
        prints[batch] = of_array(values) if is_plain else list(map(xxh3_64_intdigest, values))
        release_maps()
    return prints


def _batches(spec: Spec, rows: Array) -> Iterator[slice]:
    """Runs of `rows` that take a few chunks' memory, the mapped pages around them included."""
    if spec.encoding == "plain":
        begins = run_starts(rows // (2 * CHUNK_BYTES // max(spec.row_bytes, 16) + 1))
    else:
        row_bytes = spec.row_bytes if spec.is_array else _TEXT_BYTES
        begins = np.arange(0, len(rows), 4 * CHUNK_BYTES // row_bytes + 1)
    return starmap(slice, pairwise([*begins.tolist(), len(rows)]))


def of_episodes(leaves: Iterable[LeafRows], count: int) -> Array:
    """(count,) for all rows of these leaves, which belong to one view of `count` episodes."""
    prints = np.zeros(count, np.uint64)
    for leaf in leaves:
        sums = np.zeros(count, np.uint64)
        for start in range(0, len(leaf), CHUNK_BYTES // 32):
            rows = np.arange(start, min(start + CHUNK_BYTES // 32, len(leaf)))
            owners = leaf.starts.searchsorted(rows, side="right") - 1
            times = (rows - leaf.starts[owners]).astype(np.uint64)
            begins = run_starts(owners)
            sums[owners[begins]] += np.add.reduceat(hash_pairs(times, of_rows(leaf, rows)), begins)
        prints = hash_pairs(prints, sums)
    return prints


def repeated(prints: Array) -> Array:
    """(n,) whether each fingerprint stands more than once."""
    ordered = np.sort(prints)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(twice):
        return np.zeros(len(prints), bool)
    found: Array = twice[twice.searchsorted(prints).clip(max=len(twice) - 1)] == prints
    return found
