"""What an export says about itself, so that an import restores spaces, shapes and JSON values."""

import json
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from recorder.core.columns import Spec, blank, fit
from recorder.core.documents import Document
from recorder.core.spaces import space_to_json
from recorder.core.values import from_json, object_array, tagged, untagged
from recorder.formats.transitions import Cells
from recorder.replay.dataset import Dataset

_VERSION = 1


class Origin(NamedTuple):
    """Where a file's column came from: its name in a table of transitions, and its spec."""

    name: str
    spec: Spec
    is_json: bool

    def restore(self, cells: Cells) -> Cells:
        """The values as they were stored. A column that was changed since stays as it is."""
        values, spec = cells.values, self.spec
        if self.is_json:
            cells = cells.where(values != "")
            decoded = object_array(map(from_json, values[cells.mask]))
            values = blank(spec, len(values))
            if len(decoded):
                values[cells.mask] = decoded.tolist() if spec.is_array else decoded
        elif not cells.mask.any():
            values = blank(spec, len(values))
        elif values.dtype != object and values[0].size == math.prod(spec.shape) and spec.is_array:
            values = fit(np.reshape(values, (len(values), *spec.shape)), spec.dtype)
        return Cells(values, cells.present)


class Description(NamedTuple):
    """Another tool's file has the empty one."""

    origins: Mapping[str, Origin] = {}
    spaces: Mapping[str, Document] = {}
    env: Document | None = None
    metadata: Mapping[str, object] = {}

    @staticmethod
    def of(
        dataset: Dataset,
        specs: Mapping[str, Spec],
        columns: Mapping[str, str],
        as_json: Collection[str],
    ) -> "Description":
        """`columns` says what the file calls each column of the table of transitions."""
        assert dataset.observation_space is not None and dataset.action_space is not None
        spaces = {"observations": dataset.observation_space, "actions": dataset.action_space}
        return Description(
            {own: Origin(name, specs[name], name in as_json) for name, own in columns.items()},
            {root: space_to_json(space) for root, space in spaces.items()},
            dataset._env,
            dataset.metadata,
        )

    def to_json(self) -> str:
        columns = {own: [o.name, o.spec.to_json(), o.is_json] for own, o in self.origins.items()}
        about = {"env": tagged(self.env), "metadata": tagged(self.metadata)}
        return json.dumps({"version": _VERSION, "columns": columns, "spaces": self.spaces, **about})

    @staticmethod
    def from_json(text: str | bytes) -> "Description":
        document = json.loads(text)
        if document["version"] != _VERSION:
            raise ValueError("a newer recorder wrote it. Upgrade recorder")
        env = untagged(document["env"])
        return Description(
            {
                own: Origin(str(name), Spec.from_json(spec), bool(is_json))
                for own, (name, spec, is_json) in dict(document["columns"]).items()
            },
            dict(document["spaces"]),
            env and {**env, "id": env["id"]},
            dict(untagged(document["metadata"])),
        )
