"""resolve_boundary keeps what the policy sees next apart from what the transition stores."""

from copy import deepcopy

import numpy as np
import pytest
from helpers import assert_same, row
from hypothesis import given
from hypothesis import strategies as st

from recorder import ContractError, resolve_boundary

TERMINATED = np.array([False, True, False, True])
TRUNCATED = np.array([False, False, True, True])


def groups(offset, count=4):
    values = offset + np.arange(count, dtype=np.float32)
    return {
        "actor": np.stack([values, -values], axis=1),
        "critic": (values.astype(np.int32), {"map": np.tile(values[:, None, None], (1, 2, 3))}),
    }


def per_env(tree, given):
    finals = np.full(len(given), None, object)
    for index in np.flatnonzero(given):
        finals[index] = row(tree, index)
    return finals


@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=1, max_size=6),
    st.sampled_from(["dense", "masked", "objects", "absent"]),
)
def test_every_leaf_matches_a_loop_over_envs(flags, form):
    terminated, truncated, offered = map(np.array, zip(*flags, strict=True))
    following, final = groups(10, len(flags)), groups(100, len(flags))
    extra, offered = {
        "dense": ({"final_obs": final}, np.ones_like(offered)),
        "masked": ({"final_obs": final, "final_mask": offered}, offered),
        "objects": ({"final_obs": per_env(final, offered)}, offered),
        "absent": ({}, np.zeros_like(offered)),
    }[form]
    inputs = (following, final, terminated, truncated, offered)
    before = deepcopy(inputs)

    boundary = resolve_boundary(following, terminated, truncated, **extra)

    assert_same(inputs, before)
    assert_same(boundary.actor_next_obs, following, dtypes=True)
    for env in range(len(flags)):
        done = terminated[env] or truncated[env]
        ending = row(final, env) if offered[env] else row(groups(0), 0)
        want = ending if done else row(following, env)
        assert_same(row(boundary.transition_next_obs, env), want, dtypes=True)
        assert boundary.done_mask[env] == done
        assert boundary.timeout_mask[env] == (truncated[env] and not terminated[env])
        assert boundary.final_known[env] == (done and offered[env])


def test_the_result_is_frozen():
    boundary = resolve_boundary(groups(0), TERMINATED, TRUNCATED)
    with pytest.raises(AttributeError):
        boundary.done_mask = None


@pytest.mark.parametrize("done", [TERMINATED, np.zeros(4, bool)])
def test_the_successor_outlives_the_envs_buffers(done):
    following, final = np.arange(4.0), np.full(4, 9.0)
    boundary = resolve_boundary(following, done, done, final)
    following[:] = final[:] = -1
    assert_same(boundary.transition_next_obs, np.where(done, 9.0, np.arange(4.0)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_flags_may_be_numbers(dtype):
    boundary = resolve_boundary(groups(0), TERMINATED.astype(dtype), TRUNCATED.astype(dtype))
    assert_same(boundary.done_mask, np.array([False, True, True, True]), dtypes=True)
    assert_same(boundary.timeout_mask, np.array([False, False, True, False]), dtypes=True)


def test_a_wider_final_observation_is_not_rounded():
    boundary = resolve_boundary(np.zeros(4, np.float32), TERMINATED, TRUNCATED, np.full(4, 0.1))
    assert boundary.transition_next_obs.tolist() == [0, 0.1, 0.1, 0.1]


def test_junk_on_running_rows_is_ignored():
    final = np.array([np.nan, 1, 2, 3])
    boundary = resolve_boundary(np.full(4, 7.0), TERMINATED, TRUNCATED, final)
    assert boundary.transition_next_obs.tolist() == [7, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"terminated": TERMINATED[:3]}, "terminated"),
        ({"truncated": np.array([True])}, "truncated"),
        ({"final_mask": np.array([True])}, "final_mask"),
        ({"next_obs": groups(0) | {"actor": np.zeros((3, 2))}}, "actor"),
        ({"final_obs": {"actor": np.zeros((4, 2))}}, "critic"),
        ({"final_obs": groups(0) | {"actor": np.zeros((4, 1))}}, "actor"),
        ({"final_obs": groups(0) | {"actor": np.zeros((1, 2))}}, "actor"),
        ({"final_obs": np.zeros((4, 2))}, "final_obs"),
        ({"final_obs": per_env({"actor": np.zeros((4, 2))}, TERMINATED)}, "critic"),
        ({"final_obs": per_env(groups(0), TERMINATED[:3])}, "final_obs"),
    ],
)
def test_mismatched_inputs_are_refused_by_name(change, named):
    good = {
        "next_obs": groups(0),
        "terminated": TERMINATED,
        "truncated": TRUNCATED,
        "final_obs": groups(100),
    }
    with pytest.raises(ContractError, match=named):
        resolve_boundary(**good | change)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("final", [[5, 6, 7, 8], None])
def test_tensors_stay_in_their_library(library, final):
    convert = pytest.importorskip(library).asarray
    following = convert(np.float32([1, 2, 3, 4]))
    boundary = resolve_boundary(
        {"obs": following},
        convert(TERMINATED),
        convert(TRUNCATED),
        final and {"obs": convert(np.float32(final))},
    )
    assert type(boundary.transition_next_obs["obs"]) is type(following)
    assert boundary.transition_next_obs["obs"].tolist() == ([1, 6, 7, 8] if final else [1, 0, 0, 0])
    assert boundary.timeout_mask.tolist() == [False, False, True, False]
    assert following.tolist() == [1, 2, 3, 4]
