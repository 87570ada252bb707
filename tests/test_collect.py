import sys

import gymnasium as gym
import numpy as np
import pytest

import recorder


class FixedLength(gym.Env):
    """Observes (length, t). Terminates at t == length."""

    observation_space = gym.spaces.Box(0, 1000, (2,), np.int64)
    action_space = gym.spaces.Discrete(1000)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.array([self.length, 0]), {}

    def step(self, action):
        self.t += 1
        return np.array([self.length, self.t]), 1.0, self.t == self.length, False, {"t": self.t}


@pytest.fixture
def env_with_lengths(monkeypatch):
    def register(*lengths):
        unused = iter(lengths)
        spec = gym.envs.registration.EnvSpec("FixedLength-v0", lambda: FixedLength(next(unused)))
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def collected(env_id, path, **options):
    added = recorder.collect(env_id, path, **options)
    ds = recorder.load(path)
    assert added == (len(ds), ds.total_steps)
    return ds


def contents(ds):
    return [(ep.observations.tolist(), ep.actions.tolist(), ep.seed) for ep in ds[:]]


def test_quotas_do_not_favour_short_episodes(env_with_lengths, tmp_path):
    ds = collected(env_with_lengths(1, 5, 30), tmp_path, episodes=8, num_envs=3)
    assert sorted(ds.lengths) == [1, 1, 1, 5, 5, 5, 30, 30]
    assert set(ds.ends) == {"terminated"}


def test_more_envs_than_episodes(env_with_lengths, tmp_path):
    ds = collected(env_with_lengths(4, 3, 2, 1), tmp_path, episodes=2, num_envs=4)
    assert sorted(ds.lengths) == [3, 4]


@pytest.mark.parametrize(
    ("lengths", "steps", "whole", "interrupted"),
    [
        ([4], 10, [4, 4], [2]),
        ([4], 8, [4, 4], []),
        ([2, 3, 30], 20, [2, 2, 2, 3, 3], [1, 1, 6]),
        ([2, 3], 7, [2, 2, 3], []),
    ],
)
def test_steps_are_exact(env_with_lengths, tmp_path, lengths, steps, whole, interrupted):
    ds = collected(env_with_lengths(*lengths), tmp_path, steps=steps, num_envs=len(lengths))
    assert sorted(ds.lengths[ds.ends == "terminated"]) == whole
    assert sorted(ds.lengths[ds.ends == "interrupted"]) == interrupted


@pytest.mark.parametrize("lengths", [[3], [3, 5]])
def test_the_policy_acts_on_one_observation(env_with_lengths, tmp_path, lengths):
    env_id = env_with_lengths(*lengths)
    options = {"episodes": 4, "num_envs": len(lengths), "policy": lambda obs: 10 * obs[0] + obs[1]}
    for episode in collected(env_id, tmp_path, **options):
        length = len(episode)
        assert episode.observations.tolist() == [[length, t] for t in range(length + 1)]
        assert episode.actions.tolist() == [10 * length + t for t in range(length)]


def test_a_misshapen_action_is_blamed_on_the_policy(tmp_path):
    with pytest.raises(recorder.RecorderError, match=r"policy must return one action.*\[0, 1\]"):
        recorder.collect("CartPole-v1", tmp_path, episodes=2, num_envs=2, policy=lambda _: [0, 1])


@pytest.mark.parametrize("num_envs", [1, 3])
def test_the_seed_decides_the_data(tmp_path, num_envs):
    def run(name, seed):
        options = {"episodes": 6, "num_envs": num_envs, "seed": seed}
        return contents(collected("CartPole-v1", tmp_path / name, **options))

    assert run("a", 7) == run("b", 7)
    assert run("c", None) != run("d", None)


def test_neighbouring_seeds_share_no_start(tmp_path):
    for seed in (0, 1):
        recorder.collect("CartPole-v1", tmp_path, episodes=4, num_envs=4, seed=seed)
    assert len({episode.observations[0].tobytes() for episode in recorder.load(tmp_path)}) == 8


def test_a_stored_seed_reproduces_its_episode(tmp_path):
    for episode in collected("CartPole-v1", tmp_path, episodes=3, num_envs=3):
        env = gym.make("CartPole-v1")
        replayed = [env.reset(seed=episode.seed)[0], *(env.step(a)[0] for a in episode.actions)]
        np.testing.assert_array_equal(replayed, episode.observations)


@pytest.mark.parametrize("num_envs", [1, 2])
def test_env_kwargs_and_metadata(tmp_path, num_envs):
    options = {"env_kwargs": {"max_episode_steps": 3}, "metadata": {"author": "Ada"}}
    ds = collected("CartPole-v1", tmp_path, episodes=2, num_envs=num_envs, **options)
    assert ds.lengths.tolist() == [3, 3]
    assert ds.ends.tolist() == ["truncated", "truncated"]
    assert (ds.env_id, ds.metadata) == ("CartPole-v1", {"author": "Ada"})


def test_step_infos_are_not_cast_to_the_type_of_reset_infos(tmp_path):
    # FrozenLake's `prob` is the int 1 on reset and a third on a step.
    for episode in collected("FrozenLake-v1", tmp_path, episodes=40, num_envs=4, seed=0):
        np.testing.assert_allclose(episode.infos["prob"], [1] + [1 / 3] * len(episode))


def test_infos_can_be_left_out(tmp_path):
    assert not collected("FrozenLake-v1", tmp_path, episodes=1, infos=False)[0].infos


@pytest.mark.parametrize(
    ("lengths", "goal", "expected"),
    [
        ([2], {"episodes": 3}, [1, 2, 3]),
        ([2], {"steps": 3}, [1, 2, 3]),
        ([1, 3], {"episodes": 2}, [1, 1, 2]),
        ([1, 3], {"steps": 5}, [2, 4, 5]),
    ],
)
def test_progress_counts_up_to_the_goal(env_with_lengths, tmp_path, lengths, goal, expected):
    seen = []
    env_id = env_with_lengths(*lengths)
    recorder.collect(env_id, tmp_path, num_envs=len(lengths), progress=seen.append, **goal)
    assert seen == expected


def test_a_failing_policy_loses_nothing(env_with_lengths, tmp_path):
    actions = [0] * 7
    with pytest.raises(IndexError):
        recorder.collect(env_with_lengths(3), tmp_path, episodes=5, policy=lambda _: actions.pop())
    ds = recorder.load(tmp_path)
    assert ds.lengths.tolist() == [3, 3, 1]
    assert ds.ends.tolist() == ["terminated", "terminated", "interrupted"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"episodes": 1, "steps": 1}, "exactly one of"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"steps": -1}, "steps must be at least 1"),
        ({"steps": 1, "num_envs": 0}, "num_envs must be at least 1"),
    ],
)
def test_bad_amounts_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        recorder.collect("CartPole-v1", tmp_path / "ds", **options)
    assert not (tmp_path / "ds").exists()


def test_a_missing_env_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gym.registry, "ALE/Pong-v5", raising=False)
    with pytest.raises(recorder.RecorderError, match="pip install ale-py"):
        recorder.collect("ALE/Pong-v5", tmp_path, episodes=1)
