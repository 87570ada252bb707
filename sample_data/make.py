"""Record the sample datasets again, replacing the ones that are there.

Usage: python sample_data/make.py    (needs minigrid, pettingzoo and pygame-ce)
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

import recorder


def follow_the_pole(observation: Any) -> int:
    """Push the cart the way that the pole is falling: good for about 200 steps."""
    return int(observation[3] > 0)


SAMPLES: dict[str, dict[str, Any]] = {
    "cartpole": {
        "env_id": "CartPole-v1",
        "episodes": 40,
        "num_envs": 4,
        "policy": follow_the_pole,
        "metadata": {"description": "A scripted policy; episodes of varied length."},
    },
    "taxi": {
        "env_id": "Taxi-v4",
        "steps": 1100,
        "metadata": {"description": "A random policy; time-outs, infos, an interrupted episode."},
    },
    "minigrid": {
        "env_id": "MiniGrid-Empty-5x5-v0",
        "episodes": 10,
        "metadata": {"description": "A random policy; Dict observations with an image and text."},
    },
}
NAMES = [*SAMPLES, "tictactoe"]


def play_tictactoe(path: Path) -> None:
    import pettingzoo

    rng = np.random.default_rng(0)
    metadata = {"description": "Random legal moves; two agents, masks and log-probabilities."}
    game = pettingzoo.make("aec", "classic/tictactoe-v3")
    with recorder.record(game, path, metadata=metadata) as env:
        for seed in range(50):
            env.reset(seed=seed)
            for _ in env.agent_iter():
                observation, _, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    env.step(None)
                    continue
                legal = np.flatnonzero(observation["action_mask"])
                recorder.attach(env, log_prob=-np.log(len(legal)))
                env.step(rng.choice(legal))


def make(name: str, folder: Path) -> None:
    if name in SAMPLES:
        recorder.collect(path=folder / name, seed=0, **SAMPLES[name])
    else:
        play_tictactoe(folder / name)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    for name in NAMES:
        shutil.rmtree(here / name, ignore_errors=True)
        make(name, here)
