from .capture.collect import collect
from .capture.record import attach, flush, record
from .capture.run import Collected
from .core.boundary import Boundary, resolve_boundary
from .core.buffer import EpisodeBuffer
from .core.episode import Episode
from .core.errors import ContractError, DamageError, DatasetError, RecorderError, ReplayError
from .core.game import Game
from .core.padding import Layout, trajectories_to_transitions, transitions_to_trajectories
from .core.version import __version__
from .formats.convert import export_dataset, import_dataset
from .formats.job import Conversion
from .replay.dataset import Dataset, load
from .replay.goals import Goals
from .replay.mix import Mix, mix
from .replay.sampler import Sampler
from .replay.summary import summarize
from .replay.trajectories import Trajectories
from .review.check import check_dataset
from .review.curate import compact, merge, save, set_metadata
from .review.damage import find_damage, salvage
from .review.find import find_datasets
from .review.render import render_episode
from .review.report import write_report
from .review.rerun import replay_dataset
from .review.selection import select
from .review.tables import episode_table, step_table
from .store.game_writer import GameWriter
from .store.writer import Writer

__all__ = [
    "Boundary",
    "Collected",
    "ContractError",
    "Conversion",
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
    "ReplayError",
    "Sampler",
    "Trajectories",
    "Writer",
    "__version__",
    "attach",
    "check_dataset",
    "collect",
    "compact",
    "episode_table",
    "export_dataset",
    "find_damage",
    "find_datasets",
    "flush",
    "import_dataset",
    "load",
    "merge",
    "mix",
    "record",
    "render_episode",
    "replay_dataset",
    "resolve_boundary",
    "salvage",
    "save",
    "select",
    "set_metadata",
    "step_table",
    "summarize",
    "trajectories_to_transitions",
    "transitions_to_trajectories",
    "write_report",
]
