"""Writing (H, W, 3) uint8 frames as GIF or MP4, one frame at a time."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from recorder.core.extras import require
from recorder.core.values import Array

_GIF_TICKS = 100  # a second
_LEAST_GIF_DELAY = 2  # Browsers play a shorter one as a tenth of a second.


def write_gif(path: Path, frames: Iterable[Array], fps: float) -> None:
    # Pillow's `save` would hold the whole episode in memory.
    from PIL import GifImagePlugin, Image

    delay, before = min(max(_GIF_TICKS / fps, _LEAST_GIF_DELAY), 60_000), None
    with open(path, "wb") as file:
        for number, frame in enumerate(frames):
            rows, columns = _changed_region(before, frame)
            image = Image.fromarray(frame[rows, columns])
            # The first is exact for up to 256 colours. For more, the second is far quicker.
            exact, quick = Image.Quantize.MAXCOVERAGE, Image.Quantize.FASTOCTREE
            image = image.quantize(256, exact if image.getcolors(256) else quick)
            if before is None:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            ticks = round(delay * (number + 1)) - round(delay * number)
            options = {"duration": ticks * 1000 // _GIF_TICKS, "include_color_table": True}
            parts = GifImagePlugin.getdata(image, (columns.start, rows.start), **options)
            file.writelines(parts)
            parts.clear()  # Pillow keeps the list on a class, until the collector next runs.
            before = frame
        file.write(b";")


def _changed_region(before: Array | None, frame: Array) -> tuple[slice, slice]:
    """At least a pixel, so that each step has a frame of its own."""
    if before is None:
        return slice(0, None), slice(0, None)
    changed = before != frame
    rows = np.flatnonzero(changed.any(axis=(1, 2)))
    if not len(rows):
        return slice(0, 1), slice(0, 1)
    columns = np.flatnonzero(changed.any(axis=0).any(axis=1))
    return slice(int(rows[0]), rows[-1] + 1), slice(int(columns[0]), columns[-1] + 1)


def write_mp4(path: Path, frames: Iterable[Array], fps: float) -> None:
    av = require("av", "video")
    with open(path, "wb") as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, options={"crf": "18", "preset": "veryfast"})
        for number, frame in enumerate(frames):
            # Players want 4:2:0 colour, which needs even sides.
            height, width, _ = frame.shape
            even = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            if not number:
                codec = stream.codec_context
                codec.height, codec.width, codec.pix_fmt = *even.shape[:2], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())


WRITERS = {".gif": write_gif, ".mp4": write_mp4}
