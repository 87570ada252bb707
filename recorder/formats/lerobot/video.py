"""Camera streams, through PyAV."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.extras import require
from recorder.core.values import Array
from recorder.formats.arrow.frames import Counter
from recorder.formats.faults import bad_file

# Frames this close are reached sooner by decoding on than by seeking.
_NEAR_SECONDS = 2.0


class VideoReader:
    """One camera's files. A ticket is a file's place in `paths`, and a time in it."""

    def __init__(self, paths: Sequence[Path], fps: float) -> None:
        self._av, self._paths, self._fps = require("av", "lerobot"), paths, fps
        self._files, self._number = ExitStack(), -1
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None

    def close(self) -> None:
        self._files.close()

    def counter(self, ticket: Array) -> Counter:
        """The frames decide the shape, since the declared one has its axes in either order."""
        self._first = self._picture(*ticket.tolist())
        return Counter(self._first.dtype, self._first.shape, self._fetch)

    def _fetch(self, tickets: Array) -> Array:
        rows = np.empty((len(tickets), *self._first.shape), self._first.dtype)
        for row, (number, time) in enumerate(tickets.tolist()):
            picture = self._picture(number, time)
            if (picture.shape, picture.dtype) != (self._first.shape, self._first.dtype):
                shapes = f"{picture.shape}, but this camera's first has {self._first.shape}"
                raise bad_file(self._paths[int(number)], f"its frames have shape {shapes}")
            rows[row] = picture
        return rows

    def _picture(self, number: float, time: float) -> Array:
        path = self._paths[int(number)]
        try:
            frame = self._find(int(number), time)
            if frame is None:
                raise bad_file(path, f"it has no frame at {time:.3f} s, where a step needs one")
            is_depth = frame.format.name.startswith("gray") and frame.format.components[0].bits > 8
            return np.asarray(frame.to_ndarray(format=None if is_depth else "rgb24"))
        except (self._av.FFmpegError, IndexError) as error:
            raise bad_file(path, "it is cut short, damaged, or no MP4 video") from error

    def _find(self, number: int, time: float) -> Any:
        """The frame that is less than half a period from `time`, or None."""
        if number != self._number:
            self.close()
            file = self._files.enter_context(self._paths[number].open("rb"))
            # Left to guess, FFmpeg would also take a playlist, and open whatever that names.
            self._container = self._files.enter_context(self._av.open(file, format="mp4"))
            self._stream = self._container.streams.video[0]
            self._number, self._frame = number, None
        slack = 0.499 / self._fps
        if self._frame is None or not -slack <= time - self._frame.time <= _NEAR_SECONDS:
            # A key frame is found by when it is decoded, which may be before it is shown.
            earlier = max(time - _NEAR_SECONDS / 2, 0)
            self._container.seek(int(earlier / self._stream.time_base), stream=self._stream)
            self._frames = self._container.decode(self._stream)
            self._frame = next(self._frames, None)
        while self._frame is not None and self._frame.time < time - slack:
            self._frame = next(self._frames, None)
        is_found = self._frame is not None and self._frame.time <= time + slack
        return self._frame if is_found else None


def video_info(shape: tuple[int, ...], fps: int) -> dict[str, Any]:
    height, width, channels = shape
    return {
        "video.height": height,
        "video.width": width,
        "video.codec": "h264",
        # The usual format halves the colours' resolution, so it needs even sides.
        "video.pix_fmt": "yuv444p" if height % 2 or width % 2 else "yuv420p",
        "video.is_depth_map": False,
        "video.fps": fps,
        "video.channels": channels,
        "has_audio": False,
    }


@contextmanager
def video_writer(path: Path, shape: tuple[int, ...], fps: int) -> Iterator[Any]:
    """Yield a function that takes (n, H, W, 3) uint8 frames."""
    av = require("av", "lerobot")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w+b") as file, av.open(file, "w", format="mp4") as container:
        # Training reads frames at random, so as in LeRobot's own videos, every other is a key.
        options = {"g": "2", "bf": "0", "crf": "20", "preset": "veryfast"}
        stream = container.add_stream("libx264", fps, options=options)
        codec = stream.codec_context
        codec.height, codec.width, _ = shape
        codec.pix_fmt = video_info(shape, fps)["video.pix_fmt"]

        def add(frames: Array) -> None:
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

        yield add
        container.mux(stream.encode())
