"""`refresh` only appends, and reads only what is new."""

import os
import pickle
import shutil

import numpy as np
import pytest
from faults import truth
from helpers import assert_same, counting, write
from hypothesis import given
from hypothesis import strategies as st
from test_curate import GAMES, assert_same_episodes

import recorder
from recorder.store import journal, segment

MOVES = st.sampled_from(["add 0", "add 1", "add 0", "add 1", "reopen 0", "compact", "refresh"])


def numbered(number, **changes):
    return recorder.Episode(**counting(1 + number % 40, 100 * number, **changes))


@given(moves=st.lists(MOVES, min_size=10, max_size=40))
def test_any_history_gives_every_episode_once_and_moves_none(moves, tmp_path_factory):
    path = tmp_path_factory.mktemp("refresh")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SEGMENT_BYTES", 1024)
        writers, added, seen = [recorder.Writer(path), recorder.Writer(path)], 0, []
        dataset = recorder.load(path)
        for move in [*moves, "add 0", "refresh"]:
            if move.startswith("add"):
                writers[int(move[-1])].add(numbered(added))
                added += 1
            elif move == "reopen 0":
                writers[0].close()
                writers[0] = recorder.Writer(path)
            elif move == "compact":
                recorder.compact(path)
            elif len(dataset.refresh()):
                numbers = [int(episode.actions[0]) // 100 for episode in dataset]
                assert numbers[: len(seen)] == seen
                assert sorted(seen := numbers) == list(range(added))
                want = np.concatenate([numbered(number).observations[1:] for number in numbers])
                assert_same(dataset.arrays()["next_observations"], want)
                batch = next(iter(dataset.windows(16, 50, seed=0)))
                assert_same(batch["observations"][..., 0], batch["actions"] * batch["mask"])
                assert dataset.lengths.tolist() == [1 + number % 40 for number in numbers]
        for writer in writers:
            writer.close()
    assert sorted(dataset.refresh().ids) == sorted(recorder.load(path).ids)


def test_earlier_views_and_samplers_keep_their_episodes(path):
    dataset = write(path, map(numbered, range(5)))
    view, sampler = dataset[1:], dataset.windows(8, 6, seed=0)
    batch = sampler[0]
    write(path, [numbered(5, rewards=np.ones(6, np.float32), infos={"new": np.arange(7)})])
    assert dataset.refresh() is dataset
    assert dataset.arrays(fields=["infos/new"])["infos"]["new"][-1] == 5
    assert (len(dataset), len(view)) == (6, 4)
    assert_same(sampler[0], batch)
    with pytest.raises(recorder.ContractError, match="take the view again"):
        view.refresh()


def test_an_unpickled_dataset_appends_too(path):
    with recorder.Writer(path) as early:
        pickled = pickle.dumps(write(path, [numbered(1)]))
        early.add(numbered(2))
    dataset = pickle.loads(pickled)
    assert dataset.lengths.tolist() == [2]
    assert dataset.refresh().lengths.tolist() == [2, 3]
    write(path, [numbered(3)])
    assert dataset.refresh().lengths.tolist() == [2, 3, 4]


def test_each_record_is_verified_once_and_no_file_stays_open(path, monkeypatch):
    digests, digest = [], segment.xxh3_64_digest
    monkeypatch.setattr(segment, "xxh3_64_digest", lambda data: digests.append(1) or digest(data))
    with recorder.Writer(path) as writer:
        dataset, open_files = recorder.load(path), len(os.listdir("/dev/fd"))
        for number in range(300):
            writer.add(numbered(number))
            assert len(dataset.refresh()) == number + 1
        assert len(digests) == 300
        assert len(os.listdir("/dev/fd")) <= open_files


@pytest.mark.parametrize("kind", ["single", "games"])
def test_episodes_that_compaction_has_moved_are_not_taken_in_again(kind, path):
    finished = truth.record(kind, path, 0, 4)
    dataset = recorder.load(path)
    for source in range(1, 4):
        finished += truth.record(kind, path, source, source)
        recorder.compact(path)
        found = truth.verify(dataset.refresh(), finished)
    fresh = recorder.load(path)
    assert found == truth.verify(fresh, finished)
    assert len(dataset._reader.episodes) == len(fresh)
    if kind == "games":
        dataset, fresh = dataset.agent("joiner"), fresh.agent("joiner")
    assert dataset.leaves == fresh.leaves
    assert_same(dataset.arrays(), fresh.arrays())


def test_new_games_come_with_their_agents(path):
    source = recorder.load(GAMES)
    dataset = recorder.save(source[:10], path)
    agent = source.agents[0]
    dataset.agent(agent).arrays()
    recorder.save(source[10:], path.with_name("later"))
    shutil.copytree(path.with_name("later"), path, dirs_exist_ok=True)
    assert_same_episodes(dataset.refresh().agent(agent), source.agent(agent))
    assert_same(dataset.agent(agent).arrays(), source.agent(agent).arrays())


def test_a_replaced_dataset_is_refused(path):
    dataset = write(path, [numbered(1)])
    recorder.save(write(path.with_name("other"), [numbered(2)]), path, force=True)
    with pytest.raises(recorder.DatasetError, match="no longer the dataset"):
        dataset.refresh()
    assert len(dataset) == 1
