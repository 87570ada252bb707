"""The quick forms of tests/faults, and proof that its checks can fail."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from faults import power, truth
from faults.jobs import Compacting, Saving
from helpers import run_child

import recorder
from recorder.store import files


@pytest.mark.parametrize(
    "part", ["kills", "job_kills", "power", "interrupts", "disks", "damage", "fuzz", "crowd"]
)
def test_the_promises_hold(part):
    if part == "fuzz":
        pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.faults", "--quick", part]  # it forks, so not in here
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    counts = [int(line.split()[1].replace(",", "")) for line in result.stdout.splitlines()]
    assert min(counts) > 0


def skip_syncs(monkeypatch, is_skipped):
    sync = files.sync
    monkeypatch.setattr(files, "sync", lambda path: is_skipped(path) or sync(path))


@pytest.mark.parametrize(
    "is_skipped",
    [
        lambda path: path.name == "journal",
        lambda path: path.name == "shards",
        lambda path: path.name.startswith(files.TEMPORARY_PREFIX),
    ],
    ids=["journals' names", "shards' names", "new files"],
)
def test_a_missing_sync_in_recording_is_caught(is_skipped, tmp_path, monkeypatch):
    skip_syncs(monkeypatch, is_skipped)
    with pytest.raises((AssertionError, recorder.DatasetError), match="lost|damaged"):
        power.cut_recording(tmp_path, "single", random.Random(0), quick=True)


@pytest.mark.parametrize(("job", "folder"), [(Compacting, "shards"), (Saving, "live")])
def test_a_missing_sync_in_a_job_is_caught(job, folder, tmp_path, monkeypatch):
    job = job(tmp_path / "template", "single")
    skip_syncs(monkeypatch, lambda path: path.name == folder)
    with pytest.raises((AssertionError, recorder.DamageError)):
        power.cut_job(job, tmp_path, random.Random(0), quick=True)


def test_a_lost_doubled_or_wrong_episode_is_caught(path, monkeypatch):
    finished = truth.record("single", path, 0, 11)
    dataset = recorder.load(path)
    for view, fault in ((dataset[:3], "are lost"), (dataset[1:], "is lost"), ([0, 0], "twice")):
        with pytest.raises(AssertionError, match=fault):
            truth.verify(dataset[view] if isinstance(view, list) else view, finished)
    with monkeypatch.context() as patch:
        patch.setattr(truth.Rich, "observe", lambda env: [env.index, env.episode, 2 * env.t])
        truth.record("single", path, 1, 3)
    with pytest.raises(AssertionError, match="observations"):
        truth.verify(recorder.load(path), finished)


def test_a_disk_that_is_full_for_a_moment_leaves_no_hole_in_a_shard(path):
    script = """
        import resource, sys
        import recorder
        from faults import truth
        from recorder.store.shard_writer import _ShardFile

        add, (_, hard) = _ShardFile.add, resource.getrlimit(resource.RLIMIT_FSIZE)

        def add_with_no_room(shard, name, column):
            resource.setrlimit(resource.RLIMIT_FSIZE, (0 if name == "rewards" else hard, hard))
            try:
                return add(shard, name, column)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))

        _ShardFile.add = add_with_no_room
        try:
            truth.record("single", sys.argv[1], 0, 11)
        except recorder.DatasetError as error:
            print("File too large" in str(error))
    """
    assert run_child(script, path) == (0, "True\n")
    truth.verify(recorder.load(path), {0: 4})


def test_ctrl_c_between_the_renames_of_a_replacement_brings_the_old_one_back(tmp_path, monkeypatch):
    job, rename = Saving(tmp_path, "single"), os.rename

    def interrupted(source, target):
        if target == tmp_path / "copy":
            monkeypatch.undo()
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        job.run(tmp_path)
    assert job.count(tmp_path / "copy") == 1
    assert sorted(os.listdir(tmp_path)) == ["copy", "data"]
