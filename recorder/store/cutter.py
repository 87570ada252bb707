"""Cutting episodes out of a journal, with index arithmetic over all rows at once."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recorder.core.errors import damaged
from recorder.core.indexing import ranges, run_starts, stable_order, starts_of
from recorder.core.pieces import CLOSE, FIRST, NO_FINAL, SKIP, TERMINATED, TRUNCATED
from recorder.core.values import Array
from recorder.store.agents import divide_by_agent
from recorder.store.journal_table import JournalTable
from recorder.store.segment import Segment
from recorder.store.table import EPISODE_DTYPE

# The rows that one episode has in one segment: `count` places from `start` in the segment's order.
_STRETCH = np.dtype(
    [
        ("segment", "i8"),
        ("lane", "i8"),
        ("start", "i8"),
        ("count", "i8"),
        ("flags", "u1"),
        ("counter", "i8"),
    ]
)
_RUNNING = -1


class _Held(NamedTuple):
    segment: Segment
    order: Array | None
    closes: int  # in the journal, up to this segment's end


class Cutter:
    """Takes one recording's segments in order, and gives out its finished episodes in order.

    Episodes are numbered as they close, so the same journal always gives the same ids, and the
    episodes that shards already hold are exactly those below some counter.
    """

    def __init__(self, recording: int, committed: Array) -> None:
        """`committed` holds the rows of EPISODE_DTYPE that the catalog has for this recording."""
        self._recording = recording
        self._first_counter = int(committed["counter"].max(initial=-1)) + 1
        self._ordinals = np.zeros(int(committed["env"].max(initial=0)) + 1, np.int64)
        np.maximum.at(self._ordinals, committed["env"], committed["ordinal"] + 1)
        self._closes = 0
        self._segments: dict[int, _Held] = {}
        self._stretches = np.empty(0, _STRETCH)
        self._added = 0

    def add(self, segment: Segment) -> None:
        if not self._added and segment.closes_before > self._first_counter:
            raise damaged(segment.path.parent, "an earlier segment, or its commit, is missing")
        self._added += 1
        flags, lanes = segment.flags_and_lanes()
        order = _order_by_lane(flags, lanes)
        closing_rows = np.flatnonzero(flags & CLOSE)
        self._closes = segment.closes_before + len(closing_rows)
        self._segments[self._added] = _Held(segment, order, self._closes)
        if order is not None:
            flags, lanes = flags[order], None if lanes is None else lanes[order]
        if not len(flags):
            return
        new = _stretches(flags, lanes)
        new["segment"] = self._added
        closed = (new["flags"] & CLOSE) != 0
        last_places = (new["start"] + new["count"] - 1)[closed]
        last_rows = last_places if order is None else order[last_places]
        new["counter"][closed] = segment.closes_before + np.searchsorted(closing_rows, last_rows)
        new["count"] -= (new["flags"] & SKIP) != 0
        firsts = new[run_starts(new["lane"])]
        self._close_running(firsts["lane"], firsts["counter"])
        self._stretches = np.concatenate([self._stretches, new])

    def _close_running(self, lanes: Array, counters: Array) -> None:
        """Give each running stretch its lane's counter, if that is among the sorted `lanes`."""
        running = np.flatnonzero(self._stretches["counter"] == _RUNNING)
        own = self._stretches["lane"][running]
        place = np.searchsorted(lanes, own).clip(max=len(lanes) - 1)
        self._stretches["counter"][running] = np.where(
            lanes[place] == own, counters[place], _RUNNING
        )

    def interrupt_running(self) -> None:
        """The writer is gone, so its running episodes are over."""
        lanes = np.unique(self._stretches["lane"][self._stretches["counter"] == _RUNNING])
        self._close_running(lanes, self._closes + np.arange(len(lanes)))

    def finished_share(self) -> float:
        """How much of what is waiting belongs to finished episodes."""
        counts = self._stretches["count"]
        return float(counts[self._stretches["counter"] != _RUNNING].sum() / max(counts.sum(), 1))

    def take_finished(self, most_rows: int) -> Iterator[list[JournalTable]]:
        """The finished episodes, in lots of about `most_rows` rows, or of one longer episode.

        A lot is one table, or a table of games followed by one for each agent.
        """
        counters = self._stretches["counter"]
        finished = self._stretches[counters >= self._first_counter]
        self._stretches = self._stretches[counters == _RUNNING]
        finished = finished[np.argsort(finished["counter"], kind="stable")]
        if not len(finished):
            return
        episodes, finished = self._episodes(finished)
        if not len(episodes):
            return
        self._first_counter = int(episodes["counter"][-1]) + 1
        batches = starts_of(episodes["length"] + 1)[:-1] // most_rows
        bounds = [*run_starts(batches).tolist(), len(episodes)]
        for begin, end in itertools.pairwise(bounds):
            first, last = episodes["counter"][[begin, end - 1]]
            chosen = finished[(finished["counter"] >= first) & (finished["counter"] <= last)]
            table = self._table(episodes[begin:end], chosen)
            yield divide_by_agent(table) if table.has_agents else [table.summed()]

    def _episodes(self, stretches: Array) -> tuple[Array, Array]:
        """The episodes that have a step, and their stretches."""
        begins = run_starts(stretches["counter"])
        rows = np.add.reduceat(stretches["count"], begins)
        flags = np.bitwise_or.reduceat(stretches["flags"], begins)
        if ((rows > 0) & (stretches["flags"][begins] & FIRST == 0)).any():
            folder = next(iter(self._segments.values())).segment.path.parent
            raise damaged(folder, "the segment in which an episode began is missing")
        begun = np.flatnonzero(rows > 0)
        episodes = np.zeros(len(begun), EPISODE_DTYPE)
        episodes["recording"], episodes["length"] = self._recording, rows[begun] - 1
        episodes["counter"] = stretches["counter"][begins[begun]]
        episodes["env"] = stretches["lane"][begins[begun]]
        episodes["ordinal"] = self._next_ordinals(episodes["env"])
        episodes["terminated"] = flags[begun] & TERMINATED
        episodes["truncated"] = flags[begun] & TRUNCATED
        episodes["has_final_observation"] = flags[begun] & NO_FINAL == 0
        has_step = np.repeat(rows > 1, np.diff(begins, append=len(stretches)))
        return episodes[episodes["length"] > 0], stretches[has_step]

    def _next_ordinals(self, lanes: Array) -> Array:
        counts = np.bincount(lanes, minlength=len(self._ordinals))
        before = np.pad(self._ordinals, (0, len(counts) - len(self._ordinals)))
        ordinals = np.empty(len(lanes), np.int64)
        ordinals[stable_order(lanes)] = ranges(before, counts)
        self._ordinals = before + counts
        return ordinals

    def _table(self, episodes: Array, stretches: Array) -> JournalTable:
        numbers, sources = np.unique(stretches["segment"], return_inverse=True)
        segments, orders, _ = zip(
            *(self._segments[number] for number in numbers.tolist()), strict=True
        )
        places = ranges(stretches["start"], stretches["count"])
        sources = np.repeat(sources.astype(np.min_scalar_type(len(numbers))), stretches["count"])
        return JournalTable(episodes, segments, orders, sources, places)

    def release_unneeded(self) -> list[Segment]:
        """Forget the oldest segments, up to the first that a waiting episode needs."""
        needed = self._stretches["segment"].min(initial=np.iinfo(np.int64).max)
        # Readers notice a lost segment by counters that no commit covers, so none may be skipped.
        spent = [
            number
            for number, (_, _, closes) in self._segments.items()
            if number < needed and closes <= self._first_counter
        ]
        return [self._segments.pop(number).segment for number in spent]


def _order_by_lane(flags: Array, lanes: Array | None) -> Array | None:
    """The rows that matter, lane by lane. None if that is every row, as it stands."""
    order = None if lanes is None or not lanes.any() else stable_order(lanes)
    idle = flags == SKIP
    if idle.any():
        order = np.flatnonzero(~idle) if order is None else order[~idle[order]]
    return None if order is None else order.astype(np.uint32)


def _stretches(flags: Array, lanes: Array | None) -> Array:
    """Cut rows that are ordered by lane wherever the lane changes or an episode closes."""
    begins = np.ones(len(flags), bool)
    begins[1:] = flags[:-1] & CLOSE
    if lanes is not None:
        begins[1:] |= lanes[1:] != lanes[:-1]
    starts = np.flatnonzero(begins)
    stretches = np.zeros(len(starts), _STRETCH)
    stretches["start"], stretches["count"] = starts, np.diff(starts, append=len(flags))
    stretches["lane"] = 0 if lanes is None else lanes[starts]
    stretches["flags"] = np.bitwise_or.reduceat(flags, starts)
    stretches["counter"] = _RUNNING
    return stretches
