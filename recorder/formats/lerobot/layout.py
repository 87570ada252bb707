"""Where things are in a LeRobot folder."""

import re
from pathlib import Path

VERSION = "v3.0"
INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
DESCRIPTION = "meta/recorder.json"  # ours, and LeRobot passes over it
EPISODES = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_A_CHUNK = 1000
COUNTERS = ("frame_index", "episode_index", "index", "task_index")


def locate(root: Path, template: str, chunk: int, file: int, video_key: str = "") -> Path:
    """A template may be a stranger's, and `str.format` would look up attributes for it."""
    values = {"chunk_index": int(chunk), "file_index": int(file), "video_key": video_key}
    field = r"\{(chunk_index|file_index|video_key)(?::(\d{0,2}d))?\}"
    return root / re.sub(field, lambda hit: format(values[hit[1]], hit[2] or ""), template)
