"""Mistakes at the ends of episodes, and observations that never change.

Small discrete envs repeat themselves by chance, so each audit asks for more than chance gives.
"""

from collections.abc import Iterator

import numpy as np

from recorder.core.indexing import ranges
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.review import fingerprints
from recorder.review.findings import Finding, counted
from recorder.review.survey import Survey

_SAMPLED_EPISODES = 256
_NEARLY_ALL = 0.9
_TOO_MANY_FOR_CHANCE = 3
_LONG = 50


def frozen_observations(survey: Survey) -> Iterator[Finding]:
    """The reset's observation may differ from the rest, since it is often a copy."""
    dataset = survey.dataset
    known = dataset._view.known_observations
    suspects = np.flatnonzero((known > 2) & (survey.before_last == survey.last))
    suspects = suspects[_still_rows(survey, suspects) == known[suspects] - 1]
    if not len(suspects):
        return
    is_moving = known > 2
    is_moving[suspects] = False
    moving = np.flatnonzero(is_moving)
    sample = moving[:: len(moving) // _SAMPLED_EPISODES + 1]
    # An agent may walk into a wall or wait, so it takes a far longer pause than others show.
    longest_pause = _still_rows(survey, sample).max(initial=1) - 1
    pauses = known[suspects] - 2 + (survey.first[suspects] == survey.last[suspects])
    is_frozen = pauses > 2 * longest_pause + 1
    if not survey.has_fractions:
        is_frozen &= (dataset.ends[suspects] != "interrupted") | (pauses >= _LONG)
    if len(episodes := suspects[is_frozen]):
        yield Finding(
            "frozen_observations",
            "warning",
            f"The observation never changes from step to step in {counted(episodes)}.",
            "The source probably stored one array that the env kept overwriting. The true "
            "observations are lost: leave these episodes out, or record them again.",
            episodes,
        )


def allow_for_still_agents(findings: list[Finding], agents: int) -> list[Finding]:
    """One agent may see only its goal, whereas a reused buffer freezes them all."""
    is_frozen = [finding.kind == "frozen_observations" for finding in findings]
    if sum(is_frozen) >= agents:
        return findings
    remedy = "Other agents' observations do change. Make sure that this one's should not."
    return [
        finding._replace(severity="note", remedy=remedy) if frozen else finding
        for finding, frozen in zip(findings, is_frozen, strict=True)
    ]


def _still_rows(survey: Survey, episodes: Array) -> Array:
    """How many of each episode's known observations, from row 1 on, equal row 1."""
    limits = survey.dataset._view.known_observations[episodes] - 1
    for leaf in survey.under("observations"):
        starts = leaf.starts[episodes] + 1
        wanted, stills = fingerprints.of_rows(leaf, starts), np.ones_like(limits)
        going, reach = np.flatnonzero(limits > 1), 1
        while len(going):  # in growing strides, since most episodes move at once
            counts = np.minimum(limits[going] - stills[going], reach)
            rows, owners = ranges(starts[going] + stills[going], counts), np.repeat(going, counts)
            stills[going] += counts
            moved = fingerprints.of_rows(leaf, rows) != wanted[owners]
            np.minimum.at(limits, owners[moved], (rows - starts[owners])[moved])
            going = going[stills[going] < limits[going]]
            reach = min(2 * reach, (1 << 16) // (len(going) + 1) + 1)
    return limits


def resets_as_finals(survey: Survey) -> Iterator[Finding]:
    if not survey.has_repeats:
        return
    dataset = survey.dataset
    ended, following = _successors(dataset)
    terminated, truncated = map(dataset._per_episode, ("terminated", "truncated"))
    # An interrupted episode may well go on in the next.
    can_tell = (dataset.has_final_observation & (terminated | truncated))[ended]
    is_same = can_tell & (survey.last[ended] == survey.first[following])
    if not is_same.any():
        return
    is_wrong = np.zeros_like(is_same)
    if survey.has_fractions:  # a start that no other episode shares is not reached by chance
        is_wrong = is_same & ~fingerprints.repeated(survey.first)[following]
    recordings = np.unique(dataset._per_episode("recording")[ended], return_inverse=True)[1]
    groups = 2 * recordings + terminated[ended]
    matches, totals = np.bincount(groups, is_same), np.bincount(groups, can_tell)
    is_wrong |= (
        is_same & (matches >= np.maximum(_NEARLY_ALL * totals, _TOO_MANY_FOR_CHANCE))[groups]
    )
    if len(episodes := np.sort(ended[is_wrong])):
        yield Finding(
            "reset_as_final",
            "warning",
            f"The final observation equals the next episode's first in {counted(episodes)}.",
            "Unless the env ran on without a reset, the source stored the reset's observation as "
            "the final one. Do not train on the last step of these episodes: write them again "
            "with has_final_observation=False.",
            episodes,
        )


def _successors(dataset: Dataset) -> tuple[Array, Array]:
    """Pairs of episodes that one env ran one after the other, as two arrays of indices."""
    recordings, envs, ordinals = map(dataset._per_episode, ("recording", "env", "ordinal"))
    lanes = [envs, recordings]
    if len(dataset._reader.keys) > 1:
        lanes.append(dataset._reader.agent_numbers[dataset._places])
    order = np.lexsort((ordinals, *lanes))
    follows = np.diff(ordinals[order]) == 1
    for labels in lanes:
        follows &= np.diff(labels[order]) == 0
    return order[:-1][follows], order[1:][follows]


def timeouts_as_terminations(dataset: Dataset) -> Iterator[Finding]:
    terminated, truncated = map(dataset._per_episode, ("terminated", "truncated"))
    lengths = dataset.lengths
    longest = int(lengths.max(initial=0))
    is_longest = lengths == longest
    # Where time-outs are labelled, a termination on the last step allowed is a true one.
    if longest < 2 or (is_longest & truncated).any():
        return
    episodes = np.flatnonzero(is_longest & terminated)
    if len(episodes) < 2:
        return
    others = lengths[terminated & ~is_longest]
    if len(others):  # true terminations thin out towards the limit, and time-outs pile up on it
        nearby = int(np.bincount(others)[(longest + 1) // 2 :].max(initial=0))
        is_suspect = longest >= 20 and len(episodes) >= 5 * max(nearby, 1)
    else:
        is_suspect = len(episodes) >= (2 if longest >= _LONG else _TOO_MANY_FOR_CHANCE)
    if is_suspect:
        which = "Terminations pile up" if len(others) else "All terminations fall"
        yield Finding(
            "timeouts_as_terminations",
            "warning",
            f"{which} at the greatest length, {longest:,} steps: {counted(episodes)}.",
            "If that is a time limit, they are time-outs, and a learner that does not bootstrap "
            "from them learns wrong values. Write them again as truncated. If the task itself "
            "ends there, nothing is wrong.",
            episodes,
        )


def unknown_finals(dataset: Dataset) -> Iterator[Finding]:
    if len(episodes := np.flatnonzero(~dataset.has_final_observation)):
        yield Finding(
            "unknown_final",
            "note",
            f"The source did not give the final observation of {counted(episodes)}.",
            "The samplers allow for it. In your own code, do not bootstrap from the last "
            "observation where has_final_observation is False.",
            episodes,
        )
