import json
import os
import pty
import shlex
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner
from games import Relay, play_parallel
from mpe2 import simple_speaker_listener_v4

import recorder
from recorder.cli import main

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "schemas" / "info.schema.json").read_text())
COMMAND = Path(sys.executable).with_name("recorder")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "80")


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def run_installed(line, **options):
    """The real command, for what depends on a fresh process: imports, signals, encodings."""
    return subprocess.run([COMMAND, *shlex.split(line)], capture_output=True, text=True, **options)


def info_json(path):
    summary = json.loads(run(f"info {path} --json").stdout, parse_constant=pytest.fail)
    jsonschema.validate(summary, SCHEMA)
    return summary


def write(episodes, **options):
    """Store (rewards, end) pairs in the dataset `ds`."""
    with recorder.Writer("ds", **options) as writer:
        for rewards, end in episodes:
            buffer = recorder.EpisodeBuffer(np.zeros(2, np.float32))
            for t, reward in enumerate(rewards, 1):
                flags = [t == len(rewards) and end == kind for kind in ("terminated", "truncated")]
                buffer = buffer.add_step(0, np.full(2, t, np.float32), float(reward), *flags)
            writer.add(buffer)


def test_record_appends_and_reports():
    run("record CartPole-v1 ds --episodes 3")
    result = run("record CartPole-v1 ds --episodes 5 --num-envs 2 -k max_episode_steps=4")
    assert result.stdout == "Recorded 5 episodes (20 steps) of CartPole-v1 in ds\n"
    assert result.stderr == ""
    ds = recorder.load("ds")
    assert ds.lengths[3:].tolist() == [4] * 5


def test_record_matches_the_library():
    run("record CartPole-v1 ds --steps 50 --num-envs 2 --seed 3")
    recorder.collect("CartPole-v1", "twin", steps=50, num_envs=2, seed=3)
    for ours, twin in zip(recorder.load("ds"), recorder.load("twin"), strict=True):
        np.testing.assert_array_equal(ours.observations, twin.observations)


def test_values_are_json_or_python_or_text():
    run("record CartPole-v1 ds --steps 1 -m a=false -m b=False -m c=[1,2.5] -m d=4x4 -m e=x=y")
    expected = {"a": False, "b": False, "c": [1, 2.5], "d": "4x4", "e": "x=y"}
    assert recorder.load("ds").metadata == expected


def test_policy_and_env_come_from_the_current_folder():
    Path("my_policy.py").write_text("def act(obs):\n    print('hm')\n    return int(obs[2] > 0)\n")
    Path("my_env.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv',"
        " max_episode_steps=5)\n"
    )
    result = run_installed("record my_env:Mine-v0 ds --episodes 4 --policy my_policy:act")
    assert result.stdout == "Recorded 4 episodes (20 steps) of my_env:Mine-v0 in ds\n"
    for episode in recorder.load("ds"):
        np.testing.assert_array_equal(episode.actions, episode.observations[:-1, 2] > 0)


@pytest.mark.parametrize(
    ("env_id", "leaf", "shape"),
    [
        ("ALE/Pong-v5", "observations", [210, 160, 3]),
        ("MiniGrid-Empty-5x5-v0", "observations/image", [7, 7, 3]),
    ],
)
def test_env_families_need_no_import(env_id, leaf, shape):
    result = run_installed(f"record {env_id} ds --steps 6 --num-envs 2")
    assert result.stdout == f"Recorded 2 episodes (6 steps) of {env_id} in ds\n", result.stderr
    assert info_json("ds")["leaves"][leaf]["shape"] == shape


def test_ctrl_c_keeps_the_episodes():
    Path("impatient.py").write_text(
        "import itertools, signal\n"
        "calls = itertools.count()\n"
        "def act(obs):\n"
        "    if next(calls) == 7:\n"
        "        signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "    return 0\n"
    )
    line = "record CartPole-v1 ds --episodes 9 -k max_episode_steps=3 --policy impatient:act"
    result = run_installed(line)
    assert result.returncode == 130
    assert result.stderr == "Interrupted. The episodes recorded so far are kept.\n"
    assert recorder.load("ds").lengths.tolist() == [3, 3, 1]


def test_a_terminal_gets_a_progress_bar_on_stderr():
    screen, terminal = pty.openpty()
    command = [COMMAND, "record", "CartPole-v1", "ds", "--episodes", "17"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    drawn = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as job:
        os.close(terminal)
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(screen, 4096):
                drawn += chunk
        assert job.stdout.read().startswith(b"Recorded 17 episodes")
    os.close(screen)
    assert b"/17 episodes" in drawn


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("record CartPole-v1 ds", 2, "either --episodes or --steps"),
        ("record CartPole-v1 ds --episodes 1 --steps 1", 2, "either --episodes or --steps"),
        ("record CartPole-v1 ds --episodes 0", 2, "--episodes"),
        ("record CartPole-v1 ds --steps 1 -k gravity", 2, "expected KEY=VALUE"),
        ("record CartPole-v1 ds --steps 1 --policy act", 2, "expected MODULE:FUNCTION"),
        ("record CartPole-v1 ds --steps 1 --policy nowhere:act", 2, "cannot import nowhere"),
        ("record CartPole-v1 ds --steps 1 --policy math:act", 2, "no attribute 'act'"),
        ("record CartPole-v1 ds --steps 1 --policy math:pi", 2, "math:pi is not callable"),
        ("record CartPol-v1 ds --steps 1", 1, "cannot make CartPol-v1"),
        ("record CartPole-v1 ds --steps 1 -k gravity=1", 1, "'gravity'"),
        ("record CartPole-v1 papers --steps 1", 1, "papers"),
        ("record CartPole-v1 papers/draft.txt --steps 1", 1, "draft.txt"),
        ("info nowhere", 1, "nowhere"),
        ("info papers", 1, "papers"),
        ("info", 2, "PATH"),
        ("inf ds", 2, "No such command"),
    ],
)
def test_user_errors_are_one_line_and_write_nothing(line, status, message):
    Path("papers").mkdir()
    Path("papers/draft.txt").write_text("mine")
    result = run(line)
    assert (result.exit_code, result.stdout) == (status, "")
    [error] = result.stderr.splitlines()
    assert error.startswith("Error: ")
    assert message in error
    assert sorted(map(str, Path().rglob("*"))) == ["papers", "papers/draft.txt"]


@pytest.mark.parametrize("command", main.commands)
def test_help_shows_an_example(command):
    assert f"\n    recorder {command} " in run(f"{command} --help").stdout


def test_scores_leave_out_interrupted_episodes():
    write([([1, 2], "terminated"), ([2, 2, 2, 1], "truncated"), ([1000], "interrupted")])
    summary = info_json("ds")
    assert (summary["episodes"], summary["steps"]) == (3, 7)
    assert summary["ends"] == {"terminated": 1, "truncated": 1, "interrupted": 1}
    histogram = summary["returns"].pop("histogram")
    assert histogram == {"edges": [3, 4, 5, 6, 7, 8], "counts": [1, 0, 0, 0, 1]}
    scores = {"count": 2, "mean": 5, "std": 2, "min": 3, "p25": 4, "median": 5, "p75": 6, "max": 7}
    assert summary["returns"] == scores
    assert summary["lengths"]["mean"] == 3
    rows = [line.split() for line in run("info ds").stdout.splitlines()]
    assert ["return", "5", "2", "3", "5", "7", "█", "█"] in rows
    assert "note return and length leave out 1 interrupted episode" in map(" ".join, rows)


def test_non_finite_returns_are_counted_apart():
    write([([reward], "terminated") for reward in (np.nan, np.inf, 2)])
    summary = info_json("ds")
    assert summary["non_finite_returns"] == 2
    assert (summary["returns"]["mean"], summary["lengths"]["count"]) == (2, 3)


@pytest.mark.parametrize(
    "returns", [[0.5, 0.5], [0.3, 0.1 + 0.2], [-1e308, 1e308], [0, 1e17], [0.1, 0.25, 7]]
)
def test_histograms_hold_every_return(returns):
    write([([value], "terminated") for value in returns])
    histogram = info_json("ds")["returns"]["histogram"]
    assert sum(histogram["counts"]) == len(returns)
    assert (histogram["edges"][0], histogram["edges"][-1]) == (min(returns), max(returns))
    assert "\nreturn " in run("info ds").stdout


def test_metadata_with_no_json_form():
    write([], metadata={"a": {2, 1}, "b": np.array([np.nan, 1]), "c": b"x", "d": 1j})
    assert info_json("ds")["metadata"] == {"a": [1, 2], "b": [None, 1], "c": "b'x'", "d": "1j"}


def test_leaves_are_listed_with_infos_last():
    leaves = info_json(ROOT / "sample_data" / "taxi")["leaves"]
    assert list(leaves)[:3] == ["observations", "actions", "rewards"]
    assert leaves["infos/action_mask"]["raw_bytes"] == (1100 + 6) * 6


def test_an_empty_dataset():
    write([])
    summary = info_json("ds")
    assert (summary["episodes"], summary["returns"], summary["lengths"]) == (0, None, None)
    assert ["episodes", "0"] in [line.split() for line in run("info ds").stdout.splitlines()]


@pytest.mark.parametrize("name", ["cartpole", "minigrid", "taxi", "tictactoe"])
def test_samples_fit_the_schema_and_the_screen(name):
    path = ROOT / "sample_data" / name
    assert info_json(path) == recorder.summarize(recorder.load(path))
    assert max(map(len, run(f"info {path}").stdout.splitlines())) <= 80


def test_spaces_are_drawn_as_a_tree():
    page = run(f"info {ROOT}/sample_data/minigrid").stdout
    assert "observations: Dict\n├── direction: Discrete int64 from 0 to 3\n" in page
    assert "├── image: Box uint8[7, 7, 3] from 0 to 255\n" in page
    assert "└── mission: MissionSpace\n" in page


def test_games_are_summarized_by_agent():
    with recorder.record(Relay(), "ds") as env:
        play_parallel(env, seed=0)
        play_parallel(env, seed=0, ticks=1)
    summary = info_json("ds")
    assert (summary["episodes"], summary["steps"]) == (2, 7)
    assert summary["ends"] == {"terminated": 0, "truncated": 1, "interrupted": 1}
    assert summary["returns"]["mean"] == 21 + 203 + 1020 + 306
    agents = [
        (agent["name"], agent["episodes"], agent["steps"], agent["returns"]["mean"])
        for agent in summary["agents"]
    ]
    assert agents == [
        ("stayer", 2, 7, 21),
        ("leaver", 2, 3, 203),
        ("joiner", 1, 4, 1020),
        ("idler", 1, 0, 306),
    ]
    assert summary["agents"][1]["leaves"]["observations"]["shape"] == [3]
    rows = [" ".join(line.split()) for line in run("info ds").stdout.splitlines()]
    assert {"env relay", "games 2 (1 truncated, 1 interrupted)", "ticks 7"} <= set(rows)
    assert "leaver 2 3 203 0 203 203" in rows
    assert "note return and length leave out 1 interrupted game" in rows


def test_an_agents_view_is_summarized_as_episodes():
    ds = recorder.load(ROOT / "sample_data" / "tictactoe")
    summary = recorder.summarize(ds.agent("player_2"))
    jsonschema.validate(summary, SCHEMA)
    assert (summary["agents"], summary["steps"]) == ([], (ds.lengths // 2).sum())


def test_agents_with_other_spaces_get_their_own_tree():
    with recorder.record(simple_speaker_listener_v4.parallel_env(), "ds") as env:
        play_parallel(env, seed=0)
    page = run("info ds").stdout
    assert "actions of speaker_0: Discrete int64 from 0 to 2\n" in page
    assert "actions of listener_0: Discrete int64 from 0 to 4\n" in page
    assert "\nactions: Discrete" in run(f"info {ROOT}/sample_data/tictactoe").stdout


def test_dataset_text_stays_text():
    write([([1], "terminated")], metadata={"[/b]\x9b": "[red]:smile:\x1b]0;title\x07\u202e"})
    page = run("info ds").stdout
    assert r"[/b]\x9b" in page
    assert r"[red]:smile:\x1b]0;title\x07\u202e" in page
    assert page.replace("\n", "").isprintable()


def test_info_on_an_ascii_terminal():
    write([([1], "terminated")], metadata={"author": "Zoë"})
    result = run_installed("info ds", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert r"Zo\xeb" in result.stdout, result.stderr


def test_every_package_is_installed():
    # An editable install finds an unlisted package, but a wheel would lack it.
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("recorder/**/*.py")
    }
    assert set(listed) == found | {"recorder.cli"}
