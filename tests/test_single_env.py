"""Recording one gym.Env."""

import gymnasium as gym
import numpy as np
import pytest
from envs import Bomb, Count, Scripted, Stamp, Tap, stamp_policy
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import check_env
from helpers import (
    assert_episodes,
    assert_same,
    play,
    played_stamps,
    record_single,
    record_stamps,
)
from hypothesis import given
from hypothesis import strategies as st

import recorder
from recorder import ContractError, RecorderError

ACTION = np.zeros(1, np.float32)


@pytest.mark.parametrize("reuse", [False, True])
def test_episodes_are_those_of_an_unrecorded_twin(path, reuse):
    dataset, _ = record_stamps(path, 12, reuse=reuse)
    assert_episodes(dataset, played_stamps(12))
    assert [(ep.env_index, ep.ordinal) for ep in dataset] == [(0, n) for n in range(12)]


@given(calls=st.lists(st.sampled_from(["step"] * 4 + ["reset", "flush"]), max_size=30))
@pytest.mark.parametrize("autoreset", [False, True])
def test_any_order_of_calls_stores_what_the_env_played(tmp_path_factory, autoreset, calls):
    path, tap = tmp_path_factory.mktemp("calls"), Tap(Stamp())
    with recorder.record(wrappers.Autoreset(tap) if autoreset else tap, path) as env:
        env.reset()
        for number, call in enumerate(["step", *calls]):
            if call == "flush":
                recorder.flush(env)
            elif call == "reset":
                env.reset()
            else:
                _, _, terminated, truncated, _ = env.step(number % 7)
                if (terminated or truncated) and not autoreset:
                    env.reset()
    assert_episodes(recorder.load(path), tap.played())


def test_autoreset_is_found_beneath_other_wrappers(path):
    tap = Tap(Stamp())
    inner = wrappers.TransformReward(wrappers.Autoreset(tap), lambda reward: reward + 1)
    with recorder.record(inner, path) as env:
        env.reset()
        for _ in range(6):
            env.step(0)
    dataset = recorder.load(path)
    assert [ep.rewards.tolist() for ep in dataset] == [[2, 3, 4], [12]]


def test_autoreset_may_sit_outside_the_recorder(path):
    tap = Tap(Stamp())
    with wrappers.Autoreset(recorder.record(tap, path)) as env:
        env.reset()
        for _ in range(14):
            env.step(1)
    assert_episodes(recorder.load(path), tap.played())


class SameStep(gym.Wrapper):
    """Resets within the ending step and declares nothing, as Gymnasium 0.29's wrapper does."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            final = {"final_observation": observation, "final_info": info}
            observation, info = self.env.reset()
            info |= final
        return observation, reward, terminated, truncated, info


def test_a_single_env_can_be_declared_same_step(path):
    tap = Tap(Stamp())
    with recorder.record(SameStep(tap), path, autoreset="same_step") as env:
        env.reset()
        for _ in range(12):
            env.step(1)
    assert_episodes(recorder.load(path), tap.played())


def test_the_envs_own_objects_pass_through(path):
    observations, infos = [np.zeros(1), np.ones(1)], [{"a": 0}, {"a": 1}]
    source = Scripted(spaces.Box(0, 1, (1,), np.float64), observations, infos=infos)
    with recorder.record(source, path) as env:
        results = [env.reset(), env.step(0)]
    for result, observation, info in zip(results, observations, infos, strict=True):
        assert result[0] is observation
        assert result[-1] is info
        assert observation.flags.writeable
    assert infos == [{"a": 0}, {"a": 1}]


def test_a_seeded_run_is_the_same_with_and_without_recording(path):
    twin = Tap(gym.make("CartPole-v1"))
    play(twin, 4, seed=5)
    dataset, _ = record_single(gym.make("CartPole-v1"), path, 4, seed=5)
    assert_episodes(dataset, twin.played())
    assert [ep.seed for ep in dataset] == [5, None, None, None]


def test_the_action_is_copied_before_the_env_can_change_it(path):
    def clip_in_place(action):
        return np.clip(action, 0, 1, out=action)

    source = wrappers.TransformAction(Count(1), clip_in_place, None)
    dataset, _ = record_single(source, path, policy=lambda _: np.float32([5]))
    assert dataset[0].actions.tolist() == [[5]]


@pytest.mark.parametrize("seed", [0, 2**63 + 5, 2**100])
def test_seed_and_options_belong_to_their_episode(path, seed):
    options = {"level": 2, "goal": [1.5, 2.5]}
    with recorder.record(Count(1), path) as env:
        env.reset(seed=seed, options=options)
        options["level"] = 3
        env.step(ACTION)
        play(env)
    first, second = recorder.load(path)
    assert (first.seed, second.seed, second.options) == (seed, None, None)
    assert_same(first.options, {"level": 2, "goal": [1.5, 2.5]})


def test_a_reset_with_no_step_stores_nothing(path):
    with recorder.record(Count(), path) as env:
        env.reset()
        env.reset()
    dataset = recorder.load(path)
    assert (len(dataset), dataset.total_steps) == (0, 0)


def test_a_time_limit_on_the_terminal_step_keeps_both_flags(path):
    episode = record_single(wrappers.TimeLimit(Count(2), 2), path)[0][0]
    assert episode.terminations.tolist() == episode.truncations.tolist() == [False, True]
    assert episode.end == "terminated"


def test_stepping_needs_a_running_episode(path):
    tap = Tap(Stamp())
    with recorder.record(tap, path) as env:
        with pytest.raises((ContractError, gym.error.ResetNeeded), match="reset"):
            env.step(0)
        play(env)
        with pytest.raises(ContractError, match="reset"):
            env.step(0)
        play(env)
    assert_episodes(recorder.load(path), tap.played())


def test_a_misshapen_action_is_refused_before_the_env_sees_it(path):
    tap = Tap(Count())
    with recorder.record(tap, path) as env:
        env.reset()
        env.step(ACTION)
        with pytest.raises(ContractError, match="action"):
            env.step(np.zeros(2, np.float32))
    assert [len(episode.actions) for episode in tap.played()] == [1]
    assert_episodes(recorder.load(path), tap.played())


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_step_that_raises_interrupts_its_episode(path, error):
    tap = Tap(Stamp())
    with recorder.record(Bomb(tap, 7, error), path) as env:
        with pytest.raises(error, match="simulator"):
            play(env, 3, stamp_policy)
        with pytest.raises(ContractError, match="reset"):
            env.step(0)
        play(env)
    dataset = recorder.load(path)
    assert dataset[2].end == "interrupted"
    assert_episodes(dataset, tap.played())


def test_closing_reaches_the_env_and_ends_the_recording(path):
    source, closed = Count(), []
    source.close = lambda: closed.append(True)
    env = recorder.record(source, path)
    play(env)
    env.close()
    env.close()
    assert closed
    with pytest.raises(RecorderError, match="closed"):
        play(env)
    assert len(recorder.load(path)) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_wrapper_passes_gymnasiums_checker(path):
    with recorder.record(gym.make("CartPole-v1"), path) as env:
        assert isinstance(env, gym.Wrapper)
        check_env(env, skip_render_check=True)


def test_it_records_what_inner_wrappers_give_and_not_what_outer_ones_do(path):
    inner = wrappers.TransformObservation(Count(2), lambda value: value * 10, None)
    with wrappers.TransformReward(recorder.record(inner, path), lambda reward: -reward) as env:
        play(env)
    episode = recorder.load(path)[0]
    assert episode.observations[:, 0].tolist() == [0, 10, 20]
    assert episode.rewards.tolist() == [1, 2]


def test_attached_outputs_belong_to_the_coming_step(path):
    hidden = np.zeros(2, np.float32)
    with wrappers.RecordEpisodeStatistics(recorder.record(Count(3), path)) as env:
        env.reset()
        for t in range(3):
            hidden[:] = t
            recorder.attach(env, log_prob=-t / 2, state=(hidden, {"cell": -hidden}))
            if t == 1:
                recorder.attach(env, value=4.0)
            hidden[:] = 99
            env.step(ACTION)
    extras = recorder.load(path)[0].extras
    states = np.float32([[0, 0], [1, 1], [2, 2]])
    assert extras["log_prob"].tolist() == [0, -0.5, -1]
    assert extras["value"].tolist() == [None, 4, None]
    assert isinstance(extras["state"], tuple)
    assert_same(extras["state"], (states, {"cell": -states}), dtypes=True)


def test_outputs_attached_to_a_reset_row_are_dropped(path):
    with recorder.record(wrappers.Autoreset(Count(2)), path) as env:
        env.reset()
        for call in range(5):
            if call != 3:
                recorder.attach(env, call=call)
            env.step(ACTION)
    assert [ep.extras["call"].tolist() for ep in recorder.load(path)] == [[0, 1], [None, 4]]


def test_tensors_with_gradients_can_be_attached(path):
    torch = pytest.importorskip("torch")
    with recorder.record(Count(1), path) as env:
        env.reset()
        recorder.attach(env, value=torch.ones(2, requires_grad=True) * 3)
        env.step(ACTION)
    assert_same(recorder.load(path)[0].extras, {"value": np.float32([[3, 3]])}, dtypes=True)


@pytest.mark.parametrize("call", [recorder.flush, lambda env: recorder.attach(env, value=1)])
def test_an_env_that_is_not_recorded_is_refused(call):
    with pytest.raises(ContractError, match="record"):
        call(gym.Wrapper(Count()))


def test_bad_arguments_are_refused(path):
    with pytest.raises(ContractError, match="next_step"):
        recorder.record(Count(), path, autoreset="sometimes")
    with pytest.raises(ContractError):
        recorder.record("CartPole-v1", path)


def test_a_vector_env_of_the_same_class_does_not_change_a_single_envs_mode(path):
    class Shared(Count):
        def __init__(self):
            super().__init__()
            self.metadata = metadata

    metadata = {"render_modes": []}  # Gymnasium before 1.4 writes a vector env's mode into it.
    gym.vector.SyncVectorEnv([Shared], autoreset_mode="SameStep").close()
    assert_episodes(*record_single(Shared(), path, 2))


def test_a_missing_space_or_path_is_named(path):
    with pytest.raises(ContractError, match="path"):
        recorder.record(Count(), None)
    env = Count()
    env.action_space = None
    with pytest.raises(ContractError, match="action_space"):
        recorder.record(env, path)
    assert not path.exists()
