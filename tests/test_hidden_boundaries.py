"""Boundaries that an env's results do not show: reset rows, raw finals and missed beginnings."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from envs import Count, Stamp, stamp_policy, vector
from helpers import assert_episodes, drive, of_env, played_stamps
from simulators import IsaacEnv, RslEnv, UniLabEnv, run, with_finals
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

import recorder
from recorder.replay.summary import summarize
from recorder.trainers.rsl_rl import RslRlEnv


def next_step_rollouts(lengths):
    envs = vector(Stamp, 3)
    seen, _ = envs.reset()
    for length in lengths:
        rows = []
        for _ in range(length):
            after, *outcome, _ = envs.step(stamp_policy(seen))
            rows.append((seen, stamp_policy(seen), *outcome))
            seen = after
        names = "obs", "action", "reward", "terminated", "truncated"
        yield dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)), seen


@pytest.mark.parametrize("lengths", [[24], [1] * 24, [5, 7, 12]])
@pytest.mark.parametrize("by_infos", [False, True])
def test_a_next_step_rollout_gives_the_episodes_of_single_envs(path, lengths, by_infos):
    with recorder.Writer(path) as writer:
        for rollout, last in next_step_rollouts(lengths):
            infos = {"env_id": rollout["obs"][..., 0], "elapsed_step": rollout["obs"][..., 2]}
            how = {"infos": infos} if by_infos else {"autoreset": "next_step"}
            writer.add_rollout(rollout, last, **how)
    for index in range(3):
        episodes = of_env(recorder.load(path), index)
        assert_episodes(episodes[:5], played_stamps(5, index), infos=False)


@pytest.mark.parametrize("lengths", [[24], [1] * 24])
def test_a_rollouts_mode_is_not_guessed(path, lengths):
    with recorder.Writer(path) as writer, pytest.raises(recorder.ContractError, match="autoreset="):
        for rollout, last in next_step_rollouts(lengths):
            writer.add_rollout(rollout, last)


class Doubled(gym.vector.VectorWrapper):
    """Its change does not show on the reset's observation, which is 0."""

    finals_too = False

    def step(self, actions):
        observations, *outcome, info = self.env.step(actions)
        observations *= 2
        if self.finals_too:
            for final in info.get("final_obs", ()):
                final *= 2
        return observations, *outcome, info


def assert_doubled(path, known):
    seen = [episode.observations[:, 0].tolist() for episode in recorder.load(path)]
    assert seen == [[0, 2, 4, 6 if known else 4]] * 4
    assert recorder.load(path).has_final_observation.tolist() == [known] * 4


@pytest.mark.filterwarnings("ignore:A wrapper changes")
@pytest.mark.parametrize("finals_too", [False, True])
def test_finals_that_a_vector_wrapper_misses_are_unknown(path, finals_too):
    source = Doubled(vector(lambda _: Count(3), 2, "same_step"))
    source.finals_too = finals_too
    with recorder.record(source, path) as envs:
        drive(envs, 6)
    assert_doubled(path, finals_too)


def test_rsl_rl_is_not_given_finals_that_a_wrapper_misses():
    env = RslRlEnv(Doubled(vector(lambda _: Count(3), 2, "same_step")))
    with pytest.warns(UserWarning, match="A wrapper"):
        *_, dones, extras = [env.step(torch.zeros(2, 1)) for _ in range(3)][-1]
    assert dones.all()
    assert not extras["final_obs_known"]["policy"].any()


def test_finals_that_an_sb3_wrapper_misses_are_unknown(path):
    class DoubledVecEnv(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return 2 * observations, *rest

    with recorder.record(DoubledVecEnv(DummyVecEnv([Count] * 2)), path) as env:
        env.reset()
        with pytest.warns(UserWarning, match="A wrapper"):
            run(env, 6, np.asarray, (2, 1))
    assert_doubled(path, False)


def test_finals_that_a_wrapper_of_an_isaac_env_misses_are_unknown(path):
    class Shifted(gym.ObservationWrapper):
        def observation(self, groups):
            return {name: group + 1 for name, group in groups.items()}

    with recorder.record(Shifted(IsaacEnv()), path) as env:
        env.reset()
        with pytest.warns(UserWarning, match="A wrapper"):
            run(env, 6)
    dataset = recorder.load(path)
    assert dataset.has_final_observation.tolist() == (dataset.ends == "interrupted").tolist()


def test_episodes_that_were_joined_midway_say_so(path):
    inner = RslEnv(with_finals)
    inner.episode_length_buf = torch.tensor(inner.core.stamps[:, 2])
    with recorder.record(inner, path) as env:
        env.get_observations()
        env.episode_length_buf = torch.ones(5)  # as a runner does
        run(env, 9)
    marks = [episode.began_midway for episode in recorder.load(path)]
    assert marks == [ep.observations["policy"][0, 2] > 0 for ep in recorder.load(path)]
    assert 0 < sum(marks) < 5
    dataset = recorder.load(path)
    whole = ~np.array(marks) & (dataset.ends != "interrupted")
    assert summarize(dataset)["returns"]["count"] == whole.sum()
    assert not any(episode.began_midway for episode in recorder.select(dataset, best=0.5))
    recorder.save(dataset, path.parent / "copy")
    assert [episode.began_midway for episode in recorder.load(path.parent / "copy")] == marks
    recorder.export_dataset(dataset, path.parent / "steps.parquet", format="parquet")


def test_a_unilab_env_needs_no_state_and_its_finals_may_lack_a_group(path):
    class Bare:
        def __init__(self, inner):
            self.num_envs, self.action_space = inner.num_envs, inner.action_space
            self.obs_groups_spec, self.reset, self._inner = (
                inner.obs_groups_spec,
                inner.reset,
                inner,
            )

        def step(self, actions):
            state = self._inner.step(actions)
            (state.final_observation or {}).pop("critic", None)
            return state

    inner = UniLabEnv(torch.from_numpy)
    inner.init_state()
    with recorder.record(Bare(inner), path) as env:
        with pytest.raises(recorder.ContractError, match="Reset"):
            run(env, 1)
        env.reset()
        with pytest.warns(UserWarning, match="critic"):
            run(env, 12)
    inner.core.ledger.check(recorder.load(path), known=lambda end: False)
