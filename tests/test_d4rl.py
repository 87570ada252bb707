"""Flat files, as D4RL, d3rlpy, OGBench and people's own scripts write them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from foreign import assert_refused, flat, imported, save
from gymnasium import spaces
from helpers import assert_same, write
from test_round_trips import endings, small_slices, unknown_final  # noqa: F401

import recorder

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public datasets are absent")
SEEN = [[0, 1, 2], [100, 101, 102, 103], [200, 201, 202]]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "flat.hdf5"


def seen(dataset):
    """Each episode's known observations."""
    return [e.observations[: len(e) + e.has_final_observation, 0].tolist() for e in dataset]


def column(dataset, get):
    return np.concatenate([get(episode)[: len(episode)] for episode in dataset])


def swapped(array):
    return np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))


FORMS = {
    "plain": lambda arrays: arrays,
    "columns": lambda arrays: {n: a.reshape(len(a), -1) for n, a in arrays.items()},
    "float flags": lambda arrays: {n: a.astype(np.float32) for n, a in arrays.items()},
    "big-endian, column-major": lambda arrays: {n: swapped(a) for n, a in arrays.items()},
    "gymnasium's names": lambda arrays: {
        {"terminals": "terminations", "timeouts": "truncations"}.get(n, n): a
        for n, a in arrays.items()
    },
    "dones": lambda arrays: flat(terminals=None, dones=arrays["terminals"] | arrays["timeouts"]),
    "dones for timeouts": lambda a: flat(timeouts=None, dones=a["terminals"] | a["timeouts"]),
    "no timeouts": lambda _: flat(timeouts=None),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("container", ["gzip", "npz"])
def test_the_forms_of_one_file_read_alike(file, form, container):
    arrays = FORMS[form](flat())
    if container == "gzip":
        save(file, arrays, compression="gzip")
    else:
        with open(file, "wb") as output:  # under a name that says something else
            np.savez_compressed(output, **arrays)
    dataset, _ = imported(file)
    assert seen(dataset) == SEEN
    assert dataset.ends.tolist() == ["terminated", "truncated", "terminated"]
    assert_same(column(dataset, lambda e: e.rewards), flat()["rewards"])
    assert_same(column(dataset, lambda e: e.actions), flat()["actions"], dtypes=True)


def test_any_episodes_come_through_small_lots(file, small_slices):  # noqa: F811
    lengths = np.random.default_rng(0).integers(1, 12, 14)
    whole = [list(range(100 * e, 100 * e + length + 1)) for e, length in enumerate(lengths)]
    for missing in [], ["timeouts"], ["timeouts", "terminals"]:
        arrays = flat(lengths, **dict.fromkeys(missing))
        dataset, _ = imported(save(file, arrays | {"infos/a": arrays["rewards"]}))
        assert seen(dataset) == whole
        assert_same(column(dataset, lambda e: e.infos["a"].data), arrays["rewards"])


def test_no_successor_is_invented(file):
    dataset, notes = imported(save(file, flat(next_observations=None)))
    assert seen(dataset) == [rows[:-1] for rows in SEEN]
    assert dataset.arrays()["observations"][:, 0].tolist() == [0, 1, 100, 101, 200, 201]
    assert "final observations are unknown" in notes


@pytest.mark.parametrize("timeouts", [True, False])
def test_successors_made_by_shifting_rows_are_not_final_observations(file, timeouts):
    arrays = flat(next_observations=np.roll(flat()["observations"], -1, axis=0))
    if not timeouts:
        arrays["terminals"] |= arrays.pop("timeouts")
    dataset, notes = imported(save(file, arrays))
    assert seen(dataset) == [rows[:-1] for rows in SEEN]
    assert "next episode's first" in notes


def test_an_env_that_runs_on_through_its_ends_keeps_its_successors(file):
    path = np.arange(8, dtype=np.float32)[:, None]
    dataset, _ = imported(save(file, flat(observations=path[:-1], next_observations=path[1:])))
    assert seen(dataset) == [[0, 1, 2], [2, 3, 4, 5], [5, 6, 7]]


def test_an_unflagged_jump_and_tail_are_interruptions(file):
    dataset, notes = imported(save(file, flat(terminals=np.zeros(7, bool))))
    assert seen(dataset) == SEEN
    assert dataset.ends.tolist() == ["interrupted", "truncated", "interrupted"]
    assert "No flag ends 1 episode" in notes
    assert "the last episode, of 2 steps" in notes


def test_nan_and_rounding_end_no_episode(file):
    arrays = flat()
    for name in "observations", "next_observations":
        arrays[name] = arrays[name] + np.array([0.1, np.nan])
    arrays["observations"] = arrays["observations"].astype(np.float32)
    assert imported(save(file, arrays))[0].lengths.tolist() == [2, 3, 2]


def test_a_time_limit_counts_from_the_last_end(file):
    save(file, flat((2, 3, 4, 1), timeouts=None, next_observations=None))
    assert "--max-episode-steps" in imported(file)[1]
    dataset, _ = imported(file, max_episode_steps=3)
    assert dataset.lengths.tolist() == [2, 3, 3, 1, 1]
    ends = ["terminated", "truncated", "truncated", "terminated", "interrupted"]
    assert dataset.ends.tolist() == ends


def test_everything_else_in_the_file_is_kept(file):
    numbers = np.arange(7)
    record = np.array([(n, n / 2) for n in numbers], [("id", "i4"), ("time", "f8")])
    more = {"infos/qpos": numbers * 2.0, "costs": numbers, "log": record, "mean": np.ones(2)}
    more |= {"task": [f"é{n}".encode() for n in numbers], "metadata/algorithm": "SAC"}
    more |= {"metadata/policy/fc0/bias": numbers}
    dataset, notes = imported(save(file, flat() | more, {"/": {"env": "Hopper"}}))
    assert dataset[1].infos["qpos"].tolist() == [4, 6, 8, None]
    extras = {"costs": [2, 3, 4], "log": {"id": [2, 3, 4], "time": [1, 1.5, 2]}}
    assert_same(dataset[1].extras, extras | {"task": ["é2", "é3", "é4"]})
    metadata = {"env": "Hopper", "algorithm": "SAC", "mean": [1, 1]}
    assert_same(dataset.metadata, metadata | {"policy": {"fc0": {"bias": numbers}}})
    assert "mean" in notes


def test_ogbench_terminals_are_no_terminations(tmp_path):
    arrays = flat((3, 3), rewards=None, next_observations=None)
    arrays["terminals"] |= arrays.pop("timeouts")
    np.savez(tmp_path / "maze.npz", **arrays)
    dataset, notes = imported(tmp_path / "maze.npz")
    assert dataset.arrays()["next_observations"][:, 0].tolist() == [1, 2, 101, 102]
    assert "every reward is 0" in notes


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_in_an_npz_is_never_loaded(tmp_path):
    traps = np.array([Trap(tmp_path / "ran")] * 7)
    np.savez(tmp_path / "a.npz", **flat(infos=traps))
    assert "`infos` is left out" in imported(tmp_path / "a.npz")[1]
    np.savez(tmp_path / "b.npz", **flat(observations=traps))
    assert_refused(tmp_path / "b.npz", "observations holds pickled")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": None}, "no array `actions`"),
        ({"observations": np.zeros((8, 2))}, "observations has 8 rows, but there are 7"),
        ({"infos/qpos": np.zeros(6)}, "infos/qpos has 6 rows"),
        ({"next_observations": np.zeros((7, 3))}, r"in next_observations it is \(3,\)"),
        ({"terminals": np.full(7, 0.5)}, "terminals must hold 0 or 1, but row 0 is 0.5"),
        ({"timeouts": np.zeros((7, 2))}, "one flag a row"),
        ({"rewards": np.zeros((7, 2))}, "rewards must be one real number"),
        (dict.fromkeys(["terminals", "timeouts", "next_observations"]), "--max-episode-steps"),
        ({name: rows[:0] for name, rows in flat().items()}, "holds no steps"),
    ],
)
def test_an_inconsistent_file_is_refused(file, changes, cause):
    assert_refused(save(file, flat(**changes)), cause)


@pytest.mark.parametrize("is_tuple", [False, True])
def test_what_d3rlpy_dumps(file, is_tuple):
    d3rlpy = pytest.importorskip("d3rlpy")
    arrays = flat(next_observations=None, actions=np.arange(7) % 3)
    want = arrays["observations"]
    if is_tuple:
        arrays["observations"] = [want, want * 2]
    with open(file, "w+b") as output:
        d3rlpy.dataset.MDPDataset(**arrays).dump(output)
    dataset, _ = imported(file)
    assert dataset.ends.tolist() == ["terminated", "truncated", "terminated"]
    assert dataset.action_space == spaces.Discrete(3)
    assert dataset[1].actions.tolist() == [2, 0, 1]
    got = column(dataset, lambda e: e.observations[1] / 2 if is_tuple else e.observations)
    assert_same(got, want)


def test_an_export_has_the_documented_arrays(file, path):
    dataset = write(path, [*endings(), unknown_final(50)])
    recorder.export_dataset(dataset[:4], file, "d4rl")
    starts = np.repeat([0, 10, 20, 30], 3) + np.tile([0, 1, 2], 4)
    with h5py.File(file) as got:
        assert_same(got["observations"][:], starts[:, None])
        assert_same(got["next_observations"][:], starts[:, None] + 1)
        assert_same(got["actions"][:], starts)
        assert_same(got["rewards"][:], starts + 0.5)
        assert np.flatnonzero(got["terminals"]).tolist() == [2, 8]
        assert np.flatnonzero(got["timeouts"]).tolist() == [5, 8, 11]
    outcome = recorder.export_dataset(dataset, file.with_suffix(".npz"), "d4rl")
    with np.load(file.with_suffix(".npz")) as got:
        assert "next_observations" not in got
        assert got["observations"][-3:, 0].tolist() == [32, 50, 51]
    assert "1 episode is unknown" in " ".join(outcome.notes)


def test_an_export_that_was_edited_is_read_as_it_is_now(file, path):
    recorder.export_dataset(write(path, endings()), file, "d4rl")
    with h5py.File(file, "r+") as edited:
        edited["costs"], edited["terminals"][0] = np.arange(12), True
    dataset, _ = imported(file)
    assert dataset.lengths.tolist() == [1, 2, 3, 3, 3]
    assert dataset[1].extras["costs"].tolist() == [1, 2]
    with h5py.File(file, "r+") as edited:
        del edited["recorder/interrupted"]
    assert_refused(file, "recorder/interrupted is missing")


@needs_data
def test_the_public_maze(path):
    recorder.import_dataset(DATA / "maze2d-umaze-v1.hdf5", path)
    dataset = recorder.load(path)
    assert (len(dataset), dataset.total_steps, dataset.ends[-1]) == (137, 10_000, "interrupted")
    assert not dataset.has_final_observation.any()
    recorder.export_dataset(dataset, path.with_suffix(".h5"), "d4rl")
    with h5py.File(DATA / "maze2d-umaze-v1.hdf5") as want, h5py.File(f"{path}.h5") as got:
        assert_same(column(dataset, lambda e: e.observations), want["observations"][:])
        for name in "observations", "actions", "rewards", "terminals", "infos/qpos":
            assert_same(got[name][:], want[name][:], name, dtypes=True)


@needs_data
def test_the_public_cartpole(path):
    recorder.import_dataset(DATA / "cartpole_v1.1.0.h5", path)
    dataset = recorder.load(path)
    assert (len(dataset), dataset.total_steps) == (1_582, 99_866)
    assert (dataset.ends == "terminated").sum() == 1_448
    with h5py.File(DATA / "cartpole_v1.1.0.h5") as want:
        assert_same(column(dataset, lambda e: e.actions), want["actions"][:])
        assert_same(column(dataset, lambda e: e.extras["terminals"]), want["terminals"][:])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("truncateds", [0, 0, 0, 0, 1, 0, 0]),
        ("done", [0, 1, 0, 0, 1, 0, 1]),
        ("infos/TimeLimit.truncated", [0, 0, 0, 0, 1, 0, 0]),
        ("episode_starts", [1, 0, 1, 0, 0, 1, 0]),
        ("episode_id", [[7], [7], [3], [3], [3], [7], [7]]),
    ],
)
def test_ends_that_another_array_shows_are_not_joined(tmp_path, name, values):
    arrays = flat(timeouts=None, next_observations=None, **{name: values})
    dataset, _ = imported(save(tmp_path / "flat.hdf5", arrays))
    assert dataset.lengths.tolist() == [2, 3, 2]
    assert dataset.ends.tolist() == ["terminated", "truncated", "terminated"]


def test_obs_is_short_for_observations(tmp_path):
    arrays = {name.replace("observations", "obs"): rows for name, rows in flat().items()}
    dataset, _ = imported(save(tmp_path / "flat.hdf5", arrays))
    assert dataset[1].observations[:, 0].tolist() == [100, 101, 102, 103]
