"""The best, the median and the worst episode."""

from dataclasses import dataclass

import numpy as np

from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.review import frames
from recorder.review.report.charts import MEDIUM, Chart, axes, padded_range, spread
from recorder.review.report.leaves import plotted_leaves
from recorder.review.report.pictures import Picture, picture
from recorder.review.report.scores import scored

_FRAMES = 8
_MOST_LINES = 6


@dataclass
class Example:
    rank: str
    index: int
    episode: Dataset
    charts: list[Chart]
    pictures: list[Picture]


def examples(ds: Dataset, indices: Array) -> list[Example]:
    """Among the episodes that have a score, or among all if none has."""
    kept = scored(ds) if len(scored(ds)) else np.arange(len(ds))
    order = kept[np.argsort(-ds.returns[kept], kind="stable")].tolist()
    if not order:
        return []
    ranks = {order[len(order) // 2]: "Median", order[-1]: "Worst", order[0]: "Best"}
    chosen = sorted(ranks, key=lambda place: ["Best", "Median", "Worst"].index(ranks[place]))
    return [_example(ranks[place], int(indices[place]), ds[place : place + 1]) for place in chosen]


def _example(rank: str, index: int, one: Dataset) -> Example:
    leaves = plotted_leaves(one)
    charts = [_earnings(one, leaf) for leaf in leaves if leaf.name == "rewards" and len(leaf)]
    for root in ("observations", "actions"):
        own = [leaf for leaf in leaves if leaf.name.startswith(root) and _is_traced(leaf)]
        # Real numbers say more than counters do, and a vector more than a flag.
        own.sort(key=lambda leaf: (leaf.dtype.kind != "f", len(leaf.spec.shape) > 1))
        charts += [_traces(one, leaf) for leaf in own[:1]]
    pictures = []
    if (leaf := frames.find_picture(one) or _grid(leaves)) is not None:
        rows = frames.known_rows(one, leaf)
        rows = rows[spread(len(rows), _FRAMES)]
        shown = zip(frames.read_frames(leaf, rows), rows, strict=True)
        pictures = [picture(frame, f"t = {row:,}") for frame, row in shown]
    return Example(rank, index, one, charts, pictures)


def _is_traced(leaf: LeafRows) -> bool:
    return frames.is_drawable(leaf) and len(leaf) > 0 and len(leaf.spec.shape) < 3


def _grid(leaves: list[LeafRows]) -> LeafRows | None:
    """A board or a map, which is too small to pass for a camera's picture."""
    grids = (leaf for leaf in leaves if frames.is_drawable(leaf) and len(leaf.spec.shape) == 3)
    return next((leaf for leaf in grids if leaf.spec.shape[2] <= 3), None)


@np.errstate(over="ignore", invalid="ignore")
def _earnings(one: Dataset, rewards: LeafRows) -> Chart:
    start = one._reader.names.count("starts/reward") and LeafRows(one._view, "starts/reward")[:][0]
    sums = np.cumsum(np.append(start or 0, rewards[:]), dtype=np.float64)
    times = spread(len(sums))
    chart = axes("Reward so far", MEDIUM, (0, len(rewards)), padded_range(sums), "step")
    chart.line("trend", times, sums[times])
    return chart


def _traces(one: Dataset, leaf: LeafRows) -> Chart:
    known = frames.known_rows(one, leaf)
    times = known[spread(len(known), 1000)]
    values = leaf[times].reshape(len(times), -1)
    lines = values[:, :_MOST_LINES].astype(np.float64)
    is_whole = leaf.dtype.kind != "f"
    span = 0, one.total_steps
    chart = axes(leaf.name, MEDIUM, span, padded_range(lines), "step", (True, is_whole))
    if values.shape[1] > _MOST_LINES:
        chart.note = f"{_MOST_LINES} of {values.shape[1]:,} dimensions"
    if is_whole and lines.shape[1] == 1:  # A line would put values between the choices.
        chart.dots(times, lines[:, 0])
        return chart
    for number, line in enumerate(lines.T):
        chart.line(f"series{number}", times, line)
        if lines.shape[1] > 1:
            chart.legend.append((f"series{number}", str(number)))
    return chart
