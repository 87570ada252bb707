"""Where the episodes of a flat file end, and how."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recorder.core.indexing import ranges
from recorder.core.values import Array
from recorder.formats.d4rl.columns import count_steps
from recorder.formats.job import Job, counted
from recorder.formats.resets import SAMPLED_ENDS, runs_on
from recorder.formats.rows import Rows, differing, set_rows
from recorder.formats.steps.importing import jumps, names_under

_LABELS = {"terminated": "terminals", "truncated": "timeouts"}


class Episodes(NamedTuple):
    """(E,) each. `lasts` has the number of an episode's last row."""

    lasts: Array
    terminated: Array
    truncated: Array
    has_final: Array


def _among(rows: Array, ascending: Array) -> Array:
    return ascending.searchsorted(rows, "right") > ascending.searchsorted(rows)


def _union(*parts: Array) -> Array:
    rows = np.sort(np.concatenate(parts))
    return rows[np.diff(rows, prepend=-1) > 0]


class Ends:
    """Reads a file's flags at once, and looks for unflagged ends one stretch at a time.

    Attributes:
        flagged: The rows on which the flags end an episode, and the last row.
        has_stray_terminals: Whether `terminals` is set on rows that end no episode.
    """

    def __init__(self, columns: Mapping[str, Rows], limit: int | None, job: Job) -> None:
        self._columns, self._limit, self._job = columns, limit, job
        self._last = count_steps(columns) - 1
        self._paired = [n for n in names_under(columns, "observations") if f"next/{n}" in columns]
        self._counts: Counter[str] = Counter()
        flags = {
            name: set_rows(_LABELS.get(name, name), columns[f"flags/{name}"])
            for name in (name.partition("/")[2] for name in names_under(columns, "flags"))
        }
        if not (flags or self._paired or limit):
            raise ValueError(
                "nothing tells where episodes end: it has no `terminals`, `timeouts` or "
                "`next_observations`. If all are equally long, give --max-episode-steps"
            )
        none = np.empty(0, np.int64)
        self._has_timeouts = bool(flags.keys() - {"terminated"} and flags.keys() != {"dones"})
        self._terminals, self._timeouts, self._interrupted, self._unknown = (
            flags.get(name, none)
            for name in ("terminated", "truncated", "interrupted", "final_unknown")
        )
        self.has_stray_terminals = False
        if "dones" in flags and "terminated" not in flags:
            self._terminals = flags["dones"][~_among(flags["dones"], self._timeouts)]
            job.note("There is no `terminals`, so `dones` was taken for it, except at a timeout.")
        if "episode_terminals" in flags:
            self._drop_early_terminals(flags["episode_terminals"])
        either = _union(
            *(flags.get(name, none) for name in ("episode_terminals", "dones", "marked"))
        )
        self._timeouts = _union(self._timeouts, either[~_among(either, self._terminals)])
        self.flagged = _union(self._terminals, self._timeouts, np.array([self._last]))

    def _drop_early_terminals(self, ends: Array) -> None:
        """Some d3rlpy files raise `terminals` a row before the end, and keep it raised."""
        terminals = self._terminals
        following = np.append(ends, self._last + 1)[ends.searchsorted(terminals)]
        between = terminals.searchsorted(following, "right") - np.arange(len(terminals))
        is_early = (following > terminals) & (between == following - terminals + 1)
        if is_early.any():
            self._terminals, self.has_stray_terminals = terminals[~is_early], True
            self._job.note(
                f"`terminals` is set on {counted(int(is_early.sum()), 'row')} just before an end, "
                "so `episode_terminals` decided. The column is kept as extras/terminals."
            )

    def take_terminals_for_cuts(self) -> None:
        """OGBench has no rewards, and its `terminals` only ends trajectories of one length."""
        lengths = np.diff(self._terminals, prepend=-1)
        is_regular = len(lengths) > 1 and len(lengths) == len(self.flagged) and np.ptp(lengths) == 0
        if is_regular and not (self._has_timeouts or self._paired):
            self._terminals, self._timeouts = self._timeouts, self._terminals
            self._has_timeouts = True
            self._job.note("As in OGBench, `terminals` was taken to mark time limits.")

    def doubt_successors(self) -> None:
        """Successors made by shifting rows give, at an end, the next episode's first row."""
        for label, ends in ("terminal", self._terminals), ("timeout", self._timeouts):
            inner = ends[ends < self._last]
            if self._paired and len(inner) and self._is_shifted(inner):
                self._unknown = _union(self._unknown, ends, self._padded_tail())
                self._job.note(
                    f"At every {label}, `next_observations` holds the next episode's first "
                    "observation, so those final observations are marked unknown."
                )

    def _is_shifted(self, ends: Array) -> bool:
        for some in ends[:1], ends:
            for name in self._paired:
                own, later = self._columns[name], self._columns[f"next/{name}"]
                if len(differing(later.picked(some), own.picked(some + 1))):
                    return False
        # Some envs, such as D4RL's mazes, run on through an end with no reset.
        sampled = ends[ends > 0][:SAMPLED_ENDS].tolist()
        leaves = (self._columns[name] for name in self._paired)
        return not runs_on(np.array([own[end - 1 : end + 2] for end in sampled]) for own in leaves)

    def _padded_tail(self) -> Array:
        """The last row, if its successor is a filler: zeros, itself or the first row."""
        for name in self._paired:
            own, final = self._columns[name], self._columns[f"next/{name}"][-1:]
            fillers = own[-1:], own[:1], np.zeros_like(final)
            if all(len(differing(Rows.of(final), Rows.of(filler))) for filler in fillers):
                return np.empty(0, np.int64)
        return np.array([self._last])

    def episodes(self, columns: Mapping[str, Rows], start: int, flagged: Array) -> Episodes:
        """Those of a stretch, which begins at row `start` and ends with the last of `flagged`."""
        lasts = _union(flagged, *(start + jumps(columns, name) for name in self._paired))
        is_jump = ~_among(lasts, flagged)
        self._counts["jumps"] += int(is_jump.sum())
        timeouts = [lasts[is_jump & (not self._has_timeouts)]]
        if self._limit:
            before = np.append(start - 1, lasts[:-1])
            timeouts.append(
                ranges(before + self._limit, (lasts - before) // self._limit, self._limit)
            )
            self._counts["limits"] += len(timeouts[-1])
        lasts = _union(lasts, *timeouts)
        terminated = _among(lasts, self._terminals)
        truncated = _among(lasts, self._timeouts) | _among(lasts, _union(*timeouts))
        truncated &= ~_among(lasts, self._interrupted)
        is_tail = lasts[-1] == self._last and not _among(lasts[-1:], self._timeouts)[0]
        if is_tail and not (terminated[-1] or truncated[-1]):
            self._counts["tail"] = int(np.diff(lasts, prepend=start - 1)[-1])
        has_final = ~_among(lasts, self._unknown) & bool(self._paired)
        return Episodes(lasts, terminated, truncated, has_final)

    def tell(self) -> None:
        """Note what was inferred, once every stretch has been seen."""
        note, counts = self._job.note, self._counts
        if counts["jumps"]:
            note(
                f"No flag ends {counted(counts['jumps'], 'episode')}, but `next_observations` "
                "differs from the following row there. They are marked "
                + ("interrupted." if self._has_timeouts else "truncated.")
            )
        if counts["limits"]:
            note(f"{counted(counts['limits'], 'episode')} reached --max-episode-steps.")
        if not (self._has_timeouts or self._paired or self._limit):
            longest = int(np.diff(self.flagged, prepend=-1).max())
            note(
                "There is no `timeouts`, so episodes end only at terminals, and the longest has "
                f"{counted(longest, 'step')}. If the env had a time limit, import again with "
                "--max-episode-steps."
            )
        if not self._paired:
            note("There is no `next_observations`, so final observations are unknown.")
        if counts["tail"]:
            tail = counted(counts["tail"], "step")
            note(f"No flag ends the last episode, of {tail}, so it is marked interrupted.")
