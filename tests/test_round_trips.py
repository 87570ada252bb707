"""Export and then import gives equal values, in the formats that have one row a step."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from envs import Sampled
from foreign import assert_equal_datasets, imported
from gymnasium import spaces
from helpers import assert_same, counting, record_single, write
from test_spaces import SPACES

import recorder
from recorder import Episode

SAMPLES = Path(__file__).parents[1] / "sample_data"


@pytest.fixture(params=["d4rl out.hdf5", "d4rl out.npz", "robomimic out.hdf5"])
def round_trip(request, tmp_path):
    format, name = request.param.split()

    def check(dataset):
        recorder.export_dataset(dataset, tmp_path / name, format, force=True)
        back, _ = imported(tmp_path / name)
        assert_equal_datasets(back, dataset)
        assert_same(back.metadata, dataset.metadata)
        return back

    return check


@pytest.fixture
def small_slices(monkeypatch):
    """Make a few steps span many lots, and an episode many reads."""
    monkeypatch.setattr("recorder.formats.rows._SLICE_BYTES", 16)
    monkeypatch.setattr("recorder.formats.d4rl.reader.LOT_BYTES", 60)
    monkeypatch.setattr("recorder.formats.sink.SHARD_BYTES", 256)
    monkeypatch.setattr("recorder.store.shard_writer._COPY_BYTES", 8)


@pytest.mark.parametrize("name", ["cartpole", "minigrid", "taxi"])
def test_views_of_the_samples(round_trip, name):
    round_trip(recorder.load(SAMPLES / name)[[3, 0, 2]])


def test_every_space(round_trip, path):
    record_single(Sampled(spaces.Dict(SPACES), spaces.Tuple(SPACES.values())), path, 2, seed=0)
    round_trip(recorder.load(path))


def endings():
    last, none = np.arange(3) == 2, np.zeros(3, bool)
    flags = [(last, none), (none, last), (last, last), (none, none)]
    return [
        Episode(**counting(3, 10 * n, terminations=terminations, truncations=truncations))
        for n, (terminations, truncations) in enumerate(flags)
    ]


def unknown_final(start):
    arguments = counting(2, start)
    arguments["observations"] = arguments["observations"][:-1]
    return Episode(**arguments, has_final_observation=False)


def test_every_ending(round_trip, path, small_slices):
    dataset = write(path, [*endings(), unknown_final(50), unknown_final(60)])
    for view in dataset, dataset[:4], dataset[4:], dataset[::-1]:
        round_trip(view)


def test_an_episode_that_begins_where_the_last_one_ended(round_trip, path):
    episodes = [counting(2, observations=np.float32(seen)) for seen in ([0, 5, 1], [1, 7, 2])]
    round_trip(write(path, [Episode(**arguments) for arguments in episodes]))


def test_infos_and_extras_that_come_and_go(round_trip, path, small_slices):
    first = recorder.EpisodeBuffer(0.0, {"level": "é"}, seed=2**63 + 1, options={"at": np.ones(2)})
    first = first.add_step(1, 1.0, 0.5, False, False, {"x": 1, "both": 3, "any": [1, "a"]})
    first = first.add_step(1, 2.0, np.nan, True, False, {"x": 2, "both": {"in": 1.5}, "end": True})
    awkward = dict.fromkeys(["terminals", "dones", "obs", "metadata", "a/b"], np.arange(2))
    arguments = counting(2, observations=np.arange(3.0), extras=awkward | {"words": ["a", "\0"]})
    metadata = {"author": "Ada", "ref_min_score": -1.5, "deep": {"w": np.eye(2), "recorder": None}}
    dataset = write(path, [first, Episode(**arguments), first], metadata=metadata)
    for view in dataset, dataset[1:2]:
        round_trip(view)


def test_extras_named_like_a_formats_own_fields(round_trip, path):
    with recorder.record(gym.make("CartPole-v1"), path) as env:
        env.reset(seed=3)
        recorder.attach(env, seed=7, num_samples=8, actions=9)
        env.step(0)
    round_trip(recorder.load(path))


def test_the_env_can_be_made_again(round_trip):
    back = round_trip(recorder.load(SAMPLES / "cartpole")[:1])
    assert back.make_env().spec.id == "CartPole-v1"
