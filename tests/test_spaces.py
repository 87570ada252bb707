"""Samples of every space come back as they were given."""

from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from envs import Sampled, Scripted, vector
from gymnasium import spaces
from helpers import (
    assert_episodes,
    assert_same,
    assert_vector_episodes,
    play,
    record_single,
    record_vector,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

import recorder
from recorder import ContractError
from recorder.core.spaces import space_from_json, space_to_json

UNIT = spaces.Box(-1, 1, (2,), np.float32)
SPACES = {
    "box": UNIT,
    "unbounded": spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    "uneven bounds": spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
    "scalar": spaces.Box(0, 1, (), np.float32),
    "empty": spaces.Box(0, 1, (0,), np.float32),
    "bool": spaces.Box(0, 1, (3,), np.bool_),
    "half": spaces.Box(0, 1, (3,), np.float16),
    "image": spaces.Box(0, 255, (64, 64, 3), np.uint8),
    "depth": spaces.Box(0, 1, (64, 64), np.float32),
    "discrete": spaces.Discrete(5, start=-2),
    "small discrete": space_from_json(space_to_json(spaces.Discrete(5)) | {"dtype": "int8"}),
    "multi discrete": spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[-1, 0], [1, 2]]),
    "multi binary": spaces.MultiBinary(4),
    "binary grid": spaces.MultiBinary([2, 3]),
    "text": spaces.Text(5, min_length=0, charset="aé雪 \n\0"),
    "dict": spaces.Dict({"a/b": UNIT, "a": spaces.Dict({"b": spaces.Discrete(9)})}),
    "odd keys": spaces.Dict({"": UNIT, ".": UNIT, "..": UNIT, "%2F": UNIT, "/": UNIT}),
    "int keys": spaces.Dict({1: UNIT, 0: spaces.Discrete(9)}),
    "tuple": spaces.Tuple([UNIT, spaces.Tuple([spaces.Discrete(3), spaces.Text(3)])]),
    "sequence": spaces.Sequence(UNIT),
    "stacked": spaces.Sequence(UNIT, stack=True),
    "stacked dicts": spaces.Sequence(spaces.Dict(a=UNIT, b=spaces.Discrete(4)), stack=True),
    "sequences": spaces.Sequence(spaces.Sequence(spaces.Text(2))),
    "graph": spaces.Graph(UNIT, spaces.Discrete(3)),
    "edgeless graph": spaces.Graph(spaces.Discrete(3), None),
    "one of": spaces.OneOf([spaces.Discrete(3), UNIT, spaces.Dict(word=spaces.Text(4))]),
}


def containers(inner):
    children = st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        st.dictionaries(st.text("ab/_0", max_size=3), inner, min_size=1, max_size=3).map(
            spaces.Dict
        ),
        children.map(spaces.Tuple),
        children.map(spaces.OneOf),
        inner.map(spaces.Sequence),
    )


boxes = st.builds(
    spaces.Box,
    st.just(0),
    st.just(100),
    st.lists(st.integers(1, 3), max_size=3).map(tuple),
    st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int16, np.int64, np.uint64]),
)
any_space = st.recursive(
    boxes | st.sampled_from(list(SPACES)).map(lambda name: SPACES[name]), containers, max_leaves=5
)


def check_round_trip(path, observation_space, action_space):
    dataset, played = record_single(Sampled(observation_space, action_space), path, episodes=2)
    assert_episodes(dataset, played, dtypes=True)
    assert dataset.observation_space == observation_space
    assert dataset.action_space == action_space
    return dataset, played


@pytest.mark.parametrize("name", SPACES)
def test_a_space_round_trips_and_can_be_copied(tmp_path, name):
    space = SPACES[name]
    dataset, played = check_round_trip(tmp_path / "first", space, space)
    copy = write(tmp_path / "copy", dataset, observation_space=space, action_space=space)
    assert_episodes(copy, played, dtypes=True)


@given(any_space, any_space)
def test_generated_spaces_round_trip(observation_space, action_space):
    with TemporaryDirectory() as folder:
        check_round_trip(Path(folder) / "dataset", observation_space, action_space)


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_a_vector_env_is_unbatched_by_its_space(path, small_segments, mode):
    space = spaces.Dict(SPACES)
    envs = vector(lambda index: Sampled(space, length=2 + index, seed=index), 2, mode)
    assert_vector_episodes(*record_vector(envs, path, 7, mode=mode), dtypes=True)


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("text", ["", "a\0", "\0", "雪\n"]),
        ("sequence", [(), (np.float32([0, 1]),), ()]),
        ("stacked", [np.zeros((0, 2), np.float32), np.ones((3, 2), np.float32)]),
        ("graph", [spaces.GraphInstance(np.ones((n, 2), np.float32), None, None) for n in (1, 2)]),
        ("tuple", [[np.float32([0, 1]), [2, "ab"]], (np.float32([1, 0]), (np.array(1), "c"))]),
        ("discrete", [-2, np.int32(1), np.array(2)]),
        ("box", [np.float32([np.nan, np.inf]), np.float32([-np.inf, 50])]),
        ("box", [np.float32([[1, 2], [3, 4]])[:, 0], np.array([1, 2], ">f4")]),
    ],
)
def test_edge_samples_round_trip(path, name, samples):
    assert_episodes(*record_single(Scripted(SPACES[name], samples), path))


def test_sample_types_are_rebuilt(path):
    space = spaces.Tuple([SPACES[name] for name in ("graph", "sequence", "text")])
    dataset, _ = record_single(Sampled(space), path)
    graphs, sequences, texts = dataset[0].observations
    assert graphs.dtype == sequences.dtype == texts.dtype == object
    assert isinstance(graphs[0], spaces.GraphInstance)
    assert space.contains((graphs[0], sequences[0], texts[0]))


def test_dict_order_is_kept_and_leaves_are_matched_by_key(path):
    space = spaces.Dict(OrderedDict(z=spaces.Discrete(9), a=spaces.Discrete(9)))
    dataset, played = record_single(Scripted(space, [{"z": 1, "a": 2}, {"a": 3, "z": 4}]), path)
    assert_episodes(dataset, played)
    assert list(dataset.observation_space.spaces) == ["z", "a"]


class Custom(spaces.Space):
    """A space that the library has never heard of."""


@pytest.mark.parametrize(
    ("space", "samples"),
    [
        (Custom((2,), np.int16), [np.int16([1, 2]), np.int16([3, 4])]),
        (Custom(), [np.float32([1, 2]), np.float32([3, 4])]),
        (Custom(dtype=str), ["go left", "stop"]),
    ],
)
def test_custom_spaces_round_trip_and_append(path, space, samples):
    _, first = record_single(Scripted(space, samples), path)
    dataset, second = record_single(Scripted(space, samples[::-1]), path)
    assert_episodes(dataset, first + second, dtypes=True)


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        (np.float32, np.float64(0.5), np.float32),
        (np.float32, np.float64(0.1), np.float64),
        (np.float32, np.int64(2**24 + 1), np.float64),
        (np.float64, np.float32(0.1), np.float64),
        (np.uint8, np.int64(7), np.uint8),
        (np.uint8, np.int64(-300), None),
        (np.int64, np.float64(0.5), np.float64),
    ],
)
@pytest.mark.parametrize("size", [1, 8192])
def test_a_leaf_has_its_spaces_dtype_unless_that_would_lose_values(
    path, dtype, value, stored, size
):
    space, usual = spaces.Box(0, 9, (size,), dtype), np.ones(size, dtype)
    _, first = record_single(Scripted(space, [usual, usual]), path)
    dataset, second = record_single(Scripted(space, [usual, np.full(size, value), usual]), path)
    assert_episodes(dataset, first + second)
    dtypes = {episode.observations.dtype for episode in dataset}
    assert len(dtypes) == 1
    assert stored is None or dtypes == {np.dtype(stored)}


@pytest.mark.parametrize(
    ("rewards", "dtype"),
    [
        ([np.float32(0.1), np.float32(2)], np.float32),
        ([0, 0.1], np.float64),
        ([np.float32(0.1), 0.1], np.float64),
        ([np.int32(1), np.array(0.1)], np.float64),
    ],
)
def test_rewards_are_not_rounded(path, rewards, dtype):
    dataset, _ = record_single(Scripted(spaces.Discrete(3), [0, 1, 2], rewards=rewards), path)
    assert_same(dataset[0].rewards, np.array([float(r) for r in rewards], dtype), dtypes=True)


@pytest.mark.parametrize(
    "hand",
    [
        {},
        {"hand": np.zeros(3)},
        {"hand": np.zeros((1, 2))},
        {"hand": 0.0},
        {"hand": None},
        {"hand": ["a", "b"]},
        {"hand": np.zeros(2), "handle": 1},
    ],
)
def test_a_leaf_that_does_not_fit_is_named_and_earlier_episodes_are_kept(path, hand):
    good = {"arm": np.float32([1, 1]), "hand": np.float32([0, 1])}
    source = Scripted(spaces.Dict(arm=UNIT, hand=UNIT), [good, good])
    with recorder.record(source, path) as env:
        play(env, 2)
        source.observations = [good, {"arm": good["arm"]} | hand]
        with pytest.raises(ContractError, match="hand"):
            play(env)
    dataset = recorder.load(path)
    assert [episode.end for episode in dataset] == ["terminated"] * 2
    assert dataset[1].observations["hand"].tolist() == [[0, 1], [0, 1]]


def test_a_narrow_discrete_space_is_rebuilt_under_any_gymnasium():
    space = SPACES["small discrete"]  # Gymnasium 1.1 has no argument for its dtype.
    assert (space.n, space.start, space.dtype) == (5, 0, np.int8)
    assert np.int8(4) in space and np.int8(5) not in space
