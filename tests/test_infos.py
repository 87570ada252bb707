"""Infos may gain keys, lose them and change type or shape at any step."""

import threading
import time
import tracemalloc
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from envs import Count, Scripted
from gymnasium import spaces
from helpers import assert_episodes, assert_same, record_single
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import recorder


def record_infos(path, rows, **options):
    env = Scripted(spaces.Discrete(99), list(range(len(rows))), infos=rows)
    return record_single(env, path, **options)


def stored(path, values):
    dataset, _ = record_infos(path, [{"x": value} for value in values])
    return dataset[0].infos["x"]


values = st.one_of(
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.floats(width=32).map(np.float32),
    st.text(max_size=4),
    st.none(),
    arrays.arrays(
        st.sampled_from([np.int8, np.float32, np.float64, np.bool_]),
        arrays.array_shapes(max_dims=2, max_side=2),
    ),
)
flat = st.dictionaries(st.sampled_from(["a", "_a", "b", "n/a"]), values, min_size=1, max_size=3)
nested = st.builds(lambda outer, inner: outer | {"n": inner}, flat, flat)
episode_infos = st.lists(st.just({}) | flat | nested, min_size=2, max_size=4)


@settings(max_examples=50)
@given(st.lists(episode_infos, min_size=1, max_size=2))
def test_generated_infos_round_trip(recordings):
    with TemporaryDirectory() as folder:
        played = []
        for infos in recordings:
            dataset, more = record_infos(Path(folder) / "dataset", infos)
            played += more
        assert_episodes(dataset, played)


def test_only_a_key_that_goes_missing_is_masked(path):
    dataset, _ = record_infos(path, [{"always": 0}, {"always": 1, "once": np.ones(2)}])
    infos = dataset[0].infos
    assert not np.ma.isMaskedArray(infos["always"])
    assert infos["once"].tolist() == [[None, None], [1, 1]]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], np.int64),
        ([True, np.False_], np.bool_),
        ([np.float32(0.1), np.float32(1)], np.float32),
        ([1, 1 / 3], np.float64),
        ([np.float32(0.1), 0.1], np.float64),
        ([np.uint32([1, 2]), np.uint32([3, 2**32 - 1])], np.uint32),
        ([2**53 + 1, 0.5], None),
        ([1, 2**80], None),
        ([np.uint64(2**64 - 1), -1], None),
        (["left", "", "雪"], object),
        ([1, "one", None], object),
        ([np.zeros(2), np.ones(3), np.ones((2, 2))], object),
        ([[1, [2, 3]], [{"k": "v"}]], object),
    ],
)
def test_a_column_holds_every_value_exactly(path, values, dtype):
    column = stored(path, values)
    assert_same(list(column), values)
    assert dtype is None or column.dtype == dtype


def test_a_key_may_turn_from_a_value_into_a_dict(path):
    assert_episodes(*record_infos(path, [{"x": 1}, {"x": {"y": 2}}, {"x": 3}]))


def test_keys_need_not_be_plain_names(path):
    info = {3: 1, "3": 2, "a/b": 3, "a": {"b": 4}, "": 5}
    assert_episodes(*record_infos(path, [info, info]))


class Live:
    """Holds a lock, so it can be neither pickled nor deep-copied."""

    def __init__(self):
        self.lock, self.state = threading.Lock(), 0

    def __repr__(self):
        return f"Live({self.state})"


def test_a_live_object_is_kept_as_its_repr_at_that_step(path):
    live = Live()
    with recorder.record(Count(2, info=lambda t: {"sim": live}), path) as env:
        env.reset()
        for live.state in (1, 2):
            env.step(np.zeros(1, np.float32))
    assert recorder.load(path)[0].infos["sim"].tolist() == ["Live(0)", "Live(1)", "Live(2)"]


def test_a_reused_info_dict_is_copied_at_each_step(path):
    shared = {"array": np.zeros(2), "names": [], "deep": {}}

    def info(t):
        shared["array"][:] = shared["deep"]["t"] = t
        shared["names"].append(str(t))
        return shared

    assert_episodes(*record_single(Count(3, info=info), path))


def test_a_key_keeps_one_dtype_across_recordings(path):
    stored(path, [1, 2])
    dataset, _ = record_infos(path, [{"x": 0.5}, {"x": 1.5}])
    assert_same([ep.infos["x"] for ep in dataset], np.float64([[1, 2], [0.5, 1.5]]), dtypes=True)


def test_infos_can_be_left_out(path):
    dataset, played = record_infos(path, [{"x": 1}, {"x": 2}], infos=False)
    assert dataset[0].infos == {}
    assert_episodes(dataset, played, infos=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [[0, np.inf], [[1.0, -np.inf], [1.0, 2.0]], [[np.float16(1)], [np.float16(2)]]],
)
def test_infinities_and_half_floats_stay_numbers(path, values):
    column = stored(path, values)
    assert (column.dtype.kind, column.tolist()) == ("f", values)


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (deque([1, 2]), [1, 2]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.ma.masked, None),
        (np.datetime64("2020-02-03"), np.datetime64("2020-02-03")),
    ],
)
def test_less_usual_containers_keep_their_values(path, value, kept):
    first = stored(path, [value, value])[0]
    assert np.array_equal(first, kept)


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 has no such dtype")
def test_an_array_of_variable_width_strings_keeps_its_text(path):
    words = ["a" * 30, "b"]
    assert stored(path, [np.array(words, "T")] * 2).tolist() == [words, words]


def test_an_object_whose_repr_fails_costs_no_step(path):
    class HalfBuilt:
        def __repr__(self):
            return self.missing

    assert "HalfBuilt object" in stored(path, [0, HalfBuilt()])[1]


@pytest.mark.parametrize("pause", [0, 0.003], ids=["compressible", "slow"])
def test_large_infos_do_not_pile_up_in_memory(path, monkeypatch, pause):
    monkeypatch.setattr("recorder.store.recording._SPILL_SECONDS", 0.001)
    # Slow steps are written by the timer, and blank frames shrink to nothing in the journal.
    frame = np.zeros(50_000 if pause else 500_000, np.float32 if pause else np.uint8)
    value = {str(part): rows for part, rows in enumerate(np.split(frame, 5))}
    with recorder.record(Count(-1, info=lambda t: value), path) as env:
        env.reset()
        tracemalloc.start()
        try:
            for _ in range(200):
                env.step([0.0])
                time.sleep(pause)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 30 * frame.nbytes
