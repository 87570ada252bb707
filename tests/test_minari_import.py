"""Importing what Minari wrote, held against what Minari reads."""

import io
import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from envs import Count, Sampled
from gymnasium import spaces
from helpers import assert_same
from minari_data import (
    NESTED,
    STORAGES,
    assert_as_minari_reads,
    buffer,
    collect,
    edit_metadata,
    from_buffers,
)
from PIL import Image

import recorder
from recorder.formats.minari.rows import jpeg_frames

DOOR = Path(__file__).parents[2] / "shared" / "data" / "minari-door-human"
every_storage = pytest.mark.parametrize("storage", STORAGES)


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def imported(source, path, **options):
    outcome = recorder.import_dataset(source, path, **options)
    return recorder.load(path), " ".join(outcome.notes)


def refusal(source, path, **options):
    with pytest.raises(recorder.DatasetError) as caught:
        recorder.import_dataset(source, path, **options)
    assert "\n" not in str(caught.value)
    assert not path.exists()
    return str(caught.value)


@every_storage
def test_a_collected_dataset_by_its_id(path, storage):
    env = gym.wrappers.ClipReward(gym.make("CartPole-v1", max_episode_steps=15), 0, 0.5)
    metadata = {"author": "A", "description": "d", "ref_min_score": 1.0, "ref_max_score": 9.0}
    theirs = collect(env, storage, 12, {"low": -0.01, "high": 0.02}, **metadata)
    dataset, notes = imported("test/collected-v0", path)
    assert_as_minari_reads(dataset, theirs)
    assert set(dataset.ends) == {"terminated", "truncated"}
    assert metadata.items() <= dataset.metadata.items()
    assert dataset.metadata["minari_id"] == "test/collected-v0"
    assert not notes
    env, episode = dataset.make_env(), dataset[5]
    assert env.spec.max_episode_steps == 15
    assert_same(env.reset(seed=episode.seed, options=episode.options)[0], episode.observations[0])
    assert env.step(0)[1] == 0.5


@every_storage
def test_nested_and_text_leaves(path, storage):
    theirs = collect(Sampled(NESTED), storage)
    assert_as_minari_reads(imported(theirs.storage.data_path, path)[0], theirs)


@every_storage
def test_infos_of_any_shape(path, storage):
    def info(t):
        return {"grid": np.full((2, 50), t, np.int16), "deep": {"ok": t > 1}, "word": "é" * t}

    dataset, _ = imported(collect(Count(3, info=info), storage).storage.data_path, path)
    infos = dataset[2].infos
    assert_same(infos["grid"], np.stack([info(t)["grid"] for t in range(4)]), dtypes=True)
    assert infos["deep"]["ok"].tolist() == [False, False, True, True]
    assert infos["word"].tolist() == ["", "é", "éé", "ééé"]


@every_storage
@pytest.mark.parametrize("jpeg", [True, False])
def test_frames_are_what_minari_decodes(path, storage, jpeg):
    cameras = {"rgb": (48, 32, 3), "grey": (32, 40), "small": (7, 7, 3)}
    space = spaces.Dict({key: spaces.Box(0, 255, s, np.uint8) for key, s in cameras.items()})
    theirs = collect(Sampled(space, spaces.Discrete(2)), storage, jpeg=jpeg)
    dataset, notes = imported(theirs.storage.data_path, path)
    assert_as_minari_reads(dataset, theirs)
    assert ("observations/rgb was stored as JPEG" in notes) == jpeg


def test_jpeg_frames_of_one_size_and_raw_frames_of_an_old_version(path, tmp_path):
    space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    env = gym.wrappers.TransformObservation(Count(2), lambda _: space.high // 2, space)
    theirs = collect(env)
    with h5py.File(theirs.storage.data_path / "main_data.hdf5") as file:
        assert file["episode_0/observations"].ndim == 2
    assert_as_minari_reads(imported(theirs.storage.data_path, path)[0], theirs)
    shutil.rmtree(theirs.storage.data_path.parent)
    folder = collect(env, jpeg=False).storage.data_path
    edit_metadata(folder, jpeg_encoding=None)
    assert (imported(folder, tmp_path / "raw")[0][0].observations == 127).all()


def test_megabytes_of_raw_frames(path):
    space = spaces.Box(0, 255, (210, 160, 3), np.uint8)
    theirs = collect(Sampled(space, spaces.Discrete(2), length=60), episodes=1, jpeg=False)
    with h5py.File(theirs.storage.data_path / "main_data.hdf5") as file:
        assert file["episode_0/observations"].chunks[-1] == 1
    assert_as_minari_reads(imported(theirs.storage.data_path, path)[0], theirs)


def test_leaves_that_are_read_in_slices(path, monkeypatch):
    monkeypatch.setattr("recorder.formats.minari.hdf5_storage._READ_AT_ONCE_BYTES", 20)
    monkeypatch.setattr("recorder.formats.minari.reader._LOT_EPISODES", 3)
    monkeypatch.setattr("recorder.formats.sink.SHARD_BYTES", 8)
    monkeypatch.setattr("recorder.store.shard_writer._COPY_BYTES", 12)
    folder = from_buffers([buffer(steps, 50 * steps) for steps in (7, 1, 9, 2, 4, 12, 3)])
    assert_as_minari_reads(imported(folder, path)[0], minari.MinariDataset(folder))


@pytest.mark.skipif(not DOOR.exists(), reason="needs the public door dataset")
def test_the_door_demonstrations(path):
    dataset, _ = imported(DOOR, path)
    assert_as_minari_reads(dataset, minari.MinariDataset(DOOR / "data"))
    assert (len(dataset), dataset.total_steps, set(dataset.ends)) == (25, 6729, {"truncated"})
    assert dataset.returns.sum() == pytest.approx(20070.3308, abs=1e-4)
    assert max(episode.seed for episode in dataset) > 2**63
    assert dataset.env_id == "AdroitHandDoor-v1"


def test_the_layout_of_version_0_4(path):
    folder = from_buffers([buffer(2), buffer(3, 10)])
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads((folder / "metadata.json").read_text()), author="A")
        file["episode_0"].attrs["seed"] = "None"
        file["episode_1"].attrs.update(seed=4, operator="left hand")
        file["episode_1/state/joints"] = np.arange(8).reshape(4, 2)
        file["episode_1/log_prob"] = [-1.0, -2.0, -3.0]
        file["episode_1/infos/cost"] = [5, 6, 7]
        del file["episode_1/rewards"]
        file["episode_1/rewards"] = [[1.0], [2.0], [3.0]]
        file.create_group("episode_2")
    (folder / "metadata.json").unlink()
    dataset, notes = imported(folder.parent, path)
    first, second = dataset
    assert (first.seed, second.seed, dataset.metadata["author"]) == (None, 4, "A")
    assert second.rewards.tolist() == [1, 2, 3]
    assert second.infos["state"]["joints"].tolist() == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert second.extras["log_prob"].tolist() == [-1, -2, -3]
    assert second.infos["cost"].tolist() == [None, 5, 6, 7]
    assert second.infos["episode_attributes"]["operator"].tolist() == ["left hand", *[None] * 3]
    for word in ("state", "log_prob", "infos/cost", "operator", "1 episode with no steps"):
        assert word in notes


@every_storage
def test_early_flags_split_and_no_flag_interrupts(path, storage):
    early = buffer(4, terminations=np.array([0, 1, 0, 0], bool), seed=3)
    dataset, notes = imported(from_buffers([early], storage), path)
    assert [e.observations[:, 0].tolist() for e in dataset] == [[0, 1, 2], [2, 3, 4]]
    assert [e.rewards.tolist() for e in dataset] == [[0.5, 1.5], [2.5, 3.5]]
    assert [(e.end, e.seed) for e in dataset] == [("terminated", 3), ("interrupted", None)]
    assert "split" in notes
    assert "interrupted" in notes


@every_storage
def test_a_missing_final_observation_must_be_declared(path, storage):
    short = buffer(3, observations=np.float32([[0], [1], [2]]))
    folder = from_buffers([buffer(2), short], storage)
    assert "--no-final-observations" in refusal(folder, path)
    dataset, _ = imported(folder, path, no_final_observations=True)
    assert dataset.has_final_observation.tolist() == [True, False]
    assert dataset[1].observations[:, 0].tolist() == [0, 1, 2, 2]
    assert dataset[1].rewards.tolist() == [0.5, 1.5, 2.5]


def test_spaces_are_inferred_and_no_env_is_built(path):
    folder = from_buffers([buffer(2)])
    spec = json.dumps({"id": "Absent-v0", "entry_point": "absent_package:Env"})
    edit_metadata(folder, observation_space=None, action_space=None, env_spec=spec)
    dataset, notes = imported(folder, path)
    assert dataset.observation_space == spaces.Box(-np.inf, np.inf, (1,))
    assert dataset[0].actions.tolist() == [0, 1]
    assert dataset.env_id == "Absent-v0"
    assert "inferred" in notes


@every_storage
def test_counts_that_disagree_with_the_episodes(path, storage):
    folder = from_buffers([buffer(2), buffer(3)], storage)
    edit_metadata(folder, total_episodes=3)
    assert "2" in refusal(folder, path).partition("counts 3 episodes")[2]
    edit_metadata(folder, total_episodes=1, total_steps=2)
    dataset, notes = imported(folder, path)
    assert dataset.lengths.tolist() == [2, 3]
    assert "counts 1" in notes
    assert "counts 2 steps" in notes


@pytest.mark.parametrize(
    ("storage", "name"),
    [
        ("hdf5", "main_data.hdf5"),
        ("hdf5", "metadata.json"),
        ("arrow", "metadata.json"),
        ("arrow", "1/part-0.arrow"),
        ("parquet", "1/part-0.parquet"),
    ],
)
def test_a_cut_missing_or_linked_file_is_named(path, tmp_path, storage, name):
    file = from_buffers([buffer(2), buffer(3)], storage) / name
    source = tmp_path / "minari/test/buffers-v0"
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert file.name in refusal(source, path)
    file.unlink()
    assert f"{file.name} is missing" in refusal(source, path)
    (tmp_path / "elsewhere").write_bytes(whole)
    file.symlink_to(tmp_path / "elsewhere")
    assert f"{file.name}: it leads outside" in refusal(source, path)


@every_storage
def test_the_hubs_cache_is_read_through_its_links(storage, path, tmp_path):
    made = from_buffers([buffer(2), buffer(3, 10)], storage).parent
    snapshot = shutil.copytree(made, tmp_path / "datasets--a--b/snapshots/main/door-v0")
    (blobs := tmp_path / "datasets--a--b/blobs").mkdir()
    for number, file in enumerate([file for file in snapshot.rglob("*") if file.is_file()]):
        file.symlink_to(file.rename(blobs / str(number)))
    recorder.import_dataset(snapshot, path)
    assert recorder.load(path)[1].observations.ravel().tolist() == [10, 11, 12, 13]


@pytest.mark.parametrize("way", ["episode", "link", "soft", "storage"])
def test_no_way_leads_to_another_file(way, path, tmp_path):
    folder = from_buffers([buffer(2), buffer(2)])
    other = str(shutil.copy(folder / "main_data.hdf5", tmp_path / "other.hdf5"))
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_1" if way == "episode" else "episode_0/rewards"]
        if way == "episode":
            file["episode_1"] = h5py.ExternalLink(other, "episode_1")
        elif way == "link":
            file["episode_0/rewards"] = h5py.ExternalLink(other, "episode_0/rewards")
        elif way == "soft":
            file["unread/door"] = h5py.ExternalLink(other, "episode_0")
            file["episode_0/rewards"] = h5py.SoftLink("/unread/door/rewards")
        else:
            file.create_dataset("episode_0/rewards", (2,), "u1", external=[(other, 0, 2)])
    assert "another file" in refusal(folder, path)


def test_the_file_that_is_named_is_the_one_read(path):
    folder = from_buffers([buffer(2)])
    with h5py.File(shutil.copy(folder / "main_data.hdf5", folder / "relabelled.hdf5"), "a") as file:
        file["episode_0/rewards"][:] = [7, 8]
    recorder.import_dataset(folder / "relabelled.hdf5", path)
    assert recorder.load(path)[0].rewards.tolist() == [7, 8]


@pytest.mark.filterwarnings("ignore")
def test_a_raw_frame_that_begins_like_a_jpeg_file(path):
    frames = np.tile(np.uint8([255, 216, 255]), (3, 32, 32, 1))
    made = minari.create_dataset_from_buffers(
        "test/pink-v0",
        [buffer(2, observations=frames)],
        observation_space=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        action_space=spaces.Discrete(3),
        data_format="arrow",
        jpeg_encoding=False,
    )
    recorder.import_dataset(made.storage.data_path, path)
    assert_same(recorder.load(path)[0].observations, frames)


def test_each_jpeg_frame_is_checked_and_decoded_by_its_own_header():
    pixels = np.random.default_rng(0).integers(256, size=(40, 32, 3), dtype=np.uint8)

    def jpeg(frame, quality=75):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=quality)
        return file.getvalue()

    def decoded(*files):
        return jpeg_frames("here", "camera", np.array(files * 8, object), pixels.shape)[:]

    files = jpeg(pixels), jpeg(pixels[::-1]), jpeg(pixels, 30)
    assert_same(decoded(*files), np.stack([Image.open(io.BytesIO(file)) for file in files * 8]))
    with pytest.raises(recorder.DatasetError, match="has shape"):
        decoded(files[0], jpeg(np.tile(pixels, (1, 2, 1))))
    with pytest.raises(recorder.DatasetError, match="damaged"):
        decoded(files[0], files[1][:-300])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("actions", [0, 1], "actions has 2 rows"),
        ("observations", np.zeros((4, 2)), "observations has shape (2,)"),
        ("observations", ["a"] * 4, "observations must be numbers"),
        ("observations", None, "observations is missing"),
        ("rewards", None, "no rewards"),
        ("truncations", [False], "truncations must be one number for each of 3 steps"),
    ],
)
def test_an_inconsistent_episode_is_named(path, name, value, cause):
    folder = from_buffers([buffer(2), buffer(3)])
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_1"][name]
        if value is not None:
            file["episode_1"][name] = value
    message = refusal(folder, path)
    assert f"episode_1 of {folder / 'main_data.hdf5'}" in message
    assert cause in message


def test_a_damaged_frame_is_named(path):
    space = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    folder = collect(Sampled(space, spaces.Discrete(2))).storage.data_path
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        frames = file["episode_1/observations"]
        frames[2] = frames[2][:700]
    message = refusal(folder, path)
    assert "episode_1" in message
    assert "a frame of observations is damaged" in message
