"""Transitions, n-step targets and goals, against plain loops over stamped episodes."""

import numpy as np
import pytest
from helpers import assert_same, counting, leaves, write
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

import recorder
from recorder import ContractError, Episode

USABLE = [(number, t) for number, plan in enumerate(PLANS) for t in range(plan.usable)]
EVERY = [(number, t) for number, plan in enumerate(PLANS) for t in range(plan.length)]


@pytest.fixture(scope="module", params=LAYOUTS)
def dataset(request):
    with stored(layout=request.param) as dataset:
        yield dataset


@pytest.fixture(scope="module")
def plain():
    with stored() as dataset:
        yield dataset


def transition(number, plan, t, n_step, gamma):
    total, discount, end = 0.0, 1.0, t
    while end < min(t + n_step, plan.usable):
        total += discount * reward(number, end)
        discount *= gamma
        end += 1
    ended = end == plan.length
    return {
        "observations": stamp(number, t),
        "actions": stamp(number, t),
        "rewards": total,
        "discounts": 0.0 if ended and plan.terminated else discount,
        "terminations": ended and plan.terminated,
        "truncations": ended and plan.end != "terminated",
        "next_observations": stamp(number, min(end, plan.last_known)),
    }


def assert_transitions(batch, plans=PLANS, n_step=1, gamma=0.99):
    want = [transition(n, plans[n], t, n_step, gamma) for n, t in places(batch["actions"])]
    assert set(batch) == set(want[0])
    for name, got in batch.items():
        assert got.shape == (len(want),), name
        np.testing.assert_allclose(got, [each[name] for each in want], rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("n_step", [1, 2, 5, 50])
def test_transitions_and_arrays_equal_a_plain_loop(dataset, n_step):
    batch = next(dataset.transitions(600, n_step=n_step, gamma=0.9))
    everything = dataset.arrays(n_step=n_step, gamma=0.9)
    assert set(places(batch["actions"])) == set(USABLE)
    assert places(everything["actions"]) == USABLE
    assert_transitions(batch, n_step=n_step, gamma=0.9)
    assert_transitions(everything, n_step=n_step, gamma=0.9)


@given(any_plans, st.integers(1, 9), st.sampled_from([0.0, 0.5, 0.99, 1.0]), st.integers(0, 2**32))
def test_any_episodes_give_right_targets(plans, n_step, gamma, seed):
    with stored(plans) as dataset:
        batch = next(dataset.transitions(32, n_step=n_step, gamma=gamma, seed=seed))
        everything = dataset.arrays(n_step=n_step, gamma=gamma)
    usable = [(number, t) for number, plan in enumerate(plans) for t in range(plan.usable)]
    assert set(places(batch["actions"])) <= set(usable)
    assert places(everything["actions"]) == usable
    assert_transitions(batch, plans, n_step, gamma)
    assert_transitions(everything, plans, n_step, gamma)


@pytest.mark.parametrize("chosen", [[8, 2, 0], [4], [3, 3, 5, 1]])
def test_a_view_gives_its_own_episodes_and_numbers_them(dataset, chosen):
    view = dataset[chosen]
    want = [(number, t) for number in chosen for t in range(PLANS[number].usable)]
    assert places(view.arrays()["actions"]) == want
    batch = next(view.transitions(300, n_step=2))
    assert set(places(batch["actions"])) == set(want)
    assert_transitions(batch, n_step=2)
    batch = next(view.transitions(50, fields=["actions", "episodes", "timesteps"]))
    assert_same(batch["actions"], stamp(np.array(chosen)[batch["episodes"]], batch["timesteps"]))


def test_steps_are_drawn_uniformly(plain):
    drawn = places(next(plain.transitions(20_000))["actions"])
    assert_distribution(drawn, dict.fromkeys(USABLE, 1))


def test_batches_of_one_are_uniform_too(plain):
    sampler = plain.transitions(1)
    drawn = places([next(sampler)["actions"] for _ in range(3_000)])
    assert_distribution(drawn, dict.fromkeys(USABLE, 1))


def test_a_step_of_unknown_successor_is_kept_when_none_is_asked_for(plain):
    fields = ["observations", "actions"]
    assert places(plain.arrays(fields=fields)["actions"]) == EVERY
    drawn = places(next(plain.transitions(20_000, fields=fields))["actions"])
    assert_distribution(drawn, dict.fromkeys(EVERY, 1))


def test_weights_choose_the_episode_and_then_a_step_uniformly(plain):
    weights = [1, 2, 3, 0, 0.5, 4, 1, 1, 0]
    batch = next(plain.transitions(20_000, weights=weights))
    want = {(number, t): weights[number] / PLANS[number].usable for number, t in USABLE}
    assert_distribution(places(batch["actions"]), want)


def test_derived_fields(dataset):
    fields = ["actions", "returns_to_go", "discounted_returns", "terminals", "extras/log_prob"]
    batch = next(dataset.transitions(200, gamma=0.5, fields=fields))
    drawn = [(number, PLANS[number], t) for number, t in places(batch["actions"])]
    np.testing.assert_allclose(batch["returns_to_go"], [to_go(*each) for each in drawn])
    np.testing.assert_allclose(batch["discounted_returns"], [to_go(*each, 0.5) for each in drawn])
    assert_same(batch["terminals"], [*(p.terminated and t == p.length - 1 for _, p, t in drawn)])
    assert_same(batch["extras"], {"log_prob": -batch["actions"] - 0.5})


@pytest.mark.parametrize("n_step", [1, 3])
def test_next_step_fields_are_absent_at_the_end(dataset, n_step):
    fields = ["actions", "next_actions", "next_rewards", "next_extras"]
    batch = next(dataset.transitions(300, n_step=n_step, fields=fields))
    present = np.array([t + n_step < PLANS[n].length for n, t in places(batch["actions"])])
    later = batch["actions"] + n_step
    assert_same(batch["next_actions"], later * present)
    assert_same(batch["next_rewards"], (later + 0.5) * present)
    assert_same(batch["next_extras"], {"log_prob": -(later + 0.5) * present})
    want = {"next_actions": present, "next_rewards": present, "next_extras": {"log_prob": present}}
    assert_same(batch["present"], want, dtypes=True)


def test_sparse_infos_are_zero_filled_and_marked(dataset):
    batch = next(dataset.transitions(300, fields=["actions", "infos", "next_infos/odd"]))
    numbers, steps = np.transpose(places(batch["actions"]))
    odd, rare = steps % 2 == 1, numbers == 2
    want = {"t": steps, "odd": batch["actions"] * odd, "rare": (steps + 1) * rare}
    assert_same(batch["infos"], want)
    assert_same(batch["next_infos"], {"odd": (batch["actions"] + 1) * ~odd})
    want = {"infos": {"odd": odd, "rare": rare}, "next_infos": {"odd": ~odd}}
    assert_same(batch["present"], want, dtypes=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_trees_of_frames_and_text(layout):
    with stored(layout=layout, rich=True) as dataset:
        for batch in (next(dataset[::-1].transitions(40, n_step=2)), dataset.arrays(n_step=2)):
            rows = [transition(n, PLANS[n], t, 2, 1) for n, t in places(batch["actions"])]
            for name in ("observations", "next_observations"):
                want = rich_observations([each[name] for each in rows])
                assert_same(batch[name], want, name, dtypes=True)
        batch = next(dataset.transitions(9, fields=["actions", "observations/arm"]))
        assert_same(batch["observations"], {"arm": rich_observations(batch["actions"])["arm"]})


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("rewards", [np.float32, np.float64])
def test_dtypes_are_as_recorded_unless_cast(path, rewards, n_step):
    dataset = write(path, [Episode(**counting(5, rewards=np.ones(5, rewards)))])
    exact = next(dataset.transitions(8, n_step=n_step))
    assert exact["rewards"].dtype == exact["discounts"].dtype == rewards
    assert (exact["observations"].dtype, exact["terminations"].dtype) == (np.float32, bool)
    want = {k: v.astype(np.float16) if v.dtype.kind == "f" else v for k, v in exact.items()}
    assert_same(next(dataset.transitions(8, n_step=n_step, dtype=np.float16)), want, dtypes=True)


def test_arrays_may_be_rescaled_in_place(dataset):
    for leaf in leaves(dataset.arrays()):
        leaf[...] = 0
    assert_transitions(dataset.arrays())


def test_nothing_shifts_across_a_boundary_and_a_time_out_keeps_its_successor(path):
    timed_out = {"terminations": np.zeros(2, bool), "truncations": np.array([False, True])}
    dataset = write(path, [Episode(**counting(2)), Episode(**counting(2, 10, **timed_out))])
    for batch in (dataset.arrays(gamma=0.5), next(dataset.transitions(99, gamma=0.5))):
        columns = batch["observations"][:, 0], batch["next_observations"][:, 0], batch["discounts"]
        rows = set(zip(*(column.tolist() for column in columns), strict=True))
        assert rows == {(0, 1, 0.5), (1, 2, 0), (10, 11, 0.5), (11, 12, 0.5)}


def future_shares(t, last, discount):
    """The chance of each row as the goal of step t."""
    if t == last:
        return {t: 1.0}
    if discount is None:
        return dict.fromkeys(range(t + 1, last + 1), 1 / (last - t))
    shares = {row: (1 - discount) * discount ** (row - t - 1) for row in range(t + 1, last)}
    return shares | {last: discount ** (last - t - 1)}


@pytest.mark.parametrize("discount", [None, 0.6])
@pytest.mark.parametrize("shares", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0.2, 0.5, 0.3)])
def test_goals_follow_their_shares(shares, discount):
    plans, chosen = (
        [Plan(4), Plan(9), Plan(3, "terminated", False), Plan(3, known=False)],
        [3, 0, 2],
    )
    current, future, anywhere = shares
    goals = recorder.Goals(current=current, future=future, anywhere=anywhere, discount=discount)
    with stored(plans) as dataset:
        batch = next(dataset[chosen].transitions(30_000, goals=goals))
    known = [(n, row) for n in chosen for row in range(plans[n].last_known + 1)]
    want = {}
    for step in [(n, t) for n in chosen for t in range(plans[n].usable)]:
        number, t = step
        want |= {(step, goal): anywhere / len(known) for goal in known}
        want[step, step] += current
        for row, share in future_shares(t, plans[number].last_known, discount).items():
            want[step, (number, row)] += future * share
    drawn = list(zip(places(batch["actions"]), places(batch["goals"]), strict=True))
    assert_distribution(drawn, want)
    assert_same(batch["goals_reached"], batch["goals"] == batch["observations"], dtypes=True)


def test_named_goals_are_observation_trees_drawn_apart():
    goals = {"value_goals": recorder.Goals(), "actor_goals": recorder.Goals()}
    with stored(rich=True) as dataset:
        batch = next(dataset.transitions(30, goals=goals))
    stamps = {name: batch[name]["pair"][1].astype(int) for name in goals}
    assert (stamps["value_goals"] != stamps["actor_goals"]).any()
    for name, values in stamps.items():
        assert_same(batch[name], rich_observations(values), name, dtypes=True)
        assert_same(batch[f"{name}_reached"], values == batch["actions"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"n_step": 0}, "n_step"),
        ({"gamma": 1.5}, "gamma"),
        ({"gamma": float("nan")}, "gamma"),
        ({"fields": ["rewardz"]}, "(?s)rewardz.*observations"),
        ({"fields": ["infos/absent"]}, "(?s)absent.*odd"),
        ({"weights": [1, 2]}, "weights"),
        ({"weights": [0] * 9}, "weight"),
        ({"weights": [-1] + [1] * 8}, "weights"),
        ({"weights": [np.nan] + [1] * 8}, "weights"),
        ({"weights": np.arange(9) == 5}, "final observation"),
        ({"goals": "future"}, "goals"),
        ({"dtype": np.int32}, "dtype"),
        ({"start": -1}, "start"),
        ({"seed": -1}, "seed"),
        ({"rank": 2, "world_size": 2}, "rank"),
    ],
)
def test_bad_arguments_are_named(plain, options, named):
    with pytest.raises(ContractError, match=named):
        next(plain.transitions(**{"batch_size": 4} | options))


@pytest.mark.parametrize("options", [{"future": 0}, {"current": -1, "future": 2}, {"discount": 2}])
def test_bad_goals_are_refused(plain, options):
    with pytest.raises(ContractError, match=next(iter(options))):
        plain.transitions(4, goals=recorder.Goals(**options))


def test_a_view_with_nothing_to_draw_says_why(plain):
    with pytest.raises(ContractError, match="empty"):
        plain[:0].transitions(4)
    with pytest.raises(ContractError, match="final observation"):
        plain[[5]].transitions(4)
