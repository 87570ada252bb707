"""Padding a rollout, held against rsl_rl and a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_same
from rsl_rl.utils import split_and_pad_trajectories, unpad_trajectories
from tensordict import TensorDict

from recorder import ContractError
from recorder.core.padding import trajectories_to_transitions, transitions_to_trajectories

LIBRARIES = {"numpy": np.asarray, "torch": torch.as_tensor, "jax": jnp.asarray}
VALUES = np.arange(1, 13, dtype=np.float32).reshape(2, 6)
DONES = np.array([[0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0]])
PIECES = np.array([[1, 2, 3, 4], [5, 6, 0, 0], [7, 8, 0, 0], [9, 10, 11, 0], [12, 0, 0, 0]])


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_a_tree_is_cut_env_by_env_and_comes_back(convert, batch_first, time_major):
    def tree_of(values):
        frames = np.stack([values, 2 * values], -1).astype(np.uint8)
        return {"x": values.astype(np.float32), "more": (frames, values > 4)}

    values, dones = (VALUES.T, DONES.T) if time_major else (VALUES, DONES)
    tree = jax.tree.map(convert, tree_of(values))
    padded, layout = transitions_to_trajectories(tree, convert(dones), batch_first, time_major)
    pieces = PIECES if batch_first else PIECES.T
    assert_same(padded, tree_of(pieces), dtypes=True)
    assert_same(layout.mask, pieces > 0, dtypes=True)
    assert layout.lengths.tolist() == [4, 2, 2, 3, 1]
    back = trajectories_to_transitions(padded, layout)
    assert_same(back, tree, dtypes=True)
    assert {type(leaf) for leaf in jax.tree.leaves((padded, layout, back))} == {type(tree["x"])}


@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_it_equals_rsl_rl(convert, share):
    random = np.random.default_rng(0)
    values, dones = random.normal(size=(9, 7, 3)).astype("f"), random.random((9, 7, 1)) < share
    want, mask = split_and_pad_trajectories(torch.tensor(values), torch.tensor(dones))
    padded, layout = transitions_to_trajectories(
        convert(values), convert(dones), time_major=True, length=9
    )
    assert_same((padded, layout.mask), (want, mask), dtypes=True)
    assert_same(trajectories_to_transitions(padded, layout), unpad_trajectories(want, mask))


def test_a_tensordict_equals_rsl_rl():
    values, dones = torch.tensor(VALUES.T)[..., None], torch.tensor(DONES.T)
    groups = TensorDict({"policy": values, "critic": -values}, [6, 2], device="cpu")
    want, _ = split_and_pad_trajectories(groups, dones)
    nested = TensorDict({"groups": groups}, [6, 2])
    padded, layout = transitions_to_trajectories(nested, dones, time_major=True, length=6)
    assert padded.batch_size == padded["groups"].batch_size == want.batch_size
    assert (padded["groups"] == want).all()
    assert (trajectories_to_transitions(padded, layout) == nested).all()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "bfloat16"])
def test_dones_of_any_dtype_are_taken_and_left_alone(dtype):
    dones = torch.tensor(DONES).to(getattr(torch, dtype))
    padded, _ = transitions_to_trajectories(VALUES, dones, batch_first=True)
    assert_same(padded, PIECES)
    assert dones.tolist() == DONES.tolist()


def test_text_empty_rows_and_mixed_libraries():
    tree = [jnp.asarray(VALUES), torch.tensor(VALUES), VALUES.astype(str), np.zeros((2, 6, 0))]
    padded, layout = transitions_to_trajectories(tree, DONES, batch_first=True)
    assert_same(padded[:2], [PIECES, PIECES])
    assert padded[2][1].tolist() == ["5.0", "6.0", "", ""]
    assert_same(trajectories_to_transitions(padded, layout), tree, dtypes=True)


def test_torch_gradients_flow_both_ways():
    values = torch.tensor(VALUES, requires_grad=True)
    padded, layout = transitions_to_trajectories(values, DONES)
    trajectories_to_transitions(padded.cumsum(0), layout).sum().backward()
    assert values.grad.tolist() == [[4, 3, 2, 1, 2, 1], [2, 1, 3, 2, 1, 1]]


def test_jax_gradients_flow_both_ways_under_jit():
    def total(values):
        padded, layout = transitions_to_trajectories(values, DONES)
        return trajectories_to_transitions(padded.cumsum(0), layout).sum()

    assert jax.jit(jax.grad(total))(VALUES).tolist() == [[4, 3, 2, 1, 2, 1], [2, 1, 3, 2, 1, 1]]


def test_data_stays_on_its_device():
    values = torch.zeros(2, 6, 3, device="meta")  # reading it on the host would raise
    padded, layout = transitions_to_trajectories(values, torch.tensor(DONES))
    back = trajectories_to_transitions(padded, layout)
    assert {array.device.type for array in (padded, back, *layout)} == {"meta"}


def test_fixed_shapes_compile_once():
    traces = []

    @jax.jit
    def unpad(padded, layout):
        traces.append(padded.shape)
        return trajectories_to_transitions(padded, layout)

    for dones in (DONES, 0 * DONES, 1 - DONES):
        padded, layout = transitions_to_trajectories(jnp.asarray(VALUES), dones, length=6, count=10)
        assert_same(layout.mask, padded > 0)
        assert_same(unpad(padded, layout), VALUES)
    assert traces == [(6, 10)]


@pytest.mark.parametrize(
    ("tree", "dones", "options", "message"),
    [
        ({"x": VALUES.T}, DONES, {}, r"tree/x must begin with the axes \(2, 6\)"),
        ({"x": 1.0}, DONES, {}, "tree/x must be an array"),
        (np.ma.array(VALUES), DONES, {}, "masked array"),
        (VALUES, DONES[0], {}, r"dones must be .*shape \(6,\)"),
        (VALUES, np.zeros((2, 6, 2)), {}, "dones must be"),
        (VALUES[:, :0], DONES[:, :0], {}, "at least one step"),
        (VALUES, DONES, {"length": 3}, "covers the 4 steps"),
        (VALUES, DONES, {"count": 4}, "covers the 5 trajectories"),
    ],
)
def test_bad_input_is_named(tree, dones, options, message):
    with pytest.raises(ContractError, match=message):
        transitions_to_trajectories(tree, dones, **options)


def test_traced_dones_and_a_wrong_layout_are_refused():
    with pytest.raises(ContractError, match="outside jit"):
        jax.jit(transitions_to_trajectories)(VALUES, DONES)
    padded, layout = transitions_to_trajectories(VALUES, DONES)
    with pytest.raises(ContractError, match="like layout.mask"):
        trajectories_to_transitions(padded.T, layout)
    with pytest.raises(ContractError, match="second result"):
        trajectories_to_transitions(padded, layout.mask)
