"""Whether to trust a dataset: its checksums, the episode contract, and an audit for mistakes."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from recorder.core.documents import Document
from recorder.core.errors import DamageError
from recorder.core.values import Array
from recorder.replay import games
from recorder.replay.dataset import Dataset, load
from recorder.replay.reader import ABSENT, reading
from recorder.review import audit_boundaries
from recorder.review.audit_contract import audit_contract
from recorder.review.audit_duplicates import duplicates
from recorder.review.damage import Damage, find_damage
from recorder.review.findings import SEVERITIES, Finding
from recorder.review.survey import Survey

Progress = Callable[[int, int], object]

_RESTORE = (
    "Restore the file from a copy, or save the episodes that are whole with "
    "`recorder check PATH --salvage DESTINATION`."
)


def check_dataset(
    source: str | os.PathLike[str] | Dataset, *, progress: Progress | None = None
) -> Document:
    """Verify a dataset's files, and audit its episodes. The data is streamed.

    Args:
        source: A dataset's path, or a Dataset or a view of one. All files are verified in any
            case, and if one is damaged only that is reported.
        progress: Called with the work done, and its total.

    Returns:
        Plain data, as schemas/check.schema.json describes. `findings` has the worst first, and
        `ok` says that there is neither damage nor a broken contract.
    """
    dataset = source if isinstance(source, Dataset) else None
    path = str(source.path) if isinstance(source, Dataset) else os.fspath(source)
    # A dataset that is open already may have verified its blocks before they were changed.
    findings = [] if dataset is None else _damage(find_damage(path))
    if not findings:
        try:
            dataset = load(path) if dataset is None else dataset
            with reading(path):
                findings = list(_audit(dataset, progress)) if len(dataset) else []
                if dataset is not source:
                    _verify_unread(dataset)
        except DamageError as error:
            findings = _damage(find_damage(path) or [Damage(error.file or path, error.reason)])
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return {
        "path": path,
        "episodes": None if dataset is None else len(dataset),
        "steps": None if dataset is None else dataset.total_steps,
        "ok": all(finding.severity != "error" for finding in findings),
        "findings": [finding.to_json() for finding in findings],
    }


def _damage(found: list[Damage]) -> list[Finding]:
    return [
        Finding("damage", "error", f"{file} is damaged: {reason}.", _RESTORE, file=file)
        for file, reason in found
    ]


def _verify_unread(dataset: Dataset) -> None:
    """Loading has verified the catalog and journals, and the audit the blocks that it read."""
    for shards in dataset._reader.snapshot.shards.values():
        for shard in shards:
            shard.check_whole()


def _audit(dataset: Dataset, progress: Progress | None) -> Iterator[Finding]:
    parts = _parts(dataset)
    own = [Survey(dataset)] if dataset._reader.has_games else []
    surveys = [*own, *(survey for survey, _ in parts.values())]
    done, total = 0, sum(survey.work for survey in surveys)

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if progress is not None:
            progress(done, total)

    for survey in surveys:
        survey.run(advance)
    for survey in own:
        yield from survey.value_findings
    found = [
        finding._replace(episodes=owners[finding.episodes], agent=agent)
        for agent, (survey, owners) in parts.items()
        for finding in _audit_episodes(survey)
    ]
    actors = sum(survey.dataset.lengths.max() > 1 for survey, _ in parts.values())
    yield from audit_boundaries.allow_for_still_agents(found, actors)
    yield from audit_boundaries.timeouts_as_terminations(dataset)
    yield from duplicates(dataset, list(parts.values()))


def _parts(dataset: Dataset) -> dict[Any, tuple[Survey, Array]]:
    """Each agent's survey, with the index in `dataset` of each of its episodes."""
    if not dataset._reader.has_games:
        return {None: (Survey(dataset), np.arange(len(dataset)))}
    parts = {}
    for name in dataset.agents:
        seats = games.members(dataset._view, games.agent_keys(dataset._reader, (name,)))
        if len(owners := np.flatnonzero(seats[:, 0] != ABSENT)):
            parts[name] = Survey(dataset.agent(name)), owners
    return parts


def _audit_episodes(survey: Survey) -> Iterator[Finding]:
    yield from audit_contract(survey)
    yield from survey.value_findings
    if survey.under("observations"):
        yield from audit_boundaries.frozen_observations(survey)
        yield from audit_boundaries.resets_as_finals(survey)
    yield from audit_boundaries.unknown_finals(survey.dataset)
