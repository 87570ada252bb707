"""From a view to arrays with one row a step, under a format's own paths."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from recorder.core.columns import JSON, TEXT, array_spec
from recorder.core.indexing import starts_of
from recorder.core.names import axis_of, root_of
from recorder.core.values import Array, object_array, to_json
from recorder.formats.job import Job, counted, listed
from recorder.formats.rows import Rows
from recorder.formats.steps.layout import Layout
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.replay.view import View
from recorder.store.shard import release_maps

SIDE_GROUP = "recorder"


class _StepRows(LeafRows):
    """A column's row at each step or, `ahead`, the one that follows it."""

    def __init__(self, table: "Table", name: str, ahead: bool = False) -> None:
        super().__init__(table.dataset._view, name)
        shifts = self._shifts + self.starts[:-1] + ahead - table.starts[:-1]
        # Columns share these arrays, which are large when episodes are many.
        self.starts, self._shifts = (
            table.starts,
            table.shifts.setdefault((axis_of(name), ahead), shifts),
        )
        self.shape = int(self.starts[-1]), *self.spec.shape

    def values(self) -> Rows:
        return Rows(self.shape, self.dtype, lambda start, stop: self[start:stop])

    def mask(self) -> Rows:
        def read(start: int, stop: int) -> Array:
            present = self.present(slice(start, stop))
            return np.ones(stop - start, bool) if present is None else present

        return Rows(self.shape[:1], np.dtype(bool), read)

    def count_present(self) -> int:
        if self._gatherer.is_dense:
            return len(self)
        mask, step = self.mask(), 1 << 19
        return sum(int(mask[start : start + step].sum()) for start in range(0, len(mask), step))


@dataclass
class Table:
    """The arrays that a view becomes, by path.

    Attributes:
        roots: The path of "observations", "next/observations" and the like.
        reserved: The paths, besides those, that an extra must not take.
        flat_key: The key to put an observation under if it is a single array.
    """

    dataset: Dataset
    job: Job
    roots: Mapping[str, str]
    reserved: Collection[str]
    flat_key: str = ""
    arrays: dict[str, Rows] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    as_json: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._view, self._columns = self.dataset._view, list(self.dataset._reader.names)
        self.starts = starts_of(self.dataset.lengths)
        self.shifts: dict[tuple[str, bool], Array] = {}
        self.interrupted = ~(self._view.terminated | self._view.per_episode("truncated"))
        self._parents = {n[:at] for n in self._columns for at, char in enumerate(n) if char == "/"}
        for name in self._columns:
            self._add_column(name)
        self.add_side_flag("interrupted", self.interrupted)
        if self.dataset.has_final_observation.any():
            self.add_side_flag("final_unknown", ~self.dataset.has_final_observation)
        self._tell()

    def add(self, path: str, name: str, rows: Rows, *, as_json: bool = False) -> None:
        if as_json:
            self.as_json.append(path)
            rows = rows.mapped(lambda items: object_array(to_json(i).decode() for i in items))
        self.arrays[path], self.names[path] = rows, name

    def flag(self, flags: Array) -> Rows:
        """(N,) bool, set on the last steps of the episodes that the (E,) `flags` picks."""
        lasts = self.starts[1:][flags] - 1

        def read(start: int, stop: int) -> Array:
            rows = np.zeros(stop - start, bool)
            rows[lasts[slice(*lasts.searchsorted([start, stop]))] - start] = True
            return rows

        return Rows((int(self.starts[-1]),), np.dtype(bool), read)

    def add_side_flag(self, name: str, flags: Array) -> None:
        if flags.any():
            self.add(f"{SIDE_GROUP}/{name}", f"flags/{name}", self.flag(flags))

    def layout(self) -> bytes:
        dataset = self.dataset
        observations, actions = dataset.observation_space, dataset.action_space
        assert observations is not None and actions is not None
        described = observations, actions, dataset._env, dataset.metadata
        return Layout(*described, self.names, self.as_json).to_bytes()

    def _add_column(self, name: str) -> None:
        root = root_of(name)
        if root == "starts":
            return
        leaf = _StepRows(self, name)
        if root == "ticks" and "extras/ticks" not in self._columns:
            self.add("ticks", "extras/ticks", leaf.values())
        elif root in ("observations", "actions", "rewards", "infos", "extras"):
            leaves = {name: leaf}
            if axis_of(name) == "observation" and self._has_finals(name):
                leaves[f"next/{name}"] = _StepRows(self, name, ahead=True)
            counts = {own: rows.count_present() for own, rows in leaves.items()}
            as_json = leaf.spec == JSON or (leaf.spec == TEXT and _is_awkward(self._view, name))
            for own, rows in leaves.items() if any(counts.values()) else ():
                path = self._path(own)
                self.add(path, own, rows.values(), as_json=as_json)
                if counts[own] < len(rows):
                    self.add(f"{SIDE_GROUP}/present/{path}", f"present/{own}", rows.mask())
        else:
            self.job.note(f"{name} is left out: the format has no place for it.")

    def _has_finals(self, name: str) -> bool:
        if root_of(name) == "observations":
            return bool(self.dataset.has_final_observation.any())
        whole = LeafRows(self._view, name)
        present = whole.present(whole.starts[1:] - 1)
        return present is None or bool(present.any())

    def _path(self, name: str) -> str:
        own = name.removeprefix("next/")
        root, slash, rest = own.partition("/")
        rest = slash + rest + ("/%value" if own in self._parents else "")
        if root == "extras":
            taken = {*self.reserved, *self.roots.values(), SIDE_GROUP, "extras", "metadata"}
            return root + rest if root_of(rest[1:]) in taken else rest[1:]
        if root == "observations":
            rest = rest or self.flat_key
            if name != own and not self.dataset.has_final_observation.all():
                return f"{SIDE_GROUP}/{self.roots['next/observations']}{rest}"
        return self.roots[root if name == own else f"next/{root}"] + rest

    def _tell(self) -> None:
        note, successors = self.job.note, self.roots["next/observations"]
        if unknown := int((~self.dataset.has_final_observation).sum()):
            note(
                f"`{successors}` is left out, because the final observation of "
                f"{counted(unknown, 'episode')} is unknown."
                + (f" The others' are in `{SIDE_GROUP}/`." if unknown < len(self.dataset) else "")
            )
        if self.as_json:
            note(f"Written as JSON text, having no array form: {listed(self.as_json)}.")
        masks = f"{SIDE_GROUP}/present/"
        if gaps := [path.removeprefix(masks) for path in self.arrays if path.startswith(masks)]:
            note(f"Rows that have no value are blank, and marked in `{masks}`: {listed(gaps)}.")


def _is_awkward(view: View, name: str) -> bool:
    """Whether some text has what HDF5 strings cannot hold: a NUL, or half a surrogate pair."""
    texts = ("".join(chunk) for _, chunk in LeafRows(view, name).chunks(1 << 16))
    return any("\0" in text or text.encode(errors="ignore").decode() != text for text in texts)


def write_array(
    group: h5py.Group, path: str, rows: Rows, done: Callable[[int], None] | None = None
) -> None:
    """`done`, if given, is called with the number of rows of each slice that has been written."""
    options: dict[str, Any] = {}
    if rows.dtype == object:
        options["dtype"] = h5py.string_dtype()
    elif array_spec(rows.dtype, rows.shape[1:]).encoding == "zstd":  # frames, which shrink a lot
        options.update(chunks=(1, *rows.shape[1:]), compression="gzip", compression_opts=1)
    array = group.create_dataset(path, rows.shape, **{"dtype": rows.dtype, **options})
    for part in rows.slices() if array.size else ():
        array[part] = rows[part]
        if part.stop < len(rows):
            release_maps()
        if done:
            done(part.stop - part.start)
