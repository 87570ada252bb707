"""Our recorder and Minari's behind one interface.

Each imports its library on first use, so that a process pays only for the one that it measures.
"""

import os
import warnings
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym

from .loops import Loop, Workload
from .rows import check


class Recorder(Protocol):
    """Records one env into an empty folder."""

    def wrap(self, env: Any, folder: Path) -> Any:
        """The env to step in place of `env`."""

    def finish(self, env: Any) -> None:
        """Turn what the wrapped env has seen into a finished dataset, and close it."""

    def stored_steps(self, folder: Path) -> int:
        """The steps that a reader finds in the folder."""


class Bare:
    """No recorder at all: the baseline."""

    def wrap(self, env: Any, folder: Path) -> Any:
        return env

    def finish(self, env: Any) -> None:
        env.close()

    def stored_steps(self, folder: Path) -> int:
        return 0


class Ours:
    """`recorder.record` with default settings."""

    def wrap(self, env: Any, folder: Path) -> Any:
        import recorder

        return recorder.record(env, folder)

    def finish(self, env: Any) -> None:
        env.close()

    def stored_steps(self, folder: Path) -> int:
        return self.load(folder).total_steps

    def load(self, folder: Path) -> Any:
        """The dataset in the folder."""
        import recorder

        return recorder.load(folder)


class Minari:
    """`minari.DataCollector`, with default settings unless some are given.

    It refuses vector envs, so each env inside a SyncVectorEnv gets its own collector and dataset.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def wrap(self, env: Any, folder: Path) -> Any:
        import minari

        os.environ["MINARI_DATASETS_PATH"] = str(folder)
        if isinstance(env, gym.vector.SyncVectorEnv):
            env.envs = [self.wrap(inner, folder) for inner in env.envs]
            return env
        return minari.DataCollector(env, **self._settings)

    def finish(self, env: Any) -> None:
        collectors = env.envs if isinstance(env, gym.vector.SyncVectorEnv) else [env]
        with warnings.catch_warnings(action="ignore"):  # It asks for an author, a link and more.
            for number, collector in enumerate(collectors):
                collector.create_dataset(f"env{number}-v0")
        env.close()

    def stored_steps(self, folder: Path) -> int:
        return sum(self.load(folder, path.name).total_steps for path in folder.glob("env*-v0"))

    def load(self, folder: Path, name: str = "env0-v0") -> Any:
        """A dataset in the folder, opened by path so that no remote is ever asked."""
        import minari

        return minari.MinariDataset(folder / name / "data")


def record(recorder: Recorder, workload: Workload, folder: Path) -> int:
    """Record a workload with no clock running, and return the number of steps taken."""
    env = workload.make_env()
    actions = workload.draw_actions(env)
    env = recorder.wrap(env, folder)
    loop = Loop(env, actions)
    loop.advance(workload.calls)
    recorder.finish(env)
    return loop.steps


def check_stored(recorder: Recorder, folder: Path, steps: int) -> None:
    """Fail the case unless the folder holds every step that was taken."""
    stored = recorder.stored_steps(folder)
    check(stored == steps, f"{type(recorder).__name__} stored {stored:,} steps of {steps:,}")
