"""Faults that users of other recorders have met, each in its smallest form."""

import signal

import gymnasium as gym
import numpy as np
import pytest
from envs import Count, Native, Scripted, vector
from gymnasium import spaces, wrappers
from helpers import (
    assert_episodes,
    assert_same,
    counting,
    drive,
    play,
    played_stamps,
    record_single,
    record_stamps,
    record_vector,
    run_child,
    write,
)

import recorder
from recorder import ContractError, Episode


def pairs(dataset):
    """Every (observation, successor) that a trainer is shown."""
    (batch,) = dataset.trajectories(len(dataset))
    shown = batch["next_mask"]
    both = [batch["observations"][shown], batch["next_observations"][shown]]
    return np.hstack(both).tolist()


def test_reused_arrays(path):
    action = np.zeros(1, np.float32)

    def policy(observation):
        action[:] = observation + 10
        return action

    episode = record_single(Count(3, reuse=True), path, policy=policy)[0][0]
    assert episode.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert episode.actions[:, 0].tolist() == [10, 11, 12]


def test_infos_that_vary(path):
    source = wrappers.RecordEpisodeStatistics(Count(3, info=lambda t: {"x": t} if t else {}))
    infos = record_single(source, path)[0][0].infos
    assert infos["x"].tolist() == [None, 1, 2, 3]
    assert infos["episode"]["r"].tolist() == [None, None, None, 6]


@pytest.mark.parametrize(("mode", "lengths"), [("next_step", [2, 1]), ("same_step", [2, 2])])
def test_a_reset_row_is_not_taken_for_a_step(path, mode, lengths):
    dataset, _ = record_vector(vector(lambda _: Count(2), 1, mode), path, 4)
    assert dataset.lengths.tolist() == lengths


def test_a_reset_row_is_not_taken_for_a_step_under_autoreset(path):
    with recorder.record(wrappers.Autoreset(Count(2)), path) as env:
        env.reset()
        for _ in range(4):
            env.step(env.action_space.sample())
    assert pairs(recorder.load(path)) == [[0, 1], [1, 2], [0, 1]]


def test_nothing_shifts_across_a_boundary(path):
    dataset = write(path, [Episode(**counting(2)), Episode(**counting(2, start=10))])
    assert pairs(dataset) == [[0, 1], [1, 2], [10, 11], [11, 12]]


def test_the_last_transition_of_a_truncated_episode_is_kept(path):
    dataset, _ = record_single(wrappers.TimeLimit(Count(9), 3), path)
    assert dataset[0].end == "truncated"
    assert pairs(dataset) == [[0, 1], [1, 2], [2, 3]]


def test_no_final_observation_at_the_source(path):
    with recorder.record(Native(1), path) as envs:
        drive(envs, 4)
    dataset = recorder.load(path)
    assert dataset.has_final_observation.tolist() == [False, False]
    assert pairs(dataset) == [[0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 1, 1]]


@pytest.mark.parametrize("shape", [(4, 64, 64), (64, 64, 3), (32, 32)])
def test_no_meaning_is_guessed_from_a_shape(path, shape):
    frames = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    dataset, _ = record_single(Scripted(spaces.Box(0, 255, shape, np.uint8), list(frames)), path)
    assert_same(dataset[0].observations, frames, dtypes=True)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise RuntimeError", 1), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_a_dataset_is_valid_without_a_clean_close(path, ending, status):
    script = f"""
        import os, sys
        import recorder
        from envs import Stamp, stamp_policy
        from helpers import play

        env = recorder.record(Stamp(), sys.argv[1])
        play(env, 20, stamp_policy)
        {ending}
    """
    assert run_child(script, path)[0] == status
    assert_episodes(recorder.load(path), played_stamps(20))
    dataset, more = record_stamps(path, 2, index=1)
    assert_episodes(dataset, played_stamps(20) + more)


def test_lengths_are_checked():
    arrays = counting(3, observations=np.zeros((3, 1)))
    with pytest.raises(ContractError, match=r"(?s)observations.*has_final_observation"):
        Episode(**arrays)
    assert len(Episode(**arrays, has_final_observation=False)) == 3


def test_plain_arrays_need_no_simulator_and_no_spaces(path):
    dataset = write(path, [Episode(**counting(2))])
    assert dataset.observation_space.contains(dataset[0].observations[0])
    assert dataset.action_space.contains(np.asarray(dataset[0].actions[1]))
    assert pairs(dataset) == [[0, 1], [1, 2]]


def test_a_wrapper_that_cannot_be_rebuilt_is_named(path):
    class Homemade(gym.Wrapper):
        pass

    with recorder.record(Homemade(gym.make("CartPole-v1")), path) as env:
        play(env, seed=0)
    with pytest.warns(UserWarning, match="Homemade"):
        rebuilt = recorder.load(path).make_env()
    assert rebuilt.spec.id == "CartPole-v1"


def test_each_episode_keeps_its_own_text(path):
    for mission in "ab":
        dataset, _ = record_single(Scripted(spaces.Text(1), [mission] * 3), path)
    assert [episode.observations.tolist() for episode in dataset] == [["a"] * 3, ["b"] * 3]
    (batch,) = dataset.trajectories(2)
    assert batch["observations"].tolist() == [["a", "a"], ["b", "b"]]


def test_a_batch_is_right_in_value_and_not_only_in_shape(path):
    for length in (2, 4, 3):
        dataset, _ = record_single(Count(length), path, policy=np.copy)
    (batch,) = dataset.trajectories(3)
    assert batch["actions"][..., 0].tolist() == [[0, 1, 0, 0], [0, 1, 2, 3], [0, 1, 2, 0]]
    assert_same(batch["observations"], batch["actions"])
