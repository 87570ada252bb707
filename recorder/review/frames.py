"""Telling which leaves are pictures, and reading them as RGB."""

from collections.abc import Iterator

import numpy as np

from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.replay.summary import leaf_rank

_LEAST_SIDE = 24
_MOST_CHANNELS = 4


def newest_image(rows: Array) -> Array:
    """(n, H, W, C) from rows of images, channels first or last, or of stacks of images."""
    while rows.ndim > 4:
        rows = rows[:, -1]
    if rows.ndim < 4:
        return rows.reshape(len(rows), *(1, 1, *rows.shape[1:])[-2:], 1)
    if rows.shape[1] < rows.shape[3] > _MOST_CHANNELS:
        rows = np.moveaxis(rows, 1, -1)
    # Four planes are far more often stacked grey frames than RGBA.
    is_stack = rows.shape[3] > 3 or (rows.shape[3] == 2 and min(rows.shape[1:3]) >= _LEAST_SIDE)
    return rows[..., -1:] if is_stack and not _is_opaque(rows) else rows[..., :3]


def _is_opaque(rows: Array) -> bool:
    return rows.shape[3] == 4 and bool((rows[..., 3] == 255).all())


def is_drawable(leaf: LeafRows) -> bool:
    return leaf.spec.is_array and leaf.dtype.kind != "c" and leaf.spec.row_bytes > 0


def is_picture(leaf: LeafRows) -> bool:
    no_rows = np.empty((0, *leaf.spec.shape))
    return is_drawable(leaf) and min(newest_image(no_rows).shape[1:3]) >= _LEAST_SIDE


def find_picture(ds: Dataset) -> LeafRows | None:
    """The first leaf, observations before the others, that has frames in these episodes."""
    for name in sorted(ds._reader.names, key=leaf_rank):
        if root_of(name) not in ("actions", "starts"):
            leaf = LeafRows(ds._view, name)
            if is_picture(leaf) and len(known_rows(ds, leaf)):
                return leaf
    return None


def known_rows(one: Dataset, leaf: LeafRows) -> Array:
    """The rows of a single episode on which the leaf has a true value."""
    is_repeat = root_of(leaf.name) == "observations" and not one.has_final_observation[0]
    rows = np.arange(len(leaf) - is_repeat)
    present = leaf.present(rows) if len(rows) else None
    return rows if present is None else rows[present]


def read_frames(leaf: LeafRows, rows: Array) -> Iterator[Array]:
    """These rows as (H, W, 3) uint8. Other values than a picture's bytes share one scale."""
    if leaf.dtype == np.uint8 and is_picture(leaf):
        return (to_rgb(image) for image in _images(leaf, rows))
    low, high = np.inf, -np.inf
    for image in _images(leaf, rows):
        finite = image[np.isfinite(image)].astype(np.float64)
        low, high = finite.min(initial=low), finite.max(initial=high)
    return (to_rgb(scaled(image, low, high)) for image in _images(leaf, rows))


def _images(leaf: LeafRows, rows: Array) -> Iterator[Array]:
    for start in range(0, len(rows), 16):
        for row in leaf[rows[start : start + 16]]:
            yield newest_image(row[None])[0]


@np.errstate(invalid="ignore", over="ignore")
def scaled(image: Array, low: float, high: float) -> Array:
    """Bytes from 0 at `low` to 255 at `high`. NaN is black."""
    shares = (image.astype(np.float64) - low) / (high - low or 1)
    return np.asarray((np.nan_to_num(shares).clip(0, 1) * 255).round(), np.uint8)


def to_rgb(image: Array) -> Array:
    """(H, W, 3) from grey, from RGB, or from two planes, which become orange and blue."""
    if image.shape[2] == 2:
        first, second = image[..., 0], image[..., 1]
        return np.stack([first, first // 2 + second // 2, second], axis=-1)
    return np.repeat(image, 3 // image.shape[2], axis=2)
