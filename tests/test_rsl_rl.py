"""The adapter that presents an env to RSL-RL."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from envs import MODES, Tap
from helpers import assert_same, assert_vector_episodes, of_env
from rsl_rl.env import VecEnv
from simulators import UniLabEnv, run, train

import recorder
from recorder.trainers.rsl_rl import RslRlEnv


class Robot(gym.Env):
    """Observes (env, episode, t). Its info has (episode, t), and the last two values of t."""

    def __init__(self, index, reuse=False):
        self.metadata = {"render_modes": []}
        self.observation_space = gym.spaces.Box(0, 1e6, (3,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.stamp, self.reuse = np.array([index, 0, 0], np.float32), reuse

    def observe(self):
        _, episode, t = self.stamp
        info = {
            "privileged": np.array([episode, t]),
            "robot": {"history": np.array([[t - 1], [t]])},
            "log": {"t": float(t)},
        }
        return self.stamp if self.reuse else self.stamp.copy(), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stamp[1:] = self.stamp[1] + 1, 0
        return self.observe()

    def step(self, action):
        self.stamp[2] += 1
        observation, info = self.observe()
        return observation, float(self.stamp[2]), *ending(self.stamp), info


def ending(stamp):
    index, episode, t = map(int, stamp)
    turn = index + episode
    done = t >= (3, 1, 5, 2)[turn % 4]
    return done and turn % 3 != 1, done and turn % 3 != 0


def robots(mode, kind=gym.vector.SyncVectorEnv, **options):
    makers = [partial(lambda n: Tap(Robot(n, **options)), n) for n in range(5)]
    return kind(makers, autoreset_mode=MODES[mode])


def follow(env, steps=14):
    """Each step's result with the stamps that truly followed, checking what every source shares."""
    before, history = env.get_observations()["policy"], []
    for _ in range(steps):
        observations, rewards, dones, extras = result = run(env, 1)
        after = before + torch.tensor([0, 0, 1])
        terminated, truncated = torch.tensor([ending(stamp) for stamp in after]).T
        assert dones.equal(terminated | truncated)
        assert extras["time_outs"].equal(truncated & ~terminated)
        restarted = (after + torch.tensor([0, 1, 0])) * torch.tensor([1, 1, 0])
        before = restarted.where(dones[:, None], after)
        assert observations["policy"].equal(before)
        assert env.episode_lengths.equal(before[:, 2].long())
        assert env.last_episode_lengths[dones].equal(after[dones, 2].long())
        history.append((after, result, observations.clone(), rewards.clone()))
    for after, result, observations, rewards in history:  # nothing was overwritten since
        assert (result[0] == observations).all()
        assert result[1].equal(rewards)
        yield after, *result


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_gives_true_successors_for_every_group(mode):
    groups = {"teacher": "privileged", "history": "robot/history"}
    env = RslRlEnv(robots(mode), info_groups=groups)
    assert isinstance(env, VecEnv)
    for after, observations, rewards, dones, extras in follow(env):
        assert set(observations.keys()) == {"policy", "critic", "teacher", "history"}
        assert observations["teacher"].equal(observations["policy"][:, 1:])
        assert rewards.equal(after[:, 2])
        for finals in extras["final_obs"], extras["time_out_bootstrap_obs"]:
            assert finals["policy"].equal(after)
            assert finals["teacher"].equal(after[:, 1:])
            assert finals["history"][:, :, 0].equal(after[:, 2:] + torch.tensor([-1, 0]))
        assert all(known.equal(dones) for known in extras["final_obs_known"].values())
        assert set(after[:, 2].tolist()) <= set(extras["log"]["t"].tolist())
    running, last = env.episode_lengths, env.last_episode_lengths
    assert env.episode_returns.equal(running * (running + 1) / 2)
    assert env.last_episode_returns.equal(last * (last + 1) / 2)


@pytest.mark.parametrize("auto_reset", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_unilab_withholds_the_final_info_only_when_it_resets_itself(convert, auto_reset):
    env = RslRlEnv(UniLabEnv(convert, auto_reset=auto_reset), info_groups=["privileged"])
    for after, observations, _, dones, extras in follow(env):
        finals, known = extras["time_out_bootstrap_obs"], extras["final_obs_known"]
        assert observations["privileged"].equal(observations["policy"][:, 1:])
        assert finals["policy"].equal(after)
        assert finals["critic"].equal(-after[:, 1:])
        assert known["critic"].equal(dones)
        withheld = dones & auto_reset
        assert known["privileged"].equal(dones & ~withheld)
        assert finals["privileged"].equal(after[:, 1:] * ~withheld[:, None])
        is_usable = not (withheld & extras["time_outs"]).any()
        assert ("privileged" in extras["final_obs"].keys()) == is_usable  # noqa: SIM118
        assert extras["log"] == {"mean": 0.5}


def test_a_final_observation_that_the_reset_overwrote_is_not_passed_on():
    for *_, extras in follow(RslRlEnv(robots("same_step", reuse=True))):
        assert not extras["final_obs_known"]["policy"].any()
        assert ("final_obs" in extras) != extras["time_outs"].any()


@pytest.mark.parametrize("mode", MODES)
def test_the_runner_trains_while_the_env_is_recorded(tmp_path, mode):
    envs = robots(mode)
    adapter = RslRlEnv(recorder.record(envs, tmp_path / "beneath"), info_groups=["privileged"])
    with recorder.record(adapter, tmp_path / "above") as env:
        runner = train(env, critic=["policy", "privileged"], log_dir=tmp_path / "log")
        played = envs.call("played")
    beneath, above = (recorder.load(tmp_path / name) for name in ("beneath", "above"))
    assert beneath.total_steps == above.total_steps == 3 * 8 * 5
    assert_vector_episodes(beneath, played)
    for n, episodes in enumerate(played):
        for got, want in zip(of_env(above, n), episodes, strict=True):
            stamps = np.array(want.observations)
            groups = {"policy": stamps, "critic": stamps, "privileged": stamps[:, 1:]}
            assert_same(got.observations, groups)
            assert_same([got.actions, got.rewards], [np.array(want.actions), want.rewards])
            assert got.terminations.tolist() == want.terminations
        stored = np.concatenate([episode.actions for episode in of_env(beneath, n)])
        assert_same(runner.alg.storage.actions[:, n], stored[-8:])


def test_an_unknown_group_makes_the_recorded_final_observation_unknown(path):
    inner = UniLabEnv()
    with recorder.record(RslRlEnv(inner, info_groups=["privileged"]), path) as env:
        run(env, 9)
    assert all(e.has_final_observation == (e.end == "interrupted") for e in recorder.load(path))


def test_async_pendulums_time_out_as_a_lone_one_does():
    envs = gym.make_vec("Pendulum-v1", 2, "async", {"context": "fork"}, max_episode_steps=3)
    lone = gym.make("Pendulum-v1")
    lone.reset(seed=8)
    with RslRlEnv(envs, seed=7) as env:
        assert env.max_episode_length == 3
        for _ in range(2):
            for _ in range(3):
                observations, _, _, extras = env.step(torch.ones(2, 1))
                final, *_ = lone.step(np.ones(1, np.float32))
            assert extras["time_outs"].all()
            assert_same(extras["final_obs"]["policy"][1], final)
            assert_same(observations["policy"][1], lone.reset()[0])


def test_groups_are_chosen_and_joined_and_actions_clipped():
    inner = UniLabEnv()
    inner.action_space = gym.spaces.Box(-1, 1, (2,))
    env = RslRlEnv(inner, groups={"policy": "obs", "all": ["critic", "obs"]}, clip_actions=True)
    observations, *_ = env.step(torch.tensor([[-3, 0.5]] * 5))
    assert observations["all"][0].tolist() == [-2, -1, 0, 2, 1]
    assert set(observations.keys()) == {"policy", "all"}
    assert inner.core.ledger.episodes[0][1].steps[0][0] == [-1, 0.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RslRlEnv(Robot(0)), "Supported are"),
        (lambda: RslRlEnv(gym.make_vec("CartPole-v1", 2)), "spends a step on each reset"),
        (lambda: RslRlEnv(gym.make_vec("CartPole-v1", 2, "sync")), "Box of actions"),
        (lambda: RslRlEnv(robots("same_step"), info_groups=["mass"]), r"info\['mass'\]"),
        (lambda: RslRlEnv(robots("same_step"), groups={"policy": "arm"}), "observation has"),
        (lambda: RslRlEnv(robots("same_step")).step(torch.zeros(5, 3)), r"shape \(5, 2\)"),
    ],
)
def test_what_cannot_be_presented_is_refused(make, message):
    with pytest.raises(recorder.ContractError, match=message):
        make()
