"""Whole processes of the command line, on large datasets."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from .harness import Options, Row, check, median_seconds, scratch

EPISODES = 1_000_000
MINARI_EPISODES = 100
_NOTE = "Whole processes, with bytecode cached for both sides as it is after `pip install`."


def _many_episodes(path: Path, count: int) -> None:
    """Noise in the shape of CartPole, with 1 to 7 steps an episode."""
    import gymnasium as gym
    import numpy as np

    from recorder.formats.sink import Sink
    from recorder.store.builder import new_dataset

    random = np.random.default_rng(0)
    with new_dataset(path, force=False) as root:
        sink = Sink(root)
        sink.begin(gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2))
        for lengths in np.array_split(random.integers(1, 8, count), 10):
            steps, terminated = lengths.sum(), random.random(len(lengths)) < 0.5
            sink.add(
                lengths,
                observations=random.standard_normal((steps + len(lengths), 4), np.float32),
                actions=random.integers(0, 2, steps),
                rewards=random.standard_normal(steps),
                terminated=terminated,
                truncated=~terminated,
            )
        sink.finish()


def _minari_dataset(folder: Path) -> str:
    import gymnasium as gym

    from .harness.recorders import Minari

    env = Minari().wrap(gym.make("CartPole-v1"), folder)
    env.action_space.seed(0)
    for seed in range(MINARI_EPISODES):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    Minari().finish(env)
    # `minari show` would ask the remote for an id that it cannot find here.
    check(len(Minari().load(folder)) == MINARI_EPISODES, "Minari's dataset is incomplete")
    return "env0-v0"


def _command(folder: Path, line: str) -> Callable[[], str]:
    """A function that runs `line` in `folder` and gives its output."""
    program, *arguments = line.split()
    command = [str(Path(sys.executable).with_name(program)), *arguments]
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder / ".bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return lambda: subprocess.check_output(command, cwd=folder, env=environment, text=True)


def info(options: Options) -> list[Row]:
    count = options.scale(EPISODES)
    with scratch() as folder:
        _many_episodes(folder / "ours", count)
        jobs = {"ours": _command(folder, "recorder info ours")}
        check(f"{count:,}" in jobs["ours"](), "info does not count every episode")
        if not options.only_ours:
            name = _minari_dataset(folder / "minari")
            jobs["peer"] = _command(folder, f"minari show {name}")
            check(f" {MINARI_EPISODES} " in jobs["peer"](), "minari show gives no episode count")
        seconds = median_seconds(jobs, options.repeats(7))
    work = f"`info` on {count:,} episodes, against `minari show` on {MINARI_EPISODES}"
    return [Row(work, "s", seconds["ours"], seconds.get("peer"), target=2, note=_NOTE)]


def looking(options: Options) -> list[Row]:
    count = options.scale(EPISODES)
    lines = {
        "ls": "recorder ls --json",
        "episodes --sort return --limit 10": "recorder episodes ours --sort return -n 10 --json",
        "show": "recorder show ours -1 --json",
        "report": "recorder report ours --force",
    }
    with scratch() as folder:
        _many_episodes(folder / "ours", count)
        jobs = {name: _command(folder, line) for name, line in lines.items()}
        listed, best, shown = (json.loads(job()) for job in list(jobs.values())[:3])
        check(listed["datasets"][0]["episodes"] == count, "ls does not count every episode")
        check(len(best["episodes"]) == 10 and shown["index"] == count - 1, "wrong rows")
        jobs["report"]()
        check(f"{count:,}" in (folder / "report.html").read_text(), "the report lacks episodes")
        seconds = median_seconds(jobs, options.repeats(3))
    return [Row(f"`{name}` on {count:,} episodes", "s", seconds[name], note=_NOTE) for name in jobs]


CASES = {"info": info, "looking": looking}
