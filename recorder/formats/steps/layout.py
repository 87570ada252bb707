"""The record that an export leaves in its file, of all that the format has no place for."""

import json
from dataclasses import dataclass
from functools import reduce
from typing import Any

from recorder.core.documents import Document
from recorder.core.names import child, path_of
from recorder.core.spaces import Space, space_from_json, space_to_json
from recorder.core.values import Array, from_json, object_array, tagged, untagged
from recorder.formats.rows import Rows
from recorder.formats.steps.containers import Contents

# D4RL's users skip `metadata` when they index the arrays by step.
OWN_GROUP = "metadata/recorder"
LAYOUT_PATH = f"{OWN_GROUP}/layout"
_VERSION = 1


@dataclass
class Layout:
    """`names` has each array's column name by its path. Those in `as_json` hold JSON text."""

    observation_space: Space
    action_space: Space
    env: Document | None
    metadata: dict[str, Any]
    names: dict[str, str]
    as_json: list[str]

    def to_bytes(self) -> bytes:
        document = {
            "version": _VERSION,
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "env": tagged(self.env),
            "metadata": tagged(self.metadata),
            "names": self.names,
            "as_json": self.as_json,
        }
        return json.dumps(document).encode()

    def take_columns(self, contents: Contents) -> dict[str, Rows]:
        """Remove the arrays that the export wrote from `contents`, and name them."""
        columns = {}
        for path, name in self.names.items():
            if not isinstance(rows := contents.pop(path, None), Rows):
                raise ValueError(
                    f"the array {path} is missing. If it was removed on purpose, "
                    f"remove {OWN_GROUP} too"
                )
            columns[name] = rows.mapped(_parsed) if path in self.as_json else rows
        return columns


def _parsed(texts: Array) -> Array:
    return object_array(map(from_json, texts))


def take_layout(contents: Contents) -> Layout | None:
    """Remove the layout from `contents`, if an export of ours wrote the file."""
    if LAYOUT_PATH not in contents:
        return None
    try:
        document = json.loads(contents.pop(LAYOUT_PATH))
        if document["version"] != _VERSION:
            raise ValueError(f"it has version {document['version']}. Upgrade episode-recorder")
        for name in document["names"].values():
            if reduce(child, path_of(name)) != name:
                raise ValueError(f"{name!r} names no column")
        env = untagged(document["env"])
        return Layout(
            space_from_json(document["observation_space"]),
            space_from_json(document["action_space"]),
            env and {"class": env["class"], "id": env["id"], **env},
            dict(untagged(document["metadata"])),
            document["names"],
            list(document["as_json"]),
        )
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{LAYOUT_PATH} cannot be read: {error!r}") from error
