"""LeRobot's format v3.0: a folder of Parquet files, videos and JSON."""

import recorder.formats.arrow  # noqa: F401  (first, for its hint if pyarrow is missing)
from recorder.formats.lerobot.reader import read
from recorder.formats.lerobot.writer import write

__all__ = ["read", "write"]
