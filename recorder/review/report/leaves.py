"""The distribution of each dimension of each leaf."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from recorder.core.columns import TEXT
from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.replay.summary import distribution, leaf_rank
from recorder.review import frames
from recorder.review.report.charts import SMALL, Chart, histogram
from recorder.review.report.pictures import Picture, picture

_ROOTS = ("observations", "actions", "rewards", "state")
_MOST_ROWS = 200_000
_MOST_ELEMENTS = 1 << 24
_MOST_DIMENSIONS = 512
_MOST_TEXTS = 8
_BINS = 28


@dataclass
class LeafPanel:
    """`rows` of the leaf's `total` were read. `texts` has the commonest and their shares."""

    name: str
    rows: int
    total: int
    charts: list[Chart] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    texts: list[tuple[str, float]] = field(default_factory=list)
    note: str = ""

    @property
    def root(self) -> str:
        return root_of(self.name)


def plotted_leaves(ds: Dataset) -> list[LeafRows]:
    names = (name for name in ds._reader.names if root_of(name) in _ROOTS)
    return [LeafRows(ds._view, name) for name in sorted(names, key=leaf_rank)]


def leaf_panels(ds: Dataset) -> Iterator[LeafPanel]:
    for leaf in plotted_leaves(ds):
        rows, total = _sample(ds, leaf)
        if not len(rows):
            continue
        panel = LeafPanel(leaf.name, len(rows), total)
        if leaf.spec == TEXT:
            _add_texts(panel, leaf[rows])
        elif frames.is_picture(leaf):
            _add_pictures(panel, frames.newest_image(leaf[rows]))
        elif frames.is_drawable(leaf):
            _add_dimensions(panel, leaf[rows])
        else:
            panel.note = "Not plotted: its values are no fixed array of real numbers."
        yield panel


def _sample(ds: Dataset, leaf: LeafRows) -> tuple[Array, int]:
    """Some rows with a true value, drawn evenly, and how many there were to draw from."""
    unknown = np.empty(0, np.int64)
    if root_of(leaf.name) == "observations":
        unknown = leaf.starts[1:][~ds.has_final_observation] - 1
    total = len(leaf) - len(unknown)
    most = min(_MOST_ROWS, _MOST_ELEMENTS // max(math.prod(leaf.spec.shape), 1) + 1)
    rows = np.arange(min(total, most))
    if total > most:
        rows = np.sort(np.random.default_rng(0).choice(total, most, replace=False, shuffle=False))
    rows += (unknown - np.arange(len(unknown))).searchsorted(rows, side="right")
    present = leaf.present(rows) if len(rows) else None
    return (rows if present is None else rows[present]), total


def _add_texts(panel: LeafPanel, values: Array) -> None:
    counts = Counter(values.tolist())
    panel.texts = [(text, n / len(values)) for text, n in counts.most_common(_MOST_TEXTS)]
    if len(counts) > _MOST_TEXTS:
        panel.note = f"The commonest of {len(counts):,} different texts."


def _add_pictures(panel: LeafPanel, images: Array) -> None:
    """`images` is (n, H, W, C)."""
    is_bytes = images.dtype == np.uint8
    mean, deviation = images.mean(axis=0), images.std(axis=0, dtype=np.float32)
    for caption, image in (("mean", mean), ("standard deviation", deviation)):
        finite = image[np.isfinite(image)]
        bounds = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        scaled = frames.scaled(image, *((0, 255) if is_bytes and image is mean else bounds))
        panel.pictures.append(picture(frames.to_rgb(scaled), caption))
    _add_channels(panel, images)


def _add_channels(panel: LeafPanel, grids: Array) -> None:
    for channel in range(grids.shape[-1]):
        _add_histogram(panel, f"channel {channel}", grids[..., channel])


def _add_dimensions(panel: LeafPanel, values: Array) -> None:
    shape = values.shape[1:]
    if len(shape) == 3 and math.prod(shape) > 32 and shape[2] <= min(shape[:2]):
        panel.note = "A grid, whose cells are pooled by channel."
        _add_channels(panel, values)
        return
    for _, index in zip(range(_MOST_DIMENSIONS), np.ndindex(shape), strict=False):
        _add_histogram(panel, str(list(index)) if index else "", values[:, *index])
    if math.prod(shape) > _MOST_DIMENSIONS:
        panel.note = f"The first {_MOST_DIMENSIONS} of {math.prod(shape):,} dimensions."


def _add_histogram(panel: LeafPanel, title: str, values: Array) -> None:
    finite = values[np.isfinite(values)].astype(np.float64)
    found = distribution(finite, _BINS) or distribution(np.zeros(1))
    assert found is not None
    chart = histogram(title, SMALL, found)
    if len(finite) < values.size:
        chart.note = f"{values.size - len(finite):,} not finite"
    elif found["min"] == found["max"]:
        chart.note = "constant"
    if not len(finite):
        chart.marks, chart.x_ticks = [], []
    panel.charts.append(chart)
