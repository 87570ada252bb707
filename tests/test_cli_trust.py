import json
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from audited import clean_episodes, play_randomly, validated, written
from click.testing import CliRunner

import recorder
from recorder.cli import main

GAMES = Path(__file__).parents[1] / "sample_data" / "tictactoe"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "80")


def run(line, status=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def as_json(line, status=0):
    return validated(json.loads(run(f"{line} --json", status).stdout), line.split()[0])


def words(result):
    return " ".join(result.stdout.split())


def test_a_clean_dataset_passes_both_commands():
    run("record CartPole-v1 ds --episodes 3 --seed 0")
    assert run("check ds --strict").stdout.startswith("ds: no findings; checked 3 episodes")
    assert run("replay ds").stdout == "ds: 3 of 3 episodes matched.\n"
    assert as_json("check ds")["ok"] and as_json("replay ds")["ok"]


def test_a_warning_names_episodes_and_fails_only_when_strict(monkeypatch):
    episodes = clean_episodes()
    for episode in episodes:
        episode["observations"][0, 0] = np.nan
        episode["observations"] = {"x\x9b31m": episode["observations"]}
    written("ds", episodes)
    result = run("check ds")
    assert "Episodes: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more Leave these" in words(result)
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\x9b" not in result.stdout
    assert "\x1b[" in run("check ds --strict", 1, color=True).stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in run("check ds", color=True).stdout


def test_damage_fails_and_the_rest_can_be_salvaged():
    written("ds", clean_episodes()[:5])
    (shard,) = Path("ds/shards").iterdir()
    ids = recorder.load(written("ds", clean_episodes()[5:])).ids
    shard.unlink()
    assert shard.name in run("check ds", 1).stdout
    assert as_json("check ds --salvage saved", 1)["salvaged"]["lost"] == ids[:5]
    assert recorder.load("saved").ids == ids[5:]
    assert run("check ds --salvage saved", 1).stderr.startswith("Error: ")
    assert "Saved 7 episodes in saved." in run("check ds --salvage saved --force", 1).stdout
    run("check saved")


def test_replaying_damage_is_one_line():
    run("record CartPole-v1 ds --episodes 3")
    (shard,) = Path("ds/shards").iterdir()
    shard.chmod(0o644)
    shard.write_bytes(shard.read_bytes()[:-1])
    assert "is damaged" in run("replay ds", 1).stderr


def test_a_difference_is_named_by_its_index_in_the_dataset():
    play_randomly(gym.wrappers.TransformReward(gym.make("CartPole-v1"), np.negative), "ds", 4, 0)
    said = words(run("replay ds 2", 1))
    assert "Episode 2 differs at step 0: rewards is -1.0 in the data but 1.0 in the env." in said
    assert "rebuilt without TransformReward" in said
    assert [one["episode"] for one in as_json("replay ds 3 1", 1)["differences"]] == [1, 3]
    run("replay ds --tolerance 2")


def test_the_user_can_supply_the_env():
    Path("own_envs.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Own-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
        "def make(): print('hello'); return gym.make('CartPole-v1')\n"
    )
    run("record own_envs:Own-v0 ds --episodes 2")
    del gym.registry["Own-v0"], sys.modules["own_envs"]
    assert "--trust" in run("replay ds", 3).stdout
    run("replay ds --trust")
    run("replay ds --import own_envs")
    del gym.registry["Own-v0"]
    assert as_json("replay ds --env own_envs:make")["matched"] == 2


def test_games_are_checked_and_say_why_they_are_not_replayed():
    assert as_json(f"check {GAMES}")["episodes"] == 50
    assert "Multi-agent" in as_json(f"replay {GAMES}", 3)["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("check nowhere", 1),
        ("check .", 1),
        ("replay nowhere", 1),
        (f"check {GAMES} --force", 2),
        (f"replay {GAMES} 50", 2),
        (f"replay {GAMES} --import no_such_module", 2),
    ],
)
def test_a_mistake_is_one_line(line, status):
    result = run(line, status)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
