"""Lanes: the episodes that one env ran, in their order, and the ways to make it run them again.

An episode starts from its seed, or else from the random state that was stored before its reset,
or else from wherever the episode before it left the env.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64

from recorder.core.episode import Episode
from recorder.core.errors import ReplayError
from recorder.core.indexing import run_starts
from recorder.core.names import root_of
from recorder.core.values import Array, to_json
from recorder.replay.dataset import Dataset
from recorder.replay.view import View
from recorder.review.rerun_steps import Difference, first_difference, run
from recorder.store.shard import release_maps

Env = gym.Env[Any, Any]
# None is a match, and text says why the episode cannot be replayed.
Verdict = Difference | str | None

NO_START = "Neither a seed nor the env's random state was stored for the reset."
_LOST_HISTORY = (
    "The reset had no seed, and an earlier episode of the same env is not in this dataset. "
    "Replay the dataset that it was taken from."
)
_UNREPEATABLE = (
    "Two runs from the stored start differ from each other: the env has a state or a generator "
    "of its own, which the dataset cannot restore."
)
_EPISODES_BETWEEN_RELEASES = 64


class Lane:
    """`places` has all that the snapshot holds of one env. Episodes are numbered by it."""

    def __init__(self, dataset: Dataset, places: Array) -> None:
        self._reader, self.places = dataset._reader, places
        episodes = self._reader.episodes[places]
        self.recording, self.env = f"{episodes['recording'][0]:016x}", int(episodes["env"][0])
        ordinals, numbers = episodes["ordinal"], np.arange(len(places))
        has_gap_before = np.diff(ordinals, prepend=-1) != 1
        self._is_whole = ordinals == numbers
        self._unbroken_from = np.maximum.accumulate(np.where(has_gap_before, numbers, 0))
        seeded = self._has("starts/seed")
        self._seeded = self._latest(seeded)
        self._restorable = self._latest(seeded | self._has("starts/rng"))

    def _has(self, name: str) -> Array:
        if name not in self._reader.names:
            return np.zeros(len(self.places), bool)
        return self._reader.gatherer(name).presence(self.places)

    def _latest(self, chosen: Array) -> Array:
        """For each episode, the last chosen one that leads to it without a gap, or -1."""
        latest = np.maximum.accumulate(np.where(chosen, np.arange(len(chosen)), -1))
        return np.where(latest >= self._unbroken_from, latest, -1)

    def episode(self, number: int) -> Episode:
        if number % _EPISODES_BETWEEN_RELEASES == 0:
            release_maps()
        episode: Episode = Dataset(View(self._reader, self.places[number : number + 1]))[0]
        return episode

    def why_no_start(self, number: int) -> str | None:
        if self._restorable[number] >= 0:
            return None
        has_any = (self._restorable >= 0).any() or self.places.size == 1
        return _LOST_HISTORY if has_any and not self._is_whole[number] else NO_START

    def starts(self, number: int) -> list[int]:
        """The episodes from which to run up to this one, the nearest first."""
        choices = self._restorable[number], self._seeded[number], self._unbroken_from[number]
        return [start for start in dict.fromkeys(map(int, choices)) if start >= 0]

    @cached_property
    def action_dtypes(self) -> list[Any]:
        """The store keeps an action's value but not its dtype, in which the env may compute."""
        names = (name for name in self._reader.names if root_of(name) == "actions")
        stored = {self._reader.gatherer(name).spec.dtype for name in names}
        if not any(dtype.kind == "f" for dtype in stored):
            return [None]
        return [None, *(dtype for dtype in (np.float64, np.float32) if {np.dtype(dtype)} != stored)]

    def run_silently(self, env: Env, numbers: range, action_dtype: Any) -> None:
        for number in numbers:
            first_difference(env, self.episode(number), np.inf, action_dtype)

    def replay(
        self, make: Callable[[], Env], wanted: list[int], tolerance: float, tick: Callable[[], None]
    ) -> dict[int, Verdict]:
        """A verdict on each of the rising `wanted` numbers. `tick` is called once for each."""
        verdicts: dict[int, Verdict] = {number: self.why_no_start(number) for number in wanted}
        unsettled = [number for number in wanted if verdicts[number] is None]
        for _ in range(len(wanted) - len(unsettled)):
            tick()
        tried: set[tuple[Any, ...]] = set()
        for action_dtype in self.action_dtypes:
            for choice in (0, -1):
                plan = self._plan(unsettled, choice)
                if not plan or (action_dtype, *plan) in tried:
                    continue
                with closing(make()) as env:
                    asked = set(unsettled)
                    for number in plan:
                        found = first_difference(env, self.episode(number), tolerance, action_dtype)
                        if number in asked:
                            verdicts[number] = found and _later(verdicts[number], found)
                            if not tried:
                                tick()
                tried.add((action_dtype, *plan))
                unsettled = [number for number in unsettled if verdicts[number]]
        if unsure := [n for n in unsettled if not (self._is_whole[n] and self._seeded[n] >= 0)]:
            with closing(make()) as env:
                verdicts.update({n: why for n in unsure if (why := self._excuse(env, n, verdicts))})
        return verdicts

    def _plan(self, wanted: list[int], choice: int) -> list[int]:
        plan: list[int] = []
        for number in wanted:
            plan += range(max(self.starts(number)[choice], plan[-1] + 1 if plan else 0), number + 1)
        return plan

    def _excuse(self, env: Env, number: int, verdicts: dict[int, Verdict]) -> str | None:
        """Why a difference says nothing about the data, if that is so."""
        start = self.starts(number)[0]
        if start < number:
            return _UNREPEATABLE if verdicts.get(number - 1) == _UNREPEATABLE else None
        episode = self.episode(number)
        return _UNREPEATABLE if _digest(env, episode) != _digest(env, episode) else None


def _later(earlier: Verdict, found: Difference) -> Difference:
    """Of two attempts, the one that got further is the nearer to how the episode was run."""
    if isinstance(earlier, Difference):
        return max(earlier, found, key=lambda one: -1 if one.step is None else one.step)
    return found


def _digest(env: Env, episode: Episode) -> int:
    digest = xxh3_64()
    with suppress(Exception):  # it has been reported as a difference
        for outcome in run(env, episode):
            digest.update(to_json(outcome))
    return digest.intdigest()


def lanes_of(dataset: Dataset) -> Iterator[tuple[Lane, Array, Array]]:
    """Each lane of a view, with its episodes' indices in the view and their numbers in the lane."""
    reader = dataset._reader
    if dataset.agents:
        raise ReplayError(
            "Multi-agent games cannot be replayed: a PettingZoo env keeps no record of its "
            "arguments, so it cannot be rebuilt."
        )
    places = reader.snapshot.order
    recordings, envs = (reader.episodes[name][places] for name in ("recording", "env"))
    order = np.lexsort((reader.episodes["ordinal"][places], envs, recordings))
    places = places[order]
    begins = np.union1d(run_starts(recordings[order]), run_starts(envs[order])).tolist()
    positions = np.zeros(len(reader.episodes), np.int64)
    positions[places] = np.arange(len(places))
    indices = np.argsort(positions[dataset._places], kind="stable")
    own = positions[dataset._places][indices]
    for begin, end in pairwise([*begins, len(places)]):
        first, last = own.searchsorted([begin, end]).tolist()
        if first < last:
            yield Lane(dataset, places[begin:end]), indices[first:last], own[first:last] - begin
