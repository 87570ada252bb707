"""A view as a table with one row a transition, a bounded number of rows at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from recorder.core.columns import JSON, TEXT, Spec, array_spec
from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.names import root_of
from recorder.core.values import Array, object_array, to_json
from recorder.formats.job import Job
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows, leaf_rows, lots
from recorder.store.shard import release_maps

_CHUNK_BYTES = 1 << 24
_CHUNK_ROWS = 1 << 16
INTEGER, FLAG = array_spec(np.dtype(np.int64), ()), array_spec(np.dtype(bool), ())
_SEED = array_spec(np.dtype(np.uint64), ())

# A root of the store, and what its columns are called in a table.
_ROOTS = {
    "observations": ("observation", "next_observation"),
    "actions": ("action",),
    "rewards": ("reward",),
    "extras": ("extras",),
    "infos": ("info", "next_info"),
    "ticks": ("tick",),
}
_STARTS = {"starts/seed": "seed", "starts/options": "options", "starts/reward": "initial_reward"}
_ORDER = (
    *("episode", "step", "observation", "action", "reward", "next_observation"),
    *("terminated", "truncated", "interrupted", "extras", "info", "next_info", "tick"),
    *_STARTS.values(),
)


class Cells(NamedTuple):
    """One column: (n, ...) numbers or (n,) objects, and which rows have a value, unless all do."""

    values: Array
    present: Array | None = None

    def take(self, rows: slice | Array) -> "Cells":
        return Cells(self.values[rows], None if self.present is None else self.present[rows])

    def where(self, kept: Array) -> "Cells":
        """The same column, with no value outside `kept`."""
        present = kept if self.present is None else self.present & kept
        return Cells(self.values, None if present.all() else present)

    @property
    def mask(self) -> Array:
        return np.ones(len(self.values), bool) if self.present is None else self.present

    def as_json(self) -> "Cells":
        return Cells(object_array(to_json(row).decode() for row in self.values), self.present)


class Transitions:
    """The table. `specs` has its columns, in order."""

    def __init__(self, dataset: Dataset, job: Job) -> None:
        self._dataset, self._job = dataset, job
        leaves = leaf_rows(dataset)
        specs = dict.fromkeys(("episode", "step"), INTEGER)
        specs |= dict.fromkeys(("terminated", "truncated", "interrupted"), FLAG)
        specs |= {column: leaf.spec for name, leaf in leaves.items() for column in _columns(name)}
        if "seed" in specs and _are_plain_seeds(leaves["starts/seed"]):
            specs["seed"] = _SEED
        self.specs = dict(sorted(specs.items(), key=lambda item: _ORDER.index(root_of(item[0]))))
        stored = dataset.leaves.items()
        size = sum(leaf.raw_bytes * len(_columns(name)) for name, leaf in stored)
        self.row_bytes = size // max(int(dataset._reader.step_starts[-1]), 1) + 32
        if left_out := [name for name in leaves if not _columns(name)]:
            job.note(f"Left out {', '.join(left_out)}, which only `recorder replay` uses.")
        if "initial_reward" in specs:
            job.note("Reward paid before an agent's first action is in initial_reward, not reward.")

    def sparse_columns(self) -> set[str]:
        """The columns that are empty on some rows, leaving aside unknown final observations."""
        sparse = {"options", "initial_reward"}
        for lot in lots(self._dataset):
            for name, leaf in leaf_rows(lot).items():
                if (columns := _columns(name)) and (present := leaf.present()) is not None:
                    # The info after the last step is only a successor, and the first is none.
                    unused: Any
                    unused = [leaf.starts[1:] - 1, leaf.starts[:-1]] if columns[1:] else [slice(0)]
                    pairs = zip(columns, unused, strict=True)
                    sparse.update(own for own, rows in pairs if not np.delete(present, rows).all())
        return sparse

    def chunks(self, episodes: slice = slice(None)) -> Iterator[dict[str, Cells]]:
        """Consecutive rows of these episodes, which keep their numbers in the whole view."""
        number = episodes.start or 0
        done, total = int(self._dataset.lengths[:number].sum()), self._dataset.total_steps
        size = min(_CHUNK_BYTES // self.row_bytes + 1, _CHUNK_ROWS)
        for lot in lots(self._dataset[episodes]):
            reader = _LotReader(lot, number, self.specs)
            for start in range(0, lot.total_steps, size):
                stop = min(start + size, lot.total_steps)
                yield reader.rows(start, stop)
                release_maps()
                self._job.progress(done + stop, total)
            number, done = number + len(lot), done + lot.total_steps


def _columns(leaf: str) -> list[str]:
    if leaf in _STARTS:
        return [_STARTS[leaf]]
    root = root_of(leaf)
    return [own + leaf.removeprefix(root) for own in _ROOTS.get(root, ())]


def _are_plain_seeds(leaf: LeafRows) -> bool:
    seeds = (seed for _, chunk in leaf.chunks() for seed in chunk)
    return all(seed is None or (type(seed) is int and 0 <= seed < 2**64) for seed in seeds)


class _LotReader:
    def __init__(self, lot: Dataset, first_number: int, specs: dict[str, Spec]) -> None:
        self._lot, self._first_number, self._specs = lot, first_number, specs
        self._leaves = {name: leaf for name, leaf in leaf_rows(lot).items() if _columns(name)}
        self._starts = starts_of(lot.lengths)
        self._terminated = lot._per_episode("terminated")
        self._truncated = lot._per_episode("truncated")

    def rows(self, start: int, stop: int) -> dict[str, Cells]:
        rows = np.arange(start, stop)
        episode = self._starts.searchsorted(rows, side="right") - 1
        step, is_last = rows - self._starts[episode], rows + 1 == self._starts[episode + 1]
        terminated = is_last & self._terminated[episode]
        interrupted = is_last & ~terminated & ~self._truncated[episode]
        table = {
            "episode": Cells(episode + self._first_number),
            "step": Cells(step),
            "terminated": Cells(terminated),
            "truncated": Cells(interrupted | (is_last & self._truncated[episode])),
            "interrupted": Cells(interrupted),
        }
        is_known = ~is_last | self._lot.has_final_observation[episode]
        for name, leaf in self._leaves.items():
            own, *following = _columns(name)
            if name in _STARTS:
                table[own] = self._start(own, _spread(leaf, episode)[0], step)
            elif root_of(name) in ("observations", "infos", "ticks"):
                table[own], after = _spread(leaf, rows + episode, rows + episode + 1)
                if following:
                    is_info = root_of(name) == "infos"
                    table[following[0]] = after if is_info else after.where(is_known)
            else:
                table[own] = _read(leaf, slice(start, stop))
        return {name: table[name] for name in self._specs}

    def _start(self, name: str, cells: Cells, step: Array) -> Cells:
        if self._specs[name] == _SEED:
            return Cells(np.where(cells.mask, cells.values, 0).astype(np.uint64), cells.present)
        return cells if name == "seed" else cells.where(step == 0)


def _read(leaf: LeafRows, rows: slice) -> Cells:
    cells = Cells(leaf[rows], leaf.present(rows))
    if leaf.spec == TEXT:
        try:
            "".join(cells.values).encode()
        except UnicodeEncodeError as error:
            raise ContractError(
                f"{leaf.name} holds text that is not valid Unicode, so no table can hold it."
            ) from error
    return cells


def _spread(leaf: LeafRows, *wanted: Array) -> list[Cells]:
    """Each ascending array of rows, from one read."""
    first = int(wanted[0][0])
    cells = _read(leaf, slice(first, int(wanted[-1][-1]) + 1))
    return [cells.take(rows - first) for rows in wanted]


def needs_json(spec: Spec) -> bool:
    """Whether a column is neither text nor real numbers of a width that tables know."""
    return spec == JSON or (spec.is_array and (spec.dtype.kind == "c" or spec.dtype.itemsize > 8))
