"""Pictures that travel inside the page."""

import base64
import io
from typing import NamedTuple

from PIL import Image

from recorder.core.values import Array

_LONGEST_SIDE = 320


class Picture(NamedTuple):
    source: str
    caption: str
    is_tiny: bool


def picture(rgb: Array, caption: str) -> Picture:
    """From (H, W, 3) uint8."""
    image, file = Image.fromarray(rgb), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file, "png")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Picture(source, caption, max(image.size) < 100)
