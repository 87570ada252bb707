"""`Writer.add_rollout` on arrays, against a plain loop over steps and envs."""

import tempfile
from unittest.mock import patch

import numpy as np
import pytest
from helpers import assert_same, counting, info_row, of_env, run_child
from hypothesis import given
from hypothesis import strategies as st

import recorder
from recorder import ContractError


def stamped(steps=6, envs=3, seed=0, chance=0.2):
    """A rollout whose values all differ, and its last observations."""
    rng = np.random.default_rng(seed)
    seen = np.arange((steps + 1) * envs).reshape(steps + 1, envs) + 0.25
    terminated, truncated = rng.random((2, steps, envs)) < chance
    rollout = {
        "obs": seen[:-1],
        "action": seen[:-1].astype(int),
        "reward": -seen[:-1],
        "terminated": terminated,
        "truncated": truncated,
        "final_obs": np.where(terminated | truncated, seen[:-1] + 1000, np.nan),
        "value": 2 * seen[:-1],
        "info": {"x": 3 * seen[:-1]},
    }
    return rollout, seen[-1]


def part(tree, rows):
    return {key: part(v, rows) if isinstance(v, dict) else v[rows] for key, v in tree.items()}


def without(rollout, *keys):
    return {key: value for key, value in rollout.items() if key not in keys}


def store(path, *arguments, **fields):
    with recorder.Writer(path) as writer:
        writer.add_rollout(*arguments, **fields)
    return recorder.load(path)


def assert_holds(dataset, rollout, last, known=True):
    steps, envs = rollout["reward"].shape
    seen = np.concatenate([rollout["obs"], last[None]])
    for n in range(envs):
        begin, episodes = 0, iter(of_env(dataset, n))
        for t in range(steps):
            terminated, truncated = rollout["terminated"][t, n], rollout["truncated"][t, n]
            if not (terminated or truncated or t == steps - 1):
                continue
            episode, rows, done = next(episodes), slice(begin, t + 1), terminated or truncated
            final = (rollout["final_obs"] if known else seen)[t, n] if done else last[n]
            assert episode.observations.tolist() == [*seen[rows, n], final]
            assert episode.has_final_observation == (known or not done)
            assert_same(episode.actions, rollout["action"][rows, n])
            assert_same(episode.rewards, rollout["reward"][rows, n])
            assert_same(episode.extras, {"value": rollout["value"][rows, n]})
            assert episode.infos["x"].tolist() == [None, *rollout["info"]["x"][rows, n]]
            assert episode.terminations[-1] == terminated
            assert episode.truncations[-1] == (truncated or not done)
            assert (episode.end == "interrupted") == (not done)
            begin = t + 1
        assert next(episodes, None) is None


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any),
    st.integers(1, 4),
    st.integers(0, 99),
    st.booleans(),
    st.sampled_from([1, 5, 1000]),
)
def test_episodes_go_on_from_call_to_call(lengths, envs, seed, known, record_rows):
    rollout, last = stamped(sum(lengths), envs, seed)
    given, seen = rollout if known else without(rollout, "final_obs"), [*rollout["obs"], last]
    with (
        tempfile.TemporaryDirectory() as path,
        patch("recorder.store.rollout_stream._RECORD_ROWS", record_rows),
    ):
        with recorder.Writer(path) as writer:
            for end, length in zip(np.cumsum(lengths), lengths, strict=True):
                writer.add_rollout(part(given, slice(end - length, end)), seen[end])
        assert_holds(recorder.load(path), rollout, last, known)


def test_fields_by_path_and_by_value_with_brax_flags(path):
    rollout, last = stamped()
    rollout["truncated"] &= ~rollout["terminated"]
    odd = {
        "state": {"seen": rollout["obs"], "end": rollout["final_obs"]},
        "done": (rollout["terminated"] | rollout["truncated"]).astype(np.float32),
        "info": {**rollout["info"], "truncation": rollout["truncated"].astype(np.float32)},
        "value": rollout["value"],
        "key": np.zeros(7),
    }
    fields = {"actions": rollout["action"], "rewards": rollout["reward"], "ignore": "key"}
    dataset = store(
        path, odd, last, observations="state/seen", final_observations="state/end", **fields
    )
    assert_holds(dataset, rollout, last)
    assert info_row(dataset[0].infos, 1).keys() == {"x", "truncation"}


@pytest.mark.parametrize("are_final", [False, True])
def test_next_observations_are_final_only_if_they_are_not_the_resets(path, are_final):
    rollout, last = stamped()
    nexts = np.concatenate([rollout["obs"][1:], last[None]])
    if are_final:
        nexts = np.where(np.isnan(rollout["final_obs"]), nexts, rollout["final_obs"])
    dataset = store(path, without(rollout, "final_obs") | {"next_obs": nexts})
    assert_holds(dataset, rollout, last, known=are_final)


def test_one_env_needs_no_env_axis(path):
    rollout, last = stamped(9, 1)
    assert_holds(store(path, part(rollout, np.s_[:, 0]), last[0]), rollout, last)


@pytest.mark.parametrize("how", ["other observations", "said so", "fewer envs"])
def test_a_rollout_that_does_not_follow_interrupts_the_running_episodes(path, how):
    rollout, last = stamped(4, 2, chance=0)
    second = part(rollout, np.s_[2:, :1] if how == "fewer envs" else np.s_[2:])
    with recorder.Writer(path) as writer:
        writer.add_rollout(part(rollout, np.s_[:2]), rollout["obs"][2])
        if how == "other observations":
            second["obs"] = second["obs"] + [0, 1]
            with pytest.raises(ContractError, match="continues=False"):
                writer.add_rollout(second, last, continues=True)
        continues = False if how == "said so" else None
        writer.add_rollout(second, last[: second["obs"].shape[1]], continues=continues)
    assert recorder.load(path).lengths.tolist() == [2] * (3 if how == "fewer envs" else 4)


def test_an_episode_added_between_rollouts_disturbs_none(path):
    rollout, last = stamped(chance=0)
    lone = counting(2, observations=np.arange(3.0))
    with recorder.Writer(path) as writer:
        writer.add_rollout(part(rollout, np.s_[:3]), rollout["obs"][3])
        writer.add(recorder.Episode(**lone))
        writer.add(recorder.EpisodeBuffer(7.0).add_step(1, 8.0, 0.0, False, False))
        writer.add_rollout(part(rollout, np.s_[3:]), last)
    dataset = recorder.load(path)
    assert [episode.observations.tolist() for episode in dataset[:2]] == [[0, 1, 2], [7, 8]]
    for n, episode in enumerate(dataset[2:]):
        assert episode.observations.tolist() == [*rollout["obs"][:, n], last[n]]
    assert len(dataset) == 5


def test_a_rollout_survives_a_kill(path):
    script = """
        import os, sys, recorder
        from test_rollouts import stamped
        writer = recorder.Writer(sys.argv[1])
        writer.add_rollout(*stamped())
        os.kill(os.getpid(), 9)
    """
    assert run_child(script, path)[0] == -9
    assert_holds(recorder.load(path), *stamped())


ROLLOUT, LAST = stamped(4, 4, seed=3)
NEXTS = np.concatenate([ROLLOUT["obs"][1:], LAST[None]])
FAULTS = {
    "last step are missing": (ROLLOUT, None, {}),
    "Two of terminations": (without(ROLLOUT, "truncated"), LAST, {}),
    "dones must be set": (ROLLOUT, LAST, {"dones": np.ones((4, 4))}),
    "no rewards": (without(ROLLOUT, "reward"), LAST, {}),
    "no argument reward=": (ROLLOUT, LAST, {"reward": "reward"}),
    "no field 'y'": (ROLLOUT, LAST, {"ignore": "info/y"}),
    "extras/value has shape": (ROLLOUT | {"value": np.zeros((4, 3))}, LAST, {}),
    "parts have no names": (tuple(ROLLOUT.values()), LAST, {}),
    "after the reset": (ROLLOUT | {"final_obs": NEXTS}, LAST, {}),
    r"must be \(T, N": (ROLLOUT | {"obs": ROLLOUT["obs"].T, "next_obs": NEXTS.T}, None, {}),
    "EnvPool": (ROLLOUT | {"info": {"env_id": NEXTS.astype(int)}}, LAST, {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_refused_rollout_names_its_fault_and_changes_nothing(path, message):
    rollout, last, fields = FAULTS[message]
    with recorder.Writer(path) as writer:
        writer.add_rollout(part(ROLLOUT, np.s_[:2]), ROLLOUT["obs"][2])
        with pytest.raises(ContractError, match=message):
            writer.add_rollout(rollout, last, **fields)
        writer.add_rollout(part(ROLLOUT, np.s_[2:]), LAST, continues=True)
    assert_holds(recorder.load(path), ROLLOUT, LAST)
