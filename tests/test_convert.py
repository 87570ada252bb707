"""What every import and export has in common, and the two commands."""

import gzip
import json
import pickle
import shutil
import signal
from pathlib import Path

import h5py
import jsonschema
import numpy as np
import pandas as pd
import pytest
from foreign import assert_refused, flat, imported, save
from helpers import assert_same, files, run_child
from test_cli import in_empty_folder, run  # noqa: F401

import recorder
from recorder import ContractError, DatasetError

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
SCHEMA = json.loads((ROOT / "schemas" / "conversion.schema.json").read_text())


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "flat.hdf5", flat())


@pytest.fixture
def cartpole():
    return recorder.load(SAMPLES / "cartpole")[:2]


@pytest.mark.parametrize("format", ["d4rl", "lerobot", "minari", "parquet", "robomimic"])
def test_the_content_tells_the_format(format, cartpole, tmp_path):
    recorder.export_dataset(cartpole, tmp_path / "my data", format)
    with pytest.raises(DatasetError, match=f"(?i){format}.*recorder import '.*my data'"):
        recorder.load("my data")
    outcome = recorder.import_dataset("my data", "back")
    assert (outcome.format, outcome.episodes) == (format, 2)
    recorder.export_dataset(cartpole[:1], tmp_path / "my data", format, force=True)
    assert recorder.import_dataset("my data", "back", force=True).episodes == 1


def test_a_minari_id_is_a_local_dataset(cartpole, tmp_path):
    outcome = recorder.export_dataset(cartpole, "pole/random-v0")
    assert outcome.destination == str(tmp_path / "minari/pole/random-v0")
    assert recorder.import_dataset("pole/random-v0", "back").steps == cartpole.total_steps
    assert Path(recorder.export_dataset(cartpole, "./here-v0").destination).parent == tmp_path
    with pytest.raises(DatasetError, match="no Minari dataset at .*minari/pole/other-v0"):
        recorder.import_dataset("pole/other-v0", "back")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"episode,reward\n", "none of d4rl"),
        (pickle.dumps([1]), "pickle"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_wrong_file_is_told_for_what_it_is(source, content, cause):
    source.write_bytes(content)
    assert_refused(source, cause)
    assert_refused(source, "not HDF5", format="d4rl")


def test_other_wrong_sources(source, tmp_path):
    assert_refused(tmp_path / "absent.h5", "no such file")
    (tmp_path / "log.csv").write_text("episode,reward\n")
    assert_refused(tmp_path / "log.csv", "as Parquet")
    assert_refused(source, "no group `data`", format="robomimic")
    assert_refused(save(tmp_path / "weights.h5", {"w": np.ones(2)}), "neither `observations`")
    assert_refused(imported(source)[0].path, "a recorder dataset already")
    (tmp_path / "folder").mkdir()
    shutil.copy(source, tmp_path / "folder")
    assert_refused(tmp_path / "folder", "Name a file or folder in it: flat.hdf5")


@pytest.mark.parametrize("kind", ["hdf5", "npz"])
def test_a_cut_or_damaged_file_is_refused(tmp_path, kind):
    source, noise = tmp_path / f"flat.{kind}", np.random.default_rng(0).random((7, 9999))
    if kind == "npz":
        np.savez_compressed(source, **flat(actions=noise))
    else:
        save(source, flat(actions=noise), compression="gzip")
    whole = source.read_bytes()
    for size in 10, len(whole) // 2, len(whole) - 1:
        source.write_bytes(whole[:size])
        assert_refused(source, "cut short")
    middle = len(whole) // 2
    source.write_bytes(whole[:middle] + bytes(64) + whole[middle + 64 :])
    assert_refused(source, "actions")


def test_a_damaged_array_header_is_refused(tmp_path):
    np.savez(source := tmp_path / "flat.npz", **flat(actions=np.zeros((7, 9999))))
    source.write_bytes(source.read_bytes().replace(b"9999), }", b"9999(, }"))
    assert_refused(source, "Cannot import")


@pytest.mark.parametrize("chunks", [None, (2, 2)])
def test_rows_that_were_never_written_are_no_observations(source, chunks):
    with h5py.File(save(source, flat(observations=None)), "r+") as file:
        array = file.create_dataset("observations", (7, 2), "f4", chunks=chunks)
        if chunks:
            array[:4] = 1
    assert_refused(source, "observations was never written in full")


@pytest.mark.parametrize("way", ["link", "storage", "virtual", "filter", "loop"])
def test_no_other_file_is_read(source, tmp_path, way):
    other = str(save(tmp_path / "other.h5", {"x": np.arange(7)}))
    with h5py.File(source, "r+") as file:
        group = file.create_group("infos")
        if way == "link":
            group["x"] = h5py.ExternalLink(other, "x")
        elif way == "storage":
            group.create_dataset("x", (7,), "u1", external=[(other, 0, 7)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((7,), int)
            layout[:] = h5py.VirtualSource(other, "x", (7,))
            group.create_virtual_dataset("x", layout)
        elif way == "filter":
            group.create_dataset("x", (7,), "u1", compression=400, allow_unknown_filter=True)
        else:
            group["x"] = group
    assert_refused(source, "infos/x .*(another file|filter 400|itself)")


def test_an_unknown_option_or_format_is_told_the_known_ones(source, cartpole):
    with pytest.raises(ContractError, match="no option fps .* It takes max_episode_steps"):
        recorder.import_dataset(source, "new", fps=3)
    with pytest.raises(ContractError, match="no 'csv' import. The formats are d4rl, lerobot"):
        recorder.import_dataset(source, "new", format="csv")
    with pytest.raises(ContractError, match="nothing to export"):
        recorder.export_dataset(cartpole[:0], "new", "d4rl")
    assert not Path("new").exists()


def test_force_replaces_only_what_is_of_the_same_kind(source, cartpole, tmp_path):
    dataset, _ = imported(source)
    Path("notes").mkdir()
    Path("notes/thesis.txt").write_text("precious")
    recorder.export_dataset(cartpole, tmp_path / "project", "minari")
    Path("project/train.py").touch()
    before = files(tmp_path)
    with pytest.raises(DatasetError, match="--force"):
        recorder.import_dataset(source, dataset.path)
    with pytest.raises(DatasetError, match="--force"):
        recorder.export_dataset(cartpole, source, "d4rl")
    for other in "notes", "project", "notes/thesis.txt", source, dataset.path:
        for format in "robomimic", "minari", "csv":
            with pytest.raises(DatasetError, match="something else"):
                recorder.export_dataset(cartpole, other, format, force=True)
    with pytest.raises(DatasetError, match="something else"):
        recorder.import_dataset(source, "notes", force=True)
    for overlapping in source, tmp_path:
        with pytest.raises(DatasetError, match="overlaps"):
            recorder.import_dataset(source, overlapping, force=True)
    with pytest.raises(DatasetError, match="overlaps"):
        recorder.export_dataset(dataset, Path(dataset.path) / "out.h5", "d4rl")
    assert files(tmp_path) == before


KILLED = """
import os, signal, sys, recorder
die = lambda done, total: os.kill(os.getpid(), signal.SIGKILL)
recorder.import_dataset(sys.argv[1], sys.argv[2], force=True, progress=die)
"""


def test_a_killed_run_leaves_the_earlier_result(source, tmp_path):
    dataset, _ = imported(source)
    save(source, flat((4,)))
    assert run_child(KILLED, source, dataset.path)[0] == -signal.SIGKILL
    assert len(recorder.load(dataset.path)) == 3
    assert len(imported(source)[0]) == 1
    assert set(tmp_path.iterdir()) == {source, Path(dataset.path)}


@pytest.mark.parametrize("format", ["d4rl", "minari", "parquet", "robomimic"])
def test_games_are_exported_by_agent(format, tmp_path):
    games, reports = recorder.load(SAMPLES / "tictactoe")[:3], []
    recorder.export_dataset(games, "games", format)
    outcome = recorder.export_dataset(
        games, "games", format, force=True, progress=lambda *report: reports.append(report)
    )
    assert outcome.episodes == 6
    assert reports == sorted(reports)
    assert reports[-1] == (outcome.steps, outcome.steps)
    for agent in games.agents:
        (written,) = (tmp_path / "games").glob(f"{agent}*")
        recorder.import_dataset(written, agent)
        for got, want in zip(recorder.load(agent), games.agent(agent), strict=True):
            assert_same(got.observations, want.observations)
            assert_same([got.actions, got.rewards], [want.actions, want.rewards])


def test_the_commands(source):
    save(source, flat(next_observations=None, timeouts=None, **{"\x1b[2J": np.ones(2)}))
    result = run("import flat.hdf5 runs/flat --max-episode-steps 3")
    assert result.stdout.startswith("Imported 3 episodes (7 steps) from d4rl into runs/flat\n- ")
    assert "\\x1b[2J" in result.stdout
    assert "recorder import" in run("info flat.hdf5").stderr
    for line in "export runs/flat out.npz --format d4rl", "import out.npz back":
        outcome = json.loads(run(f"{line} --json").stdout)
        jsonschema.validate(outcome, SCHEMA)
        assert (outcome["episodes"], outcome["steps"]) == (3, 7)


def test_an_empty_column_name_leaves_a_role_out():
    pd.DataFrame({"episode": 0, "obs": [1.0, 2.0], "action": 1, "reward": 5.0}).to_parquet("log")
    assert run("import log new --column reward=").exit_code == 0
    episode = recorder.load("new")[0]
    assert (episode.rewards.tolist(), episode.extras["reward"].tolist()) == ([0, 0], [5, 5])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import absent.h5 new", "no such file"),
        ("import flat.hdf5 new --column reward", "ROLE=NAME"),
        ("import flat.hdf5 new --column reward=r", "no option"),
        ("export flat.hdf5 new", "--format"),
        ("export flat.hdf5 new --format csv", "recorder import"),
    ],
)
def test_a_mistake_is_one_line(source, line, cause):
    result = run(line)
    assert result.exit_code
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_the_dataset_may_be_at_a_url(tmp_path):
    pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/flat"
    np.savez("flat.npz", **flat())
    recorder.import_dataset("flat.npz", url)
    recorder.export_dataset(recorder.load(url), "out.npz", "d4rl")
    with np.load("out.npz") as got:
        assert_same({name: got[name] for name in flat()}, flat())
    with pytest.raises(ContractError, match="a path on this machine"):
        recorder.export_dataset(recorder.load(url), f"{url}.npz", "d4rl")
