"""Tests on a real UniLab env. test_unilab.py runs them with each line of UniLab on the path."""

import numpy as np
import pytest
import torch
import unilab_env
from helpers import assert_same, info_row, of_env
from simulators import Ledger, run, train

import recorder
from recorder.trainers.rsl_rl import RslRlEnv

IS_NUMPY = not hasattr(unilab_env.make(1).init_state().reward, "detach")
native = np.asarray if IS_NUMPY else torch.from_numpy


def watched(**options):
    """An env, and a ledger that is fed from inside it, before and after it resets its rows."""
    env, ledger = unilab_env.make(**options), Ledger(4)
    update_state, apply_action, reset = env.update_state, env.apply_action, env.reset
    seen = {}

    def on_action(actions, state):
        seen["actions"] = np.array(actions.tolist())
        return apply_action(actions, state)

    def on_update(state):
        state = update_state(state)
        ledger.step(seen["actions"], state.obs, state.reward, state.terminated, state.truncated)
        return state

    def on_reset(rows=None, **arguments):
        result = reset(rows, **arguments)
        chosen = np.arange(4)[rows] if isinstance(rows, slice) else rows
        ledger.start(env.state.obs, None if rows is None else chosen.tolist())
        return result

    env.update_state, env.apply_action, env.reset = on_update, on_action, on_reset
    return env, ledger


def play(env, steps):
    return run(env, steps, native, (4, 1))


def test_it_is_stored_by_value_and_left_undisturbed(path):
    inner, ledger = watched()
    with recorder.record(inner, path) as env:
        state = play(env, 40)
        assert state is inner.state
    assert_same(state.obs, play(unilab_env.make(), 40).obs)
    dataset = recorder.load(path)
    ledger.check(dataset)
    assert any(e.terminations[-1] and e.truncations[-1] for e in dataset)
    for episode in dataset:
        positions = episode.observations["critic"][:, 0]
        assert positions[0] == 0
        assert (abs(positions[1:]) > 0.3).tolist() == episode.terminations.tolist()


def test_infos_stay_with_their_rows(path):
    with recorder.record(unilab_env.make(), path) as env:
        env.init_state()
        env.reset(native(np.arange(4)))
        play(env, 20)
    for episode in recorder.load(path):
        assert set(episode.infos) == ({"steps"} if IS_NUMPY else {"steps", "reward_components"})
        last = len(episode) if episode.end == "interrupted" else None
        assert episode.infos["steps"].tolist() == [*range(len(episode)), last]
        if not IS_NUMPY:
            assert "reward_components" not in info_row(episode.infos, 0)
            parts = episode.infos["reward_components"][1:, 0]
            np.testing.assert_allclose(parts.filled(np.nan) * 0.02, episode.rewards, rtol=1e-5)


@pytest.mark.parametrize("selector", ["rows"] if IS_NUMPY else ["rows", "slice"])
def test_resets_by_hand(path, selector):
    inner, ledger = watched(auto_reset=False)
    generator = np.random.default_rng(0)
    with recorder.record(inner, path) as env:
        env.reset()
        for t in range(30):
            state = env.step(native(generator.standard_normal((4, 1), np.float32)))
            if len(done := np.flatnonzero(state.terminated | state.truncated)):
                with pytest.raises(recorder.ContractError, match="Call reset"):
                    play(env, 1)
                env.reset(native(done[::-1].copy()))
            if t == 1:
                env.reset(slice(1, 3) if selector == "slice" else native(np.array([2, 1])))
    ledger.check(recorder.load(path))


def test_unilabs_own_rsl_rl_adapter_loses_nothing(path):
    if IS_NUMPY:
        from unilab.rl.vec_env import RslRlVecEnvAdapter
    else:
        from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter

    inner, ledger = watched()
    with recorder.record(RslRlVecEnvAdapter(inner), path) as env:
        run(env, 60, shape=(4, 1))
    dataset = recorder.load(path)
    ledger.check(dataset, names={"actor": "obs", "policy": "obs", "critic": "critic"})
    assert any(e.terminations[-1] and e.truncations[-1] for e in dataset)


@pytest.mark.parametrize("auto_reset", [True, False])
def test_the_runner_trains_while_it_is_recorded(tmp_path, auto_reset):
    inner, ledger = watched(auto_reset=auto_reset)
    adapter = RslRlEnv(recorder.record(inner, tmp_path / "beneath"), seed=0)
    with recorder.record(adapter, tmp_path / "above") as env:
        train(env, log_dir=tmp_path / "log")
    beneath = recorder.load(tmp_path / "beneath")
    assert beneath.total_steps == 3 * 8 * 4
    ledger.check(beneath)
    above = recorder.load(tmp_path / "above")
    for n in range(4):
        for got, want in zip(of_env(above, n), of_env(beneath, n), strict=True):
            assert_same(list(got.observations.values()), list(want.observations.values()))
            assert got.end == want.end
    # The runner's random episode lengths reached the env.
    assert any(episode.end == "truncated" and len(episode) < 5 for episode in beneath)
