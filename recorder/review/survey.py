"""The one pass over a dataset's values that all audits share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from recorder.core.indexing import hash_pairs
from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.review import fingerprints
from recorder.review.audit_values import ValueAudit, leaf_spaces
from recorder.review.findings import Finding

CHUNK_BYTES = 1 << 23
_AUDITED = ("observations", "actions", "rewards", "extras", "state")


class Survey:
    """What the audits need of E episodes: one agent's, or the games' own columns.

    Attributes:
        leaves: The columns that are audited, by name.
        spaces: The declared space of each observation and action leaf.
        gaps: For an observation, action or reward leaf that is absent on some rows, its episodes.
        first, before_last, last: (E,) fingerprints of whole observations.
        reward_sums: (E,).
        has_fractions: Whether the first observations hold numbers that are not whole.
        value_findings: What `ValueAudit` found.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, count = dataset, len(dataset)
        names = (name for name in dataset._reader.names if root_of(name) in _AUDITED)
        self.leaves = {name: LeafRows(dataset._view, name) for name in names}
        self.spaces = {}
        if not dataset._reader.has_games:
            self.spaces.update(leaf_spaces("observations", dataset.observation_space))
            self.spaces.update(leaf_spaces("actions", dataset.action_space))
        self.gaps: dict[str, Array] = {}
        self.first, self.before_last, self.last = np.zeros((3, count), np.uint64)
        self._edges: Array | None = None
        self.reward_sums = np.zeros(count)
        self.has_fractions = False
        self.value_findings: list[Finding] = []

    def under(self, *roots: str) -> list[LeafRows]:
        """The leaves under these roots that have a value on every row."""
        own = (name for name in self.leaves if root_of(name) in roots and name not in self.gaps)
        return [self.leaves[name] for name in sorted(own)]

    @cached_property
    def has_repeats(self) -> bool:
        """Whether any first or last observation stands twice. Mostly none does, if continuous."""
        prints = np.concatenate([self.first, self.last[self.dataset.has_final_observation]])
        prints.sort()
        return bool((prints[1:] == prints[:-1]).any())

    @property
    def work(self) -> int:
        return sum(map(len, self.leaves.values()))

    def run(self, advance: Callable[[int], None]) -> None:
        """`advance` is called with amounts that add up to `work`."""
        for name, leaf in self.leaves.items():
            root = root_of(name)
            if root not in ("extras", "state") and (present := leaf.present()) is not None:
                rows = np.flatnonzero(~present)
                self.gaps[name] = np.unique(leaf.starts.searchsorted(rows, side="right") - 1)
                advance(len(leaf))
                continue
            audit = ValueAudit(leaf, self.spaces.get(name))
            edges = _Edges(leaf) if root == "observations" else None
            if audit.has_work or (edges and leaf.spec.encoding == "plain"):
                for rows_read, values in leaf.peeks(CHUNK_BYTES):
                    if audit.has_work:
                        audit.look(rows_read.start, values)
                    if edges and leaf.spec.encoding == "plain":
                        edges.look(rows_read, values)
                    if root == "rewards":
                        self._add_rewards(leaf.starts, rows_read, values)
                    advance(len(values))
            else:
                advance(len(leaf))
            self.value_findings += audit.findings()
            if edges:
                self._add_edges(edges)

    def _add_rewards(self, starts: Array, rows: slice, rewards: Array) -> None:
        first, end = starts.searchsorted([rows.start + 1, rows.stop]).tolist()
        bounds = starts[first - 1 : end + 1] - rows.start
        bounds[0], bounds[-1] = 0, len(rewards)
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(rewards.astype(np.float64, copy=False), bounds[:-1])
            self.reward_sums[first - 1 : end] += np.where(bounds[1:] > bounds[:-1], sums, 0)

    def _add_edges(self, edges: "_Edges") -> None:
        own = edges.finish()
        self._edges = own if self._edges is None else hash_pairs(self._edges, own)
        self.first, self.before_last, self.last = self._edges
        self.has_fractions |= edges.has_fractions


class _Edges:
    """Fingerprints of one leaf's first row, last row but one and last row in each episode."""

    def __init__(self, leaf: LeafRows) -> None:
        self._leaf = leaf
        rows = np.empty((len(leaf.starts) - 1, 3), np.int64)
        rows[:, 0], rows[:, 2] = leaf.starts[:-1], leaf.starts[1:] - 1
        rows[:, 1] = np.maximum(rows[:, 2] - 1, rows[:, 0])
        self._rows, self._prints = rows.ravel(), np.zeros(rows.size, np.uint64)
        self.has_fractions = False

    def look(self, rows: slice, values: Array) -> None:
        first, end = self._rows.searchsorted([rows.start, rows.stop]).tolist()
        if first < end:
            own = values.take(self._rows[first:end] - rows.start, axis=0)
            self._prints[first:end] = fingerprints.of_array(own)
            if first == 0 and own.dtype.kind == "f":
                self.has_fractions = bool((np.floor(own[::3]) < own[::3]).any())

    def finish(self) -> Array:
        """(3, E)."""
        is_plain = self._leaf.spec.encoding == "plain"
        prints = self._prints if is_plain else fingerprints.of_rows(self._leaf, self._rows)
        return prints.reshape(-1, 3).T
