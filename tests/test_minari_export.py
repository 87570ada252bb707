"""Exporting to Minari, held against Minari's own reader, and importing the result again."""

import json
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from envs import Count, Sampled
from gymnasium import spaces
from helpers import assert_same, counting, play, record_single, record_stamps, write
from minari.cli import app
from minari.namespace import list_local_namespaces
from minari_data import NESTED, assert_as_minari_reads, assert_equal_datasets
from typer.testing import CliRunner

import recorder
from recorder import Episode

SAMPLES = Path(__file__).parents[1] / "sample_data"
ID = "test/deep/exported-v0"


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)


def exported(dataset, **options):
    outcome = recorder.export_dataset(dataset, ID, **options)
    theirs = minari.load_dataset(ID)
    assert (outcome.episodes, outcome.steps) == (theirs.total_episodes, theirs.total_steps)
    return theirs, " ".join(outcome.notes)


def back():
    recorder.import_dataset(ID, "back")
    return recorder.load("back")


def test_minari_loads_lists_shows_and_recovers(path):
    env = gym.wrappers.ClipReward(gym.make("CartPole-v1", max_episode_steps=15), 0, 0.5)
    metadata = {"author": "Ann", "ref_min_score": 1.0, "ref_max_score": np.float32(5), "lr": (1, 2)}
    with recorder.record(env, path, metadata=metadata) as recording:
        play(recording, 8, seed=2**64 - 1)
    dataset = recorder.load(path)
    theirs, _ = exported(dataset)
    assert_as_minari_reads(dataset, theirs)
    assert theirs.storage.metadata["author"] == {"Ann"}
    assert minari.get_normalized_score(theirs, np.array([3.0])) == [0.5]
    (own,) = theirs.storage.get_episode_metadata([3])
    assert (own["rewards_sum"], own["rewards_std"]) == (dataset.returns[3], 0)
    recovered = theirs.recover_environment()
    assert recovered.spec == env.spec
    assert_same(recovered.reset(seed=2**64 - 1)[0], dataset[0].observations[0])
    assert list(minari.list_local_datasets()) == [ID]
    assert list_local_namespaces() == ["test", "test/deep"]
    for command in (["list", "local"], ["show", ID]):
        result = CliRunner().invoke(app, command, env={"COLUMNS": "200"})
        assert result.exit_code == 0
        assert "Ann" in result.output
    assert minari.combine_datasets([theirs, theirs], "both-v0").total_episodes == 16
    again = back()
    assert_equal_datasets(again, dataset)
    assert again.make_env().spec == env.spec


def test_a_view_in_many_lots_and_slices(path, monkeypatch):
    monkeypatch.setattr("recorder.replay.scan._LOT_ROWS", 7)
    monkeypatch.setattr("recorder.formats.minari.lot.LOT_BYTES", 1)
    monkeypatch.setattr("recorder.formats.minari.lot._SLICE_BYTES", 30)
    view = record_stamps(path, 14)[0][[13, 2, 2, 7, 0, 5, 6, 10, 1, 3, 4]]
    theirs, _ = exported(view)
    assert_as_minari_reads(view, theirs, infos=False)
    assert_equal_datasets(back(), view)


def test_nested_leaves_text_and_frames_are_exact(path):
    space = spaces.Dict({**NESTED.spaces, "camera": spaces.Box(0, 255, (48, 48, 3), np.uint8)})
    dataset, _ = record_single(Sampled(space, NESTED), path, 3)
    assert_as_minari_reads(dataset, exported(dataset)[0])
    assert_equal_datasets(back(), dataset)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
        spaces.Sequence(spaces.Discrete(3)),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
        spaces.Dict(),
    ],
    ids=lambda space: type(space).__name__,
)
def test_what_minari_cannot_hold_is_json_text(path, space):
    both = spaces.Dict({"odd": space, "a/b": spaces.Discrete(4)})
    dataset, _ = record_single(Sampled(both, spaces.Discrete(2)), path, 2)
    theirs, notes = exported(dataset)
    assert "observations/odd, so each is written as JSON" in notes
    assert_same(theirs[1].observations["a%2fb"], dataset[1].observations["a/b"])
    for text in theirs[1].observations["odd"]:
        assert text in theirs.observation_space["odd"]
        json.loads(text)
    assert_equal_datasets(back(), dataset)


def test_text_that_hdf5_would_cut_or_refuse(path):
    dataset = write(path, [Episode(**counting(2, observations=["a\0b", "\ud800", ""]))])
    theirs, _ = exported(dataset)
    assert list(map(json.loads, theirs[0].observations)) == ["a\0b", "\ud800", ""]
    assert_equal_datasets(back(), dataset)


def test_missions_get_a_text_space():
    dataset = recorder.load(SAMPLES / "minigrid")
    theirs, notes = exported(dataset)
    assert theirs[0].observations["mission"] == dataset[0].observations["mission"].tolist()
    assert theirs[0].observations["mission"][0] in theirs.observation_space["mission"]
    assert "observations/mission" in notes
    assert_equal_datasets(back(), dataset)


def test_infos_that_vary_come_back_as_they_were(path):
    rows = [
        {"mixed": 1, "shape": [1], 7: "seven"},
        {"x": 1.5, "mixed": {"a": 2}, "shape": [1, 2], "_index_0": True, "word": "é"},
        {"x": 2.5, "mixed": None, "episode": {"r": 3.0}},
    ]
    dataset, _ = record_single(Count(2, info=rows.__getitem__), path, 2)
    theirs, notes = exported(dataset)
    assert theirs[1].infos["x"].tolist() == [0, 1.5, 2.5]
    assert "lack one of the infos" in notes
    assert_equal_datasets(back(), dataset)


def test_extras_options_seeds_and_endings(path):
    options = {"goal": np.arange(20_000.0), "deep": {"name": "é", "tags": ["a", "b"], "on": True}}
    extras = {"log_prob": np.float32([-1, -2]), "state": (np.ones((2, 3)), np.zeros(2))}
    episodes = [
        Episode(**counting(2), options=options, seed=7, extras=extras),
        Episode(**counting(3, terminations=np.zeros(3, bool)), options={"no": None}, seed=2**70),
        Episode(**counting(1, truncations=[True]), options={}),
    ]
    dataset = write(path, episodes, metadata={"total_steps": 10**6, "author": ["A", "B"]})
    theirs, notes = exported(dataset)
    first, second, _ = theirs.storage.get_episode_metadata(range(3))
    assert_same(first["options"], options)
    assert "seed" not in second
    assert [e.truncations[-1] for e in theirs] == [False, True, True]
    for word in ("extras", "interrupted", "options/no", "Seeds", "total_steps"):
        assert word in notes
    assert_equal_datasets(back(), dataset)


@pytest.fixture
def without_finals(path):
    def cut(length, start):
        flags = {
            "terminations": np.zeros(length, bool),
            "truncations": np.arange(length) == length - 1,
        }
        return Episode(**counting(length, start, **flags), has_final_observation=False)

    terminated = Episode(**counting(2), has_final_observation=False)
    return write(path, [terminated, cut(3, 10), cut(1, 20), Episode(**counting(1, 30))])


def test_an_unknown_final_observation_is_refused_or_repeated(without_finals):
    with pytest.raises(recorder.ContractError, match="2 episodes.*--unknown-final drop-step"):
        recorder.export_dataset(without_finals, ID)
    assert not minari.list_local_datasets()
    theirs, notes = exported(without_finals, unknown_final="repeat")
    assert theirs[1].observations[:, 0].tolist() == [10, 11, 12, 12]
    assert "unknown in 3 episodes" in notes
    assert_equal_datasets(back(), without_finals)


def test_dropping_the_steps_that_have_no_successor(without_finals):
    theirs, notes = exported(without_finals, unknown_final="drop-step")
    assert [e.observations[:, 0].tolist() for e in theirs] == [[0, 1, 1], [10, 11, 12], [30, 31]]
    assert theirs[1].rewards.tolist() == [10.5, 11.5]
    assert theirs[1].truncations.tolist() == [False, True]
    assert next(theirs.storage.get_episode_metadata([1]))["rewards_sum"] == 22
    assert "last step of 2 episodes" in notes
    assert "Left out 1 episode" in notes
    assert back().has_final_observation.tolist() == [False, True, True]


def test_a_wrapper_that_minari_cannot_rebuild_is_named(path):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -reward)
    theirs, notes = exported(record_single(env, path)[0])
    assert "without TransformReward" in notes
    assert theirs.recover_environment().spec == gym.make("CartPole-v1").spec


def test_a_vector_recording_recovers_one_env(path):
    with recorder.record(gym.make_vec("CartPole-v1", 2), path) as envs:
        envs.reset(seed=0)
        envs.step(np.array([0, 1]))
    theirs, _ = exported(recorder.load(path))
    assert theirs.recover_environment().spec == gym.make("CartPole-v1").spec


def test_any_folder_loads_but_none_may_break_minaris_listing(path, tmp_path):
    dataset = write(path, [Episode(**counting(2))])
    recorder.export_dataset(dataset, tmp_path / "my run.1")
    assert minari.MinariDataset(tmp_path / "my run.1/data").spec.dataset_id == "my_run_1-v0"
    with pytest.raises(recorder.DatasetError, match="no Minari id"):
        recorder.export_dataset(dataset, tmp_path / "minari" / "unversioned")
    assert minari.list_local_datasets() == {}


def test_each_agent_is_a_dataset(tmp_path):
    games = recorder.load(SAMPLES / "tictactoe")
    recorder.export_dataset(games, tmp_path / "minari" / "games")
    assert list_local_namespaces() == ["games"]
    for agent in games.agents:
        theirs = minari.load_dataset(f"games/{agent}-v0")
        assert_as_minari_reads(games.agent(agent), theirs)
