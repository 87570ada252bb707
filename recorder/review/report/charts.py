"""The geometry of charts. The template draws them as SVG, and so escapes their text."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recorder.core.values import Array


class Size(NamedTuple):
    width: int
    height: int
    has_y_axis: bool = True


LARGE, MEDIUM, SMALL = Size(336, 200), Size(336, 150), Size(158, 76, has_y_axis=False)


class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    def __init__(self, low: float, high: float, start: float, end: float) -> None:
        # Clipped so that differences stay finite.
        low, high = (min(max(float(bound), -1e307), 1e307) for bound in (low, high))
        if high - low <= max(abs(low) * 1e-12, 1e-300):
            margin = max(abs(low) * 0.01, 1)
            low, high = low - margin, high + margin
        self.low, self.high, self.start, self.end = low, high, start, end

    def __call__(self, values: Any) -> Array:
        inside = np.asarray(values, np.float64).clip(self.low, self.high)
        share = (inside - self.low) / (self.high - self.low)
        return np.asarray(self.start + share * (self.end - self.start))

    def ticks(self, most: int, whole: bool = False) -> list[tuple[float, str]]:
        """Places and labels of the multiples of 1, 2 or 5 times a power of ten."""
        power = 10.0 ** math.floor(math.log10(max((self.high - self.low) / most, whole)))
        for step in (factor * power for factor in (1, 2, 5, 10)):
            multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            if len(multiples) <= most:
                break
        return [(round(float(self(n * step)), 1), _label(n * step, step)) for n in multiples]


def _label(value: float, step: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if value and max(unit / 2, 2000) <= step < unit * 1e4:
            return minus(f"{value / unit:.12g}{suffix}")
    return minus(f"{value:.12g}")


def minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")


@dataclass
class Chart:
    """`marks` pairs CSS classes with SVG paths, and `legend` pairs them with names."""

    title: str
    size: Size
    x: Axis
    y: Axis
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    x_label: str
    note: str = ""
    marks: list[tuple[str, str]] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)

    def line(self, style: str, xs: Array, ys: Array) -> None:
        """A value that is not finite leaves a gap."""
        finite = np.isfinite(ys)
        if np.count_nonzero(finite) == 1:
            self.dots(style, xs[finite], ys[finite])
            return
        pens = np.where(np.append(False, finite[:-1]), "L", "M")[finite]
        points = self._points(xs[finite], ys[finite])
        path = (pen + point + "h0" * (pen == "M") for pen, point in zip(pens, points, strict=True))
        self.marks.append((f"line {style}", "".join(path)))

    def dots(self, style: str, xs: Array, ys: Array) -> None:
        path = "".join(f"M{point}h0" for point in self._points(xs, ys))
        self.marks.append((f"dots {'few' if len(xs) < 60 else 'many'} {style}", path))

    def band(self, style: str, xs: Array, lows: Array, highs: Array) -> None:
        outline = self._points(np.append(xs, xs[::-1]), np.append(lows, highs[::-1]))
        self.marks.append((style, f"M{'L'.join(outline)}z"))

    def _points(self, xs: Array, ys: Array) -> list[str]:
        return [f"{x:.1f} {y:.1f}" for x, y in zip(self.x(xs), self.y(ys), strict=True)]


def axes(
    title: str,
    size: Size,
    xs: tuple[float, float],
    ys: tuple[float, float],
    x_label: str = "",
    whole: tuple[bool, bool] = (True, False),
) -> Chart:
    """An empty chart of these ranges. `whole` says which axes count things."""
    left, right = (42, 12) if size.has_y_axis else (8, 8)
    x = Axis(*xs, left, size.width - right)
    y = Axis(*ys, size.height - (34 if x_label else 18), 6)
    x_ticks = x.ticks(7 if size.has_y_axis else 5, whole[0])
    if sum(len(label) + 2 for _, label in x_ticks) * 6 > size.width:
        x_ticks = x_ticks[::2]
    y_ticks = y.ticks(5, whole[1]) if size.has_y_axis else []
    return Chart(title, size, x, y, x_ticks, y_ticks, x_label)


def histogram(title: str, size: Size, found: dict[str, Any], x_label: str = "") -> Chart:
    """Of what `distribution` found."""
    edges, counts = np.array(found["histogram"]["edges"], float), found["histogram"]["counts"]
    is_whole = bool(edges[-1] > found["max"])  # Only whole numbers get an edge past the greatest.
    if is_whole:
        edges -= 0.5  # so that a bar stands over its value
    span = edges[0], edges[-1]
    if edges[0] == edges[-1]:
        margin = max(abs(edges[0]) * 0.02, 1)
        span, edges = (edges[0] - margin, edges[0] + margin), edges + np.array([-0.1, 0.1]) * margin
    chart = axes(title, size, span, (0, max(counts) * 1.04), x_label, (is_whole, True))
    base, places = chart.y.start, chart.x(edges)
    gap = np.diff(places).min() * (0.4 if 1 < len(counts) < 5 else 0.12)
    bars = (
        # Never lower than a pixel, which keeps a single outlier visible.
        f"M{left + gap / 2:.1f} {base}V{min(top, base - 1):.1f}H{right - gap / 2:.1f}V{base}z"
        for left, right, top, count in zip(
            places, places[1:], chart.y(counts), counts, strict=False
        )
        if count
    )
    chart.marks.append(("bars", "".join(bars)))
    return chart


def padded_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    margin = high * 0.04 - low * 0.04
    return low - margin, high + margin


def spread(count: int, most: int) -> Array:
    """At most `most` evenly spaced numbers below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
