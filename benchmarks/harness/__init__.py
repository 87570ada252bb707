"""What the suites share. The names here need only the standard library."""

from .isolation import in_child, scratch
from .options import Options
from .rows import CheckFailed, Row, check
from .timing import interleave, median_seconds

__all__ = [
    "CheckFailed",
    "Options",
    "Row",
    "check",
    "in_child",
    "interleave",
    "median_seconds",
    "scratch",
]
