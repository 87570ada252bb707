"""Small datasets to plant mistakes in, and the audit's verdict on them."""

import json
from pathlib import Path

import gymnasium as gym
import jsonschema
import numpy as np

import recorder

SCHEMAS = Path(__file__).parents[1] / "schemas"
BOX = gym.spaces.Box(np.float32([-1, -10, -100]), np.float32([1, 10, 100]))
ACTIONS = gym.spaces.Discrete(3, start=1)


def validated(report, name):
    schema = json.loads((SCHEMAS / f"{name}.schema.json").read_text())
    jsonschema.validate(json.loads(json.dumps(report, allow_nan=False)), schema)
    return report


def findings(source):
    """(kind, leaf, episodes) for each finding."""
    report = validated(recorder.check_dataset(source), "check")
    return [(one["kind"], one["leaf"], one["episodes"]) for one in report["findings"]]


def clean_episodes(lengths=range(4, 16), discrete=False):
    """The arguments of Episodes that terminate, as dicts that a test may change."""
    rng = np.random.default_rng(0)
    return [
        {
            "observations": rng.integers(500, size=length + 1)
            if discrete
            else rng.uniform(BOX.low, BOX.high, (length + 1, 3)).astype(np.float32),
            "actions": rng.integers(1, 4, length),
            "rewards": rng.normal(size=length),
            "terminations": np.arange(length) == length - 1,
            "truncations": np.zeros(length, bool),
        }
        for length in lengths
    ]


def written(path, episodes, **options):
    with recorder.Writer(path, **options) as writer:
        for episode in episodes:
            writer.add(recorder.Episode(**episode))
    return path


def play_randomly(env, path, episodes, seed=None, act=None):
    """Only the first reset has the seed."""
    env.action_space.seed(0)
    with recorder.record(env, path) as env:
        for number in range(episodes):
            env.reset(seed=None if number else seed)
            while not any(env.step((act or env.action_space.sample)())[2:4]):
                pass
    return recorder.load(path)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.chmod(0o644)
    file.write_bytes(data)
