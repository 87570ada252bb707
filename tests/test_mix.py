"""Sampling from several datasets in given shares."""

import numpy as np
import pytest
from helpers import assert_same, counting, write
from stamped import Plan, assert_distribution, places, rich_observations, stored, take

import recorder
from recorder import ContractError, Episode

PLANS = [Plan(3), Plan(5, "terminated"), Plan(2), Plan(30)]


@pytest.fixture(scope="module")
def sources():
    """Episodes 0 and 1 in one dataset, and 2 and 3 in another."""
    with stored(PLANS[:2]) as first, stored(PLANS[2:], first=2) as second:
        yield [first, second]


def test_each_batch_has_the_shares_and_right_values(sources):
    batches = take(recorder.mix(sources, [0.75, 0.25]).transitions(400, gamma=0.5), 40)
    for batch in batches:
        assert np.bincount(batch["sources"]).tolist() == [300, 100]
        assert_same(batch["sources"], batch["actions"] // 200)
        assert_same(batch["observations"], batch["actions"])
        assert_same(batch["next_observations"], batch["actions"] + 1)
        assert_same(batch["discounts"], np.where(batch["actions"] == 105, 0, 0.5))
    chances = [0.75 / 8, 0.75 / 8, 0.25 / 32, 0.25 / 32]
    want = {(n, t): chances[n] for n, plan in enumerate(PLANS) for t in range(plan.length)}
    assert_distribution(places([batch["actions"] for batch in batches]), want)


@pytest.mark.parametrize("size", [1, 7])
def test_shares_that_do_not_divide_the_batch_are_rounded_without_bias(sources, size):
    shares = np.array([0.62, 0.33, 0.05])
    sampler = recorder.mix([*sources, sources[0]], shares).transitions(size)
    counts = np.array([np.bincount(b["sources"], minlength=3) for b in take(sampler, 1_500)])
    assert (counts.sum(axis=1) == size).all()
    assert (np.abs(counts - size * shares) < 1).all()
    np.testing.assert_allclose(counts.mean(axis=0), size * shares, atol=0.05)


def test_sources_are_drawn_independently(sources):
    batch = next(recorder.mix([sources[1]] * 2, [0.5, 0.5]).transitions(200))
    first, second = (batch["actions"][batch["sources"] == n] for n in (0, 1))
    assert (first == second).mean() < 0.2


def test_a_share_of_zero_gives_nothing(sources):
    batch = next(recorder.mix(sources, [0, 1]).transitions(50))
    assert batch["sources"].tolist() == (batch["actions"] // 200).tolist() == [1] * 50


def test_windows_take_the_options_of_a_single_dataset(sources):
    mixed = recorder.mix(sources, [0.5, 0.5])
    batch = next(mixed.windows(40, 4, padding="left", offsets={"observations": 1}))
    assert_same(batch["sources"], batch["actions"][:, -1] // 200)
    assert_same(batch["observations"], batch["actions"][:, -1] + 1)
    assert batch["masks"]["observations"].tolist() == [True] * 40
    for stamps, mask in zip(batch["actions"].tolist(), batch["mask"].tolist(), strict=True):
        ((_, t),) = places(stamps[-1])
        assert mask == [t >= back for back in (3, 2, 1, 0)]
        assert stamps == [stamps[-1] - back if t >= back else 0 for back in (3, 2, 1, 0)]


def test_trees_of_frames_and_text():
    with stored(PLANS[:2], rich=True) as first, stored(PLANS[2:], rich=True, first=2) as second:
        batch = next(recorder.mix([first, second], [0.5, 0.5]).transitions(10))
    assert_same(batch["next_observations"], rich_observations(batch["actions"] + 1), dtypes=True)


def test_a_field_that_is_sparse_in_one_source_only_is_marked_in_all(tmp_path):
    dense = np.arange(1, 6)
    sources = [
        write(tmp_path / name, [Episode(**counting(4, infos={"x": values}))])
        for name, values in [("dense", dense), ("sparse", np.ma.masked_less(dense, 3))]
    ]
    batch = next(recorder.mix(sources, [0.5, 0.5]).transitions(60, fields=["actions", "infos/x"]))
    present = (batch["sources"] == 0) | (batch["actions"] >= 2)
    assert_same(batch["present"], {"infos": {"x": present}})
    assert_same(batch["infos"], {"x": (batch["actions"] + 1) * present})


def test_sources_of_different_dtypes_give_one_dtype_and_lose_nothing(tmp_path):
    sources = [
        write(tmp_path / str(n), [Episode(**counting(2, rewards=np.full(2, value)))])
        for n, value in enumerate([np.float32(0.5), np.float64(0.1)])
    ]
    for batch in take(recorder.mix(sources, [0.5, 0.5]).transitions(1), 20):
        assert_same(batch["rewards"], np.array([0.5, 0.1])[batch["sources"]], dtypes=True)


@pytest.mark.parametrize("shares", [[1.0], [0.5, 0.2, 0.3], [1.5, -0.5], [0, 0], [np.nan, 1]])
def test_bad_shares_are_refused(sources, shares):
    with pytest.raises(ContractError, match="(?i)share"):
        recorder.mix(sources, shares).transitions(4)


def test_sources_that_cannot_be_mixed_are_refused(sources, path):
    with pytest.raises(ContractError):
        recorder.mix([], [])
    with pytest.raises(ContractError, match="empty"):
        recorder.mix([sources[0], sources[1][:0]], [0.5, 0.5]).transitions(4)
    wider = write(path, [Episode(**counting(3))])
    with pytest.raises(ContractError, match="observation"):
        next(recorder.mix([sources[0], wider], [0.5, 0.5]).transitions(4))
