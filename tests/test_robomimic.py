"""Files of demos, as robomimic and Isaac Lab write them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from foreign import assert_equal_datasets, assert_refused, imported, save
from helpers import assert_same

import recorder

ENV_ARGS = {"env_name": "Lift", "type": 1, "env_kwargs": {"robots": ["Panda"]}}
SAMPLES = Path(__file__).parents[1] / "sample_data"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "demos.hdf5"


def path_of(number, length=3):
    return 100.0 * number + np.arange(length + 1)[:, None]


def robomimic_demo(number):
    path = path_of(number)
    frames = np.broadcast_to(path[..., None, None] % 251, (4, 48, 48, 3)).astype(np.uint8)
    return {
        "actions": -path[:-1],
        "rewards": path[1:, 0],
        "dones": np.array([0, 1, 1]) * (number != 2),
        "states": path[:-1] * 2,
        "obs/eef": path[:-1],
        "obs/image": frames[:-1],
        "next_obs/eef": path[1:],
        "next_obs/image": frames[1:],
    }


def isaac_demo(number, length=3):
    path = path_of(number, length).astype(np.float32)
    return {
        "actions": -path[:-1],
        "obs/joints": path[:-1],
        "initial_state/articulation/robot/pose": path[:1],
        "states/articulation/robot/pose": path[1:],
    }


def save_demos(file, demos, attributes=(), **others):
    arrays = {
        f"data/demo_{number}/{name}": rows
        for number, demo in demos.items()
        for name, rows in demo.items()
        if rows is not None
    }
    described = {f"data/demo_{number}": own for number, own in dict(attributes).items()}
    described["data"] = {"env_args": json.dumps(ENV_ARGS)}
    return save(file, arrays | others, described, compression="gzip")


@pytest.fixture
def lift(file):
    masks = {"mask/train": np.array([b"demo_10", b"demo_1"]), "mask/valid": np.array([b"demo_2"])}
    attributes = {n: {"num_samples": 3, "model_file": f"<mujoco n='{n}'/>"} for n in (1, 2, 10)}
    return save_demos(file, {n: robomimic_demo(n) for n in attributes}, attributes, **masks)


def test_demos_come_in_numeric_order_with_all_their_arrays(lift):
    dataset, _ = imported(lift)
    assert dataset.ends.tolist() == ["terminated", "truncated", "terminated"]
    assert (dataset.env_id, dataset.metadata["env_args"]) == ("Lift", ENV_ARGS)
    for episode, number in zip(dataset, (1, 2, 10), strict=True):
        demo = robomimic_demo(number)
        assert episode.has_final_observation
        assert_same(episode.observations["eef"], path_of(number))
        assert_same(episode.observations["image"][1:], demo["next_obs/image"], dtypes=True)
        assert_same([episode.actions, episode.rewards], [demo["actions"], demo["rewards"]])
        assert_same(episode.extras, {"states": demo["states"], "dones": demo["dones"]})
        assert episode.options["model_file"] == f"<mujoco n='{number}'/>"


def test_a_mask_selects_its_episodes_in_any_view(lift):
    dataset = imported(lift)[0][::-1]
    train = dataset[np.isin(dataset.ids, dataset.metadata["splits"]["train"])]
    assert [episode.options["demo"] for episode in train] == ["demo_10", "demo_1"]
    assert [episode.options["mask"] for episode in dataset] == [["train"], ["valid"], ["train"]]


def test_an_imported_file_is_exported_as_it_was(lift, tmp_path):
    view = imported(lift)[0][1:]
    recorder.export_dataset(view, tmp_path / "out.hdf5", "robomimic")
    with h5py.File(tmp_path / "out.hdf5") as got:
        assert json.loads(got["data"].attrs["env_args"]) == ENV_ARGS
        assert (list(got["mask/valid"]), list(got["mask/train"])) == ([b"demo_0"], [b"demo_1"])
        assert got["data/demo_1"].attrs["model_file"] == "<mujoco n='10'/>"
        for name, rows in robomimic_demo(10).items():
            assert_same(got["data/demo_1"][name][:], rows, name, dtypes=True)
    back, _ = imported(tmp_path / "out.hdf5")
    assert_equal_datasets(back, view)
    assert back.metadata["splits"] == {"valid": back.ids[:1], "train": back.ids[1:]}


def test_what_was_added_to_an_export_is_kept(file, tmp_path):
    recorder.export_dataset(recorder.load(SAMPLES / "cartpole")[:2], file, "robomimic")
    with h5py.File(file, "r+") as edited:
        edited["mask/valid"], edited["data/demo_1"].attrs["success"] = [b"demo_1"], True
    dataset, _ = imported(file)
    assert dataset[1].options == {"success": True}
    recorder.export_dataset(dataset[::-1], tmp_path / "out.hdf5", "robomimic")
    with h5py.File(tmp_path / "out.hdf5") as got:
        assert list(got["mask/valid"]) == [b"demo_0"]


def test_isaac_lab(file, tmp_path):
    attributes = {0: {"success": True, "seed": 7}, 4: {"success": False}, 5: {"num_samples": 0}}
    dataset, notes = imported(save_demos(file, {0: isaac_demo(0), 4: isaac_demo(4, 1)}, attributes))
    assert dataset.lengths.tolist() == [3, 1]
    assert not dataset.has_final_observation.any()
    assert dataset.returns.tolist() == [0, 0]
    assert [(e.seed, e.options["success"]) for e in dataset] == [(7, True), (None, False)]
    assert dataset[1].options["initial_state"]["articulation"]["robot"]["pose"].tolist() == [[400]]
    assert dataset[1].extras["states"]["articulation"]["robot"]["pose"].tolist() == [[401]]
    for told in "no `rewards`", "no `dones`", "no `next_obs`", "1 demo with no step: demo_5":
        assert told in notes
    recorder.export_dataset(dataset, tmp_path / "out.hdf5", "robomimic")
    with h5py.File(tmp_path / "out.hdf5") as got:
        demo = got["data/demo_0"]
        assert "next_obs" not in demo
        assert (demo.attrs["success"], demo.attrs["seed"]) == (True, 7)
        for name, rows in isaac_demo(0).items():
            assert_same(demo[name][:], rows, name)
    assert_equal_datasets(imported(tmp_path / "out.hdf5")[0], dataset)


def test_states_stand_in_for_missing_observations(file):
    raw = {name: robomimic_demo(1)[name] for name in ("actions", "states")}
    episode = imported(save_demos(file, {1: raw}))[0][0]
    assert episode.observations["states"][:-1, 0].tolist() == [200, 202, 204]
    assert not episode.has_final_observation
    episode = imported(save_demos(file, {1: isaac_demo(1) | {"obs/joints": None}}))[0][0]
    assert_same(episode.observations["articulation"]["robot"]["pose"], path_of(1))
    assert episode.has_final_observation


def test_a_next_obs_of_its_own_is_kept(file):
    noisy = path_of(1)[1:] + 0.5
    dataset, notes = imported(save_demos(file, {1: robomimic_demo(1) | {"next_obs/eef": noisy}}))
    assert_same(dataset[0].extras["next_obs"], {"eef": noisy})
    assert "`next_obs/eef` differs" in notes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"obs/eef": np.zeros((2, 1))}, "in demo_2, obs/eef has 2 rows, but there are 3"),
        ({"obs/eef": None, "next_obs/eef": None}, "in demo_2, observations/eef is missing"),
        ({"next_obs/eef": None}, "in demo_2, .* in next_obs it is missing"),
        ({"actions": np.zeros((3, 2))}, "in demo_2, actions must have shape"),
        ({"actions": None}, "demo_2 has no actions"),
    ],
)
def test_an_inconsistent_demo_is_named(file, changes, cause):
    assert_refused(save_demos(file, {1: robomimic_demo(1), 2: robomimic_demo(2) | changes}), cause)


def test_a_demo_that_lost_rows_is_refused(file):
    assert_refused(save_demos(file, {1: isaac_demo(1)}, {1: {"num_samples": 9}}), "only 3 actions")


def test_an_export_has_the_documented_layout(file):
    dataset = recorder.load(SAMPLES / "cartpole")[:11]
    recorder.export_dataset(dataset, file, "robomimic")
    with h5py.File(file) as got:
        assert set(got["data"]) == {f"demo_{number}" for number in range(11)}
        assert got["data"].attrs["total"] == dataset.total_steps
        arguments = json.loads(got["data"].attrs["env_args"])
        assert (arguments["env_name"], arguments["type"]) == ("CartPole-v1", 2)
        for number, episode in enumerate(dataset):
            demo = got[f"data/demo_{number}"]
            assert demo.attrs["num_samples"] == len(episode)
            assert_same(demo["obs/flat"][:], episode.observations[:-1])
            assert_same(demo["next_obs/flat"][:], episode.observations[1:])
            assert_same(demo["actions"][:], episode.actions)
            assert_same(demo["rewards"][:], episode.rewards)
            assert_same(demo["dones"][:], episode.terminations)
