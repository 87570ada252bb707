"""EpisodeBuffer is a value: nothing that happens later changes one."""

import pickle
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same, leaves, write
from hypothesis import given
from hypothesis import strategies as st

from recorder import ContractError, EpisodeBuffer


def grow(buffer, value, terminated=False, truncated=False, **options):
    return buffer.add_step(value, np.array([value]), float(value), terminated, truncated, **options)


def start(**options):
    return EpisodeBuffer(np.array([0]), **options)


def test_a_new_buffer_is_truthy_and_has_one_observation():
    buffer = start(seed=3, options={"level": 2})
    assert buffer
    assert len(buffer) == 0
    assert buffer.observations.tolist() == [[0]]
    assert len(buffer.rewards) == 0
    assert (buffer.seed, buffer.options) == (3, {"level": 2})


def test_steps_line_up():
    buffer = grow(grow(start(), 1), 2, terminated=True)
    assert len(buffer) == 2
    assert buffer.observations.tolist() == [[0], [1], [2]]
    assert buffer.actions.tolist() == [1, 2]
    assert buffer.rewards.tolist() == [1.0, 2.0]
    assert buffer.terminations.tolist() == [False, True]
    assert buffer.truncations.tolist() == [False, False]


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=25))
def test_any_tree_of_appends_matches_plain_lists(parents):
    versions = [(start(info={"v": 0}), [0])]
    for value, parent in enumerate(parents, start=1):
        buffer, model = versions[parent % len(versions)]
        versions.append((grow(buffer, value, info={"v": value}), [*model, value]))
    for buffer, model in versions[1:]:
        assert len(buffer) == len(model) - 1
        assert buffer.observations[:, 0].tolist() == model
        assert buffer.infos["v"].tolist() == model
        assert buffer.actions.tolist() == model[1:]
    assert versions[0][0].observations.tolist() == [[0]]


def test_later_steps_do_not_leak_keys_or_dtypes_into_an_earlier_buffer():
    early = grow(start(), 1)
    late = grow(early, 2.5, info={"new": 1})
    assert late.observations[:, 0].tolist() == [0, 1, 2.5]
    assert early.observations.dtype == np.int64
    assert early.infos == {}


def test_inputs_are_copied():
    observation, action, extra = {"a": np.zeros(2)}, np.ones(2), np.ones(1)
    info, options = {"deep": {"x": np.zeros(2)}}, {"goal": [1, 2]}
    first = EpisodeBuffer(observation, info=info, options=options)
    buffer = first.add_step(action, observation, 1.0, False, False, info, extras={"h": extra})
    for array in (observation["a"], action, extra, info["deep"]["x"]):
        array += 9
    options["goal"].append(3)
    assert_same(buffer.observations, {"a": np.zeros((2, 2))})
    assert_same(buffer.actions, np.ones((1, 2)))
    assert_same(buffer.infos, {"deep": {"x": np.zeros((2, 2))}})
    assert_same(buffer.extras, {"h": np.ones((1, 1))})
    assert_same(buffer.options, {"goal": [1, 2]})


def test_arrays_cannot_be_written():
    buffer = grow(start(info={"x": 0}), 1, info={"x": 1}, extras={"value": 0.5})
    names = ("observations", "actions", "rewards", "terminations", "truncations", "infos", "extras")
    for leaf in leaves(tuple(getattr(buffer, name) for name in names)):
        with pytest.raises(ValueError, match="read-only"):
            leaf[0] = 1


@pytest.mark.parametrize("name", ["observations", "rewards", "seed", "options"])
def test_attributes_cannot_be_set(name):
    with pytest.raises(AttributeError):
        setattr(start(), name, None)


def test_editing_a_returned_dict_leaves_the_buffer_alone():
    buffer = EpisodeBuffer({"a": np.zeros(1)}, info={"x": 1}, options={"goal": 1})
    for tree in (buffer.observations, buffer.infos, buffer.options):
        tree.clear()
    assert (list(buffer.observations), list(buffer.infos)) == (["a"], ["x"])
    assert buffer.options == {"goal": 1}


def test_adding_a_step_does_not_copy_the_earlier_ones():
    buffer = start()
    for value in range(5000):
        buffer = grow(buffer, value)
    kept = [buffer]
    tracemalloc.start()
    try:
        for value in range(200):
            kept.append(grow(kept[-1], value))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * 5000  # A copy of the row list would take eight times this.


def test_a_long_buffer_pickles_and_grows_on():
    buffer = start(seed=1)
    for value in range(1, 3000):
        buffer = grow(buffer, value)
    grow(buffer, -1)
    copy = grow(pickle.loads(pickle.dumps(buffer)), 3000)
    assert copy.observations[:, 0].tolist() == list(range(3001))
    assert copy.seed == 1


@pytest.mark.parametrize("flags", [(True, False), (False, True), (True, True)])
def test_no_step_follows_the_end(flags):
    with pytest.raises(ContractError):
        grow(grow(start(), 1, *flags), 2)


@pytest.mark.parametrize(
    "observation", [{"arm": np.zeros(2)}, {"arm": np.zeros(2), "hand": np.zeros(4)}]
)
def test_a_missing_or_misshapen_leaf_is_named_and_the_buffer_lives_on(observation):
    good = {"arm": np.zeros(2), "hand": np.zeros(3)}
    buffer = EpisodeBuffer(good)
    with pytest.raises(ContractError, match="hand"):
        buffer.add_step(0, observation, 0.0, False, False)
    assert buffer.add_step(0, good, 0.0, True, False).observations["hand"].shape == (2, 3)


def test_given_spaces_set_the_dtypes():
    buffer = EpisodeBuffer(
        [0.5, 1.0],
        observation_space=spaces.Box(0, 1, (2,), np.float32),
        action_space=spaces.Discrete(3),
    ).add_step(2, [0.25, 0.0], 1, True, False)
    assert_same(buffer.observations, np.float32([[0.5, 1], [0.25, 0]]), dtypes=True)
    assert_same(buffer.actions, np.int64([2]), dtypes=True)


@pytest.mark.parametrize(
    ("flags", "end"),
    [
        ((True, False), "terminated"),
        ((False, True), "truncated"),
        ((True, True), "terminated"),
        ((False, False), "interrupted"),
    ],
)
def test_a_buffer_is_the_same_episode_in_memory_and_on_disk(path, flags, end):
    first = start(seed=7, options={"level": 2})
    buffer = grow(first, 1, *flags, info={"x": 4}, extras={"value": 0.5})
    for episode in (buffer.to_episode(), write(path, [buffer])[0]):
        assert episode.end == end
        assert episode.observations.tolist() == [[0], [1]]
        assert episode.truncations.tolist() == [flags[1] or end == "interrupted"]
        assert episode.infos["x"].tolist() == [None, 4]
        assert episode.extras["value"].tolist() == [0.5]
        assert (episode.seed, episode.options) == (7, {"level": 2})


def test_a_buffer_whose_space_orders_its_keys_otherwise_keeps_each_leaf(path):
    box, sample = spaces.Discrete(9), {"a": 1, "b": 2}
    forward, backward = spaces.Dict(a=box, b=box), spaces.Dict([("b", box), ("a", box)])
    buffers = [
        EpisodeBuffer(sample, **given).add_step(sample, sample, 0.0, True, False)
        for given in (
            {"observation_space": backward},
            {"action_space": backward},
            {"observation_space": backward, "action_space": backward},
        )
    ]
    dataset = write(path, buffers, observation_space=forward, action_space=forward)
    assert len(dataset) == 3
    for episode in dataset:
        assert_same(episode.observations, {"a": np.array([1, 1]), "b": np.array([2, 2])})
        assert_same(episode.actions, {"a": np.array([1]), "b": np.array([2])})


def test_lists_of_tensors_and_tensordicts_are_taken():
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    value = torch.tensor([1.5, 2.5], requires_grad=True)
    buffer = EpisodeBuffer(0, info={"grad": [value, value], "half": [value.detach().bfloat16()]})
    buffer = buffer.add_step(0, 1, [value[0]], 0, 0, extras=tensordict.TensorDict({"v": value}))
    assert buffer.infos["grad"][0].tolist() == [[1.5, 2.5]] * 2
    assert buffer.infos["half"].dtype == np.float32
    assert (buffer.rewards.tolist(), buffer.extras["v"].tolist()) == ([1.5], [[1.5, 2.5]])


def test_a_batch_of_flags_or_a_shape_in_place_of_a_space_is_refused():
    with pytest.raises(ContractError, match="terminated"):
        EpisodeBuffer(0).add_step(0, 1, 0.0, np.array([False, True]), False)
    with pytest.raises(ContractError, match=r"observations.*Gymnasium space"):
        EpisodeBuffer(0, observation_space=(3,))
