"""Record episodes from an environment, keep them safely, and replay them as batches."""

import importlib
from typing import Any

from recorder.capture.collect import collect
from recorder.capture.record import attach, flush, record
from recorder.core.boundary import Boundary, resolve_boundary
from recorder.core.buffer import EpisodeBuffer
from recorder.core.episode import Episode
from recorder.core.errors import ContractError, DamageError, DatasetError, RecorderError
from recorder.core.game import Game
from recorder.core.padding import Layout, trajectories_to_transitions, transitions_to_trajectories
from recorder.core.version import __version__
from recorder.replay.dataset import Dataset, load
from recorder.replay.goals import Goals
from recorder.replay.mix import Mix, mix
from recorder.replay.sampler import Sampler
from recorder.replay.summary import summarize
from recorder.replay.trajectories import Trajectories
from recorder.review.curate import compact, merge, save, set_metadata
from recorder.review.damage import find_damage, salvage
from recorder.review.selection import select
from recorder.store.game_writer import GameWriter
from recorder.store.writer import Writer

_LAZY = {
    "Conversion": "formats.job",
    "export_dataset": "formats.convert",
    "import_dataset": "formats.convert",
    "ReplayError": "core.errors",
    "check_dataset": "review.check",
    "replay_dataset": "review.rerun",
    "find_datasets": "review.find",
    "episode_table": "review.tables",
    "step_table": "review.tables",
    "render_episode": "review.render",
    "write_report": "review.report",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'recorder' has no attribute {name!r}")
    return getattr(importlib.import_module(f"recorder.{_LAZY[name]}"), name)


__all__ = [
    "Boundary",
    "ContractError",
    "DamageError",
    "Dataset",
    "DatasetError",
    "Episode",
    "EpisodeBuffer",
    "Game",
    "GameWriter",
    "Goals",
    "Layout",
    "Mix",
    "RecorderError",
    "Sampler",
    "Trajectories",
    "Writer",
    "__version__",
    "attach",
    "collect",
    "compact",
    "find_damage",
    "flush",
    "load",
    "merge",
    "mix",
    "record",
    "resolve_boundary",
    "salvage",
    "save",
    "select",
    "set_metadata",
    "summarize",
    "trajectories_to_transitions",
    "transitions_to_trajectories",
]
