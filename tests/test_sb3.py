"""Stable-Baselines3's vector envs, against what the envs inside them played."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from envs import Bomb, Count, Sampled, Stamp, Tap, stamp_policy
from gymnasium import spaces
from helpers import assert_same, assert_vector_episodes, of_env

import recorder
from recorder import ContractError

sb3 = pytest.importorskip("stable_baselines3")
vec = sb3.common.vec_env

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*rebuilt without Tap")

KINDS = {"dummy": vec.DummyVecEnv, "subproc": partial(vec.SubprocVecEnv, start_method="fork")}


def tapped(make, count=3, kind="dummy"):
    return KINDS[kind]([lambda index=index: Tap(make(index)) for index in range(count)])


def played(venv):
    """SB3 shows a step with both flags as terminated only."""
    envs = venv.env_method("played")
    for episode in (episode for episodes in envs for episode in episodes):
        episode.truncations[-1] &= not episode.terminations[-1]
    return envs


def run(source, path, steps, policy=stamp_policy):
    with recorder.record(source, path) as venv:
        observations = venv.reset()
        for _ in range(steps):
            observations, *_ = venv.step(policy(observations))
        truth = played(venv)
    return recorder.load(path), truth


@pytest.mark.parametrize("kind", KINDS)
def test_episodes_and_infos_are_what_the_envs_played(path, kind):
    assert_vector_episodes(*run(tapped(Stamp, kind=kind), path, 25))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [spaces.Dict, lambda parts: spaces.Tuple(parts.values())])
def test_observations_that_are_trees(path, kind, container):
    space = container({"a": spaces.Box(0, 1, (2,)), "b": spaces.Discrete(9)})
    source = tapped(lambda i: Sampled(space, spaces.Discrete(2), length=2 + i, seed=i), 2, kind)
    assert_vector_episodes(*run(source, path, 9, lambda _: np.array([0, 1])))


def test_ppo_learns_the_same_as_unrecorded_and_everything_is_stored(path):
    from stable_baselines3.common.callbacks import EvalCallback

    def cartpoles(count):
        return tapped(lambda _: gym.make("CartPole-v1", max_episode_steps=15), count)

    def learn(venv):
        evaluation = EvalCallback(
            vec.VecNormalize(vec.VecMonitor(cartpoles(1))), eval_freq=40, verbose=0
        )
        venv = vec.VecNormalize(vec.VecMonitor(venv))
        model = sb3.PPO("MlpPolicy", venv, n_steps=32, batch_size=48, n_epochs=1, seed=3)
        return model.learn(192, evaluation).policy.parameters_to_vector()

    with recorder.record(cartpoles(3), path) as venv:
        weights, truth = learn(venv), played(venv)
    assert_same(weights, learn(cartpoles(3)))
    dataset = recorder.load(path)
    assert_vector_episodes(dataset, truth)
    assert dataset.total_steps == 192
    assert {"terminated", "truncated"} <= set(dataset.ends)
    assert [of_env(dataset, index)[0].seed for index in range(3)] == [3, 4, 5]
    assert dataset.make_env().spec.id == "CartPole-v1"


def test_a_recorded_wrapper_is_still_found_and_set(path):
    source = vec.VecNormalize(tapped(Stamp))
    with recorder.record(source, path) as venv:
        vec.unwrap_vec_normalize(venv).training = False
    assert source.training is False


def test_a_rebuilt_env_names_the_wrapper_that_it_lacks(path):
    source = vec.VecNormalize(tapped(lambda _: gym.make("CartPole-v1"), 1))
    dataset, _ = run(source, path, 1, lambda _: np.zeros(1, int))
    with pytest.warns(UserWarning, match="VecNormalize"):
        dataset.make_env()


def test_seeds_and_options_belong_to_the_next_reset_only(path):
    source = tapped(partial(Stamp, lengths=(2,)), 2)
    source.seed(7)
    source.set_options([{"level": 1}, {}])
    dataset, _ = run(source, path, 4)
    starts = [(episode.seed, episode.options) for episode in dataset]
    assert starts == [(7, {"level": 1}), (8, None), (None, None), (None, None)]


def test_a_sub_env_that_reuses_its_array_keeps_its_final_observation(path):
    assert_vector_episodes(*run(tapped(partial(Stamp, reuse=True)), path, 12))


@pytest.mark.parametrize("wrap", [lambda venv: venv, partial(vec.VecFrameStack, n_stack=2)])
@pytest.mark.parametrize("reuse", [False, True])
def test_a_final_observation_that_a_worker_overwrote_is_unknown(path, wrap, reuse):
    source = wrap(tapped(lambda _: Count(3, reuse=reuse), 2, "subproc"))
    dataset, _ = run(source, path, 6, lambda _: np.zeros((2, 1), np.float32))
    assert [episode.has_final_observation for episode in dataset] == [not reuse] * 4
    for episode in dataset:
        assert episode.observations[:, -1].tolist() == [0, 1, 2, 2 if reuse else 3]


def test_the_monitors_summary_is_on_the_last_row(path):
    dataset, _ = run(vec.VecMonitor(tapped(partial(Stamp, lengths=(2, 3)))), path, 5)
    assert len(dataset) == 6
    for episode in dataset:
        assert episode.infos["episode"]["l"].tolist() == [None] * len(episode) + [len(episode)]


def test_actions_and_outputs_are_copied_before_step_wait(path):
    with recorder.record(tapped(Stamp, 2, "subproc"), path) as venv:
        outer = vec.VecMonitor(venv)
        outer.reset()
        actions = np.array([3, 4])
        recorder.attach(outer, value=actions / 2)
        outer.step_async(actions)
        actions[:] = 0
        with pytest.raises(ContractError, match="step_wait"):
            outer.step_async(actions)
        outer.step_wait()
        with pytest.raises(ContractError, match="step_async"):
            outer.step_wait()
    dataset = recorder.load(path)
    for index, action in enumerate([3, 4]):
        (episode,) = of_env(dataset, index)
        assert (episode.actions[0], episode.extras["value"][0]) == (action, action / 2)


@pytest.mark.parametrize("upset", ["error", "reset of one sub-env"])
def test_no_step_is_stored_after_the_envs_moved_unseen(path, upset):
    source = tapped(lambda index: Bomb(Stamp(index, lengths=(9,)), 3 * index), 2)
    actions = np.zeros(2, int)
    with recorder.record(source, path) as venv:
        with pytest.raises(ContractError, match="reset"):
            venv.step(actions)
        venv.reset()
        venv.step(actions)
        venv.step(actions)
        if upset == "error":
            with pytest.raises(RuntimeError, match="broke"):
                venv.step(actions)
        else:
            venv.env_method("reset", indices=[0])
        with pytest.raises(ContractError, match="reset"):
            venv.step(actions)
    assert [(len(ep), ep.end) for ep in recorder.load(path)] == [(2, "interrupted")] * 2
