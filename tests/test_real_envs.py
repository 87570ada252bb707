"""Real simulators, compared value by value with what they gave."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from envs import MODES, Played, Tap, vector
from gymnasium.vector import AsyncVectorEnv
from helpers import (
    assert_episodes,
    assert_same,
    assert_vector_episodes,
    closing_record,
    drive,
    of_env,
    play,
    record_single,
    record_vector,
)

import recorder
from recorder import ContractError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

NEEDS = {
    "CartPole-v1": "gymnasium",
    "Pendulum-v1": "gymnasium",
    "FrozenLake-v1": "gymnasium",
    "Taxi-v4": "gymnasium",
    "Blackjack-v1": "gymnasium",
    "Hopper-v5": "mujoco",
    "MiniGrid-Empty-5x5-v0": "minigrid",
    "BabyAI-GoToLocal-v0": "minigrid",
    "ALE/Breakout-v5": "ale_py",
}


def make(name, limit=25):
    pytest.importorskip(NEEDS[name])
    return gym.make(name, max_episode_steps=limit)


@pytest.mark.parametrize("name", NEEDS)
def test_a_recording_equals_an_unrecorded_twin(path, name):
    with Tap(make(name)) as twin:
        play(twin, 3, seed=1)
    dataset, _ = record_single(make(name), path, 3, seed=1)
    assert_episodes(dataset, twin.played())
    assert dataset.action_space == twin.action_space
    (batch,) = dataset.trajectories(3)
    assert batch["lengths"].tolist() == [len(episode.actions) for episode in twin.played()]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4", "Hopper-v5", "MiniGrid-Empty-5x5-v0"])
def test_a_vector_of_real_envs(path, name, mode):
    envs = vector(lambda index: make(name, 6 + 5 * index), 3, mode)
    assert_vector_episodes(*record_vector(envs, path, 30, mode=mode, seed=0))


def test_async_minigrid(path):
    pytest.importorskip("minigrid")
    envs = vector(
        lambda index: make("MiniGrid-Empty-5x5-v0", 4 + index),
        2,
        kind=AsyncVectorEnv,
        shared_memory=False,
    )
    assert_vector_episodes(*record_vector(envs, path, 12, seed=0))


def test_a_vector_info_column_that_turns_from_int_to_float_is_widened(path):
    envs = vector(lambda _: make("FrozenLake-v1"), 1)
    assert_vector_episodes(*record_vector(envs, path, 40, seed=0))


class Rows(gym.vector.VectorWrapper):
    """Cuts a native env's results into episodes with a plain loop over its rows."""

    def __init__(self, env, same_step=False):
        super().__init__(env)
        self.same_step, self.log = same_step, [[] for _ in range(env.num_envs)]

    def played(self):
        return [[episode for episode in log if episode.actions] for log in self.log]

    def reset(self, **options):
        observations, info = self.env.reset(**options)
        for log, observation in zip(self.log, observations.copy(), strict=True):
            log.append(Played([observation], []))
        return observations, info

    def step(self, actions):
        results = self.env.step(actions)
        observations, rewards, terminated, truncated, info = deepcopy(results)
        for index, log in enumerate(self.log):
            episode = log[-1]
            if not (episode.actions and episode.finished):
                restarts = self.same_step and (terminated[index] or truncated[index])
                episode.observations.append(
                    (info["final_obs"] if restarts else observations)[index]
                )
                episode.actions.append(actions[index])
                episode.rewards.append(rewards[index])
                episode.terminations.append(bool(terminated[index]))
                episode.truncations.append(bool(truncated[index]))
                if not restarts:
                    continue
            log.append(Played([observations[index]], []))
        return results


def record_rows(rows, path, steps, policy=None):
    with closing_record(rows, path) as envs:
        drive(envs, steps, policy, seed=0)
    dataset = recorder.load(path)
    assert_vector_episodes(dataset, rows.played(), infos=False)
    return dataset


def test_native_cartpole(path):
    dataset = record_rows(Rows(gym.make_vec("CartPole-v1", 8)), path, 80)
    assert len(dataset) > 16
    assert dataset[0].rewards.dtype == np.float32


def atari(**options):
    pytest.importorskip("ale_py")
    return gym.make_vec("ALE/Breakout-v5", 2, num_threads=1, noop_max=3, **options)


def stand_still(observations):
    return np.ones(len(observations), np.int64)


@pytest.mark.parametrize(("mode", "other"), [("NextStep", "SameStep"), ("SameStep", "NextStep")])
def test_native_atari_whatever_a_newer_env_declares(path, mode, other):
    source = atari(autoreset_mode=mode, max_num_frames_per_episode=60)
    atari(autoreset_mode=other).close()
    dataset = record_rows(Rows(source, same_step=mode == "SameStep"), path, 40)
    finished = [episode for episode in dataset if episode.end != "interrupted"]
    assert len(finished) >= 4
    for episode in finished:
        frames = episode.infos["episode_frame_number"]
        assert "final_obs" not in episode.infos
        assert (np.diff(np.ma.compressed(frames)) > 0).all()
        assert np.ma.is_masked(frames[-1]) == (mode == "SameStep")


def test_atari_episodic_life_is_followed_by_a_reset_row(path):
    dataset = record_rows(Rows(atari(episodic_life=True)), path, 70, stand_still)
    assert list(dataset.ends).count("terminated") >= 2


def test_atari_life_loss_with_no_reset_drops_no_step_or_is_refused(path):
    try:
        with closing_record(atari(life_loss_info=True), path) as envs:
            drive(envs, 70, stand_still, seed=0)
    except ContractError as error:
        assert "life_loss_info" in str(error)
    else:
        assert recorder.load(path).total_steps == 2 * 70


def test_atari_seeds_count_up_over_the_envs_that_are_reset(path):
    with closing_record(atari(), path) as envs:
        drive(envs, 2, seed=10)
        observations, _ = envs.reset(seed=20, options={"reset_mask": np.array([False, True])})
        envs.step(stand_still(observations))
    dataset = recorder.load(path)
    assert [(len(ep), ep.seed) for ep in of_env(dataset, 0)] == [(3, 10)]
    assert [(len(ep), ep.seed) for ep in of_env(dataset, 1)] == [(2, 11), (1, 20)]
    assert_same(of_env(dataset, 1)[1].observations[0], observations[1])


def test_the_faulty_jax_vector_env_is_refused(path):
    pytest.importorskip("jax")
    pytest.importorskip("flax")
    with pytest.raises(ContractError):
        recorder.record(gym.make_vec("phys2d/CartPole-v1", 2), path)
