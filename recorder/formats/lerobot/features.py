"""What each column of a table of transitions becomes among LeRobot's features."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from recorder.core.columns import TEXT, Spec
from recorder.core.names import Position, path_of, root_of
from recorder.formats.lerobot import layout
from recorder.formats.lerobot.video import video_info
from recorder.formats.transitions import needs_json

_RENAMED = {
    "reward": "next.reward",
    "terminated": "next.terminated",
    "truncated": "next.truncated",
    "next_info": "next.info",
}
_NOT_FEATURES = ("episode", "step", "interrupted", "next_observation")
_RESERVED = (*layout.COUNTERS, "timestamp", "task", "next.done", "done", *_RENAMED.values())
_SMALLEST_PICTURE, _MOST_AXES = 16, 5
_PICTURE_AXES = ["height", "width", "channels"]


class Feature(NamedTuple):
    """`kind` is "number", "string", "json", "image", "video", or "task" for the tasks' text."""

    key: str
    kind: str
    spec: Spec

    def declared(self, fps: int, names: Any = None) -> dict[str, Any]:
        """The entry in info.json."""
        if self.kind in ("string", "json"):
            return {"dtype": "string", "shape": [1], "names": None}
        shape = list(self.spec.shape or (1,))
        if self.kind == "number":
            return {"dtype": self.spec.dtype.name, "shape": shape, "names": names}
        video = {"info": video_info(self.spec.shape, fps)} if self.kind == "video" else {}
        return {"dtype": self.kind, "shape": shape, "names": _PICTURE_AXES, **video}


def plan_features(
    specs: Mapping[str, Spec], sparse: Collection[str], lossy_video: bool
) -> dict[str, Feature]:
    """By the name in the table. `sparse` has the columns that are absent on some rows."""
    features: dict[str, Feature] = {}
    taken: set[str] = set()
    for name, spec in specs.items():
        if root_of(name) not in _NOT_FEATURES:
            kind = _kind(name, spec, name in sparse, lossy_video)
            key = next(key for key in _keys(name, kind) if key not in taken)
            taken.add(key)
            features[name] = Feature(key, kind, spec)
    return features


def _kind(name: str, spec: Spec, is_sparse: bool, lossy_video: bool) -> str:
    """LeRobot's reader makes a tensor of every cell that is not text, so the rest must be JSON."""
    shape = spec.shape
    if is_sparse or needs_json(spec) or spec.dtype == np.uint64:
        return "json"
    if spec == TEXT:
        return "string"
    if len(shape) > _MOST_AXES or 0 in shape:
        return "json"
    is_rgb = spec.dtype == np.uint8 and len(shape) == 3 and shape[2] == 3
    if is_rgb and min(shape[:2]) >= _SMALLEST_PICTURE:
        return "video" if lossy_video and root_of(name) == "observation" else "image"
    return "number"


def _keys(name: str, kind: str) -> Iterator[str]:
    """Names for a feature, best first. A video's key is also a folder's name."""
    root, *path = path_of(name)
    words = [re.sub(r"[^\w.-]", "_", str(k.number if type(k) is Position else k)) for k in path]
    is_picture = kind in ("image", "video")
    if root == "observation" and not words:
        words = ["image" if is_picture else "state"]
    elif root == "observation" and is_picture and not words[0].startswith("image"):
        words.insert(0, "images")
    if root == "extras":
        bare = ".".join(words)
        # Policies take any feature that begins with these words for an input or an output.
        if bare not in _RESERVED and not bare.startswith(("observation", "action")):
            yield bare
    yield (key := ".".join([_RENAMED.get(root, root), *words]))
    yield from (f"{key}_{number}" for number in count(2))
