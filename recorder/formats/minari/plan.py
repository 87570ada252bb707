"""Where each column goes in Minari's layout, and the spaces that Minari is told."""

from collections import OrderedDict
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.columns import TEXT
from recorder.core.documents import Document
from recorder.core.errors import ContractError
from recorder.core.names import Position, child, path_of, root_of
from recorder.core.spaces import Space, infer_space, space_to_json
from recorder.core.values import Array, object_array, to_json
from recorder.formats.job import Job
from recorder.formats.minari.layout import column_name, fits_hdf5, key_in_minari
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows, leaf_rows

_NATIVE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SPACE_ROOTS = ("observations", "actions")


class Plan:
    """Decided before anything is written, from one pass over the leaves that are not numbers.

    Attributes:
        paths: Each exported column's HDF5 path within an episode.
        json: The columns whose rows are written as JSON text.
        spaces: Minari's spaces, by root.
    """

    def __init__(self, dataset: Dataset, job: Job) -> None:
        self._job = job
        self._leaves = {n: rows for n, rows in leaf_rows(dataset).items() if root_of(n) != "starts"}
        self._texts: dict[str, spaces.Text] = {}
        self.json: set[str] = set()
        self.paths = _paths(list(self._leaves))
        for name, leaf in self._leaves.items():
            self._survey(name, leaf)
        given: list[Any] = [dataset.observation_space, dataset.action_space]
        self._given = dict(zip(_SPACE_ROOTS, given, strict=True))
        self.spaces = {root: self._space(root, space) for root, space in self._given.items()}
        self._renamed = {p: name for name, p in self.paths.items() if column_name(p) != name}
        for path, name in self._renamed.items():
            job.note(f"HDF5 cannot keep the keys of {path_of(name)!r}, so Minari sees {path}.")

    def record(self) -> Document:
        """What an import needs to undo the changes."""
        exact = {root: space_to_json(space) for root, space in self._given.items()}
        return {
            "spaces": {r: exact[r] for r in exact if exact[r] != space_to_json(self.spaces[r])},
            "names": self._renamed,
            "json": sorted(self.paths[name] for name in self.json),
        }

    def encoded(self, name: str, rows: Array) -> Array:
        return object_array(to_json(row).decode() for row in rows) if name in self.json else rows

    def _survey(self, name: str, leaf: LeafRows) -> None:
        is_sample = root_of(name) in _SPACE_ROOTS
        if leaf.spec.is_array and not (is_sample and leaf.dtype.kind == "c"):
            return
        if leaf.spec == TEXT:
            self._texts[name] = self._text_space(name, leaf)
            if fits_hdf5(self._texts[name].characters):
                return
        self.json.add(name)
        self._job.note(f"Minari cannot hold the values of {name}, so each is written as JSON text.")
        if is_sample:
            self._texts[name] = self._text_space(name, leaf)

    def _text_space(self, name: str, leaf: LeafRows) -> spaces.Text:
        """The smallest Text space that holds the leaf."""
        longest, characters = 1, {" "}
        for _, rows in leaf.chunks(1 << 17):
            distinct = set(self.encoded(name, rows))
            longest = max(longest, *map(len, distinct))
            characters.update(*distinct)
        return spaces.Text(longest, min_length=0, charset="".join(sorted(characters)))

    def _space(self, name: str, space: Space) -> Space:
        if isinstance(space, spaces.Dict) and space.spaces:
            items = space.spaces.items()
            parts = ((key_in_minari(key), self._space(child(name, key), s)) for key, s in items)
            return spaces.Dict(OrderedDict(parts))
        if isinstance(space, spaces.Tuple) and space.spaces:
            numbered = enumerate(space.spaces)
            return spaces.Tuple(self._space(child(name, Position(n)), s) for n, s in numbered)
        if name not in self.json and isinstance(space, (*_NATIVE, spaces.Text)):
            return space
        spec = self._leaves[name].spec
        standin = self._texts.get(name) or infer_space(np.zeros(spec.shape, spec.dtype))
        kind = type(standin).__name__
        self._job.note(f"The space of {name}, {space!r:.60}, becomes {kind} in Minari.")
        return standin


def _paths(names: list[str]) -> dict[str, str]:
    paths = {name: "/".join(map(key_in_minari, path_of(name))) for name in names}
    groups = {path[:end] for path in paths.values() for end, c in enumerate(path) if c == "/"}
    # An info key can hold a value on some steps and a dict on others.
    paths = {name: f"{path}/%value" if path in groups else path for name, path in paths.items()}
    owners: dict[str, str] = {}
    for name, path in paths.items():
        if owners.setdefault(path, name) != name:
            raise ContractError(f"{owners[path]} and {name} would have the same name in Minari.")
    return paths
