import sys

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from audited import clean_episodes, play_randomly, validated, written
from gymnasium import wrappers

import recorder
from recorder.review.rerun import rerun_episode

gym.register_envs(ale_py)


def replay(source, **options):
    return validated(recorder.replay_dataset(source, **options), "replay")


def assert_matches(dataset, **options):
    report = replay(dataset, **options)
    assert (report["differences"], report["skipped"]) == ([], [])
    assert report["matched"] == len(dataset) > 0


def places(report):
    return [(one["episode"], one["step"], one["leaf"]) for one in report["differences"]]


def reason(report):
    (group,) = report["skipped"]
    assert not report["ok"] and not report["differences"]
    return group["reason"]


def run_vector(envs, path, steps, seed):
    envs.action_space.seed(0)
    with recorder.record(envs, path) as envs:
        envs.reset(seed=seed)
        for _ in range(steps):
            done = np.logical_or(*envs.step(envs.action_space.sample())[2:4])
            if done.any() and envs.unwrapped.autoreset_mode.value == "Disabled":
                envs.reset(options={"reset_mask": done})
    return recorder.load(path)


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "Hopper-v5", "minigrid:MiniGrid-Fetch-5x5-N2-v0"],
)
def test_episodes_match_with_and_without_a_seed(path, env_id, seed):
    dataset = play_randomly(gym.make(env_id), path, 4, seed)
    assert_matches(dataset)
    assert_matches(dataset[[3, 1, 3]])


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_vector_envs_match_in_every_mode(path, kind, mode, seed):
    envs = gym.make_vec("CartPole-v1", 2, kind, {"autoreset_mode": mode})
    dataset = run_vector(envs, path, 100, seed)
    assert_matches(dataset)
    assert_matches(dataset[-1:])


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_each_sub_env_is_rebuilt_with_its_own_arguments_and_wrappers(path, kind):
    def make(g):
        return lambda: wrappers.ClipReward(gym.make("Pendulum-v1", 5, g=g), -3, 0)

    dataset = run_vector(kind([make(2.0), make(7.0)]), path, 20, 0)
    assert_matches(dataset)
    assert [dataset[[n]].make_env().unwrapped.g for n in (0, 1)] == [2, 7]


def test_an_async_env_with_lambdas_is_recorded_and_says_what_is_missing(path):
    def make():
        return wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 2 * reward)

    dataset = run_vector(gym.vector.AsyncVectorEnv([make]), path, 5, 0)
    report = replay(dataset)
    assert (places(report), report["missing"]) == ([(0, 0, "rewards")], ["TransformReward"])
    assert_matches(dataset, make_env=make)


def test_vector_wrappers_that_change_values_are_named(path):
    envs = wrappers.vector.NormalizeReward(gym.make_vec("CartPole-v1", 2, "sync"))
    dataset = run_vector(wrappers.vector.RecordEpisodeStatistics(envs), path, 5, 0)
    assert replay(dataset)["missing"] == ["the vector NormalizeReward"]


def test_time_limits_keep_their_place_among_the_wrappers(path):
    env = wrappers.MaxAndSkipObservation(gym.make("Pendulum-v1", 40), 4)
    dataset = play_randomly(wrappers.TimeLimit(env, 12), path, 2, 0)
    assert dataset.lengths.tolist() == [10, 10]
    assert_matches(dataset)
    env = dataset.make_env()
    env.reset()
    assert [env.step(np.float32([0]))[3] for _ in range(10)] == [False] * 9 + [True]


def test_state_that_outlives_a_reset_is_rebuilt_from_earlier_episodes(path):
    dataset = play_randomly(wrappers.NormalizeObservation(gym.make("CartPole-v1")), path, 4, 0)
    assert_matches(dataset[2:])


def test_atari_matches_through_its_own_generator(path):
    dataset = play_randomly(gym.make("ALE/Breakout-v5", 40), path, 3, 0)
    assert_matches(dataset[2:])
    frames = [one.observation for one in rerun_episode(dataset, 2, dataset.make_env())]
    assert np.array_equal(frames, dataset[2].observations)


class OwnGenerator(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.generator = np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        self.generator = self.generator if seed is None else np.random.default_rng(seed)
        return self.generator.random(), {}

    def step(self, action):
        return self.generator.random(), 0.0, True, False, {}


def test_a_generator_that_was_never_seeded_is_a_reason_and_no_difference(path):
    dataset = play_randomly(OwnGenerator(), path, 3)
    assert "generator of its own" in reason(replay(dataset, make_env=OwnGenerator))


def test_float64_actions_that_fit_float32_still_match(path):
    env = gym.make("Hopper-v5", 10)
    assert_matches(play_randomly(env, path, 2, 0, lambda: np.array([1.0, -0.5, 0.25])))


def test_the_first_difference_is_reported(path, tmp_path):
    stored = list(play_randomly(gym.make("CartPole-v1"), tmp_path / "source", 1, 0)) * 6
    names = "observations", "actions", "rewards", "terminations", "truncations"
    episodes = [{name: getattr(one, name).copy() for name in names} for one in stored]
    episodes[1]["observations"][0, 0] += 1
    episodes[2]["observations"][6:, 2] += 1e-4
    episodes[3]["rewards"][4] = 0
    episodes[4].update(truncations=stored[0].terminations, terminations=stored[0].truncations)
    episodes[5]["actions"][7] = 5
    written(path, [{**episode, "seed": 0} for episode in episodes])
    options = {"make_env": lambda: gym.make("CartPole-v1")}
    report = replay(path, **options)
    last = len(stored[0]) - 1
    expected = [(1, None, "observations"), (2, 5, "observations"), (3, 4, "rewards")]
    assert places(report) == [*expected, (4, last, "terminations"), (5, 7, None)]
    assert report["differences"][1]["detail"].startswith("observations[2] is ")
    assert [one[0] for one in places(replay(path, tolerance=1e-3, **options))] == [1, 3, 4, 5]

    outcomes = rerun_episode(recorder.load(path), 3, gym.make("CartPole-v1"))
    assert len([next(outcomes) for _ in range(5)]) == 5
    with pytest.raises(recorder.ReplayError, match="step 4, rewards"):
        next(outcomes)


def test_an_env_that_times_out_early_differs(path):
    dataset = play_randomly(gym.make("Pendulum-v1", 9), path, 1, 0)
    report = replay(dataset, make_env=lambda: gym.make("Pendulum-v1", 4))
    assert places(report) == [(0, 3, "truncations")]


def test_reset_options_are_given_again(path):
    with recorder.record(gym.make("CartPole-v1"), path) as env:
        env.reset(options={"low": 0.1, "high": 0.15})
        env.step(0)
    assert_matches(recorder.load(path))


def test_each_recording_has_its_own_env(path):
    for g in (2.0, 9.0):
        dataset = play_randomly(gym.make("Pendulum-v1", 5, g=g), path, 2)
    assert_matches(dataset)


def test_filtered_and_merged_copies_match(path, tmp_path):
    single = play_randomly(gym.make("CartPole-v1"), path, 5)
    workers = run_vector(gym.make_vec("CartPole-v1", 2, "async"), tmp_path / "workers", 150, 0)
    assert_matches(recorder.merge([single[[1, 4]], workers], tmp_path / "merged"))

    kept = [n for n, one in enumerate(workers) if (one.env_index, one.ordinal) != (1, 1)]
    filtered = recorder.save(workers[kept], tmp_path / "filtered")
    report = replay(filtered)
    assert "not in this dataset" in reason(report)
    later = [n for n, one in enumerate(filtered) if one.env_index == 1 and one.ordinal > 1]
    assert report["skipped"][0]["episodes"] == later


def test_a_stable_baselines_vec_env_matches(path):
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    envs = recorder.record(env_util.make_vec_env("CartPole-v1", 2), path)
    envs.reset()
    for _ in range(30):
        envs.step(np.array([0, 1]))
    envs.close()
    assert_matches(recorder.load(path))


def test_what_cannot_be_replayed_says_why(tmp_path):
    arrays = written(tmp_path / "arrays", clean_episodes())
    assert "Neither a seed" in reason(replay(arrays))
    seeded = written(tmp_path / "seeded", [{**clean_episodes()[0], "seed": 0}])
    assert "does not say which" in reason(replay(seeded))
    native = gym.make_vec("CartPole-v1", 2)
    with recorder.record(native, tmp_path / "native") as envs:
        envs.reset(seed=0)
        envs.step(np.array([0, 1]))
    assert "as one batch" in reason(replay(tmp_path / "native"))
    assert "registered id" in reason(replay(play_randomly(OwnGenerator(), tmp_path / "bare", 1)))


PLUGIN = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Scaled(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env, factor):
        gym.utils.RecordConstructorArgs.__init__(self, factor=factor)
        gym.RewardWrapper.__init__(self, env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward

def make(**_):
    return Scaled(CartPoleEnv(), 2)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "strangers_envs.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    gym.register("Stranger-v0", "strangers_envs:make")
    yield __import__("strangers_envs")
    gym.registry.pop("Stranger-v0", None)
    sys.modules.pop("strangers_envs", None)


def test_entry_points_run_only_on_trust(path, plugin):
    dataset = play_randomly(plugin.Scaled(gym.make("Stranger-v0"), 3), path, 2)
    with pytest.warns(UserWarning, match="without Scaled"):
        dataset.make_env()
    del gym.registry["Stranger-v0"], sys.modules["strangers_envs"]
    with pytest.raises(recorder.ReplayError, match="trust=True"):
        dataset.make_env()
    assert "not registered" in reason(replay(dataset))
    assert "strangers_envs" not in sys.modules
    assert_matches(dataset, trust=True)
    assert "Stranger-v0" not in gym.registry


def test_an_argument_that_names_a_file_needs_trust(path, plugin):
    dataset = play_randomly(gym.make("Stranger-v0", maps=["levels/one"]), path, 1)
    with pytest.raises(recorder.ReplayError, match="maps="):
        dataset.make_env()
    assert dataset.make_env(maps=[]).spec.kwargs == {"maps": []}
    assert dataset.make_env(trust=True).spec.kwargs == {"maps": ["levels/one"]}


def test_a_live_argument_is_named_and_its_repr_is_not_passed(path, plugin):
    dataset = play_randomly(gym.make("Stranger-v0", shaping=len), path, 1)
    with pytest.warns(UserWarning, match="the argument shaping"):
        assert dataset.make_env().spec.kwargs == {}
