"""The one pass over a dataset's values that all audits share."""

from collections.abc import Callable

import numpy as np

from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows
from recorder.review import fingerprints
from recorder.review.audit_values import ValueAudit, leaf_spaces
from recorder.review.findings import Finding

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
        self.reward_sums = np.zeros(count)
        self.has_fractions = False
        self.value_findings: list[Finding] = []

    def under(self, *roots: str) -> list[LeafRows]:
        """The leaves under these roots that have a value on every row."""
        own = (name for name in self.leaves if root_of(name) in roots and name not in self.gaps)
        return [self.leaves[name] for name in sorted(own)]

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
                for rows_read, values in leaf.chunks(fingerprints.CHUNK_BYTES):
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
        bounds = starts[first - 1 : end + 1].clip(rows.start, rows.stop) - rows.start
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(rewards.astype(np.float64, copy=False), bounds[:-1])
            self.reward_sums[first - 1 : end] += np.where(bounds[1:] > bounds[:-1], sums, 0)

    def _add_edges(self, edges: "_Edges") -> None:
        own = edges.finish()
        self.first, self.before_last, self.last = map(
            fingerprints.mix, (self.first, self.before_last, self.last), own
        )
        self.has_fractions |= edges.has_fractions


class _Edges:
    """Fingerprints of one leaf's first row, last row but one and last row in each episode."""

    def __init__(self, leaf: LeafRows) -> None:
        self._leaf = leaf
        firsts, lasts = leaf.starts[:-1], leaf.starts[1:] - 1
        self._rows = firsts, np.maximum(lasts - 1, firsts), lasts
        self._prints = np.zeros((3, len(firsts)), np.uint64)
        self.has_fractions = False

    def look(self, rows: slice, values: Array) -> None:
        for wanted, prints in zip(self._rows, self._prints, strict=True):
            first, end = wanted.searchsorted([rows.start, rows.stop]).tolist()
            if first < end:
                own = values.take(wanted[first:end] - rows.start, axis=0)
                prints[first:end] = fingerprints.of_array(own)
                if first == 0 and wanted is self._rows[0] and own.dtype.kind == "f":
                    self.has_fractions = bool((np.floor(own) < own).any())

    def finish(self) -> Array:
        if self._leaf.spec.encoding != "plain":
            rows = np.stack(self._rows, axis=1).ravel()
            return fingerprints.of_rows(self._leaf, rows).reshape(-1, 3).T
        return self._prints
