import subprocess
import sys
from functools import partial
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from audited import ACTIONS, BOX, clean_episodes, findings, flip_a_bit, play_randomly, written
from games import Relay, play_parallel
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4

import recorder
from recorder.core.columns import array_column
from recorder.formats.sink import Sink
from recorder.store.builder import new_dataset

gym.register_envs(ale_py)
SAMPLES = Path(__file__).parents[1] / "sample_data"
SPACES = {"observation_space": BOX, "action_space": ACTIONS}


@pytest.fixture(params=[1 << 21, 40], ids=["one chunk", "many chunks"])
def chunks(request, monkeypatch):
    for module in ("fingerprints", "survey"):
        monkeypatch.setattr(f"recorder.review.{module}.CHUNK_BYTES", request.param)


@pytest.mark.parametrize(
    ("env_id", "amount"),
    [
        ("CartPole-v1", {"episodes": 200}),
        ("CartPole-v1", {"steps": 2000, "num_envs": 16}),
        ("Taxi-v4", {"episodes": 30}),
        ("Taxi-v4", {"episodes": 1000, "env_kwargs": {"max_episode_steps": 5}}),
        ("Hopper-v5", {"episodes": 20}),
        ("Pendulum-v1", {"episodes": 5}),
        ("ALE/Breakout-v5", {"episodes": 4}),
        ("ALE/Pong-v5", {"steps": 8, "num_envs": 2}),
    ],
)
def test_a_clean_recording_has_no_findings(path, env_id, amount):
    recorder.collect(env_id, path, seed=0, **amount)
    assert findings(path) == []


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1"])
def test_chance_repeats_in_a_small_env_are_only_noted(path, env_id):
    recorder.collect(env_id, path, seed=0, episodes=500)
    found = recorder.check_dataset(path)["findings"]
    assert [(one["kind"], one["severity"]) for one in found] == [("duplicates", "note")]


@pytest.mark.parametrize("name", ["cartpole", "taxi", "minigrid", "tictactoe"])
def test_the_samples_raise_no_alarm(name):
    found = recorder.check_dataset(SAMPLES / name)["findings"]
    assert {one["severity"] for one in found} <= {"note"}


def test_a_dataset_or_view_without_episodes_is_fine(path):
    assert findings(written(path, [])) == []
    assert findings(recorder.load(SAMPLES / "taxi")[:0]) == []


def test_nan_and_infinity_are_found_in_each_leaf(path, chunks):
    episodes = clean_episodes()
    episodes[2]["observations"][-1, 1] = np.nan
    episodes[7]["observations"][0, 2] = -np.inf
    episodes[4]["rewards"][1] = np.inf
    episodes[5]["extras"] = {"logits": np.full(9, -np.inf), "value": np.full(9, np.nan)}
    assert sorted(findings(written(path, episodes, **SPACES))) == [
        ("non_finite", "extras/value", [5]),
        ("non_finite", "observations", [2, 7]),
        ("non_finite", "rewards", [4]),
    ]
    report = recorder.check_dataset(recorder.load(path)[[9, 2]])
    assert report["ok"]
    assert [one["episodes"] for one in report["findings"]] == [[1]]
    assert "nan, at index [6, 1]" in report["findings"][0]["message"]


def test_values_outside_their_space_are_found(path, chunks):
    episodes = clean_episodes()
    episodes[1]["observations"][2, 0] = 1.5  # within the other dimensions' bounds
    episodes[11]["observations"][-1, 1] = -10.5
    episodes[3]["observations"][2] = BOX.high
    episodes[6]["actions"][0] = 0
    episodes[8]["actions"] = np.full(12, 1.5)
    assert sorted(findings(written(path, episodes, **SPACES))) == [
        ("outside_space", "actions", [6, 8]),
        ("outside_space", "observations", [1, 11]),
    ]


def test_a_float64_on_a_float32_bound_is_inside(path):
    episodes = clean_episodes([3])
    episodes[0]["actions"] = np.array([0.7, -0.7, 0.1])
    assert float(np.float32(0.7)) < 0.7
    assert findings(written(path, episodes, action_space=spaces.Box(-0.7, 0.7, ()))) == []


def test_frames_text_and_sequences_are_held_to_their_spaces(path):
    space = spaces.Dict(
        classes=spaces.Box(0, 9, (64, 64), np.uint8),
        word=spaces.Text(3),
        pair=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5])]),
        seen=spaces.Sequence(spaces.Box(0, 1, (1,))),
        seed=0,
    )
    changes = [
        {},
        {"classes": np.full((64, 64), 10, np.uint8)},
        {"word": "long"},
        {"pair": (np.int8([0, 2]), np.array([4, 4]))},
        {"seen": (np.float32([2]),)},
        {"seen": (np.float32([np.nan]),)},
    ]
    with recorder.Writer(path, observation_space=space, action_space=ACTIONS) as writer:
        for change in changes:
            buffer = recorder.EpisodeBuffer(space.sample(), observation_space=space)
            writer.add(buffer.add_step(1, {**space.sample(), **change}, 0.0, False, True))
    assert sorted(findings(path)) == [
        ("non_finite", "observations/seen", [5]),
        ("outside_space", "observations/classes", [1]),
        ("outside_space", "observations/pair/[0]", [3]),
        ("outside_space", "observations/pair/[1]", [3]),
        ("outside_space", "observations/seen", [4]),
        ("outside_space", "observations/word", [2]),
    ]


def as_frames(episodes):
    for episode in episodes:
        episode["observations"] = np.tile(episode["observations"], (4096, 1)).T.astype(np.int16)


@pytest.mark.parametrize("kind", ["floats", "discrete", "frames"])
@pytest.mark.parametrize("chosen", [[3, 10], list(range(12))])
@pytest.mark.parametrize("first_row", [0, 1])
def test_a_reused_buffer_is_found(path, kind, chosen, first_row):
    episodes = clean_episodes(discrete=kind != "floats")
    for number in chosen:
        episodes[number]["observations"][first_row:] = episodes[number]["observations"][-1]
    if kind == "frames":
        as_frames(episodes)
    assert findings(written(path, episodes)) == [("frozen_observations", None, chosen)]


def test_a_constant_goal_and_a_late_standstill_are_no_reused_buffer(path):
    episodes = clean_episodes()
    episodes[11]["observations"][3:] = episodes[11]["observations"][1]
    for episode in episodes:
        state = episode["observations"]
        episode["observations"] = {"goal": np.tile(state[0], (len(state), 1)), "state": state}
    assert findings(written(path, episodes)) == []


@pytest.mark.parametrize(
    ("kind", "chosen"), [("floats", [4]), ("discrete", range(11)), ("frames", range(11))]
)
def test_a_reset_stored_as_the_final_observation_is_found(path, chunks, kind, chosen):
    episodes = clean_episodes(discrete=kind != "floats")
    for number in chosen:
        episodes[number]["observations"][-1] = episodes[number + 1]["observations"][0]
    if kind == "frames":
        as_frames(episodes)
    assert findings(written(path, episodes)) == [("reset_as_final", None, list(chosen))]


def test_a_vector_env_that_hides_its_resets_is_found_out(path):
    class ResetsUnseen(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated:
                observation = self.start = self.env.reset()[0]
            return observation, reward, terminated, truncated, info

        def reset(self, *, seed=None, options=None):
            return (self.start, {}) if seed is None else self.env.reset(seed=seed)

    envs = gym.make_vec("CartPole-v1", 3, "sync", wrappers=[ResetsUnseen])
    envs.action_space.seed(0)
    with recorder.record(envs, path) as envs:
        envs.reset(seed=0)
        for _ in range(100):
            envs.step(envs.action_space.sample())
    stored = list(recorder.load(path))
    begun = {(episode.env_index, episode.ordinal - 1) for episode in stored}
    followed = [n for n, one in enumerate(stored) if (one.env_index, one.ordinal) in begun]
    assert findings(path) == [("reset_as_final", None, followed)]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([7] * 4, [0, 1, 2, 3]),
        ([11, 40, 40, 25, 40, 33, 40, 40], [1, 2, 4, 6, 7]),
        ([38, 38, 39, 39, 39, 40, 40, 40, 40, 40], None),
        ([1] * 9, None),
        ([7, 7], None),
    ],
)
def test_time_outs_labelled_as_terminations_are_found(path, lengths, expected):
    wanted = [("timeouts_as_terminations", None, expected)] if expected else []
    assert findings(written(path, clean_episodes(lengths))) == wanted


def test_terminations_on_a_labelled_time_limit_are_true(path):
    episodes = clean_episodes([7] * 5)
    episodes[0].update(terminations=np.zeros(7, bool), truncations=np.arange(7) == 6)
    assert findings(written(path, episodes)) == []


def test_duplicates_are_found_and_near_copies_are_not(path, chunks):
    episodes = clean_episodes()
    near = [{**episodes[5], name: episodes[5][name].copy()} for name in episodes[5]]
    near[0]["observations"][3:5, 0] *= -1
    near[1]["actions"][4] += 1
    near[2]["rewards"][[1, 2]] = near[2]["rewards"][[2, 1]]
    written(path, [*episodes, *near[:3], episodes[5]])
    written(path, [episodes[2], episodes[5]])
    assert findings(path) == [("duplicates", None, [15, 16, 17])]
    assert "repeats episode 5." in recorder.check_dataset(path)["findings"][0]["message"]


def test_a_seed_used_twice_is_a_warning_even_in_a_small_env(path):
    for _ in range(2):
        play_randomly(gym.make("FrozenLake-v1"), path, 1, seed=3)
    (found,) = recorder.check_dataset(path)["findings"]
    assert (found["kind"], found["severity"], found["episodes"]) == ("duplicates", "warning", [1])


def test_unknown_final_observations_are_noted(path):
    episodes = clean_episodes()
    episodes[3]["has_final_observation"] = False
    assert findings(written(path, episodes)) == [("unknown_final", None, [3])]


def test_findings_in_games_name_the_agent_and_the_game(path):
    class Spoilt(Relay):
        games = 0

        def reset(self, *arguments, **options):
            self.games += 1
            return tuple(super().reset(*arguments, **options))

        def step(self, actions):
            observations, rewards, *others = super().step(actions)
            if self.games == 2 and self.possible_agents[1] in rewards:
                rewards[self.possible_agents[1]] = np.nan
            return observations, rewards, *others

    with recorder.record(Spoilt(), path) as env:
        for seed in (0, 1, 0):
            play_parallel(env, seed)
    found = recorder.check_dataset(path)["findings"]
    own = [(one["kind"], one["agent"], one["episodes"]) for one in found]
    assert ("non_finite", env.possible_agents[1], [1]) in own
    assert ("duplicates", None, [2]) in own
    assert ("non_finite", "rewards", [1]) in findings(recorder.load(path).agent(own[0][1]))


def test_one_agent_that_sees_only_its_goal_is_a_note(path):
    with recorder.record(simple_speaker_listener_v4.parallel_env(), path) as env:
        env.reset(seed=0)
        while env.agents:
            env.step(dict.fromkeys(env.agents, 1))
    (found,) = recorder.check_dataset(path)["findings"]
    assert (found["agent"], found["severity"]) == ("speaker_0", "note")


def break_return(episodes, columns):
    episodes["return"][1] += 1e-3


def break_final(episodes, columns):
    episodes["has_final_observation"][1] = False


def break_presence(episodes, columns):
    columns["actions"] = array_column(np.ones(4, np.int64), np.arange(5) != 2)


def break_shape(episodes, columns):
    columns["actions"] = array_column(np.ones((5, 2), np.int64))


@pytest.mark.parametrize(
    ("fault", "leaf", "expected"),
    [
        (break_return, None, [1]),
        (break_final, None, [1]),
        (break_presence, "actions", [1]),
        (break_shape, "actions", [0, 1]),
        (lambda _, columns: columns.pop("observations"), "observations", [0, 1]),
    ],
)
def test_a_broken_contract_is_an_error(path, fault, leaf, expected):
    """As another program could write it, with checksums that hold."""

    def keep(original, episodes, columns):
        fault(episodes, columns)
        original(episodes, columns)

    with new_dataset(path, force=False) as root:
        sink = Sink(root)
        sink._keep = partial(keep, sink._keep)
        sink.begin(BOX, ACTIONS)
        rows = {"observations": np.eye(7, 3, -3, np.float32) / 2, "actions": np.ones(5, np.int64)}
        sink.add([2, 3], **rows, rewards=np.ones(5), terminated=True, truncated=False)
        sink.finish()
    assert findings(path)[0] == ("contract", leaf, expected)
    assert not recorder.check_dataset(path)["ok"]


@pytest.mark.parametrize("pattern", ["shards/*.h5", "catalog/commit-*", "catalog/spaces"])
def test_damage_names_the_file(path, pattern):
    (file,) = written(path, clean_episodes()).glob(pattern)
    flip_a_bit(file)
    report = recorder.check_dataset(path)
    assert not report["ok"]
    assert findings(path)[0] == ("damage", None, [])
    assert report["findings"][0]["file"].endswith(file.name)


PEAK = """
import re, sys, recorder
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
recorder.check_dataset(sys.argv[1])
before = peak()
report = recorder.check_dataset(sys.argv[2])
print(peak() - before, len(report["findings"][0]["episodes"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("shape", "dtype"), [((250,), np.float32), ((100, 100), np.uint8)])
def test_it_needs_less_memory_than_a_quarter_of_the_dataset(path, shape, dtype):
    rows = 25_000_000 // np.empty(shape, dtype).nbytes
    observations = np.random.default_rng(0).integers(255, size=(rows, *shape), dtype=np.uint8)
    episode = {**clean_episodes([rows - 1], discrete=True)[0], "observations": observations}
    episode.update(observations=observations.astype(dtype), terminations=episode["truncations"])
    written(path, [episode] * 8)  # copies, so that all of it is read twice
    command = [sys.executable, "-c", PEAK, SAMPLES / "cartpole", path]
    extra, copies = map(int, subprocess.check_output(command).split())
    assert copies == 7
    assert extra < recorder.load(path).size_bytes / 4
