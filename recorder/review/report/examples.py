"""The best, the median and the worst episode."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.review import frames
from recorder.review.report.charts import MEDIUM, Chart, axes, padded_range, spread
from recorder.review.report.leaves import plotted_leaves
from recorder.review.report.pictures import Picture, picture
from recorder.review.report.scores import scored
from recorder.review.tables import start_values

_FRAMES = 8
_MOST_LINES = 6
_MOST_POINTS = 1001


class Trace(NamedTuple):
    """`lines` is (times, lines). `is_choice` marks whole numbers, such as a discrete action."""

    title: str
    style: str
    times: Array
    lines: Array
    is_choice: bool = False


class Example(NamedTuple):
    rank: str
    number: int
    episode: Dataset
    charts: list[Chart]
    pictured: str
    pictures: list[Picture]


def examples(ds: Dataset, indices: Array) -> list[Example]:
    """Among the episodes that have a score, or among all if none has. They share their scales."""
    kept = scored(ds)
    kept = kept if len(kept) else np.arange(len(ds))
    order = kept[np.argsort(-ds.returns[kept], kind="stable")]
    ranks = {"Best": 0, "Median": len(order) // 2, "Worst": len(order) - 1}
    shown = ["Best", "Median", "Worst"] if len(order) > 2 else ["Best", "Worst"][: len(order)]
    places = {rank: int(order[ranks[rank]]) for rank in shown}
    views = {rank: ds[place : place + 1] for rank, place in places.items()}
    traces = {rank: list(_traces(one)) for rank, one in views.items()}
    values = defaultdict(list)
    for trace in chain(*traces.values()):
        values[trace.title].append(trace.lines.ravel())
    ranges = {title: padded_range(np.concatenate(parts)) for title, parts in values.items()}
    return [
        Example(
            rank,
            int(indices[places[rank]]),
            one,
            [_chart(trace, one.total_steps, ranges[trace.title]) for trace in traces[rank]],
            *_filmstrip(one),
        )
        for rank, one in views.items()
    ]


def _traces(one: Dataset) -> Iterator[Trace]:
    """The reward so far, and one leaf each of the observations and the actions."""
    leaves = [leaf for leaf in plotted_leaves(one) if frames.is_drawable(leaf) and len(leaf)]
    for rewards in (leaf for leaf in leaves if leaf.name == "rewards"):
        paid = np.append(start_values(one, "starts/reward")[0] or 0, rewards[:])
        sums = np.cumsum(paid, dtype=np.float64)
        times = spread(len(sums), _MOST_POINTS)
        yield Trace("reward so far", "rewards", times, sums[times, None])
    for root in ("observations", "actions"):
        own = [leaf for leaf in leaves if root_of(leaf.name) == root and len(leaf.spec.shape) < 2]
        # Real numbers say more than counters do, and a wide vector more than a narrow one.
        if leaf := max(own, key=lambda it: (it.dtype.kind == "f", it.spec.shape), default=None):
            known = frames.known_rows(one, leaf)
            times = known[spread(len(known), _MOST_POINTS)]
            width = math.prod(leaf.spec.shape)
            lines = leaf[times].reshape(len(times), width)[:, :_MOST_LINES].astype(np.float64)
            title = leaf.name + (f", {_MOST_LINES} of {width:,}" if width > _MOST_LINES else "")
            yield Trace(title, root, times, lines, leaf.dtype.kind != "f")


def _chart(trace: Trace, steps: int, span: tuple[float, float]) -> Chart:
    chart = axes(trace.title, MEDIUM, (0, steps), span, "step", (True, trace.is_choice))
    if trace.lines.shape[1] > 1:
        for number, line in enumerate(trace.lines.T):
            chart.line(f"series{number}", trace.times, line)
            chart.legend.append((f"series{number}", str(number)))
    elif trace.is_choice:  # A line would put values between the choices.
        chart.dots(trace.style, trace.times, trace.lines[:, 0])
    else:
        chart.line(trace.style, trace.times, trace.lines[:, 0])
    return chart


def _filmstrip(one: Dataset) -> tuple[str, list[Picture]]:
    """What the frames show, and a few of them."""
    grids = (leaf for leaf in plotted_leaves(one) if _is_grid(leaf))
    if not (leaf := frames.find_picture(one) or next(grids, None)):
        return "", []
    rows = frames.known_rows(one, leaf)
    rows = rows[spread(len(rows), _FRAMES)]
    shown = zip(frames.read_frames(leaf, rows), rows, strict=True)
    subject = f"frames of {leaf.name}" + " in false colour" * (not frames.is_picture(leaf))
    return subject, [picture(frame, f"t = {row:,}") for frame, row in shown]


def _is_grid(leaf: LeafRows) -> bool:
    """A board or a map, which is too small to pass for a camera's picture."""
    shape = leaf.spec.shape
    return frames.is_drawable(leaf) and len(shape) == 3 and shape[2] <= min(*shape[:2], 3)
