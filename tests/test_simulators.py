"""Recording Isaac Lab style envs, RSL-RL's VecEnv and UniLab's conventions."""

import collections
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import assert_same, info_row, of_env
from simulators import Core, IsaacEnv, Ledger, RslEnv, UniLabEnv, run, train, with_finals

import recorder


def never(end):
    return False


def assert_privileged(dataset, *, final_known=False):
    """The info is (episode, t), as in the observation of its row."""
    for episode in dataset:
        stamps = episode.observations["policy" if "policy" in episode.observations else "obs"]
        for t, stamp in enumerate(stamps):
            is_withheld = t == len(episode) and episode.end != "interrupted" and not final_known
            assert_same(
                info_row(episode.infos, t), {} if is_withheld else {"privileged": stamp[1:]}
            )


def test_an_isaac_env_is_stored_by_value(path):
    inner = IsaacEnv()
    with recorder.record(inner, path) as env:
        env.reset(seed=3, options={"level": 2})
        result = run(gym.Wrapper(env), 14)
    assert result[0] is inner.core.groups
    assert result[4] is inner.extras
    dataset = recorder.load(path)
    inner.core.ledger.check(dataset)
    assert_privileged(dataset)
    assert [episode.options for episode in of_env(dataset, 0)[:2]] == [{"level": 2}, None]


def test_a_final_observation_that_isaac_does_not_give_is_unknown(path):
    with recorder.record(IsaacEnv(final_obs=None), path) as env:
        env.reset()
        run(env, 14)
    env.core.ledger.check(recorder.load(path), known=never)


@pytest.mark.parametrize(
    ("final_obs", "warning"),
    [
        (lambda core, finals: {**finals, "critic": core.groups["critic"]}, "share the buffer"),
        (lambda core, finals: {"policy": finals["policy"]}, "lack 'critic'"),
    ],
)
def test_final_observations_that_are_not_whole_are_unknown(path, final_obs, warning):
    with recorder.record(IsaacEnv(final_obs=final_obs), path) as env:
        env.reset()
        with pytest.warns(UserWarning, match=warning):
            run(env, 9)
    env.core.ledger.check(recorder.load(path), known=never)


@pytest.mark.parametrize("positional", [False, True])
def test_a_partial_reset_interrupts_only_its_envs(path, positional):
    rows = torch.tensor([4, 1])
    with recorder.record(IsaacEnv(), path) as env:
        env.reset()
        run(env, 2)
        env.reset(None, rows) if positional else env.reset(env_ids=rows)
        run(env, 7)
    env.core.ledger.check(recorder.load(path))


def test_isaac_recording_starts_mid_episode(path):
    inner = IsaacEnv()
    inner.reset()
    run(inner, 2)
    inner.core.ledger = ledger = Ledger(5)
    ledger.start(inner.core.arrays)
    with recorder.record(inner, path) as env:
        recorder.attach(env, value=torch.arange(5.0, requires_grad=True))
        run(env, 9)
    dataset = recorder.load(path)
    ledger.check(dataset)
    assert of_env(dataset, 3)[0].extras["value"][0] == 3


@pytest.mark.parametrize("case", ["never reset", "wrapped", "reset after steps"])
def test_isaac_observations_that_cannot_be_trusted_are_not_joined(path, case):
    inner = IsaacEnv()
    if case != "never reset":
        inner.reset()
    if case == "reset after steps":
        run(inner, 1)
        inner.reset()
    with (
        recorder.record(gym.Wrapper(inner) if case == "wrapped" else inner, path) as env,
        pytest.raises(recorder.ContractError, match="Call reset"),
    ):
        run(env, 1)


def test_discrete_isaac_actions_lose_their_column_axis(path):
    inner = IsaacEnv()
    inner.single_action_space = gym.spaces.Discrete(5)
    with recorder.record(inner, path) as env:
        env.reset()
        env.step(torch.arange(5)[:, None])
    assert {(e.env_index, *e.actions) for e in recorder.load(path)} == {(n, n) for n in range(5)}


def test_a_bad_action_is_refused_before_the_env_sees_it(path):
    with recorder.record(IsaacEnv(), path) as env:
        env.reset()
        run(env, 4)
        with pytest.raises(recorder.ContractError, match="actions"):
            env.step(torch.zeros(5, 3))
        run(env, 4)
    env.core.ledger.check(recorder.load(path))


@pytest.mark.parametrize("kind", ["isaac", "rsl_rl"])
def test_no_step_is_joined_across_an_error(path, kind, monkeypatch):
    inner = IsaacEnv() if kind == "isaac" else RslEnv(with_finals)
    with recorder.record(inner, path) as env:
        resume = env.reset if kind == "isaac" else env.get_observations
        resume()
        run(env, 4)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(inner.core, "advance", lambda actions: 1 / 0)
            run(env, 1)
        with pytest.raises(recorder.ContractError, match="before the next step"):
            run(env, 1)
        inner.core.restart()
        resume()
        run(env, 4)
    inner.core.ledger.check(recorder.load(path), both_flags=kind == "isaac")


def test_the_wrapper_stands_in_for_the_env(path):
    inner = RslEnv(with_finals)
    with recorder.record(inner, path) as env:
        env.episode_length_buf = lengths = torch.arange(5)
        assert inner.episode_length_buf is env.episode_length_buf is lengths
        assert isinstance(env, RslEnv)
        with pytest.raises(recorder.ContractError, match="cannot be copied"):
            pickle.dumps(env)
    with pytest.raises(recorder.DatasetError, match="closed"):
        run(env, 1)


def test_next_step_mode_is_refused(path):
    with pytest.raises(recorder.ContractError, match="next_step"):
        recorder.record(IsaacEnv(), path, autoreset="next_step")


def only_time_outs(core, finals):
    return {"time_outs": core.truncated & ~core.terminated}


def with_bootstrap(core, finals):
    return {**only_time_outs(core, finals), "time_out_bootstrap_obs": finals}


@pytest.mark.parametrize(
    ("ending", "known"),
    [
        (with_finals, lambda end: True),
        (only_time_outs, never),
        (with_bootstrap, lambda end: end == "truncated"),
    ],
)
def test_an_rsl_rl_env_is_stored_from_mid_episode(path, ending, known):
    with recorder.record(RslEnv(ending), path) as env:
        run(env, 14)
    dataset = recorder.load(path)
    env.core.ledger.check(dataset, known=known, both_flags=False)
    assert any(episode.observations["policy"][0, 2] for episode in dataset)
    assert all(episode.infos == {} for episode in dataset)


def test_without_time_outs_every_ending_is_a_termination(path):
    with recorder.record(RslEnv(lambda core, finals: {}), path) as env:
        run(env, 9)
    assert {episode.end for episode in recorder.load(path)} == {"terminated", "interrupted"}


def test_a_termination_at_the_time_limit_is_read_from_the_isaac_env_beneath(path):
    inner = RslEnv(lambda core, finals: {"time_outs": core.truncated, "final_obs": finals})
    inner.unwrapped = IsaacEnv(inner.core)
    with recorder.record(inner, path) as env:
        run(env, 14)
    inner.core.ledger.check(recorder.load(path))


def test_the_first_observation_is_the_one_that_the_policy_saw(path):
    class Noisy(RslEnv):
        def get_observations(self):
            return super().get_observations() + torch.rand(())

    with recorder.record(Noisy(with_finals), path) as env:
        env.get_observations()
        seen = env.get_observations()["policy"]
        run(env, 1)
    for episode in recorder.load(path):
        assert_same(episode.observations["policy"][0], seen[episode.env_index])


def test_the_runner_trains_on_a_recorded_rsl_rl_env(path):
    with recorder.record(RslEnv(with_finals), path) as env:
        train(env)
    dataset = recorder.load(path)
    assert dataset.total_steps == 3 * 8 * 5
    env.core.ledger.check(dataset, both_flags=False)
    assert env.env.episode_length_buf.any()


@pytest.mark.parametrize("auto_reset", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_unilab_groups_and_privileged_info(path, convert, auto_reset):
    with recorder.record(UniLabEnv(convert, auto_reset=auto_reset), path) as env:
        env.init_state()
        for t in range(12):
            state = run(env, 1, convert)
            done = np.flatnonzero(state.terminated | state.truncated)
            if not auto_reset:
                env.reset(convert(done[::-1].copy()))
            if t == 4:
                env.reset(convert(np.array([3, 0, 4, 1, 2])))
    dataset = recorder.load(path)
    env.core.ledger.check(dataset)
    assert_privileged(dataset, final_known=not auto_reset)


def test_infos_can_be_left_out_and_the_final_observation_is_still_read(path):
    with recorder.record(UniLabEnv(), path, infos=False) as env:
        run(env, 9, np.asarray)
    dataset = recorder.load(path)
    env.core.ledger.check(dataset)
    assert all(episode.infos == {} for episode in dataset)


class OnDevice(torch.Tensor):
    """Refuses what a CUDA tensor refuses, and counts what would wait for a device's data."""

    transfers = collections.Counter()  # noqa: RUF012
    _READS = ("numpy", "cpu", "to", "tolist", "item", "__bool__", "__int__", "__float__", "nonzero")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__ == "__array__" or (function.__name__ == "numpy" and not kwargs):
            raise TypeError("can't convert a device tensor to numpy")
        if function.__name__ in cls._READS:
            cls.transfers[args[0].data_ptr()] += 1
        return super().__torch_function__(function, types, args, kwargs)


def on_device(array):
    return torch.from_numpy(array).as_subclass(OnDevice)


@pytest.mark.parametrize("kind", ["isaac", "rsl_rl", "unilab"])
def test_each_leaf_crosses_to_the_host_once_a_step(path, kind):
    def ending(core, finals):
        return {**with_finals(core, finals), "privileged": core.privileged}

    inner = {
        "isaac": lambda: IsaacEnv(Core(convert=on_device)),
        "rsl_rl": lambda: RslEnv(ending, Core(convert=on_device)),
        "unilab": lambda: UniLabEnv(on_device),
    }[kind]()
    core, counts = inner.core, set()
    core.lengths *= 2  # so that on some steps no env ends
    with recorder.record(inner, path) as env:
        if kind == "isaac":
            env.reset()
        run(env, 2, on_device)
        for _ in range(40):
            OnDevice.transfers.clear()
            actions = on_device(np.ones((5, 2), np.float32))
            env.step(actions)
            assert OnDevice.transfers.pop(actions.data_ptr()) == 2  # the env reads them too
            assert set(OnDevice.transfers.values()) == {1}
            # Two groups, the reward and the info; two flags; and two groups of final observations.
            has_ending = bool((core.results[1] | core.results[2]).any())
            flags = 1 + has_ending if kind == "rsl_rl" else 2
            assert len(OnDevice.transfers) == 4 + flags + 2 * has_ending
            counts.add(has_ending)
    assert counts == {False, True}
    core.ledger.check(recorder.load(path), both_flags=kind != "rsl_rl")


def test_bfloat16_and_nested_groups_keep_their_values(path):
    class Nested(IsaacEnv):
        def reset(self):
            return self.nest(super().reset()[0]), {}

        def step(self, actions):
            groups, *rest, _ = super().step(actions)
            return self.nest(groups), *rest, {}

        def nest(self, groups):
            return {"policy": {"stamp": groups["policy"].bfloat16(), "t": groups["policy"].byte()}}

    with recorder.record(Nested(), path) as env:
        env.reset()
        run(env, 1)
    observations = of_env(recorder.load(path), 1)[0].observations["policy"]
    stamps = np.array([[1, 1, 0], [1, 1, 1]])
    want = {"stamp": stamps.astype(np.float32), "t": stamps.astype(np.uint8)}
    assert_same(observations, want, dtypes=True)
