"""Streamed statistics, held against NumPy in float64."""

import tracemalloc

import numpy as np
import pytest
from helpers import counting, write

from recorder import ContractError, Episode


def assert_stats(got, parts):
    rows = np.concatenate(parts).astype(np.float64)
    assert got["count"] == len(rows)
    for name in ("mean", "std", "min", "max"):
        assert (got[name].dtype, got[name].shape) == (np.float64, rows.shape[1:])
        np.testing.assert_allclose(got[name], getattr(np, name)(rows, axis=0), rtol=1e-8)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("recorder.replay.stats._CHUNK_ELEMENTS", 40)


def nested(random, length):
    observations = {
        "frame": random.integers(200, 256, (length + 1, 48, 48, 3), np.uint8),
        "arm": (1e6 + random.normal(size=(length + 1, 2)), random.random(length + 1) < 0.5),
        "mission": ["go"] * (length + 1),
    }
    return Episode(**counting(length, length, observations=observations))


@pytest.mark.parametrize("chosen", [[0, 1, 2, 3], [3, 1], [2, 2, 0]])
def test_views_of_several_writers_equal_numpy(path, small_chunks, chosen):
    random = np.random.default_rng(0)
    episodes = [nested(random, length) for length in (3, 1, 17, 8)]
    write(path, episodes[:2])
    stats = write(path, episodes[2:])[chosen].stats()
    episodes = [episodes[index] for index in chosen]
    assert list(stats) == ["observations", "actions", "rewards"]
    assert set(stats["observations"]) == {"frame", "arm"}
    assert_stats(stats["observations"]["frame"], [e.observations["frame"] for e in episodes])
    for at in (0, 1):
        assert_stats(
            stats["observations"]["arm"][at], [e.observations["arm"][at] for e in episodes]
        )
    assert_stats(stats["actions"], [e.actions for e in episodes])
    assert_stats(stats["rewards"], [e.rewards for e in episodes])


def test_an_unknown_final_observation_does_not_count(path):
    episodes = [Episode(**counting(2), has_final_observation=False), Episode(**counting(2, 10))]
    assert_stats(write(path, episodes).stats()["observations"], [[[0], [1], [10], [11], [12]]])


def test_sparse_leaves_count_where_they_are_present(path, small_chunks):
    infos = [{}] * 6 + [{"x": 4}, {}, {"x": 7}]
    with_infos = Episode(**counting(8), infos=infos, extras={"value": np.arange(8.0)})
    dataset = write(path, [Episode(**counting(3)), with_infos])
    stats = dataset.stats(fields=["infos/x", "extras"])
    assert_stats(stats["infos"]["x"], [[4, 7]])
    assert_stats(stats["extras"]["value"], [np.arange(8)])
    absent = dataset[:1].stats(fields="infos")["infos"]["x"]
    assert absent.pop("count") == 0
    assert np.isnan(list(absent.values())).all()


def test_memory_stays_below_the_size_of_one_long_episode(path):
    frames = np.zeros((3001, 100, 100), np.uint8)
    frames[-1] = 255
    dataset = write(path, [Episode(**counting(3000, observations=frames))])
    tracemalloc.start()
    try:
        stats = dataset.stats()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(stats["observations"]["mean"], 255 / 3001)
    assert peak < frames.nbytes / 2


def test_bad_arguments_are_named(path):
    dataset = write(path, [nested(np.random.default_rng(0), 2)])
    with pytest.raises(ContractError, match="view is empty"):
        dataset[:0].stats()
    for fields, message in [
        (["speed"], "speed.*observations/frame"),
        (["observations/mission"], "no array of real numbers"),
        ([], "fields is empty"),
    ]:
        with pytest.raises(ContractError, match=message):
            dataset.stats(fields=fields)
