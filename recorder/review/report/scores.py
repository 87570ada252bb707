"""Charts of returns and lengths."""

import math

import numpy as np

from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.summary import distribution, ran_to_end
from recorder.review.report.charts import LARGE, Chart, axes, histogram, padded_range

_MOST_DOTS = 1500
_GROUPS = 25
_LEAST_GROUP = 5


def scored(ds: Dataset) -> Array:
    """The indices of the episodes whose return says something about the policy."""
    return np.flatnonzero(ran_to_end(ds) & np.isfinite(ds.returns))


def score_charts(ds: Dataset, indices: Array, unit: str) -> list[Chart]:
    """`indices` is (E,), the number by which each episode is known."""
    charts, kept = [], scored(ds)
    step = "ticks" if ds._reader.has_games else "steps"
    bins = min(max(2 * math.isqrt(len(ds)), 10), 30)
    if found := distribution(ds.returns[kept], bins):
        charts.append(histogram(f"{unit.title()}s by return", LARGE, found, "return"))
    if found := distribution(ds.lengths[ran_to_end(ds)], bins):
        charts.append(histogram(f"{unit.title()}s by length", LARGE, found, step))
    if len(kept):
        charts.append(_over_order(indices[kept], ds.returns[kept], unit))
    return charts


def _over_order(indices: Array, returns: Array, unit: str) -> Chart:
    title = "Return over recording order"
    chart = axes(title, LARGE, padded_range(indices), padded_range(returns), unit)
    has_dots = len(returns) <= _MOST_DOTS
    if has_dots:
        chart.dots("", indices, returns)
    if (count := min(_GROUPS if has_dots else 4 * _GROUPS, len(returns) // _LEAST_GROUP)) < 4:
        return chart
    groups = np.array_split(returns, count)
    middles = np.array([part.mean() for part in np.array_split(indices, count)])
    chart.legend.append(("trend", f"mean of each {len(groups[-1]):,}"))
    if not has_dots:
        least, low, high, most = np.transpose([np.percentile(g, [0, 25, 75, 100]) for g in groups])
        chart.band("range", middles, least, most)
        chart.band("quartiles", middles, low, high)
        chart.legend += [("quartiles", "middle half"), ("range", "range")]
    chart.line("trend", middles, np.array([group.mean() for group in groups]))
    return chart
