"""Every kind of vector env gives the episodes that its sub-envs would give alone."""

import gymnasium as gym
import numpy as np
import pytest
from envs import MODES, Bomb, Count, Native, Sampled, Scripted, Stamp, stamp_policy, vector
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from helpers import (
    assert_episodes,
    assert_same,
    assert_true_stamps,
    assert_vector_episodes,
    closing_record,
    drive,
    of_env,
    played_stamps,
    record_vector,
)
from hypothesis import given
from hypothesis import strategies as st

import recorder
from recorder import ContractError

# Async workers are forked, which JAX and Python warn about once other tests have begun threads.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

every_mode = pytest.mark.parametrize("mode", MODES)
KINDS = {
    "sync": {},
    "sync uncopied": {"copy": False},
    "async": {"kind": AsyncVectorEnv},
    "async uncopied": {"kind": AsyncVectorEnv, "copy": False},
    "async piped": {"kind": AsyncVectorEnv, "shared_memory": False},
}


def zeros(envs):
    return np.zeros(envs.action_space.shape, envs.action_space.dtype)


@every_mode
@pytest.mark.parametrize("kind", KINDS)
def test_every_mode_gives_the_episodes_of_single_envs(path, mode, kind):
    envs = vector(Stamp, 3, mode, **KINDS[kind])
    dataset, played = record_vector(envs, path, 20, stamp_policy, mode=mode)
    assert_vector_episodes(dataset, played)
    for index in range(3):
        episodes = of_env(dataset, index)
        assert_episodes(episodes[:5], played_stamps(5, index))
        assert [episode.ordinal for episode in episodes] == list(range(len(episodes)))


@every_mode
def test_episodes_span_segments_and_shards(path, small_segments, mode):
    envs = vector(lambda index: Stamp(index, lengths=(2, 150, 1, 30)), 5, mode)
    assert_vector_episodes(*record_vector(envs, path, 250, stamp_policy, mode=mode))
    assert len(list(path.glob("shards/*.h5"))) > 1


masks = st.lists(st.booleans(), min_size=3, max_size=3).filter(any)


@every_mode
@given(calls=st.lists(st.sampled_from(["step"] * 6 + ["reset", "flush"]) | masks, max_size=25))
def test_any_order_of_steps_and_partial_resets(tmp_path_factory, mode, calls):
    path, source = tmp_path_factory.mktemp("calls"), vector(Stamp, 3, mode)
    with recorder.record(source, path) as envs:
        envs.reset()
        for number, call in enumerate(["step", *calls]):
            if call == "step":
                _, _, terminated, truncated, _ = envs.step((number + np.arange(3)) % 7)
                if mode == "disabled" and (terminated | truncated).any():
                    envs.reset(options={"reset_mask": terminated | truncated})
            elif call == "flush":
                recorder.flush(envs)
            else:
                options = None if call == "reset" else {"reset_mask": np.array(call)}
                envs.reset(seed=number, options=options)
    dataset, played = recorder.load(path), source.call("played")
    assert_vector_episodes(dataset, played)
    for index, episodes in enumerate(played):
        assert [ep.seed for ep in of_env(dataset, index)] == [ep.seed for ep in episodes]


def test_episodes_load_in_the_order_they_finished(path):
    envs = vector(lambda index: Count((7, 3, 5)[index]), 3, "same_step")
    dataset, _ = record_vector(envs, path, 10)
    assert [ep.env_index for ep in dataset if ep.end == "terminated"] == [1, 2, 1, 0, 1, 2]


@every_mode
@pytest.mark.parametrize(("seed", "seeds"), [(5, [5, 6, 7]), ([9, None, 0], [9, None, 0])])
def test_only_each_envs_first_episode_has_a_seed(path, mode, seed, seeds):
    dataset, _ = record_vector(vector(Stamp, 3, mode), path, 9, mode=mode, seed=seed)
    for index in range(3):
        first, *rest = of_env(dataset, index)
        assert first.seed == seeds[index]
        assert {episode.seed for episode in rest} == {None}


def test_the_reset_mask_is_not_stored_as_an_option(path):
    with recorder.record(vector(lambda _: Count(5), 2), path) as envs:
        drive(envs, 1)
        envs.reset(options={"reset_mask": np.array([False, True]), "level": 2})
        envs.step(zeros(envs))
    dataset = recorder.load(path)
    assert [(len(ep), ep.options) for ep in of_env(dataset, 0)] == [(2, None)]
    assert [(len(ep), ep.options) for ep in of_env(dataset, 1)] == [(1, None), (1, {"level": 2})]


@pytest.mark.parametrize("kind", ["sync", "async", "async piped"])
@pytest.mark.parametrize("mask", [None, [True, False]])
def test_a_manual_reset_right_after_the_end(path, kind, mask):
    source = vector(lambda index: Stamp(index, lengths=(2,)), 2, **KINDS[kind])
    with closing_record(source, path) as envs:
        drive(envs, 2)
        envs.reset(options=mask and {"reset_mask": np.array(mask)})
        for _ in range(4):
            envs.step(zeros(envs))
        played = source.call("played")
    assert_vector_episodes(recorder.load(path), played)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_finished_env_cannot_be_stepped_when_autoreset_is_disabled(path, kind):
    source = vector(lambda index: Count(2 + index), 2, "disabled", **KINDS[kind])
    with closing_record(source, path) as envs:
        drive(envs, 2)
        with pytest.raises(ContractError, match="reset"):
            envs.step(zeros(envs))
        played = source.call("played")
    assert [len(episodes[0].actions) for episodes in played] == [2, 2]
    assert_vector_episodes(recorder.load(path), played)


def test_the_mode_is_read_from_the_env_and_not_from_shared_metadata(path):
    envs = vector(Stamp, 2, "same_step")
    envs.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
    assert_vector_episodes(*record_vector(VectorWrapper(envs), path, 12))


def test_an_undeclared_mode_is_not_guessed(path):
    with pytest.raises(ContractError, match="autoreset="):
        recorder.record(Native(declared=None), path)


@pytest.mark.parametrize("autoreset", ["same_step", AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("final", ["final_obs", "final_observation", None])
def test_a_native_env_with_live_buffers(path, final, autoreset):
    with recorder.record(Native(final=final, declared=None), path, autoreset=autoreset) as envs:
        drive(envs, 12)
    dataset = recorder.load(path)
    for index in range(3):
        steps, episodes = index + 2, of_env(dataset, index)
        assert len(episodes) == 12 // steps
        for number, episode in enumerate(episodes):
            times = [*range(steps), steps if final else steps - 1]
            assert episode.observations.tolist() == [[index, number, t] for t in times]
            assert episode.has_final_observation == bool(final)
            assert_same(episode.rewards, np.arange(1, steps + 1, dtype=np.float32), dtypes=True)
            assert list(episode.infos) == ["t"]
            assert episode.infos["t"].tolist() == [*range(steps), None]


class OldKeys(VectorWrapper):
    """Gymnasium 0.29's spelling: `final_observation`, and `final_info` as an array of dicts."""

    def step(self, actions):
        *results, info = self.env.step(actions)
        if "final_obs" in info:
            done = info["_final_observation"] = info.pop("_final_obs")
            info["final_observation"] = info.pop("final_obs")
            finals = [episodes[-1].infos[-1] for episodes in self.env.call("played")]
            info["final_info"] = np.where(done, np.array(finals, object), None)
        return *results, info


def test_the_old_final_keys_are_read(path):
    assert_vector_episodes(*record_vector(OldKeys(vector(Stamp, 3, "same_step")), path, 12))


def test_a_sync_sub_env_that_reuses_its_array_keeps_its_final_observation(path):
    envs = vector(lambda index: Stamp(index, reuse=True), 3, "same_step")
    assert_vector_episodes(*record_vector(envs, path, 12))


def test_an_async_final_observation_overwritten_by_the_reset_is_unknown(path):
    envs = vector(lambda _: Count(3, reuse=True), 2, "same_step", AsyncVectorEnv)
    dataset, _ = record_vector(envs, path, 6)
    assert [ep.observations[:, 0].tolist() for ep in dataset] == [[0, 1, 2, 2]] * 4
    assert not dataset.has_final_observation.any()


def test_a_reset_row_is_not_recognised_by_its_reward(path):
    source = wrappers.TransformReward(vector(lambda _: Count(2), 2), lambda rewards: rewards - 1)
    dataset, _ = record_vector(source, path, 6)
    assert [episode.rewards.tolist() for episode in dataset] == [[0, 1]] * 4


@every_mode
def test_the_envs_results_pass_through_unchanged(path, mode):
    twin = vector(Stamp, 3, mode)
    with recorder.record(vector(Stamp, 3, mode), path) as envs:
        assert isinstance(envs, VectorWrapper)
        assert_same(envs.reset(seed=0), twin.reset(seed=0), dtypes=True)
        for _ in range(1 if mode == "disabled" else 8):
            got, want = envs.step(zeros(envs)), twin.step(zeros(envs))
            for info in (got[-1], want[-1]):
                info["final_obs"] = list(info.get("final_obs", []))
            assert_same(got, want, dtypes=True)


def test_a_batch_of_the_wrong_width_is_refused(path):
    with recorder.record(vector(Stamp, 3), path) as envs:
        envs.reset()
        with pytest.raises(ContractError, match="action"):
            envs.step(np.zeros(2, np.int64))
        envs.reset()
        with pytest.raises(ContractError, match="value"):
            recorder.attach(envs, value=np.zeros(2))
            envs.step(zeros(envs))


def test_a_reused_action_array_is_copied(path):
    actions = np.zeros(3, np.int64)

    def policy(observations):
        actions[:] = stamp_policy(observations)
        return actions

    assert_vector_episodes(*record_vector(vector(Stamp, 3), path, 12, policy))


def test_a_step_that_raises_interrupts_every_running_episode(path):
    source = SyncVectorEnv(
        [lambda: Stamp(0, lengths=(9,)), lambda: Bomb(Stamp(1, lengths=(9,)), 4)]
    )
    with recorder.record(source, path) as envs:
        with pytest.raises(RuntimeError, match="simulator"):
            drive(envs, 5, stamp_policy)
        with pytest.raises(ContractError, match="reset"):
            envs.step(zeros(envs))
        drive(envs, 9, stamp_policy)
    dataset = recorder.load(path)
    assert dataset.lengths.tolist() == [3, 3, 9, 9]
    for episode in dataset:
        assert_true_stamps(episode, lengths=(9,))


def test_sub_envs_may_each_record_into_one_dataset(path):
    envs = SyncVectorEnv([lambda n=n: recorder.record(Stamp(n), path) for n in range(2)])
    drive(envs, 15, stamp_policy)
    envs.close()
    assert_episodes(recorder.load(path), played_stamps(4, 0) + played_stamps(4, 1))


def test_native_cartpole_ignores_the_reset_mask_and_restarts_every_env(path):
    with recorder.record(gym.make_vec("CartPole-v1", 2), path) as envs:
        drive(envs, 3, seed=0)
        restarted, _ = envs.reset(options={"reset_mask": np.array([True, False])})
        restarted = restarted.copy()
        envs.step(zeros(envs))
    dataset = recorder.load(path)
    for index in range(2):
        first, second = of_env(dataset, index)
        assert (len(first), len(second)) == (3, 1)
        assert_same(second.observations[0], restarted[index])


def test_native_cartpole_claims_no_seed_that_would_not_reproduce_a_row(path):
    with recorder.record(gym.make_vec("CartPole-v1", 3), path) as envs:
        drive(envs, 1, seed=10)
    assert not {11, 12} & {episode.seed for episode in recorder.load(path)}


@pytest.mark.parametrize("batch", [[(1, 2), (3, 4)], np.array([[1, 2], [3, 4]])])
@pytest.mark.parametrize("nested", [False, True])
def test_tuple_actions_are_unbatched_as_gymnasium_does(path, batch, nested):
    pair = gym.spaces.Tuple([gym.spaces.Discrete(9)] * 2)
    space = gym.spaces.Dict(pair=pair) if nested else pair
    envs = vector(lambda _: Sampled(gym.spaces.Discrete(2), space), 2)
    actions = {"pair": batch} if nested else batch
    assert_vector_episodes(*record_vector(envs, path, 3, lambda _: actions))


def test_final_observations_given_as_nested_lists_are_not_transposed(path):
    space = gym.spaces.Dict(pair=gym.spaces.Tuple([gym.spaces.Discrete(9)] * 2))
    scripts = [[{"pair": [0, 0]}, {"pair": last}] for last in ([1, 2], [3, 4])]
    envs = vector(lambda index: Scripted(space, scripts[index]), 2, "same_step")
    dataset, _ = record_vector(envs, path, 1, mode="same_step")
    assert [[part[-1] for part in ep.observations["pair"]] for ep in dataset] == [[1, 2], [3, 4]]
