"""EnvPool and ALE's vector env, whose calls may return any of their envs.

The answer is a fresh, unrecorded pool that is stepped in lockstep with the stored actions.
"""

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same, of_env, row

import recorder
from recorder import ContractError

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def pool(task="CartPole-v1", count=4, **options):
    envpool = pytest.importorskip("envpool")
    options = {"max_episode_steps": 12, "env_type": "gymnasium", "num_threads": 2, **options}
    return envpool.make(task, num_envs=count, seed=5, **options)


def assert_replays(dataset, twin):
    """Each env of `twin`, given the stored actions, makes the stored episodes."""
    assert len(dataset)
    for index in range(twin.num_envs):
        ids = np.array([index])
        for episode in of_env(dataset, index):
            observation, info = twin.reset(ids)
            for t in range(len(episode) + 1):
                assert_same(row(episode.observations, t), row(observation, 0))
                assert episode.infos["elapsed_step"][t] == info["elapsed_step"][0]
                if t < len(episode):
                    action = row(episode.actions, slice(t, t + 1))
                    observation, reward, terminated, truncated, info = twin.step(action, ids)
                    assert (episode.rewards[t], episode.terminations[t]) == (reward, terminated)
            assert (episode.end == "truncated") == truncated[0]


def draw(envs, count):
    return np.array([envs.single_action_space.sample() for _ in range(count)])


def running_steps(rows):
    """How many of these (env, done) rows are steps, and not resets."""
    ended, steps = {}, 0
    for index, done in rows:
        steps += not ended.get(index, True)
        ended[index] = done
    return steps


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "Taxi-v3", "MiniGrid-Empty-5x5-v0"])
def test_a_sync_pool(path, task):
    with recorder.record(pool(task), path) as envs:
        envs.single_action_space.seed(0)
        envs.reset()
        for _ in range(30):
            envs.step(draw(envs, 4))
    dataset = recorder.load(path)
    assert len(dataset) >= 12
    assert_replays(dataset, pool(task))


@pytest.mark.parametrize("call", ["step", "send", "dict"])
def test_an_async_pool_pairs_actions_and_outputs_with_their_envs(path, call):
    rows = []
    with recorder.record(pool(count=7, batch_size=3), path) as envs:
        envs.single_action_space.seed(0)
        envs.async_reset()
        result = envs.recv()
        for number in range(150):
            observations, _, terminated, truncated, info = result
            ids, actions = info["env_id"], draw(envs, 3)
            rows += zip(ids, terminated | truncated, strict=True)
            # An output that comes and goes and changes type, and one that is compressed.
            seen = observations[:, 0].astype(np.float64 if number % 2 else np.float32)
            recorder.attach(envs, seen=seen, frame=np.tile(ids.astype("u1")[:, None], 9000))
            if number % 3 == 0:
                recorder.attach(envs, note=[f"env {index}" for index in ids])
            if call == "step":
                result = envs.step(actions, ids)
                continue
            if call == "send":
                envs.send(actions, ids)
                actions[:] = 0
            else:
                envs.send({"action": actions.astype(np.int32), "env_id": ids})
            result = envs.recv()
    rows += zip(result[4]["env_id"], result[2] | result[3], strict=True)
    dataset = recorder.load(path)
    assert dataset.total_steps == running_steps(rows) > 350
    assert_replays(dataset, pool(count=7))
    notes = set()
    for episode in dataset:
        assert_same(episode.extras["seen"], episode.observations[:-1, 0])
        assert (episode.extras["frame"] == episode.env_index).all()
        if "note" in episode.extras:
            notes |= {(episode.env_index, n) for n in np.ma.compressed(episode.extras["note"])}
    assert notes
    assert all(note == f"env {index}" for index, note in notes)


def test_steps_and_resets_of_some_envs_in_any_order(path):
    rng = np.random.default_rng(0)
    with recorder.record(pool(), path) as envs:
        envs.reset()
        for number in range(120):
            ids = rng.permutation(4)[: rng.integers(1, 5)]
            recorder.attach(envs, index=ids)
            *_, info = envs.step(rng.integers(2, size=len(ids)), ids)
            # An episode with no step is not stored, and would be missing from the replay.
            if number % 10 == 9 and len(chosen := ids[info["elapsed_step"] > 0]):
                mask = np.isin(range(4), chosen)
                envs.reset(chosen) if number % 20 == 9 else envs.reset(options={"reset_mask": mask})
    dataset = recorder.load(path)
    assert list(dataset.ends).count("interrupted") > 8
    assert_replays(dataset, pool())
    for episode in dataset:
        assert episode.extras["index"].tolist() == [episode.env_index] * len(episode)


def test_a_lost_life_in_a_pool_is_followed_by_a_reset_row(path):
    source = pool("Breakout-v5", 1, episodic_life=True, max_episode_steps=500)
    with recorder.record(source, path) as envs:
        envs.reset()
        endings = sum(envs.step(np.ones(1, int))[2][0] for _ in range(60))
    dataset = recorder.load(path)
    assert (endings, dataset.total_steps) == (2, 58)
    assert [episode.infos["lives"][0] for episode in dataset] == [5, 4, 3]


def test_wrappers_on_either_side_of_the_recorder(path):
    beneath = gym.wrappers.vector.TransformReward(pool(), lambda rewards: 2 * rewards)
    with recorder.record(beneath, path) as envs:
        above = gym.Wrapper(envs)
        above.reset()
        above.step(np.ones(4, int))
    assert recorder.load(path).returns.tolist() == [2] * 4


def test_what_would_mispair_results_is_refused_before_the_pool_sees_it(path):
    actions = np.ones(2, int)
    with recorder.record(pool(batch_size=2), path) as envs:
        assert (len(envs), envs.is_async, envs.config["batch_size"]) == (4, True, 2)
        with pytest.raises(ContractError, match="not reset"):
            envs.send(actions, np.array([0, 1]))
        ids = envs.reset()[1]["env_id"]
        with pytest.raises(ContractError, match="owe a result"):
            envs.reset()
        for wrong in (ids[[0, 0]], np.array([0, 4]), np.array([-1, 0])):
            with pytest.raises(ContractError, match="different numbers"):
                envs.send(actions, wrong)
        recorder.attach(envs, value=np.zeros(4))
        with pytest.raises(ContractError, match="a row for each action"):
            envs.send(actions, ids)
        envs.send(actions, ids)
        with pytest.raises(ContractError, match="owes a result"):
            envs.send(actions, ids)
        with pytest.raises(ContractError, match="XLA"):
            envs.xla()
        envs.recv()
        envs.recv()
    dataset = recorder.load(path)
    assert dataset.lengths.tolist() == [1, 1]
    assert_replays(dataset, pool())


def test_an_action_sent_past_the_recorder_stores_no_transition(path):
    source = pool()
    with recorder.record(source, path) as envs:
        envs.reset()
        envs.step(np.ones(4, int))
        source.send(np.ones(4, int))
        with pytest.raises(ContractError, match="action is unknown"):
            envs.recv()
        envs.reset()
        envs.step(np.ones(4, int))
    assert recorder.load(path).lengths.tolist() == [1] * 8


@pytest.mark.parametrize("make", [lambda: pool(env_type="dm"), lambda: gym.Wrapper(pool())])
def test_other_faces_of_a_pool_are_refused(path, make):
    with pytest.raises(ContractError, match='env_type="gymnasium"'):
        recorder.record(make(), path)


def atari(count, **options):
    ale_py = pytest.importorskip("ale_py")
    sizes = {"stack_num": 1, "img_height": 42, "img_width": 42, "num_threads": 1}
    return ale_py.AtariVectorEnv("breakout", count, noop_max=5, **sizes, **options)


@pytest.mark.parametrize("batch_size", [2, 3])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("lives", [False, True])
def test_atari_envs_play_what_each_would_alone(path, batch_size, mode, lives):
    options = {"life_loss_info": lives, "max_num_frames_per_episode": 180}
    rng = np.random.default_rng(0)
    with recorder.record(
        atari(3, batch_size=batch_size, autoreset_mode=mode, **options), path
    ) as envs:
        envs.reset(seed=10)
        for number in range(180 // batch_size):
            actions = rng.choice([1, 1, 1, 2, 3], batch_size)
            envs.step(actions) if number % 2 else (envs.send(actions), envs.recv())
    dataset = recorder.load(path)
    assert "truncated" in dataset.ends
    assert ("terminated" in dataset.ends) == lives
    assert dataset.total_steps >= 175 - (mode == "NextStep") * list(dataset.ends).count("truncated")
    twin = atari(1, **options)
    for index in range(3):
        for number, episode in enumerate(of_env(dataset, index)):
            assert episode.seed == (None if number else 10 + index)
            if not number:
                frame, _ = twin.reset(seed=10 + index)
            assert_same(episode.observations[0], frame[0])
            for t, action in enumerate(episode.actions):
                frame, reward, terminated, truncated, info = twin.step(np.array([action]))
                assert_same(episode.observations[t + 1], frame[0])
                assert (episode.rewards[t], episode.terminations[t]) == (reward, terminated)
                assert episode.infos["lives"][t] >= info["lives"][0]
            if truncated[0]:
                frame, *_ = twin.step(np.array([0]))
