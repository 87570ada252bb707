"""Datasets that release 0.1.0 wrote open with the same values. Never write them again."""

import json
import os
import shutil
from pathlib import Path

import frozen_recipe as recipe
import pytest
from helpers import assert_same, assert_true_stamps, info_row, of_env, row

import recorder

FROZEN = Path(__file__).parent / "format_1"


@pytest.fixture(params=["sealed", "unsealed", "sealed by this release", "compacted"])
def opened(request, path):
    def load(name):
        is_sealed = request.param in ("sealed", "compacted")
        shutil.copytree(FROZEN / (name if is_sealed else f"{name}-unsealed"), path)
        assert bool(list(path.glob("journal/*/*.open"))) != is_sealed
        for claim in path.glob(
            "journal/*/alive"
        ):  # git keeps no times, and the writer died long ago
            os.utime(claim, (0, 0))
        if request.param == "sealed by this release":
            recorder.Writer(path).close()
            assert not list(path.glob("journal/*/*.open"))
        if request.param == "compacted":
            recorder.compact(path)
        assert not recorder.find_damage(path)
        return recorder.load(path)

    return load


def test_every_kind_of_leaf(opened):
    dataset = opened("leaves")
    assert dataset.observation_space == recipe.SPACE
    assert dataset.ends.tolist() == recipe.ENDS
    for number, episode in enumerate(dataset):
        steps = range(1, number + 3)
        assert (episode.seed, episode.options) == (2**63 + number, {"level": number})
        assert episode.actions.tolist() == list(steps)
        assert episode.rewards.tolist() == [t / 4 for t in steps]
        assert_same(episode.extras, {"state": ([-t for t in steps], [[t, t] for t in steps])})
        for t in (0, *steps):
            assert_same(row(episode.observations, t), recipe.observation(number, t))
            got, want = info_row(episode.infos, t), recipe.info(number, t)
            assert got.pop("odd") == want.pop("odd")
            assert_same(got, want)
        assert all(episode.observations[name].dtype == name for name in recipe.NUMBERS)


def test_vector_envs_with_running_episodes(opened):
    dataset = opened("vector")
    lengths = [[len(episode) for episode in of_env(dataset, index)] for index in range(3)]
    assert lengths == [[3, 1, 5], [1, 5, 2, 1], [5, 2, 3]]
    assert "interrupted" in dataset.ends
    for episode in dataset:
        assert_true_stamps(episode)


def test_games(opened):
    dataset = opened("games")
    assert dataset.returns.tolist() == [10, 10]
    for number, game in zip((10, 20), dataset, strict=True):
        assert (game.seed, game.turns) == (number, [("a", "b"), ("b",)])
        assert game.state.tolist() == [[0, 0], [1, 1], [2, 2]]
        played = {
            agent: (own.observations.tolist(), own.actions.tolist(), own.rewards.tolist(), own.end)
            for agent, own in game.items()
        }
        assert played == {
            "a": ([number, number + 1], [1], [1], "terminated"),
            "b": ([-number, -number - 1, -number - 2], [2, 3], [2, 3], "truncated"),
            "c": ([0.5], [], [], "truncated"),
        }
        assert game["c"].initial_reward == 4


def test_metadata():
    assert recorder.load(FROZEN / "leaves").metadata == recipe.METADATA


@pytest.mark.parametrize("act", [recorder.load, recorder.Writer, recorder.compact])
def test_a_newer_format_is_refused(path, act):
    shutil.copytree(FROZEN / "vector", path)
    (path / "dataset.json").write_text(json.dumps({"format": "episode-recorder", "version": 2}))
    with pytest.raises(recorder.DatasetError, match="format version 2.*Upgrade"):
        act(path)
