import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import recorder

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
SCRIPT = runpy.run_path(str(SAMPLES / "make.py"))


def test_samples_stay_small():
    assert sum(file.stat().st_size for file in SAMPLES.rglob("*") if file.is_file()) < 2_000_000


@pytest.mark.parametrize("name", SCRIPT["SAMPLES"])
def test_the_script_makes_the_stored_episodes(name, tmp_path):
    SCRIPT["make"](name, tmp_path)
    stored, fresh = recorder.load(SAMPLES / name), recorder.load(tmp_path / name)
    assert stored.metadata == fresh.metadata
    for old, new in zip(stored, fresh, strict=True):
        for field in ("observations", "actions", "rewards", "infos", "end", "seed"):
            np.testing.assert_equal(getattr(old, field), getattr(new, field), err_msg=field)


def test_the_script_makes_the_stored_games(tmp_path):
    SCRIPT["make"]("tictactoe", tmp_path)
    stored, fresh = recorder.load(SAMPLES / "tictactoe"), recorder.load(tmp_path / "tictactoe")
    assert len(stored) == 50
    for agent in fresh.agents:
        fields = ["observations", "actions", "rewards", "ticks", "extras"]
        old, new = (ds.agent(agent).arrays(fields=fields) for ds in (stored, fresh))
        np.testing.assert_equal(old, new)


def test_cartpole_holds_its_policy():
    ds = recorder.load(SAMPLES / "cartpole")
    assert len(ds) == 40
    for episode in ds:
        np.testing.assert_array_equal(episode.actions, episode.observations[:-1, 3] > 0)


def test_taxi_ends_with_an_interrupted_episode():
    ds = recorder.load(SAMPLES / "taxi")
    assert ds.total_steps == 1100
    assert (ds[0].end, ds[-1].end) == ("truncated", "interrupted")
    assert ds[0].infos["action_mask"].shape == (201, 6)


def test_minigrid_keeps_its_mission():
    episode = recorder.load(SAMPLES / "minigrid")[0]
    missions = list(episode.observations["mission"])
    assert missions == ["get to the green goal square"] * (len(episode) + 1)


def test_the_demo_replays_every_step():
    demo = subprocess.run(
        [sys.executable, ROOT / "examples" / "demo.py"], capture_output=True, text=True, check=True
    )
    ds = recorder.load(SAMPLES / "cartpole")
    assert f"batch 1: shape (8, {ds.lengths[32:].max()})" in demo.stdout
    assert f"mean return {ds.returns[32:].mean():.1f}" in demo.stdout
    assert f"Replayed {ds.total_steps} of {ds.total_steps} steps" in demo.stdout
