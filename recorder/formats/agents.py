"""Exporting multi-agent data: a folder with one single-agent dataset for each agent."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from recorder.core.errors import ContractError
from recorder.formats.job import Conversion, Job, counted, listed
from recorder.formats.known import SUFFIXES, is_of_format
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows

_AGENTS_FILE = "agents.txt"


def acting(dataset: Dataset, job: Job) -> Dataset:
    """The episodes of an agent's view that have a step, which every format asks for."""
    if idle := int((dataset.lengths == 0).sum()):
        agents = listed(list(map(str, dataset.agents)))
        job.note(f"Left out {counted(idle, 'episode')} in which {agents} never acted.")
        dataset = dataset[dataset.lengths > 0]
    if len(dataset) and "starts/reward" in dataset._reader.names:
        early = LeafRows(dataset._view, "starts/reward")[:]
        if early.any():
            job.note("Reward paid before an agent's first action is left out: it has no step.")
    return dataset


def write_agents(games: Dataset, folder: Path, job: Job, write: Callable[..., None]) -> None:
    """Create `folder`. The counts in the job's outcome grow as the agents are written."""
    outcome = job.outcome
    views = {agent: acting(games.agent(agent), job) for agent in games.agents}
    views = {agent: view for agent, view in views.items() if len(view)}
    if not views:
        raise ContractError("There is nothing to export: no agent ever acted.")
    names = _file_names(list(views), _suffix(outcome.format, folder))
    total = sum(view.total_steps for view in views.values())
    folder.mkdir()
    for name, view in zip(names, views.values(), strict=True):
        # A writer that leaves steps out lowers its own counts.
        own = Conversion(outcome.format, len(view), view.total_steps, outcome.notes)
        progress = partial(_report, job, outcome.steps, own.steps, total)
        write(view, folder / name, Job(own, progress, job.destination / name))
        outcome.episodes += own.episodes
        outcome.steps += own.steps
    lines = (f"{name}\t{agent!a}\n" for name, agent in zip(names, views, strict=True))
    (folder / _AGENTS_FILE).write_text("".join(lines))
    job.note(
        f"Each agent has its own dataset: {listed(names)}. What belongs to a whole game, such as "
        "its seed and shared state, is left out."
    )


def _report(job: Job, before: int, steps: int, total: int, done: int, of: int) -> None:
    job.progress(before + steps * done // max(of, 1), total)


def _suffix(format: str, folder: Path) -> str:
    if suffixes := SUFFIXES[format]:
        return folder.suffix if folder.suffix in suffixes else suffixes[0]
    return "-v0" if format == "minari" else ""


def _file_names(agents: list[Any], suffix: str) -> list[str]:
    stems = [re.sub(r"[^-\w]", "_", str(agent), flags=re.ASCII)[:100] or "_" for agent in agents]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems)]
    return [stem + suffix for stem in stems]


def holds_agents(folder: Path, format: str) -> bool:
    """Whether `folder` is an earlier export of this kind, and nothing besides."""
    if not (folder / _AGENTS_FILE).is_file():
        return False
    ours = _AGENTS_FILE, "namespace_metadata.json"
    return all(entry.name in ours or is_of_format(entry, format) for entry in folder.iterdir())
