"""Windows and per-field offsets, against plain loops over stamped episodes."""

import numpy as np
import pytest
from helpers import assert_same, row
from hypothesis import given
from hypothesis import strategies as st
from stamped import (
    LAYOUTS,
    PLANS,
    Plan,
    any_plans,
    assert_distribution,
    places,
    reward,
    rich_observations,
    stamp,
    stored,
    to_go,
)

from recorder import ContractError

DEFAULT_FIELDS = ["observations", "actions", "rewards", "terminations", "truncations", "mask"]
VALUES = {
    "observations": lambda number, plan, t: stamp(number, t),
    "actions": lambda number, plan, t: stamp(number, t),
    "rewards": lambda number, plan, t: reward(number, t),
    "terminations": lambda number, plan, t: t == plan.length - 1 and plan.terminated,
    "truncations": lambda number, plan, t: t == plan.length - 1 and plan.end != "terminated",
    "timesteps": lambda number, plan, t: t,
    "returns_to_go": to_go,
    "discounted_returns": lambda number, plan, t: to_go(number, plan, t, 0.99),
}
FIELDS = [*VALUES, "next_observations", "episodes", "mask", "next_mask"]


@pytest.fixture(scope="module", params=LAYOUTS)
def dataset(request):
    with stored(layout=request.param) as dataset:
        yield dataset


@pytest.fixture(scope="module")
def plain():
    with stored() as dataset:
        yield dataset


def anchors(batch, padding="right"):
    return places(batch["actions"][:, 0 if padding == "right" else -1])


def column(name, number, plan, rows, last, fill):
    """A field at these rows, of which 0 to `last` are real. Flags never repeat."""
    repeats = fill == "edge" and name not in ("terminations", "truncations")
    nearest = [min(max(t, 0), last) for t in rows]
    return [
        VALUES[name](number, plan, near) if near == t or repeats else 0
        for t, near in zip(rows, nearest, strict=True)
    ]


def assert_windows(batch, length, padding="right", fill="zero", plans=PLANS, view=None):
    assert set(batch) == set(FIELDS)
    for index, (number, anchor) in enumerate(anchors(batch, padding)):
        got, plan = row(batch, index), plans[number]
        first = anchor if padding == "right" else anchor - length + 1
        rows = range(first, first + length)
        for name in VALUES:
            want = column(name, number, plan, rows, plan.length - 1, fill)
            assert got[name].tolist() == pytest.approx(want, rel=1e-9), name
        assert got["mask"].tolist() == [0 <= t < plan.length for t in rows]
        assert got["next_mask"].tolist() == [0 <= t < plan.last_known for t in rows]
        assert got["episodes"] == (view.index(number) if view else number)
        known = got["next_mask"]
        assert_same(got["next_observations"][known], got["observations"][known] + 1)
        assert fill == "edge" or not got["next_observations"][~got["mask"]].any()


@pytest.mark.parametrize("fill", ["zero", "edge"])
@pytest.mark.parametrize("padding", ["right", "left"])
@pytest.mark.parametrize("length", [1, 4, 15])
def test_windows_equal_a_plain_loop(dataset, length, padding, fill):
    batch = next(dataset.windows(80, length, padding=padding, fill=fill, fields=FIELDS))
    assert_windows(batch, length, padding, fill)


SIDES, FILLS = st.sampled_from(["right", "left"]), st.sampled_from(["zero", "edge"])


@given(any_plans, st.integers(1, 10), SIDES, FILLS, st.booleans(), st.integers(0, 2**32))
def test_any_episodes_give_right_windows(plans, length, padding, fill, full, seed):
    options = {"padding": padding, "fill": fill, "full": full, "seed": seed, "fields": FIELDS}
    with stored(plans) as dataset:
        batch = next(dataset.windows(24, length, **options))
    assert_windows(batch, length, padding, fill, plans)
    if full:
        sizes = [min(length, plans[number].length) for number, _ in anchors(batch, padding)]
        assert batch["mask"].sum(axis=1).tolist() == sizes


def test_a_view_gives_only_its_episodes(dataset):
    chosen = [8, 2, 5]
    batch = next(dataset[chosen].windows(150, 3, fields=FIELDS))
    assert {number for number, _ in anchors(batch)} == set(chosen)
    assert_windows(batch, 3, view=chosen)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("padding", ["right", "left"])
def test_anchors_are_uniform_and_short_episodes_keep_one(plain, padding, full):
    want = {}
    for number, plan in enumerate(PLANS):
        count = max(1, plan.length - 3) if full else plan.length
        first = 0 if padding == "right" else plan.length - count
        want |= {(number, t): 1 for t in range(first, first + count)}
    batch = next(plain.windows(20_000, 4, padding=padding, full=full))
    assert_distribution(anchors(batch, padding), want)


def test_weights_choose_the_episode(plain):
    weights = [1, 2, 3, 0, 0.5, 4, 1, 1, 0]
    want = {(n, t): weights[n] / p.length for n, p in enumerate(PLANS) for t in range(p.length)}
    assert_distribution(anchors(next(plain.windows(20_000, 3, weights=weights))), want)


def test_short_episodes_share_a_batch_with_long_ones():
    with stored([Plan(2), Plan(9)]) as dataset:
        sampler = dataset.windows(8, 5)
        batches = [next(sampler) for _ in range(10)]
    assert {number for batch in batches for number, _ in anchors(batch)} == {0, 1}
    for batch in batches:
        assert {k: v.shape for k, v in batch.items()} == dict.fromkeys(DEFAULT_FIELDS, (8, 5))
        for stamps, mask in zip(batch["actions"], batch["mask"], strict=True):
            assert len({number for number, _ in places(stamps[mask])}) == 1


OFFSETS = st.integers(-4, 9) | st.lists(st.integers(-4, 9), min_size=1, max_size=5)


@given(any_plans, OFFSETS, OFFSETS, SIDES, FILLS)
def test_offsets_count_from_the_anchor(plans, seen, paid, padding, fill):
    offsets = {"observations": seen, "rewards": paid}
    with stored(plans) as dataset:
        batch = next(dataset.windows(24, 3, offsets=offsets, padding=padding, fill=fill))
    assert set(batch["masks"]) == set(offsets)
    assert batch["actions"].shape == batch["mask"].shape == (24, 3)
    for name, shifts in offsets.items():
        assert batch[name].shape == batch["masks"][name].shape == (24, *np.shape(shifts))
        for index, (number, anchor) in enumerate(anchors(batch, padding)):
            plan, rows = plans[number], (anchor + np.ravel(shifts)).tolist()
            last = plan.last_known if name == "observations" else plan.length - 1
            assert batch[name][index].ravel().tolist() == column(
                name, number, plan, rows, last, fill
            )
            assert batch["masks"][name][index].ravel().tolist() == [0 <= t <= last for t in rows]


def test_an_offset_adds_its_field(dataset):
    offsets = {"extras/log_prob": 0, "infos/odd": range(-1, 2)}
    batch = next(dataset[[0, 8]].windows(60, 4, offsets=offsets))
    assert_same(batch["extras"], {"log_prob": -batch["rewards"][:, 0]})
    odd = [
        [stamp(n, t) if t % 2 and 0 <= t <= PLANS[n].length else 0 for t in (a - 1, a, a + 1)]
        for n, a in anchors(batch)
    ]
    assert_same(batch["infos"], {"odd": np.array(odd)})
    assert_same(batch["present"], {"infos": {"odd": np.array(odd) > 0}})


def test_next_actions_stop_at_the_end(dataset):
    batch = next(dataset.windows(60, 4, fields=["actions", "next_actions"]))
    present = np.array([[a + k + 1 < PLANS[n].length for k in range(4)] for n, a in anchors(batch)])
    assert_same(batch["next_actions"], (batch["actions"] + 1) * present)
    assert_same(batch["present"], {"next_actions": present})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_trees_of_frames_and_text(layout):
    with stored(layout=layout, rich=True) as dataset:
        edge = next(dataset.windows(12, 4, fill="edge", padding="left"))
        zero = next(dataset.windows(12, 4))
        apart = next(dataset.windows(12, 4, fill="edge", offsets={"observations/pair": 0}))
    assert_same(edge["observations"], rich_observations(edge["actions"]), dtypes=True)

    got, want = zero["observations"], rich_observations(zero["actions"])
    assert_same(got.pop("mission")[zero["mask"]], want.pop("mission")[zero["mask"]])
    assert_same(got, want, dtypes=True)

    want = rich_observations(apart["actions"])
    want["pair"] = rich_observations(apart["actions"][:, 0])["pair"]
    assert_same(apart["observations"], want, dtypes=True)


def test_dtype_casts_floating_leaves_only(plain):
    exact = next(plain.windows(8, 3, fields=FIELDS))
    want = {k: v.astype(np.float16) if v.dtype.kind == "f" else v for k, v in exact.items()}
    assert_same(next(plain.windows(8, 3, fields=FIELDS, dtype=np.float16)), want, dtypes=True)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"length": 0}, "length"),
        ({"padding": "both"}, "(?s)padding.*left"),
        ({"fill": "wrap"}, "(?s)fill.*edge"),
        ({"offsets": {"actionz": 0}}, "(?s)actionz.*actions"),
        ({"offsets": {"actions": []}}, "offsets"),
        ({"offsets": {"actions": [0.5]}}, "offsets"),
        ({"offsets": [0, 1]}, "offsets"),
        ({"weights": [1]}, "weights"),
    ],
)
def test_bad_arguments_are_named(plain, options, named):
    with pytest.raises(ContractError, match=named):
        next(plain.windows(**{"batch_size": 4, "length": 3} | options))


def test_an_empty_view_is_refused(plain):
    with pytest.raises(ContractError, match="empty"):
        plain[:0].windows(4, 3)
