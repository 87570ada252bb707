"""Episodes by index, views, and padded batches against a plain loop."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from envs import Count, Sampled
from gymnasium import spaces
from helpers import assert_same, counting, leaves, record_single, record_stamps, row, write

import recorder
from recorder import ContractError, Episode

LENGTHS = [4, 1, 9, 2, 7, 3, 9, 1, 5, 12, 2]
DEFAULT_FIELDS = {
    *("observations", "actions", "rewards", "terminations", "truncations"),
    *("mask", "lengths", "next_observations", "next_mask"),
}


def source(number):
    """Episode `number` as plain arrays. Every third lacks its final observation."""
    length = LENGTHS[number]
    arrays = counting(length, start=100 * number + 1)
    if number % 2:
        arrays["terminations"], arrays["truncations"] = (
            arrays["truncations"],
            arrays["terminations"],
        )
    known = number % 3 != 2
    values = arrays["observations"]
    if not known:
        values[-1] = values[-2]
    frames = np.tile((values % 251).astype(np.uint8)[:, :, None], (1, 96, 96))
    return arrays | {
        "observations": {"state": values, "more": (frames, values[:, 0].astype(np.int16))},
        "infos": {
            "t": np.arange(length + 1),
            "odd": np.ma.masked_equal(np.arange(length + 1) % 2, 0),
        },
        "extras": {"log_prob": -arrays["rewards"]},
        "has_final_observation": known,
    }


@pytest.fixture(scope="module", params=["one shard", "many shards", "shard and journal"])
def dataset(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("replay")
    episodes = [Episode(**source(number)) for number in range(len(LENGTHS))]
    if request.param == "one shard":
        yield write(path, episodes)
    elif request.param == "many shards":
        yield [write(path, episodes[start : start + 3]) for start in range(0, 11, 3)][-1]
    else:
        write(path, episodes[:5])
        with recorder.Writer(path) as writer:
            for episode in episodes[5:]:
                writer.add(episode)
            yield recorder.load(path)


def numbers(view):
    return [int(episode.actions[0]) // 100 for episode in view]


def padded(columns):
    batch = np.zeros(
        (len(columns), max(map(len, columns)), *columns[0].shape[1:]), columns[0].dtype
    )
    for index, column in enumerate(columns):
        batch[index, : len(column)] = column
    return batch


def assert_batch(batch, chosen):
    sources = [source(number) for number in chosen]
    assert set(batch) == DEFAULT_FIELDS
    assert batch["lengths"].tolist() == [LENGTHS[number] for number in chosen]
    for name in ("actions", "rewards", "terminations", "truncations"):
        assert_same(batch[name], padded([each[name] for each in sources]), name, dtypes=True)
    mask = padded([np.ones(LENGTHS[number], bool) for number in chosen])
    next_mask = mask.copy()
    for index, number in enumerate(chosen):
        next_mask[index, LENGTHS[number] - 1] = sources[index]["has_final_observation"]
    assert_same([batch["mask"], batch["next_mask"]], [mask, next_mask], dtypes=True)
    for name, rows in (("observations", slice(-1)), ("next_observations", slice(1, None))):
        for pick in (lambda o: o["state"], lambda o: o["more"][0], lambda o: o["more"][1]):
            got, want = pick(batch[name]), padded([pick(s["observations"])[rows] for s in sources])
            compared = ~mask | (next_mask if name == "next_observations" else mask)
            np.testing.assert_array_equal(got[compared], want[compared], strict=True)


def order(batches):
    return [(batch["actions"][:, 0] // 100).tolist() for batch in batches]


def test_the_summary_matches_the_episodes(dataset):
    sources = [source(number) for number in range(11)]
    assert (len(dataset), dataset.total_steps) == (11, sum(LENGTHS))
    assert dataset.lengths.tolist() == LENGTHS
    assert dataset.returns.tolist() == [each["rewards"].sum() for each in sources]
    assert list(dataset.ends) == [("terminated", "truncated")[n % 2] for n in range(11)]
    assert dataset.has_final_observation.tolist() == [n % 3 != 2 for n in range(11)]
    assert list(dataset.ids) == [episode.id for episode in dataset]
    assert isinstance(dataset[0].id, str)


@pytest.mark.parametrize("index", [0, 5, -1, np.int64(2)])
def test_an_episode_by_index_is_read_only(dataset, index):
    episode, want = dataset[index], source(int(index) % 11)
    for name in ("observations", "actions", "rewards", "terminations", "truncations", "extras"):
        assert_same(getattr(episode, name), want[name], name, dtypes=True)
        assert not any(leaf.flags.writeable for leaf in leaves(getattr(episode, name)))


@pytest.mark.parametrize("index", [11, -12, [0, 11], np.ones(3, bool)])
def test_an_index_out_of_range_is_an_index_error(dataset, index):
    with pytest.raises(IndexError):
        dataset[index]


@pytest.mark.parametrize(
    "index",
    [slice(2, 7), slice(None, None, -3), slice(4, 4), [7, 0, -1], np.array(LENGTHS) > 4],
    ids=["slice", "reversed", "empty", "list", "mask"],
)
def test_a_view_is_a_dataset_of_the_chosen_episodes(dataset, index):
    view, chosen = dataset[index], np.arange(11)[index].tolist()
    assert type(view) is type(dataset)
    assert numbers(view) == numbers(pickle.loads(pickle.dumps(view))) == chosen
    assert numbers(view[1:]) == chosen[1:]
    assert list(view.ids) == [dataset[number].id for number in chosen]
    assert view.total_steps == sum(LENGTHS[number] for number in chosen)
    if chosen:
        (batch,) = view.trajectories(20)
        assert_batch(batch, chosen)
    else:
        with pytest.raises(ContractError, match="empty"):
            list(view.trajectories(20))


@pytest.mark.parametrize("size", [1, 4, 11, 50])
def test_trajectories_are_the_episodes_in_order_and_zero_padded(dataset, size):
    loader = dataset.trajectories(size)
    batches, starts = list(loader), range(0, 11, size)
    assert len(loader) == len(starts)
    for batch, start in zip(batches, starts, strict=True):
        assert_batch(batch, range(11)[start : start + size])
    assert order(loader) == order(batches)


def test_time_first_swaps_the_two_leading_axes(dataset):
    pairs = zip(dataset.trajectories(4), dataset.trajectories(4, batch_first=False), strict=True)
    for batch_first, time_first in pairs:
        assert_same(time_first.pop("lengths"), batch_first.pop("lengths"))
        for one, other in zip(leaves(time_first), leaves(batch_first), strict=True):
            np.testing.assert_array_equal(one, other.swapaxes(0, 1), strict=True)


@pytest.mark.parametrize("grouped", [False, True])
def test_shuffling_is_a_seeded_permutation(dataset, grouped):
    def epoch(seed):
        return list(dataset.trajectories(3, shuffle=True, seed=seed, group_by_length=grouped))

    batches = epoch(1)
    assert sorted(np.concatenate(order(batches))) == list(range(11))
    assert order(batches) == order(epoch(1)) != order(epoch(2))
    for batch, chosen in zip(batches, order(batches), strict=True):
        assert_batch(batch, chosen)


def test_grouping_by_length_cuts_padding(dataset):
    def cells(**options):
        return sum(batch["mask"].size for batch in dataset.trajectories(3, **options))

    assert sum(LENGTHS) <= cells(group_by_length=True) < 0.8 * cells()


def test_the_last_short_batch_can_be_dropped(dataset):
    loader = dataset.trajectories(4, drop_last=True)
    assert len(loader) == 2
    assert order(loader) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("length", "widths"), [(12, [12] * 6), (20, [20] * 6), ([16, 4, 9], [4, 9, 9, 9, 16, 4])]
)
def test_padding_to_a_fixed_length_or_to_the_smallest_bucket_that_fits(dataset, length, widths):
    pairs = zip(dataset.trajectories(2, length=length), dataset.trajectories(2), strict=True)
    for (wide, tight), width in zip(pairs, widths, strict=True):
        assert_same(wide.pop("lengths"), tight.pop("lengths"))
        for got, want in zip(leaves(wide), leaves(tight), strict=True):
            assert got.shape[1] == width
            np.testing.assert_array_equal(got[:, : want.shape[1]], want, strict=True)
            assert not got[:, want.shape[1] :].any()


def test_the_last_batch_can_be_filled_with_empty_rows(dataset):
    *_, last = dataset.trajectories(4, pad_last=True)
    assert_batch(row(last, slice(3)), [8, 9, 10])
    assert not any(leaf.any() for leaf in leaves(row(last, 3)))
    *_, last = dataset.trajectories(4, pad_last=True, fields=["episodes"])
    assert last["episodes"].tolist() == [8, 9, 10, -1]


def test_a_pass_is_indexed_resumed_and_pickled(dataset):
    loader = dataset.trajectories(3, shuffle=True, seed=1)
    batches = list(loader)
    assert_same([loader[number] for number in range(4)], batches)
    assert_same(list(pickle.loads(pickle.dumps(loader))), batches)
    assert_same(list(dataset.trajectories(3, shuffle=True, seed=1, start=2)), batches[2:])
    with pytest.raises(IndexError):
        loader[4]


@pytest.mark.parametrize(("drop_last", "count"), [(False, 2), (True, 1)])
def test_ranks_get_equally_many_batches(dataset, drop_last, count):
    options = {"shuffle": True, "drop_last": drop_last}
    single = order(dataset.trajectories(2, **options))
    ranks = [dataset.trajectories(2, rank=rank, world_size=4, **options) for rank in range(4)]
    assert {len(rank) for rank in ranks} == {len(order(rank)) for rank in ranks} == {count}
    dealt = [batch for turn in zip(*map(order, ranks), strict=True) for batch in turn]
    assert dealt[: len(single)] == single[: len(dealt)]
    assert all(batch in single for batch in dealt)


def test_returns_and_next_actions_stop_at_the_end_of_each_episode(dataset):
    (batch,) = dataset[[3, 0]].trajectories(2, fields=["returns_to_go", "next_actions"])
    assert batch["returns_to_go"].tolist() == [[604, 302.5, 0, 0], [12, 10.5, 8, 4.5]]
    assert batch["next_actions"].tolist() == [[302, 0, 0, 0], [2, 3, 4, 0]]
    assert_same(batch["present"], {"next_actions": batch["next_actions"] > 0})


def test_other_fields_line_up_with_the_steps(dataset):
    fields = ["extras/log_prob", "infos/t", "next_infos/t", "infos/odd", "timesteps", "episodes"]
    (batch,) = dataset[[3, 0]].trajectories(2, fields=fields)
    assert "observations" not in batch
    assert_same(batch["extras"]["log_prob"], padded([-source(n)["rewards"] for n in (3, 0)]))
    assert batch["infos"]["t"].tolist() == [[0, 1, 0, 0], [0, 1, 2, 3]]
    assert batch["timesteps"].tolist() == [[0, 1, 0, 0], [0, 1, 2, 3]]
    assert batch["next_infos"]["t"].tolist() == [[1, 2, 0, 0], [1, 2, 3, 4]]
    odd = np.array([[0, 1, 0, 0], [0, 1, 0, 1]])
    assert_same(batch["infos"]["odd"], odd)
    assert_same(batch["present"]["infos"], {"odd": odd.astype(bool)}, dtypes=True)
    assert batch["episodes"].reshape(2, -1)[:, 0].tolist() == [0, 1]


def test_dtype_casts_floating_leaves_only(dataset):
    (batch,) = dataset[:2].trajectories(2, dtype=np.float16)
    (exact,) = dataset[:2].trajectories(2)
    for got, want in zip(leaves(batch), leaves(exact), strict=True):
        want = want.astype(np.float16) if want.dtype.kind == "f" else want
        np.testing.assert_array_equal(got, want, strict=True)


def test_writing_into_a_batch_changes_nothing_else(dataset):
    (batch,) = dataset[:1].trajectories(1)
    for leaf in leaves(batch):
        leaf[...] = 0
    (again,) = dataset[:1].trajectories(1)
    assert_batch(again, [0])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2, "fields": ["rewardz"]}, "rewardz"),
        ({"batch_size": 2, "fields": ["infos/absent"]}, "absent"),
        ({"batch_size": 2, "length": 0}, "length"),
        ({"batch_size": 2, "length": []}, "length"),
        ({"batch_size": 2, "length": 11}, "12"),
        ({"batch_size": 2, "length": [4, 8]}, "12"),
        ({"batch_size": 2, "rank": 3, "world_size": 2}, "rank"),
    ],
)
def test_bad_arguments_are_named(dataset, options, named):
    with pytest.raises(ContractError, match=named):
        list(dataset.trajectories(**options))


def test_text_and_ragged_leaves_are_batched(path):
    space = spaces.Dict(word=spaces.Text(5), items=spaces.Sequence(spaces.Discrete(9)))
    _, short = record_single(Sampled(space, length=1), path)
    dataset, long = record_single(Sampled(space, length=3, seed=5), path)
    (batch,) = dataset.trajectories(2)
    for index, played in enumerate(short + long):
        for t in range(len(played.actions)):
            assert_same(row(batch["observations"], (index, t)), played.observations[t])
            assert_same(row(batch["next_observations"], (index, t)), played.observations[t + 1])


def test_make_env_rebuilds_the_recorded_env(path):
    with recorder.record(gym.make("Pendulum-v1", g=3.0, max_episode_steps=4), path) as env:
        env.reset(seed=0)
        env.step(np.float32([1]))
    rebuilt = recorder.load(path).make_env()
    assert (rebuilt.unwrapped.g, rebuilt.spec.max_episode_steps) == (3.0, 4)


def test_make_env_needs_an_env_spec(path):
    dataset, _ = record_single(Count(), path)
    with pytest.raises(recorder.RecorderError):
        dataset.make_env()


def test_a_dataset_is_a_snapshot(path):
    dataset, _ = record_stamps(path, 2)
    record_stamps(path, 3)
    assert len(dataset) == len(pickle.loads(pickle.dumps(dataset))) == 2
