"""Compaction, and the snapshots that live through it."""

import pickle
import shutil

import numpy as np
import pytest
import stamped
from helpers import assert_same, counting, files, write
from test_curate import GAMES, assert_same_episodes, run

import recorder
from recorder.store.shard import release_maps


def shard_count(path):
    return len(list(path.glob("shards/*.h5")))


def test_small_shards_become_one_with_the_same_episodes():
    with stamped.stored(layout="many shards", rich=True) as before:
        episodes = list(before)
        assert run("compact", before.path).stdout.endswith("had 5 shards, and has 1\n")
        assert shard_count(before.path) == 1
        assert_same_episodes(recorder.load(before.path), episodes)
        stored = files(before.path)
        assert recorder.compact(before.path) == (1, 1)
        assert files(before.path) == stored


@pytest.mark.parametrize("has_read", [False, True])
def test_a_snapshot_outlives_two_compactions(has_read):
    with stamped.stored(layout="many shards", rich=True) as twin:
        episodes, batch = list(twin), next(iter(twin.windows(32, 3, seed=0)))
        dataset = recorder.load(twin.path)
        pickled = pickle.dumps(dataset)
        if has_read:
            list(dataset)
        for number in (20, 21):
            write(twin.path, [stamped.episode(number, stamped.Plan(3), rich=True)])
            assert recorder.compact(twin.path).shards_after == 1
            release_maps()
            assert_same_episodes(dataset[number % 2 :: 2], episodes[number % 2 :: 2])
        assert_same(next(iter(dataset.windows(32, 3, seed=0))), batch)
        assert_same_episodes(pickle.loads(pickled), episodes)


def test_shards_whose_dtypes_differ_stay_apart(path):
    for number, value in enumerate([1, 0.5, 2, 1.5, "text"]):
        infos = [{"x": value}] * 3
        write(path, [recorder.Episode(**counting(2, number, infos=infos))])
    before = recorder.load(path)
    assert recorder.compact(path) == (5, 3)
    for dataset in (before, recorder.load(path)):
        assert [episode.infos["x"][0] for episode in dataset] == [1, 0.5, 2, 1.5, "text"]


def test_games_keep_their_agents(path):
    source = recorder.load(GAMES)
    thirds = [recorder.save(source[n::3], path.with_name(f"third{n}")) for n in range(3)]
    before = recorder.merge(thirds, path)
    assert recorder.compact(path) == (9, 3)
    for dataset in (before, recorder.load(path)):
        assert dataset.ids == source.ids
        for agent in source.agents:
            assert_same_episodes(dataset.agent(agent), source.agent(agent))


def test_a_live_writer_goes_on_through_compactions(path, small_segments):
    with recorder.Writer(path) as writer:
        for number in range(60):
            writer.add(recorder.Episode(**counting(30, 100 * number)))
            if number % 20 == 19:
                recorder.compact(path)
                assert len(recorder.load(path)) == number + 1
    firsts = [episode.actions[0] for episode in recorder.load(path)]
    assert firsts == list(np.arange(60) * 100)


def test_what_a_stopped_compaction_left_counts_once_and_is_cleared(tmp_path):
    with stamped.stored(layout="many shards") as dataset:
        episodes = list(dataset)
        shutil.copytree(dataset.path, tmp_path / "before")
        recorder.compact(dataset.path)
        shutil.copytree(tmp_path / "before", dataset.path, dirs_exist_ok=True)
        assert_same_episodes(recorder.load(dataset.path), episodes)
        assert recorder.compact(dataset.path) == (1, 1)
        assert shard_count(dataset.path) == len(list(dataset.path.glob("catalog/commit-*"))) == 1


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("lost", ["catalog/commit-*", "shards/*.h5"])
def test_a_file_that_a_copy_left_behind_is_noticed(lost, is_compacted):
    with stamped.stored(layout="many shards") as dataset:
        if is_compacted:
            recorder.compact(dataset.path)
        min(dataset.path.glob(lost)).unlink()
        left = files(dataset.path)
        for act in (recorder.load, recorder.compact):
            with pytest.raises(recorder.DamageError, match=r"\.h5 is damaged: .*missing"):
                act(dataset.path)
        assert files(dataset.path).items() >= left.items()
