"""Where a lot's episodes end, and how."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recorder.core.values import Array
from recorder.formats.arrow.arrays import to_flags
from recorder.formats.arrow.columns import ColumnReader
from recorder.formats.arrow.ordering import RANK
from recorder.formats.arrow.roles import Roles, columns_of
from recorder.formats.job import Job, counted
from recorder.formats.transitions import Cells

# What is counted, and what to say about it.
_NOTES = {
    "gaps": ("place", "{step} skips numbers in {n}. No step was made up: an episode ends there."),
    "strides": ("place", "{step} does not count by one, so it only orders the rows."),
    "jumps": (
        "place",
        "In {n} the next observation is not the following row's observation. Each row was kept as "
        "it is, and an episode ends there.",
    ),
    "early": (
        "row",
        "An end flag comes before the episode's last row on {n}, and a new episode begins after "
        "it. If the flag means something else, leave it out, as in --column done=",
    ),
    "ignored": (
        "row",
        "An end flag comes before the episode's last row on {n}. The episodes were kept whole, "
        "and the flags are in the extras.",
    ),
    "unflagged": ("episode", "Marked {n} with no end flag as interrupted."),
    "closing": ("episode", "In {n} the last row has no action, and gave the final observation."),
}


class Cut(NamedTuple):
    """E episodes.

    Attributes:
        steps: N rows that are steps.
        after: E rows that follow the last steps, or are null. None if there are no such rows.
        ends: (E,) where each episode stops in `steps`.
        cells: The observations and their successors in `steps`, by leaf, as far as they were read.
    """

    steps: pa.Table
    after: pa.Table | None
    ends: Array
    terminated: Array
    truncated: Array
    cells: dict[str, tuple[Cells, Cells]]


class Cutter:
    """Cuts lots one after another, and counts what it had to infer.

    In a log, as opposed to a format that lists its episodes, a flag ends an episode even where the
    episode's column goes on, and a last row with no action is no step.
    """

    def __init__(self, roles: Roles, reader: ColumnReader, is_log: bool) -> None:
        self._roles, self._reader, self._is_log = roles, reader, is_log
        self._pairs = [name for name in roles.successors if name.startswith("observations")]
        self._has_flags = any(roles.columns[role] for role in ("terminated", "truncated", "done"))
        self._counts: Counter[str] = Counter()

    def cut(self, table: pa.Table) -> Cut:
        is_last = np.append(np.diff(table[RANK].to_numpy()) != 0, True)
        cells = {
            name: (
                self._reader.cells(table, self._roles.leaves[name]),
                self._reader.cells(table, self._roles.successors[name]),
            )
            for name in self._pairs
        }
        gaps = self._gaps(table, is_last)
        jumps = self._jumps(cells, len(table)) & ~is_last
        terminated, truncated = self._flags(table)
        closes = self._closing_rows(table, is_last | gaps)
        before_closing = np.roll(closes, -1)
        early = (terminated | truncated) & ~is_last & ~before_closing
        self._counts["early" if self._is_log else "ignored"] += int(early.sum())
        is_first = np.roll(is_last, 1)
        self._counts["opening"] += int((early & is_first).sum())
        self._counts["ending"] += int(((terminated | truncated) & ~is_first).sum())
        self._counts["rows"] += len(table)
        self._counts["jumps"] += int((jumps & ~gaps & ~early).sum())
        lasts = np.flatnonzero(is_last | gaps | jumps | (early & self._is_log))
        closed = closes[lasts]
        terminated = terminated[lasts] | terminated[lasts - closed]
        truncated = truncated[lasts] | truncated[lasts - closed]
        if self._has_flags:
            interrupted = to_flags(table, self._roles.one("interrupted"))[lasts] & ~terminated
            self._counts["unflagged"] += int((~(terminated | truncated) & is_last[lasts]).sum())
            truncated &= ~interrupted
        else:
            truncated = is_last[lasts]
        if not closed.any():
            return Cut(table, None, lasts + 1, terminated, truncated, cells)
        self._counts["closing"] += int(closed.sum())
        after = table.take(pa.array(lasts, mask=~closed))
        ends = lasts + 1 - np.cumsum(closed)
        return Cut(table.filter(~closes), after, ends, terminated, truncated, cells)

    def _flags(self, table: pa.Table) -> tuple[Array, Array]:
        names = {role: self._roles.one(role) for role in ("terminated", "truncated", "done")}
        terminated, truncated, done = (to_flags(table, name) for name in names.values())
        unexplained = done & ~terminated & ~truncated
        if names["terminated"]:
            return terminated, truncated | unexplained
        return unexplained, truncated

    def _gaps(self, table: pa.Table, is_last: Array) -> Array:
        """(n,) rows whose next step is missing."""
        if (name := self._roles.one("step")) is None:
            return np.zeros(len(table), bool)
        steps = table[name].to_numpy()
        strides = np.where(is_last, 1, np.diff(steps, append=steps[-1:]))
        if (repeats := np.flatnonzero(strides == 0)).size:
            named = ",".join(self._roles.columns["episode"])
            raise ValueError(
                f"it has two rows for {place_of(self._roles, table, int(repeats[0]))}. Remove "
                f"duplicates, or add what tells them apart, as in --column episode=NAME,{named} "
                "(NAME can be `file`)"
            )
        gaps: Array = strides != 1
        self._counts["pairs"] += int((~is_last).sum())
        if (
            2 * (self._counts["gaps"] + self._counts["strides"] + gaps.sum())
            <= self._counts["pairs"]
        ):
            self._counts["gaps"] += int(gaps.sum())
            return gaps
        if not self._pairs:
            raise ValueError(
                f"column {name} does not count by one, so steps may be missing. If none are, "
                f"use --column time={name}"
            )
        self._counts["strides"] += int(gaps.sum())  # the successors tell whether steps are missing
        return np.zeros_like(gaps)

    def _jumps(self, cells: dict[str, tuple[Cells, Cells]], rows: int) -> Array:
        """(n,) rows that did not lead to the row below."""
        jumps = np.zeros(rows, bool)
        for name, (own, after) in cells.items():
            if (comparable := after.mask[:-1] & own.mask[1:]).any():
                pair = own.values[1:], after.values[:-1]
                jumps[:-1] |= comparable & self._reader.differ(self._roles.leaves[name], *pair)
        return jumps

    def _closing_rows(self, table: pa.Table, is_last: Array) -> Array:
        """(n,) rows that hold no step, but the final observation of the rows above."""
        closes: Array = is_last & ~np.roll(is_last, 1) & (self._is_log and not self._pairs)
        actions = {n: own for n, own in self._roles.leaves.items() if n.startswith("actions")}
        for name in columns_of(actions):
            closes &= table[name].is_null(nan_is_null=True).to_numpy()
        return closes

    def report(self, job: Job) -> None:
        columns = self._roles.columns
        if 2 * self._counts["early"] > self._counts["rows"]:
            role = next(role for role in ("done", "terminated", "truncated") if columns[role])
            raise ValueError(
                "most rows have an end flag though their episode goes on. Leave out the one or "
                f"the other, as in --column {role}= or --column episode="
            )
        if self._counts["early"] == self._counts["opening"] > 1 and not self._counts["ending"]:
            raise ValueError(
                "its end flags are on episodes' first rows. Move each to the row before, or leave "
                "them out, as in --column done="
            )
        if not self._has_flags:
            job.note("No column says how episodes end, so they count as truncated.")
        elif columns["done"] and not (columns["terminated"] or columns["truncated"]):
            job.note(
                f"{columns['done'][0]} does not tell time-outs apart, and counts as terminated. "
                f"If these are time-outs, use --column truncated={columns['done'][0]}"
            )
        for kind, (noun, sentence) in _NOTES.items():
            if count := int(self._counts[kind]):
                job.note(sentence.format(n=counted(count, noun), step=self._roles.one("step")))


def place_of(roles: Roles, table: pa.Table, row: int) -> str:
    """A row, in the words of its own columns."""
    names = [name for role in ("env", "episode", "step", "time") for name in roles.columns[role]]
    words = [f"{name} {table[name][row]}" for name in dict.fromkeys(names)]
    return ", ".join(words) or f"a row of episode {table[RANK][row]}"
