"""Episodes as pytrees, shapes that compile once, and sampling on the device."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, counting, run_child, write

import recorder
from recorder import ContractError, Episode, Goals
from recorder.trainers.jax import to_device


def numbered(length, start, terminated=True, final=True):
    """Every leaf tells which step it belongs to."""
    ending = np.arange(length) == length - 1
    arguments = counting(length, start, terminations=ending & terminated)
    rows = arguments["observations"]
    arguments |= {"observations": {"x": rows, "pair": (-rows, rows % 2 == 0)}}
    infos = [{"odd": start + t} if t % 2 else {} for t in range(length + 1)]
    return Episode(**arguments, infos=infos, has_final_observation=final)


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    path = tmp_path_factory.mktemp("jax") / "dataset"
    write(path, [numbered(4, 900), numbered(3, 10), numbered(1, 20, False, False)])
    later = [numbered(6, 30, False), numbered(4, 40, False, False), numbered(2, 50, True, False)]
    return write(path, later)[[3, 1, 2, 5, 4]]


def distinct_rows(batch):
    leaves = [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(batch)]
    return np.unique(np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves]), axis=0)


def assert_draws_the_same_rows(sampler):
    """The batch is large enough to hold every row that can be drawn."""
    want, got = jax.device_put(next(sampler)), to_device(sampler).sample(jax.random.key(0))
    assert jax.tree.map(jax.typeof, got) == jax.tree.map(jax.typeof, want)
    np.testing.assert_allclose(distinct_rows(got), distinct_rows(want), rtol=1e-6)


MORE = ["actions", "rewards", "next_actions", "infos", "next_infos", "timesteps", "episodes"]
MORE += ["returns_to_go", "discounted_returns", "discounts", "terminals", "truncations"]
HISTORY = {"observations": [-1, 0, 2], "actions": range(3), "infos/odd": 1}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_step": 3, "gamma": 0.5},
        {"n_step": 9, "gamma": 0.5, "fields": MORE},
        {"fields": MORE, "dtype": jnp.bfloat16},
        {"weights": [1, 0, 5, 2, 0], "n_step": 2, "fields": ["actions", "discounts"]},
        {"goals": Goals()},
        {"goals": {"near": Goals(current=0.3, discount=0.6)}},
        {"goals": Goals(anywhere=1.0), "fields": ["actions"]},
    ],
)
def test_transitions_are_those_of_the_host(view, options):
    assert_draws_the_same_rows(view.transitions(8000, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding": "left", "fields": [*MORE, "next_observations", "next_mask"]},
        {"fill": "edge", "fields": [*MORE, "next_observations", "next_mask"]},
        {"padding": "left", "full": True},
        {"offsets": HISTORY},
        {"offsets": HISTORY, "fill": "edge", "weights": [1, 1, 0, 1, 1]},
    ],
)
def test_windows_are_those_of_the_host(view, options):
    assert_draws_the_same_rows(view.windows(1000, 4, **options))


def test_n_step_values_by_hand(path):
    dataset = write(path, [Episode(**counting(3))])
    batch = to_device(dataset.transitions(99, n_step=2, gamma=0.5)).sample(jax.random.key(0))
    columns = [
        batch[name] for name in ("observations", "rewards", "discounts", "next_observations")
    ]
    assert distinct_rows(columns).tolist() == [[0, 1.25, 0.25, 2], [1, 2.75, 0, 3], [2, 2.5, 0, 3]]


@pytest.mark.parametrize(
    ("weights", "shares"), [(None, [6, 3, 1, 2, 4]), ([1, 0, 2, 5, 8], [1, 0, 2, 5, 8])]
)
def test_episodes_are_drawn_in_their_shares(view, weights, shares):
    sampler = to_device(view.transitions(40_000, weights=weights, fields=["episodes"]))
    counts = np.bincount(sampler.sample(jax.random.key(1))["episodes"])
    np.testing.assert_allclose(counts / 40_000, np.divide(shares, 16), atol=0.01)


def test_a_scan_compiles_once_and_follows_its_keys(view):
    traces = []

    @jax.jit
    def draw(sampler, keys):
        traces.append(None)
        return jax.lax.scan(lambda _, key: (None, sampler.sample(key)["actions"]), None, keys)[1]

    keys = jax.random.split(jax.random.key(0), 2)
    first, again = (draw(to_device(view.windows(16, 2)), keys) for _ in range(2))
    assert len(traces) == 1
    assert_same(first, again)
    assert_same(first[1], to_device(view.windows(16, 2)).sample(keys[1])["actions"])
    assert first[0].tolist() != first[1].tolist()


def test_the_device_holds_the_views_observations_once(path):
    frames = np.ones((51, 64, 64, 3), np.uint8)
    dataset = write(path, [Episode(**counting(50, observations=frames))] * 3)
    sampler = to_device(dataset[1:2].transitions(4, goals=Goals()))
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(sampler)) < 1.1 * frames.nbytes
    assert_same(sampler.sample(jax.random.key(0))["next_observations"], frames[:4], dtypes=True)


def test_what_jax_cannot_hold_is_named(path):
    extras = {"ticks": np.array([2**40 + 1]), "far": np.array([1e300])}
    observations = {"x": np.zeros(2), "mission": ["a", "b"]}
    dataset = write(path, [Episode(**counting(1, observations=observations), extras=extras)])
    for sampler, message in [
        (dataset.transitions(2), "observations/mission holds text"),
        (dataset.transitions(2, fields=["extras/ticks"]), "extras/ticks reaches .*x64"),
        (dataset.transitions(2, fields=["extras/far"]), "extras/far reaches"),
        (dataset.transitions(2, fields=["rewards"], dtype=np.float64), "no float64"),
        (dataset.trajectories(2), "to_device takes"),
    ]:
        with pytest.raises(ContractError, match=message):
            to_device(sampler)
    with jax.enable_x64():
        sampler = to_device(dataset.transitions(1, fields=["extras"]))
        assert_same(sampler.sample(jax.random.key(0))["extras"], extras, dtypes=True)


@pytest.mark.parametrize(("length", "shapes"), [(6, {(2, 6)}), ([3, 6], {(2, 3), (2, 6)})])
def test_fixed_and_bucketed_trajectories_do_not_recompile(view, length, shapes):
    traces = []

    @jax.jit
    def total(batch):
        traces.append(batch["mask"].shape)
        return batch["rewards"].sum()

    batches = view.trajectories(2, length=length, pad_last=True)
    assert sum(map(total, batches)) == view.returns.sum()
    assert sorted(traces) == sorted(shapes)


def test_episodes_of_one_shape_share_a_compilation(path):
    traces = []

    @jax.jit
    def doubled(episode):
        traces.append(repr(episode))
        return jax.tree.map(lambda x: x if x.dtype == bool else 2 * x, episode)

    last = np.arange(3) == 2
    timed_out = counting(3, 10, terminations=np.zeros(3, bool), truncations=last)
    episodes = list(write(path, [Episode(**counting(3), seed=1), Episode(**timed_out, seed=2)]))
    results = [doubled(episode) for episode in episodes]
    assert len(traces) == 1
    assert [result.actions.tolist() for result in results] == [[0, 2, 4], [20, 22, 24]]
    assert [(r.end, r.id, r.seed, len(r)) for r in results] == [
        ("terminated", None, None, 3),
        ("truncated", None, None, 3),
    ]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *episodes)
    assert jax.vmap(lambda episode: episode.rewards.sum())(stacked).tolist() == [4.5, 34.5]


def test_text_and_sparse_infos_survive_the_device_and_a_writer(path):
    observations = {"x": np.arange(3.0), "mission": ["a", "a", "b"]}
    arguments = counting(2, observations=observations, terminations=[False, False])
    moved = jax.jit(lambda same: same)(
        jax.device_put(Episode(**arguments, infos=[{}, {"k": 5}, {}]))
    )
    assert isinstance(moved.observations["x"], jax.Array)
    assert moved.infos["k"].mask.tolist() == [True, False, True]
    for episode in (jax.device_get(moved), write(path, [moved])[0]):
        assert_same(episode.observations, observations)
        assert (episode.infos["k"].tolist(), episode.end) == ([None, 5, None], "interrupted")


@pytest.mark.parametrize("first", ["import jax", "assert 'jax' not in sys.modules"])
def test_an_episode_is_a_pytree_whenever_jax_is_imported(first):
    script = f"""
        import importlib.util, sys
        {first if first == "import jax" else ""}
        import recorder
        episode = recorder.Episode([0.0, 1.0], [1], [2.0], [True], [False])
        importlib.util.find_spec("jax")
        {first}
        import jax
        print(jax.tree.map(len, episode).observations)
    """
    assert run_child(script) == (0, "2\n")


def test_the_example_learns(monkeypatch):
    monkeypatch.syspath_prepend(Path(recorder.__file__).parents[1] / "examples")
    from jax_behaviour_cloning import main

    assert main(episodes=40, updates=500, test_episodes=2) >= 450


def test_batches_and_padding_stay_on_a_second_device(view):
    script = """
        import sys, jax, recorder
        from recorder.trainers.jax import to_device
        jax.config.update("jax_num_cpu_devices", 2)
        device = jax.devices("cpu")[1]
        sampler = to_device(recorder.load(sys.argv[1]).windows(2, 3), device)
        batch = sampler.sample(jax.random.key(0))
        padded, layout = recorder.transitions_to_trajectories(batch, batch["terminations"])
        back = recorder.trajectories_to_transitions(padded, layout)
        print({leaf.device.id for leaf in jax.tree.leaves((batch, padded, layout, back))})
    """
    assert run_child(script, view.path) == (0, "{1}\n")
