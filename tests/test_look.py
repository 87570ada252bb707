import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from games import Relay, play_parallel
from hypothesis import given
from hypothesis import strategies as st
from looking import SAMPLES, episode, refusal, run, run_json, words, write

import recorder
from recorder.replay.summary import distribution


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ds():
    return write(
        "ds",
        [
            episode([1, 2], seed=7, infos={"success": np.array([False, False, True])}),
            episode([5, 2, 2], "truncated", infos={"success": np.zeros(4, bool)}),
            episode([np.nan]),
            episode([3], "interrupted", has_final_observation=False, seed=2**64 - 1),
        ],
    )


@pytest.fixture
def games():
    with recorder.record(Relay(), "games") as env:
        play_parallel(env, seed=4, ticks=1)
        play_parallel(env, seed=6)
    return recorder.load("games")


def test_normalized_scores_follow_the_references():
    metadata = {"ref_min_score": -10, "ref_max_score": 30.0, "author": {"Bo", "Ada"}}
    write("ds", [episode([0]), episode([20]), episode([99], "interrupted")], metadata=metadata)
    scores = {"mean": 50, "std": 25, "min": 25, "median": 50, "max": 75}
    assert run_json("info ds")["normalized_scores"] == scores
    assert {"normalized 50 25 25 50 75", "author Ada, Bo"} <= set(words("info ds"))


@pytest.mark.parametrize("highest", [None, 0, -1, "high", [1, 2], np.nan, np.inf])
def test_useless_references_give_a_note_and_no_score(highest):
    write("ds", [episode([1])], metadata={"ref_min_score": 0, "ref_max_score": highest})
    assert run_json("info ds")["normalized_scores"] is None
    assert "normalized scores need two numbers" in run("info ds").stdout


@given(st.lists(st.integers(-500, 500), min_size=1), st.sampled_from([1, 1.0, 0.37]))
def test_distributions_agree_with_numpy(numbers, scale):
    values = np.array(numbers) * scale
    found = distribution(values.copy())
    quartiles = [found[key] for key in ("min", "p25", "median", "p75", "max")]
    assert quartiles == pytest.approx(np.percentile(values, [0, 25, 50, 75, 100]))
    edges, counts = found["histogram"].values()
    assert counts.tolist() == np.histogram(values, edges)[0].tolist()
    assert counts.sum() == len(values)


def test_ls_finds_datasets_at_any_depth(ds):
    write("runs/deep/er", [episode([4])], metadata={"description": "four"})
    write(".hidden/ds", [episode([4])])
    Path("runs/linked").symlink_to(Path("ds").absolute())
    Path("runs/loop").symlink_to(Path().absolute())
    Path("runs/dataset.json").write_text("{}")
    found = {row["path"]: row for row in run_json("ls")["datasets"]}
    assert list(found) == ["ds", "runs/deep/er", "runs/linked"]
    assert [found["ds"][key] for key in ("episodes", "steps", "mean_return")] == [4, 7, 6]
    assert found["runs/deep/er"]["description"] == "four"
    assert words("ls ds")[1].startswith("ds unknown 4 7 6 ")


def test_ls_goes_on_past_a_damaged_dataset(ds):
    write("bad\x1b", [episode([1])])
    Path("bad\x1b/catalog/spaces").write_text("torn")
    bad, good = run_json("ls")["datasets"]
    assert ("damaged" in bad["error"], good["episodes"]) == (True, 4)
    result = run("ls")
    assert r"bad\x1b  cannot be read" in result.stdout
    assert "catalog/spaces is damaged" in result.stderr
    assert "\x1b" not in result.output


def test_the_commands_take_urls(ds, tmp_path):
    folder = f"memory://{tmp_path.name}"
    recorder.save(ds, f"{folder}/runs/a")
    fsspec.open(f"{folder}/notes.txt", "w").open().close()
    [row] = run_json(f"ls {folder}")["datasets"]
    assert (row["path"], row["episodes"]) == (f"{folder}/runs/a", 4)
    for line in ("episodes {}", "show {} 1"):
        assert run_json(line.format(row["path"])) == run_json(line.format("ds"))
    run(f"report {row['path']}")
    assert "<title>a: " in Path("report.html").read_text(encoding="utf-8")
    assert "is a URL" in refusal(f"report ds -o {folder}/report.html")


def test_ls_of_nothing():
    assert run_json("ls") == {"datasets": []}
    assert (run("ls").stdout, run("ls").stderr) == ("", "There are no datasets below .\n")


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ("", [0, 1, 2, 3]),
        ("--reverse", [3, 2, 1, 0]),
        ("--sort return", [0, 3, 1, 2]),
        ("--sort return --reverse", [1, 0, 3, 2]),
        ("--sort length -r -n 2", [1, 0]),
        ("--sort return -n 1", [0]),
        ("--sort return -r -n 3", [1, 0, 3]),
        ("--min-return 3 --max-length 2 -r", [3, 0]),
        ("--end truncated", [1]),
        ("--info success=true", [0]),
        ("--min-return 100", []),
        ("--limit 0", []),
    ],
)
def test_episodes_keep_their_indices(ds, options, indices):
    rows = run_json(f"episodes ds {options}")["episodes"]
    assert [(row["index"], row["id"]) for row in rows] == [(i, ds[i].id) for i in indices]
    assert [int(line.split()[0]) for line in words(f"episodes ds {options}")[1:]] == indices


def test_episodes_by_value(ds):
    keys = "length", "return", "end", "has_final_observation", "seed"
    assert [[row[key] for key in keys] for row in run_json("episodes ds")["episodes"]] == [
        [2, 3, "terminated", True, 7],
        [3, 9, "truncated", True, None],
        [1, None, "terminated", True, None],
        [1, 3, "interrupted", False, 2**64 - 1],
    ]
    assert words("episodes ds")[3] == f"2 1 nan terminated known - {ds[2].id}"
    frame = pd.DataFrame(recorder.episode_table(ds[[3, 1]], sort="length", descending=True))
    assert (frame["index"].tolist(), frame["id"].tolist()) == ([1, 0], [ds[1].id, ds[3].id])


def test_episodes_of_games_and_of_an_agent(games):
    first, second = run_json("episodes games")["episodes"]
    assert (first["return/joiner"], second["return/joiner"]) == (None, 1020)
    [row] = run_json("episodes games --agent joiner")["episodes"]
    assert [row[key] for key in ("index", "length", "return", "seed")] == [1, 4, 1020, 6]
    assert run_json("episodes games --min-length 99") == {"episodes": []}


def test_a_closed_pipe_ends_the_command_quietly(ds):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "recorder.cli", "episodes", "ds"]
    assert subprocess.run(command, stdout=writing, stderr=subprocess.PIPE).stderr == b""
    os.close(writing)


def test_show_pairs_each_action_with_the_observation_before_it(ds):
    [table] = run_json("show ds 0")["tables"]
    last = {"terminated": True, "truncated": False}
    assert table["rows"] == [
        {"t": 0, "observations": [0, 0], "actions": 0, "rewards": 1},
        {"t": 1, "observations": [1, -1], "actions": 1, "rewards": 2, **last},
        {"t": 2, "observations": [2, -2]},
    ]
    *_, step, boundary, final = words("show ds 0")
    assert (step, final) == ("1 [1 -1] 1 2", "2 [2 -2]")
    assert boundary.startswith("--- terminated; final observation -")


def test_show_invents_no_final_observation(ds):
    assert run_json("show ds -1")["tables"][0]["rows"][-1] == {"t": 1}
    *_, boundary, final = words("show ds -1")
    assert boundary.startswith("--- interrupted; the final observation is unknown")
    assert final == "1"


def test_show_takes_an_id_and_spells_out_nan(ds):
    shown = run_json(f"show ds {ds[2].id}")
    assert (shown["index"], shown["return"]) == (2, "nan")
    assert shown["tables"][0]["rows"][0]["rewards"] == "nan"


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("", [*range(10), *range(41, 51)]),
        ("--steps :", range(51)),
        ("--steps 0:2", [0, 1]),
        ("--steps -2:", [49, 50]),
        ("--steps 7", [7]),
        ("--steps -1", [50]),
        ("--steps 60", []),
    ],
)
def test_show_picks_steps(options, times):
    write("ds", [episode([1]), episode(np.arange(50))])
    lines = words(f"show ds 1 {options}")
    assert [int(line.split()[0]) for line in lines[4:] if line[0].isdigit()] == list(times)
    assert ("... 31 steps left out (--steps : shows all)" in lines) == (not options)
    assert len(run_json(f"show ds 1 {options}")["tables"][0]["rows"]) == len(times) or not options


def test_show_leaves_a_missing_info_blank():
    write("ds", [episode([1, 1], infos=[{}, {"a": {"b": 0}}, {"c": "x"}])])
    rows = run_json("show ds 0 -f infos/a")["tables"][0]["rows"]
    assert [row.get("infos/a/b", "absent") for row in rows] == ["absent", 0, "absent"]


def test_frames_are_digests_unless_named():
    frames = np.zeros((3, 40, 40), np.uint8)
    frames[1, 39, 39] = 9
    write("ds", [episode([1, 1], observations=frames)])
    first, second, third = (r["observations"] for r in run_json("show ds 0")["tables"][0]["rows"])
    assert first == third != second
    assert first.startswith("uint8[40, 40] #")
    rows = run_json("show ds 0 -f observations")["tables"][0]["rows"]
    assert [row["observations"] for row in rows] == frames.tolist()


def test_show_gives_each_agent_of_a_game(games):
    tables = run_json("show games 1")["tables"]
    assert [table["agent"] for table in tables] == list(games[1])
    for table in tables:
        own, rows = games[1][table["agent"]], table["rows"]
        assert [row["ticks"] for row in rows[:-1]] == own.ticks.tolist()
        assert [row["rewards"] for row in rows[:-1]] == own.rewards.tolist()
        assert [row["observations"] for row in rows] == own.observations.tolist()
        assert (table["initial_reward"], table["end"]) == (own.initial_reward, own.end)
    assert "idler: 0 steps, return 306 (306 before acting)" in run("show games 1").stdout
    assert [t["agent"] for t in run_json("show games 1 --agent joiner")["tables"]] == ["joiner"]
    pooled = games.agent("stayer", "leaver")
    assert recorder.step_table(pooled, 1)["tables"][0]["agent"] == pooled[1].agent == "leaver"
    [state] = run_json("show games 1 -f state")["tables"]
    assert [row["state"] for row in state["rows"]] == games[1].state.tolist()
    assert "took no part in game 0" in refusal("show games 0 --agent joiner")


@pytest.mark.parametrize("name", ["cartpole", "minigrid", "taxi", "tictactoe"])
@pytest.mark.parametrize("line", ["episodes {}", "show {} 0", "show {} 0 -f observations"])
def test_samples_fit_the_schemas_and_the_screen(name, line):
    run_json(line.format(SAMPLES / name))
    assert max(map(len, run(line.format(SAMPLES / name)).stdout.splitlines())) <= 80


def test_many_leaves_fit_the_screen_and_text_stays_text():
    nasty = "\x1b]0;title\x07%s\n"
    observations = {f"joint_{n}": np.full((4, 30), n + 0.123) for n in range(8)}
    observations |= {nasty: [nasty] * 4, "varies": [nasty + str(t) for t in range(4)]}
    write("ds", [episode([1, 1, 1], observations=observations)])
    page = run("show ds 0").stdout
    assert page.replace("\n", "").isprintable()
    assert page.count(r"\x1b]0;title\x07%s\n") == 5
    assert max(map(len, page.splitlines())) <= 80
    assert "7.123 ..." in page


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("ls nowhere", 1, "nowhere is not a folder"),
        ("episodes nowhere", 1, "no dataset"),
        ("episodes ds --sort size", 2, "--sort"),
        ("episodes ds --agent a", 1, "not multi-agent"),
        (f"episodes {SAMPLES}/tictactoe --agent a", 1, "player_1"),
        ("show ds 4", 1, "has 0 to 3"),
        ("show ds -5", 1, "has 0 to 3"),
        ("show ds best", 1, "index or its id"),
        ("show ds 0123456789abcdef-0", 1, "has the id"),
        ("show ds 0 -f velocity", 1, "infos/success"),
        ("show ds 0 --steps 1-2", 2, "--steps"),
    ],
)
def test_mistakes_get_one_line(ds, line, status, message):
    assert message in refusal(line, status)
