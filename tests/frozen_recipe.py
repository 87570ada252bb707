"""The values in tests/format_1, and how they were written. Neither may ever change."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from envs import Stamp, stamp_policy
from gymnasium import spaces
from helpers import drive

import recorder
from recorder.store.tasks import deliver

NUMBERS = ("bool", "uint8", "int16", "int64", "uint64", "float16", "float32", "float64")
SPACE = spaces.Dict(
    {
        **{name: spaces.Box(0, 1, (2,), np.dtype(name).type) for name in NUMBERS},
        "frame": spaces.Box(0, 255, (48, 48, 3), np.uint8),
        "a/b": spaces.Tuple([spaces.Discrete(9, start=-1), spaces.MultiDiscrete([9, 9])]),
        "bits": spaces.MultiBinary(3),
        "text": spaces.Text(20),
        "sequence": spaces.Sequence(spaces.Discrete(9)),
        "one of": spaces.OneOf([spaces.Discrete(9), spaces.Box(0, 9, (2,))]),
        "graph": spaces.Graph(spaces.Box(0, 9, (1,)), spaces.Discrete(9)),
    }
)
ENDS = ["terminated", "truncated", "interrupted", "terminated"]
METADATA = {"description": "Every kind of leaf", "sizes": (1, 2.5), "ref_max_score": 10}


def observation(number, t):
    n, nodes = number + t, np.arange(t + 2, dtype=np.float32)[:, None]
    return {
        **{name: np.array([n % 2, n]).astype(name) for name in NUMBERS},
        "frame": np.full((48, 48, 3), np.arange(3) + n, np.uint8),
        "a/b": (n - 1, np.array([number, t])),
        "bits": np.array([n % 2, 1, 0], np.int8),
        "text": f"naïve {n} ✓",
        "sequence": tuple(range(t)),
        "one of": (1, np.array([n, t], np.float32)) if t % 2 else (0, n),
        "graph": spaces.GraphInstance(nodes, np.array([n]), np.array([[0, t + 1]])),
    }


def info(number, t):
    odd = [None, b"\x00\xff", (1, "two"), [float("inf"), {"$key": 1}], frozenset({3})]
    sometimes = {"sometimes": 0.5 * t, 7: "seven"} if t % 2 else {}
    either = {"inner": t} if t % 2 else t
    changing = {"odd": odd[(number + t) % 5], "ragged": np.arange(t + 1), "either": either}
    return {"nested": {"t": t}, **changing, **sometimes}


def buffer(number):
    """Episode `number` has 2 + number steps."""
    start = {"seed": 2**63 + number, "options": {"level": number}, "observation_space": SPACE}
    steps = recorder.EpisodeBuffer(observation(number, 0), info(number, 0), **start)
    for t in range(1, number + 3):
        flags = [t == number + 2 and ENDS[number] == end for end in ("terminated", "truncated")]
        extras = {"state": (np.float32(-t), np.full(2, t))}
        steps = steps.add_step(t, observation(number, t), t / 4, *flags, info(number, t), extras)
    return steps


def write_leaves(folder):
    """A compacted commit, a plain one, a task's, a metadata edit and an unsealed journal."""
    path, task = folder / "leaves", folder / "task"
    for number in range(4):
        with recorder.Writer(task if number == 2 else path, SPACE, spaces.Discrete(9)) as writer:
            writer.add(buffer(number))
            if number == 1:
                writer.close()
                recorder.compact(path)
    deliver(task, path, "task")
    shutil.rmtree(task)
    recorder.set_metadata(path, **METADATA)
    with recorder.Writer(folder / "live", SPACE, spaces.Discrete(9)) as writer:
        for number in range(4):
            writer.add(buffer(number))
        shutil.copytree(folder / "live", folder / "leaves-unsealed")
    shutil.rmtree(folder / "live")


def write_vector(folder):
    envs = gym.vector.SyncVectorEnv([lambda index=index: Stamp(index) for index in range(3)])
    with recorder.record(envs, folder / "vector") as envs:
        drive(envs, 12, stamp_policy, seed=0)
        recorder.flush(envs)
        shutil.copytree(folder / "vector", folder / "vector-unsealed")


def write_games(folder):
    """Agent a leaves after a move, b plays two, and c joins at the last with no action."""
    with recorder.Writer(folder / "games") as writer:
        for number in (10.0, 20.0):
            game = writer.start_game({"a": number, "b": -number}, seed=int(number), state=[0, 0])
            game.add_step(
                actions={"a": 1, "b": 2},
                next_observations={"a": number + 1, "b": -number - 1},
                rewards={"a": 1.0, "b": 2.0},
                terminations={"a": True, "b": False},
                truncations=False,
                state=[1, 1],
            )
            game.add_step(
                actions={"b": 3},
                next_observations={"b": -number - 2, "c": 0.5},
                rewards={"b": 3.0, "c": 4.0},
                terminations=False,
                truncations=True,
                state=[2, 2],
            )
        shutil.copytree(folder / "games", folder / "games-unsealed")


if __name__ == "__main__":
    for write in (write_leaves, write_vector, write_games):
        write(Path(sys.argv[1]))
