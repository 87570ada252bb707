"""Turning rows of transitions into LeRobot's frames."""

import io
from collections.abc import Callable, Mapping
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa
from PIL import Image

from recorder.core.values import Array
from recorder.formats.arrow.arrays import to_arrow
from recorder.formats.lerobot.features import Feature
from recorder.formats.lerobot.stats import NumberStats, PictureStats
from recorder.formats.transitions import Cells

_PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


class FrameEncoder:
    """Takes the rows of a whole view in order, and keeps what `meta` has to say about them.

    Attributes:
        tasks: Each task's number, by its text.
        episode_tasks: Every distinct pair of an episode's number and a task's.
        stats: By a feature's key.
    """

    def __init__(
        self,
        features: Mapping[str, Feature],
        task_of: Callable[[Mapping[str, Cells]], Array],
        fps: int,
        rows: int,
        pool: Executor,
    ) -> None:
        self._features, self._task_of, self._fps = features, task_of, fps
        self._rows, self._done, self._pool = rows, 0, pool
        self.tasks: dict[str, int] = {}
        self.episode_tasks: list[Array] = []
        self.stats: dict[str, NumberStats | PictureStats] = {}

    def encode(
        self, chunk: dict[str, Cells], videos: Mapping[str, Callable[[Array], None]]
    ) -> dict[str, pa.Array]:
        step, episode = chunk["step"].values, chunk["episode"].values
        # A step that is marked interrupted has no flag of the env's.
        chunk["truncated"] = Cells(chunk["truncated"].values & ~chunk["interrupted"].values)
        columns = {}
        for name, (key, kind, _) in self._features.items():
            values = chunk[name].values
            if kind == "number":
                columns[key] = self._numbers(key, values)
            elif kind == "string":
                columns[key] = to_arrow(chunk[name])
            elif kind == "json":
                columns[key] = to_arrow(_as_json(chunk[name]))
            elif kind != "task":
                self.stats.setdefault(key, PictureStats()).add(values)
                if kind == "video":
                    videos[key](values)
                else:
                    columns[key] = pa.array(list(self._pool.map(_png, values)), _PICTURE)
        fixed = {
            "next.done": chunk["terminated"].values | chunk["truncated"].values,
            "timestamp": (step / self._fps).astype(np.float32),
            "frame_index": step,
            "episode_index": episode,
            "index": self._done + np.arange(len(step)),
            "task_index": self._task_numbers(self._task_of(chunk), episode),
        }
        self._done += len(step)
        return columns | {k: self._numbers(k, own) for k, own in fixed.items() if k not in columns}

    def _numbers(self, key: str, values: Array) -> pa.Array:
        if key not in self.stats:
            self.stats[key] = NumberStats(values.shape[1:], self._rows)
        self.stats[key].add(values)
        if values.ndim > 2:
            return to_arrow(Cells(values))
        flat = pa.array(values.reshape(-1))
        is_scalar = values.size == len(values)  # LeRobot has no other form for the shape (1,)
        return flat if is_scalar else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    def _task_numbers(self, texts: Array, episode: Array) -> Array:
        encoded = pa.array(texts, pa.string()).dictionary_encode()
        own = [self.tasks.setdefault(t, len(self.tasks)) for t in encoded.dictionary.to_pylist()]
        numbers: Array = np.array(own)[encoded.indices.to_numpy()]
        changes = (np.diff(numbers, prepend=-1) != 0) | (np.diff(episode, prepend=-1) != 0)
        self.episode_tasks.append(np.stack([episode[changes], numbers[changes]], axis=1))
        return numbers


def _as_json(cells: Cells) -> Cells:
    """Empty text stands for absence, because a batch of frames cannot hold a null."""
    texts = np.full(len(cells.values), "", object)
    texts[cells.mask] = cells.take(cells.mask).as_json().values
    return Cells(texts)


def _png(frame: Array) -> dict[str, bytes | None]:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return {"bytes": file.getvalue(), "path": None}
