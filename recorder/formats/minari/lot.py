"""Turning a lot of episodes into Minari's groups."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recorder.core.indexing import ranges, starts_of
from recorder.core.names import axis_of, root_of
from recorder.core.values import Array, numeric_array, to_json
from recorder.formats.job import Job
from recorder.formats.minari.episode_group import EpisodeGroup
from recorder.formats.minari.layout import FLAGS, OWN, PRESENT, STATISTICS, fits_hdf5, key_in_minari
from recorder.formats.minari.plan import Plan
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LOT_BYTES, LeafRows, leaf_rows
from recorder.store.shard import release_maps

_SLICE_BYTES = 1 << 22


def is_cut_blind(dataset: Dataset) -> Array:
    """(E,) whether a learner would bootstrap from a final observation that is unknown."""
    return np.asarray(~dataset.has_final_observation & (dataset.ends != "terminated"))


def kept_steps(dataset: Dataset, shorten: bool) -> Array:
    """(E,) steps. With `shorten`, an episode that is cut blind loses its last."""
    return np.asarray(dataset.lengths - (shorten & is_cut_blind(dataset)))


class _Column:
    """One leaf of a lot. Small rows are read at once, and frames a slice at a time."""

    def __init__(self, leaf: LeafRows, plan: Plan, job: Job) -> None:
        self._leaf, self._plan, self._job, self._path = leaf, plan, job, plan.paths[leaf.name]
        self._starts, self._present = leaf.starts.tolist(), leaf.present()
        self._surplus = axis_of(leaf.name) == "observation"
        row_bytes = max(leaf.spec.row_bytes, 1) if leaf.spec.is_array else 256
        self._slice_rows = _SLICE_BYTES // row_bytes + 1
        is_small = leaf.spec.encoding != "zstd" and len(leaf) * row_bytes <= 2 * LOT_BYTES
        self._values = plan.encoded(leaf.name, leaf[:]) if is_small else None

    def write(self, number: int, steps: int, group: EpisodeGroup) -> None:
        start = self._starts[number]
        stop = start + steps + self._surplus
        if self._present is not None and not (present := self._present[start:stop]).all():
            if not present.any():
                return
            group.add(f"{PRESENT}/{self._path}", present)
            self._job.note(
                f"Minari has no gaps, so steps that lack one of the {root_of(self._path)} hold "
                f"zero or no text. The masks are in each episode's HDF5 group, under {PRESENT}."
            )
        if self._values is not None:
            group.add(self._path, self._values[start:stop])
        elif stop - start <= self._slice_rows:
            group.add(self._path, self._read(start, stop))
        else:
            sample = self._read(start, start + 1)
            target = group.reserve(self._path, (stop - start, *sample.shape[1:]), sample.dtype)
            for first in range(start, stop, self._slice_rows):
                end = min(first + self._slice_rows, stop)
                target[first - start : end - start] = self._read(first, end)
                release_maps()

    def _read(self, start: int, stop: int) -> Array:
        return self._plan.encoded(self._leaf.name, self._leaf[start:stop])


class Lot:
    """Some episodes, read together. With `shorten`, see `kept_steps`."""

    def __init__(self, view: Dataset, plan: Plan, shorten: bool, job: Job) -> None:
        leaves, steps = leaf_rows(view), kept_steps(view, shorten)
        self._job, self._steps, self._ends = job, steps.tolist(), view.ends.tolist()
        self._has_final = (view.has_final_observation | (steps < view.lengths)).tolist()
        self._truncated = view._view.truncated.tolist()
        self._columns = [_Column(leaves[name], plan, job) for name in plan.paths]
        self._statistics = _statistics(leaves["rewards"], steps)
        self._seeds, self._options = (
            leaves[name][:].tolist() if name in leaves else [None] * len(view)
            for name in ("starts/seed", "starts/options")
        )

    def write(self, number: int, group: EpisodeGroup, own_id: int) -> None:
        steps, end = self._steps[number], self._ends[number]
        group.group("infos")
        for column in self._columns:
            column.write(number, steps, group)
        for name, last in zip(FLAGS, (end == "terminated", self._truncated[number]), strict=True):
            flags = np.zeros(steps, bool)
            flags[-1] = last
            group.add(name, flags)
        group.set("id", own_id)
        group.set("total_steps", steps)
        for name, value in zip(STATISTICS, self._statistics[number], strict=True):
            group.set(name, value)
        own = self._write_start(self._seeds[number], self._options[number], group)
        if end == "interrupted":
            own["interrupted"] = True
        if not self._has_final[number]:
            own["has_final_observation"] = False
        if own:
            group.set(OWN, to_json(own).decode())

    def _write_start(self, seed: Any, options: Any, group: EpisodeGroup) -> dict[str, Any]:
        """Returns what attributes do not give back exactly."""
        own = {}
        if isinstance(seed, int | np.integer) and -(2**63) <= int(seed) < 2**64:
            group.set("seed", int(seed))
        elif seed is not None:
            own["seed"] = seed
            self._job.note(f"Seeds that are no 64-bit integer are only in the attribute {OWN}.")
        if options is not None:
            own["options"] = options
            for name, value in _flattened("options", options):
                if value is None:
                    self._job.note(f"HDF5 cannot hold {name}. It is only in the attribute {OWN}.")
                else:
                    group.set(name, value)
        return own


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Attributes for reset options, with None for a value that an attribute cannot hold."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name}/{key_in_minari(key)}", item)
    elif isinstance(value, np.generic) and value.dtype.kind != "U":
        yield name, numeric_array(value)
    else:
        texts = value if isinstance(value, list | tuple) and value else [value]
        is_text = all(isinstance(text, str) and fits_hdf5(text) for text in texts)
        yield name, value if is_text else numeric_array(value)


def _statistics(rewards: LeafRows, steps: Array) -> Array:
    """(E, 5) for each episode's first `steps` rewards, what Minari's collector notes."""
    values = rewards[:][ranges(rewards.starts[:-1], steps)].astype(np.float64)
    firsts = starts_of(steps)[:-1]
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.add.reduceat(values, firsts)
        means = sums / steps
        spreads = np.sqrt(np.add.reduceat((values - means.repeat(steps)) ** 2, firsts) / steps)
    extremes = (reduce.reduceat(values, firsts) for reduce in (np.minimum, np.maximum))
    return np.stack([sums, means, spreads, *extremes], axis=1)
