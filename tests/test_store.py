"""Writing, appending and reading back."""

import pickle
import shutil
import subprocess
import threading
from contextlib import suppress

import gymnasium as gym
import h5py
import numpy as np
import pytest
from envs import Count, Sampled, Stamp, Tap, stamp_policy, vector
from gymnasium import spaces
from helpers import (
    assert_episodes,
    assert_same,
    counting,
    drive,
    files,
    play,
    played_stamps,
    record_single,
    record_stamps,
    run_child,
    write,
)
from test_store_damage import abandon, mixed_env

import recorder
from recorder import DamageError, DatasetError, Episode, RecorderError
from recorder.store import catalog

FRAME = spaces.Box(0, 255, (64, 64, 3), np.uint8)


def test_recordings_append_in_the_order_they_began(path):
    with recorder.record(Stamp(0), path) as first:
        play(first, 1, stamp_policy)
        record_stamps(path, 2, index=1)
        play(first, 2, stamp_policy)
    dataset = recorder.load(path)
    assert_episodes(dataset, played_stamps(3, 0) + played_stamps(2, 1))
    assert len(set(dataset.ids)) == 5


def test_appending_leaves_earlier_files_as_they_were(path):
    record_stamps(path, 3)
    before = files(path)
    record_stamps(path, 3)
    assert before.items() < files(path).items()


def test_a_clean_close_leaves_shards_and_no_journal(path, small_segments):
    assert_episodes(*record_stamps(path, 120))
    assert len(list(path.glob("shards/*.h5"))) > 1
    assert not list(path.glob("journal/*"))


def test_an_episode_may_be_longer_than_many_segments(path, small_segments):
    assert_episodes(*record_single(Sampled(FRAME, spaces.Discrete(3), length=150), path, 2))


def test_metadata_is_kept(path):
    metadata = {"policy": "random", "tags": ["a", "雪"], "lr": 3e-4}
    dataset, _ = record_single(Count(), path, metadata=metadata)
    assert metadata.items() <= dataset.metadata.items()


@pytest.mark.parametrize(
    ("hand", "action", "named"),
    [
        ({"hand": spaces.Box(0, 1, (3,))}, 2, "hand"),
        ({"hand": spaces.Box(0, 1, (2,), np.float64)}, 2, "hand"),
        ({"hand": spaces.Box(0, 2, (2,))}, 2, "hand"),
        ({}, 2, "hand"),
        ({"hand": spaces.Box(0, 1, (2,))}, 3, "action"),
    ],
)
def test_different_spaces_are_refused_with_the_difference_named(path, hand, action, named):
    arm = spaces.Box(0, 1, (2,))
    record_single(Sampled(spaces.Dict(arm=arm, hand=arm), spaces.Discrete(2)), path)
    before = files(path)
    with pytest.raises(DatasetError, match=named):
        record_single(Sampled(spaces.Dict(arm=arm, **hand), spaces.Discrete(action)), path)
    assert files(path) == before


def test_a_writer_refuses_an_episode_of_another_shape_and_goes_on(path):
    with recorder.Writer(path) as writer:
        writer.add(Episode(**counting(2)))
        with pytest.raises(RecorderError, match="observation"):
            writer.add(Episode(**counting(2, observations=np.zeros((3, 5), np.float32))))
        writer.add(Episode(**counting(4)))
    assert recorder.load(path).lengths.tolist() == [2, 4]


def test_a_writer_without_spaces_appends_to_a_recording(path):
    dataset, played = record_stamps(path, 3)
    appended = write(path, dataset)
    assert_episodes(appended[:3], played)
    assert_episodes(appended[-3:], played)
    assert appended.action_space == spaces.Discrete(7)


def test_a_closed_writer_takes_nothing_more(path):
    writer = recorder.Writer(path)
    writer.add(Episode(**counting(2)))
    writer.close()
    writer.close()
    with pytest.raises(RecorderError, match="closed"):
        writer.add(Episode(**counting(2)))
    assert len(recorder.load(path)) == 1


@pytest.mark.parametrize("name", ["notes.txt", "dataset.json", "shards/mine.h5"])
def test_a_folder_holding_something_else_is_never_written_into(path, name):
    (path / name).parent.mkdir(parents=True)
    (path / name).write_text('{"mine": true}')
    before = sorted(path.rglob("*")), files(path)
    for attempt in (lambda: record_stamps(path, 1), lambda: recorder.load(path)):
        with pytest.raises(DatasetError, match=path.name):
            attempt()
    assert (sorted(path.rglob("*")), files(path)) == before


def test_a_file_or_a_missing_path_is_not_a_dataset(path):
    with pytest.raises(DatasetError, match=path.name):
        recorder.load(path)
    assert not path.exists()
    path.write_text("mine")
    with pytest.raises(DatasetError, match=path.name):
        record_stamps(path, 1)
    assert path.read_text() == "mine"


def test_a_relative_path_outlives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with recorder.record(Stamp(), "runs/new") as env:
        dataset_path = tmp_path / "runs" / "new"
        monkeypatch.chdir(tmp_path / "runs")
        play(env, 2, stamp_policy)
    dataset = recorder.load("new")
    monkeypatch.chdir(dataset_path)
    assert_episodes(dataset, played_stamps(2))


def test_a_reader_sees_a_live_writers_finished_episodes_only(path):
    with recorder.record(Stamp(), path) as env:
        assert len(recorder.load(path)) == 0
        play(env, 2, stamp_policy)
        env.reset()
        env.step(0)
        recorder.flush(env)
        before = files(path)
        assert_episodes(recorder.load(path), played_stamps(2))
        assert files(path) == before


def test_a_vector_episode_is_visible_once_its_step_returns(path):
    with recorder.record(vector(lambda index: Count(2 + 5 * index), 2), path) as envs:
        drive(envs, 2)
        assert [(ep.env_index, ep.end) for ep in recorder.load(path)] == [(0, "terminated")]


def test_a_snapshot_and_its_ids_outlive_sealing(path):
    with recorder.record(Stamp(), path) as env:
        play(env, 4, stamp_policy)
        snapshot = recorder.load(path)
        pickled = pickle.dumps(snapshot[1:])
        play(env, 4, stamp_policy)
    assert_episodes(snapshot, played_stamps(4))
    assert_episodes(pickle.loads(pickled), played_stamps(4)[1:])
    assert list(recorder.load(path).ids[:4]) == list(snapshot.ids)


def test_an_episode_in_both_a_journal_and_a_shard_counts_once(path, tmp_path):
    with recorder.record(Stamp(), path) as env:
        play(env, 4, stamp_policy)
        shutil.copytree(path / "journal", tmp_path / "journal")
    shutil.copytree(tmp_path / "journal", path / "journal", dirs_exist_ok=True)
    assert_episodes(recorder.load(path), played_stamps(4))


def test_a_background_failure_surfaces_and_loses_nothing(path, small_segments, monkeypatch):
    failed = threading.Event()

    def full_disk(*args, **kwargs):
        failed.set()
        raise OSError("no space left")

    monkeypatch.setattr("recorder.store.sealer.write_shard", full_disk)
    env, finished = recorder.record(Stamp(), path), 0
    with pytest.raises(DatasetError, match="no space left"):
        while finished < 2000:
            play(env, 1, stamp_policy)
            finished += 1
            failed.wait(0.001)
    with suppress(DatasetError):
        env.close()
    assert_episodes(recorder.load(path)[:finished], played_stamps(finished))


def test_a_failure_while_closing_is_raised_and_loses_nothing(path, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError("no space left")

    monkeypatch.setattr("recorder.store.sealer.write_shard", full_disk)
    with pytest.raises(DatasetError, match="no space left"):
        record_stamps(path, 3)
    assert_episodes(recorder.load(path), played_stamps(3))


def test_opening_a_dataset_imports_nothing_that_it_names(path, tmp_path):
    spec = gym.envs.registration.EnvSpec("Stranger-v0", entry_point="envs:Stamp")
    record_single(gym.make(spec), path, 2)
    moved = path.rename(tmp_path / "moved")
    script = """
        import sys
        import recorder

        unpickled = []
        sys.addaudithook(lambda event, _: event == "pickle.find_class" and unpickled.append(1))
        dataset = recorder.load(sys.argv[1])
        dataset.metadata, dataset.observation_space, dataset[0].infos, list(dataset.trajectories(2))
        print(len(dataset), unpickled, {"envs", "jax", "torch", "minari"} & set(sys.modules))
    """
    assert run_child(script, moved) == (0, "2 [] set()\n")


def shard_columns(path):
    (shard,) = path.glob("shards/*.h5")
    with h5py.File(shard) as file:
        names = []
        file.visit(names.append)
        return [file[name][()] for name in names if isinstance(file[name], h5py.Dataset)]


def test_h5py_reads_a_shard_with_one_dataset_per_leaf(path):
    pytest.importorskip("hdf5plugin")
    _, played = record_single(mixed_env(), path, 3)
    columns = shard_columns(path)
    for key in ("frame", "state"):
        want = np.array([step[key] for episode in played for step in episode.observations])
        (column,) = [column for column in columns if np.shape(column) == want.shape]
        assert_same(column, want, dtypes=True)


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_reads_a_shard(path):
    write(path, [Episode(**counting(2, rewards=[123.25, 456.5]))])
    (shard,) = path.glob("shards/*.h5")
    dump = subprocess.run(["h5dump", shard], capture_output=True, text=True, check=True)
    assert "123.25, 456.5" in dump.stdout


@pytest.mark.parametrize(
    "pattern",
    [
        *("dataset.json", "catalog", "catalog/spaces", "catalog/commit-*", "shards", "shards/*"),
        *("journal", "journal/*", "journal/*/alive", "journal/*/*.open"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*left unsealed")
def test_a_link_is_neither_read_nor_written_through(path, tmp_path, pattern):
    record_stamps(tmp_path / "live", 1)
    abandon(path, Tap(Stamp()), 2)
    link, outside = next(path.glob(pattern)), tmp_path / "outside"
    outside.mkdir()
    link.symlink_to(link.rename(outside / "target"))
    before = files(outside)
    with pytest.raises(DatasetError, match="symbolic link"):
        [episode.observations for episode in recorder.load(path)]
    with suppress(DatasetError):
        write(path, [])
    assert files(outside) == before


def test_a_commit_may_not_name_a_file_outside_the_dataset(path, tmp_path):
    record_stamps(path, 1)
    (shard,), (commit,) = path.glob("shards/*"), path.glob("catalog/commit-*")
    _, document, payload = catalog.read_record(commit)
    outside = shard.rename(tmp_path / shard.name)
    for name in (str(outside), f"../../{shard.name}"):
        document["shards"][0]["file"] = name
        catalog.write_record(path, commit.name, document, bytes(payload))
        with pytest.raises(DamageError, match=commit.name):
            recorder.load(path)


@pytest.mark.parametrize("name", ["shards", "journal/0123456789abcdef"])
def test_a_file_in_place_of_a_folder_is_named(path, name):
    write(path, [])
    shutil.rmtree(path / name, ignore_errors=True)
    (path / name).touch()
    with pytest.raises(DatasetError, match=name):
        recorder.load(path)


def test_a_journal_that_cannot_be_sealed_does_not_stop_later_writers(path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DatasetError):
        patch.setattr("recorder.store.sealer.write_shard", None)
        write(path, [Episode(**counting(1))])
    (journal,) = path.glob("journal/*")
    (path / "shards" / f"{journal.name}-0.h5").mkdir()
    with pytest.warns(UserWarning, match="left unsealed"):
        assert write(path, [Episode(**counting(2))]).lengths.tolist() == [1, 2]


def test_threads_may_share_a_writer_that_is_closed_under_them(path, small_segments):
    writer, added, errors, busy = recorder.Writer(path), [], [], threading.Event()

    def add(first):
        try:
            for start in range(first, first + 100_000):
                writer.add(Episode(**counting(2, start)))
                added.append(start)
                if len(added) > 60:
                    busy.set()
        except Exception as error:
            errors.append(type(error))

    threads = [threading.Thread(target=add, args=(100_000 * n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    busy.wait(60)
    writer.close()
    for thread in threads:
        thread.join()
    assert errors == [DatasetError] * 4
    assert sorted(episode.actions[0] for episode in recorder.load(path)) == sorted(added)
