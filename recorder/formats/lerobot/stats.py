"""The statistics by which LeRobot normalises features, taken as the rows go by."""

from typing import Any

import numpy as np
from PIL import Image

from recorder.core.values import Array
from recorder.replay.stats import Moments

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_VALUES = 1 << 20


class NumberStats:
    """Exact, but for the quantiles of large data, which come from a random sample of rows."""

    def __init__(self, shape: tuple[int, ...], rows: int) -> None:
        self._shape = shape or (1,)
        self._moments = Moments(self._shape)
        self._share = _SAMPLE_VALUES / (rows * int(np.prod(self._shape)))
        self._random = np.random.default_rng(0)
        self._sample: list[Array] = []

    def add(self, values: Array) -> None:
        values = values.reshape(len(values), *self._shape)
        self._moments.add(values)
        chosen = self._random.random(len(values)) < self._share
        chosen[0] |= not self._sample
        self._sample.append(values[chosen])

    @np.errstate(invalid="ignore")  # between infinite values
    def result(self) -> dict[str, Any]:
        sample = np.concatenate(self._sample, dtype=np.float64)
        quantiles = zip(_QUANTILES, np.quantile(sample, [*_QUANTILES.values()], 0), strict=True)
        figures = self._moments.result() | dict(quantiles)
        return {name: np.atleast_1d(figure).tolist() for name, figure in figures.items()}


class PictureStats:
    """Of each colour, from 0 to 1, in the shape (3, 1, 1)."""

    def __init__(self) -> None:
        self._histogram, self._count = np.zeros((3, 256)), 0

    def add(self, frames: Array) -> None:
        strip = Image.fromarray(frames.reshape(-1, *frames.shape[2:]))
        self._histogram += np.reshape(strip.histogram(), (3, 256))
        self._count += len(frames)

    def result(self) -> dict[str, Any]:
        shares = self._histogram / self._histogram.sum(axis=1, keepdims=True)
        levels = np.arange(256) / 255
        mean = shares @ levels
        figures = {
            "mean": mean,
            "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
            "min": levels[(shares > 0).argmax(axis=1)],
            "max": levels[::-1][(shares[:, ::-1] > 0).argmax(axis=1)],
            **{
                n: levels[(shares.cumsum(axis=1) >= q).argmax(axis=1)]
                for n, q in _QUANTILES.items()
            },
        }
        shaped = {name: figure.reshape(3, 1, 1).tolist() for name, figure in figures.items()}
        return shaped | {"count": [self._count]}
