"""LeRobot datasets, in both directions, against LeRobot's own reader and writer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lerobot_peer
import numpy as np
import pandas as pd
import pytest
from envs import Sampled
from gymnasium import spaces
from helpers import counting, record_single, write
from lerobot_peer import LENGTHS, picture
from table_data import assert_same_datasets, imported, varied
from test_spaces import SPACES

import recorder
from recorder import DatasetError

PEER = Path(sys.prefix) / "peers" / "lerobot"
TOP = "observation.images.top"
VIDEO = f"videos/{TOP}/chunk-000/file-000.mp4"
DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


def filmed(path):
    """Three episodes of four steps, with one camera of even sides and one of odd."""
    episodes = []
    for start in (0, 5, 10):
        top = np.stack([picture(start + t) for t in range(5)])
        own = counting(4, start)
        cameras = {"top": top, "side/left": top[:, :33, :47], "state": own["observations"]}
        episodes.append(recorder.Episode(**own | {"observations": cameras}))
    return write(path, episodes)


def export(dataset, destination, **options):
    return "\n".join(recorder.export_dataset(dataset, destination, "lerobot", **options).notes)


def as_bytes(pictures):
    """LeRobot's (n, 3, H, W) in 0..1 as (n, H, W, 3) in 0..255."""
    return np.rint(pictures.transpose(0, 2, 3, 1) * 255)


def assert_alike(got, want):
    """Lossy copies of the same frames. A neighbouring frame would be off by 8 on average."""
    assert np.abs(got.astype(float) - want).mean(axis=(1, 2, 3)).max() < 3


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """A folder with LeRobot's dataset and some of ours, and what LeRobot read from each."""
    if not PEER.exists():
        pytest.skip("LeRobot is not installed: run `make install`")
    folder = tmp_path_factory.mktemp("lerobot")
    export(varied(folder / "varied-source"), folder / "varied")
    export(filmed(folder / "filmed"), folder / "pictures", task="stack")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recorder.formats.lerobot.writer._VIDEO_SECONDS", 1)
        export(recorder.load(folder / "filmed"), folder / "video", fps=7, lossy_video=True)
    offline = dict.fromkeys(
        ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"
    )
    run = subprocess.run(
        [sys.executable, lerobot_peer.__file__, "theirs", "varied", "pictures", "video"],
        env=os.environ | offline | {"PYTHONPATH": str(PEER), "HF_HOME": str(folder / "cache")},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr
    return folder


def test_lerobot_reads_our_values_and_tasks(peer):
    read, dataset = np.load(peer / "varied.npz"), recorder.load(peer / "varied-source")
    arrays = dataset.arrays(fields=["observations", "actions", "rewards", "terminations"])
    np.testing.assert_array_equal(read["observation.arm.0"], arrays["observations"]["arm"][0])
    np.testing.assert_array_equal(read["action"], arrays["actions"][:, 0])
    np.testing.assert_allclose(read["next.reward"], arrays["rewards"], rtol=1e-6)
    assert read["task"].tolist() == list(arrays["observations"]["mission"])
    assert np.flatnonzero(read["next.done"]).tolist() == [2, 3, 7, 14]
    assert np.bincount(read["episode_index"]).tolist() == dataset.lengths.tolist()
    values = arrays["observations"]["arm"][0].astype(float)
    np.testing.assert_allclose(read["std:observation.arm.0"], values.std(axis=0))
    np.testing.assert_allclose(read["q90:observation.arm.0"], np.quantile(values, 0.9, axis=0))


def test_lerobot_reads_our_pictures_exactly_and_our_videos_closely(peer):
    cameras = recorder.load(peer / "filmed").arrays()["observations"]
    pictures, video = np.load(peer / "pictures.npz"), np.load(peer / "video.npz")
    assert len(list((peer / "video/videos" / TOP).glob("*/*.mp4"))) == 2
    for key, name in ((TOP, "top"), ("observation.images.side_left", "side/left")):
        np.testing.assert_array_equal(as_bytes(pictures[key]), cameras[name])
        assert_alike(as_bytes(video[key]), cameras[name])
    for name in ("mean", "std", "min", "max"):
        want = getattr(np, name)(cameras["top"] / 255, axis=(0, 1, 2)).reshape(3, 1, 1)
        np.testing.assert_allclose(pictures[f"{name}:{TOP}"], want)
    assert set(pictures["task"]) == {"stack"}
    assert not (peer / "pictures/videos").exists()


def test_we_read_what_lerobot_wrote(peer):
    (dataset, notes), read = imported(peer / "theirs"), np.load(peer / "theirs.npz")
    assert dataset.lengths.tolist() == list(LENGTHS)
    assert set(dataset.ends) == {"terminated"} and not dataset.has_final_observation.any()
    arrays = dataset.arrays(fields=["observations", "actions", "rewards", "extras"])
    seen, pictures = arrays["observations"], np.stack([picture(n) for n in range(sum(LENGTHS))])
    np.testing.assert_array_equal(seen["images"]["wrist"], pictures[:, ::-1])
    assert_alike(seen["images"]["top"], pictures)
    assert_alike(seen["images"]["top"], as_bytes(read[TOP]))
    ours = {"observation.state": seen["state"], "observation.touch": seen["touch"]}
    ours |= {"action": arrays["actions"], "next.reward": arrays["rewards"], **arrays["extras"]}
    assert {"task", "note", "timestamp", "next.done"} <= ours.keys()
    for key, values in ours.items():
        assert np.array(values).tolist() == read[key].tolist(), key
    assert (dataset.metadata["fps"], dataset.metadata["robot_type"]) == (30, "arm")
    assert "final observation of 4 episodes is unknown" in notes and "kept whole" in notes


def test_lerobots_dataset_keeps_its_names_on_the_way_back(peer, tmp_path):
    dataset, _ = imported(peer / "theirs")
    export(dataset, tmp_path / "back")
    before, after = (
        json.loads((folder / "meta/info.json").read_text())["features"]
        for folder in (peer / "theirs", tmp_path / "back")
    )
    assert all(after[key] == own for key, own in before.items() if key != TOP)
    assert_same_datasets(imported(tmp_path / "back")[0], dataset, finals=False)


def test_all_but_final_observations_comes_back(path, tmp_path):
    view = varied(path)[[4, 0, 2, 1, 3]]
    notes = export(view, tmp_path / "out")
    assert "Left out each episode's final observation" in notes and "--fps" in notes
    assert_same_datasets(imported(tmp_path / "out")[0], view, finals=False, added=["task"])


def test_every_space_comes_back(path, tmp_path):
    space = spaces.Dict(SPACES | {"huge": spaces.Box(0, 2**62, (1,), np.uint64)})
    dataset, _ = record_single(Sampled(space, SPACES["tuple"]), path, episodes=2)
    export(dataset, tmp_path / "out")
    assert_same_datasets(imported(tmp_path / "out")[0], dataset, finals=False, added=["task"])


def test_our_videos_come_back_frame_for_frame(peer):
    dataset, source = imported(peer / "video")[0], recorder.load(peer / "filmed")
    for one, other in zip(dataset, source, strict=True):
        assert_alike(
            one.observations["side/left"], other.observations["side/left"][[0, 1, 2, 3, 3]]
        )


def test_a_frame_rate_must_be_whole(path, tmp_path):
    with pytest.raises(recorder.ContractError, match="whole number from 1, not 0.*--fps"):
        export(filmed(path), tmp_path / "out", fps=0)


@pytest.fixture
def theirs(peer, tmp_path):
    return shutil.copytree(peer / "theirs", tmp_path / "theirs")


def edit_info(root, **changes):
    info = json.loads((root / "meta/info.json").read_text())
    (root / "meta/info.json").write_text(json.dumps(info | changes))


def edit_table(path, change):
    change(pd.read_parquet(path)).to_parquet(path)


def test_plain_names_split_actions_and_episode_labels(theirs):
    def rename(frame):
        frame = frame.drop(columns=["next.done", "observation.touch", "observation.images.wrist"])
        names = {"observation.state": "state", "action": "action.arm", "next.reward": "action.grip"}
        return frame.rename(columns=names)

    for path in theirs.glob("data/*/*.parquet"):
        edit_table(path, rename)
    for path in theirs.glob("meta/episodes/*/*.parquet"):
        edit_table(path, lambda frame: frame.assign(success=frame.length > 4))
    edit_table(theirs / "meta/tasks.parquet", lambda frame: frame.reset_index(names="text")[::-1])
    edit_info(theirs, features={})
    dataset, notes = imported(theirs)
    assert dataset[1].observations.tolist() == [[1, 0], [1, 1], [1, 2], [1, 2]]
    assert dataset[1].actions["grip"].tolist() == [2.5, 3, 3.5]
    assert dataset[1].extras["task"].tolist() == ["reach 1", "lift", "lift"]
    assert [one.extras["success"][0] for one in dataset] == [True, False, True, False]
    assert set(dataset.ends) == {"truncated"} and "No column holds rewards" in notes


def test_the_hubs_cache_is_read_through_its_links(theirs, tmp_path):
    snapshot = shutil.copytree(theirs, tmp_path / "datasets--a--b/snapshots/main")
    (blobs := tmp_path / "datasets--a--b/blobs").mkdir()
    for number, path in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(path.rename(blobs / str(number)), path.parent))
    assert imported(snapshot)[0].lengths.tolist() == list(LENGTHS)


def shift_video(root, **columns):
    names = {f"videos/{TOP}/{name}_timestamp": value for name, value in columns.items()}
    edit_table(root / EPISODES, lambda frame: frame.assign(**names))


FAULTS = {
    f"{VIDEO} is missing": lambda root: (root / VIDEO).unlink(),
    f"{DATA} is missing": lambda root: (root / DATA).unlink(),
    "meta/tasks.parquet is missing": lambda root: (root / "meta/tasks.parquet").unlink(),
    "meta/episodes is missing": lambda root: shutil.rmtree(root / "meta/episodes"),
    "does not list episode 0, 1, 2": lambda root: (root / EPISODES).unlink(),
    "file-000.mp4: it is cut short": lambda root: os.truncate(root / VIDEO, 300),
    "file-000.parquet: it is cut short": lambda root: os.truncate(root / DATA, 3000),
    "git lfs pull": lambda root: (root / VIDEO).write_text("version https://git-lfs.example"),
    "episode 0 has 4 frames in data/, but 5": lambda root: edit_table(root / DATA, lambda f: f[1:]),
    "has no task 1": lambda root: edit_table(root / "meta/tasks.parquet", lambda f: f[:1]),
    "no frame at 9.000 s": lambda root: shift_video(root, **{"from": 9.0, "to": 10.0}),
    "outside its part of the video": lambda root: shift_video(root, to=0.1),
    "leads outside": lambda root: edit_info(root, video_path="../other.mp4"),
    "format v2.1.*convert_dataset_v21": lambda root: edit_info(root, codebase_version="v2.1"),
    "fps must be a number": lambda root: edit_info(root, fps="30"),
    "counts 9 episodes": lambda root: edit_info(root, total_episodes=9),
    "info.json: it is not valid JSON": lambda root: os.truncate(root / "meta/info.json", 50),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(theirs, message):
    FAULTS[message](theirs)
    with pytest.raises(DatasetError, match=message):
        imported(theirs, format="lerobot")
    assert [path.name for path in theirs.parent.iterdir()] == ["theirs"]


def test_an_array_info_that_no_final_row_has_comes_back(tmp_path):
    """As in every dataset that was imported from D4RL."""
    goals = np.ma.masked_array(np.arange(10.0).reshape(5, 2))
    goals[-1] = np.ma.masked
    episode = recorder.Episode(**counting(4) | {"infos": {"goal": goals}})
    export(write(tmp_path / "source", [episode]), tmp_path / "out")
    recorder.import_dataset(tmp_path / "out", tmp_path / "back")
    assert recorder.load(tmp_path / "back")[0].infos["goal"].tolist() == goals.tolist()
