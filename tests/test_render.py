import tracemalloc
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pytest
from looking import SAMPLES, episode, refusal, run, write
from PIL import Image, ImageSequence

import recorder


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def read_gif(path="out.gif"):
    with Image.open(path) as image:
        return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(image)])


def moving_square(count=6, height=201, width=203):
    """Frames 2 and 3 are equal."""
    frames = np.full((count, height, width, 3), (10, 60, 110), np.uint8)
    for t, frame in enumerate(frames):
        n = t - (t == 3)
        frame[20 * n % 150 :][:40, 9 * n % 150 :][:, :40] = 250, n * 20 % 256, 0
    return frames


def store(frames, **parts):
    return write("ds", [episode(np.ones(len(frames) - 1), observations=frames, **parts)])


def test_a_gif_has_every_stored_frame_exactly():
    store(frames := moving_square())
    assert run("render ds 0 -o out.gif").stdout == "Wrote 6 frames from observations to out.gif\n"
    np.testing.assert_array_equal(read_gif(), frames)
    with Image.open("out.gif") as image:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(image)) == 200
        assert image.info["loop"] == 0


def test_an_mp4_has_every_frame_at_the_given_rate():
    store(frames := moving_square())
    run("render ds -1 -o out.MP4 --fps 12.5")
    with av.open("out.MP4") as video:
        assert video.streams.video[0].average_rate == 12.5
        found = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode()])
    assert found.shape == (6, 202, 204, 3)
    assert np.abs(found[:, :201, :203] - frames.astype(float)).mean(axis=(1, 2, 3)).max() < 3


GREY = np.random.default_rng(0).integers(0, 256, (3, 50, 40), np.uint8)
GREY[:, 0, :2] = 0, 255
OLDER = np.zeros_like(GREY)


@pytest.mark.parametrize(
    "stored",
    [
        GREY,
        GREY[..., None],
        GREY.astype(np.float32) / 255,
        np.stack([GREY] * 3, axis=1),
        np.stack([GREY] * 3 + [OLDER + 255], axis=-1),
        np.stack([OLDER] * 3 + [GREY], axis=1),
        np.stack([OLDER] * 3 + [GREY], axis=-1),
        np.stack([OLDER, GREY], axis=1)[..., None].repeat(3, axis=-1),
    ],
    ids=["grey", "one", "float", "planes", "RGBA", "stack", "stack last", "stack of RGB"],
)
def test_the_usual_layouts_give_the_same_picture(stored):
    store(stored)
    run("render ds 0 -o out.gif")
    np.testing.assert_array_equal(read_gif()[:, ::4, ::4], GREY[..., None].repeat(3, axis=-1))


def test_only_true_frames_are_drawn():
    frames = moving_square()
    infos = [{"camera": frame} if t % 2 else {} for t, frame in enumerate(frames[::-1])]
    ds = store(frames, has_final_observation=False, infos=infos)
    assert recorder.render_episode(ds, 0, "out.gif") == (5, "observations")
    np.testing.assert_array_equal(read_gif(), frames[:-1])
    run("render ds 0 -o out.gif --leaf infos/camera --force")
    np.testing.assert_array_equal(read_gif(), frames[::-1][1::2])


def test_memory_does_not_grow_with_the_episode():
    ds = store(frames := moving_square(400))
    tracemalloc.start()
    recorder.render_episode(ds, 0, "out.gif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 5


def test_a_replay_shows_what_the_env_showed():
    seen = []
    with recorder.record(gym.make("CartPole-v1", render_mode="rgb_array"), "ds") as env:
        for seed in (3, None):
            env.reset(seed=seed)
            seen = [env.render()]
            for action in (1, 1, 0, 1, 1, 1):
                env.step(action)
                seen.append(env.render())
    assert "7 frames from a replay of CartPole-v1" in run("render ds 1 -o out.gif").stdout
    np.testing.assert_array_equal(read_gif(), seen)


def test_a_replay_that_differs_leaves_no_video():
    env = gym.make("CartPole-v1")
    env.unwrapped.gravity = 30
    with recorder.record(env, "ds") as env:
        env.reset(seed=0)
        env.step(0)
    assert "does not repeat episode 0" in refusal("render ds 0 -o out.gif")
    assert [path.name for path in Path().iterdir()] == ["ds"]


def test_a_board_can_be_drawn_for_either_agent():
    path = SAMPLES / "tictactoe"
    assert "--leaf observations/observation" in refusal(f"render {path} 0 -o out.gif")
    run(f"render {path} 0 -o out.gif --leaf observations/observation --agent player_2")
    boards = recorder.load(path)[0]["player_2"].observations["observation"]
    np.testing.assert_array_equal(read_gif()[:, ::67, ::67, ::2], boards.astype(int) * 255)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("0 -o out.avi", "must end in .gif or .mp4"),
        ("0 -o mine.gif", "exists"),
        ("0 -o ds/out.gif", "overlaps"),
        ("1 -o out.gif", "no episode 1"),
        ("0 -o out.gif --fps 0", "fps"),
        ("0 -o out.gif --fps nan", "fps"),
        ("0 -o out.gif", "no frames to show"),
        ("0 -o mine.gif --force", "no frames to show"),
        ("0 -o out.gif --leaf pixels", "no field 'pixels'"),
        ("0 -o out.gif --leaf observations", "one leaf: observations/a, observations/b"),
        ("0 -o out.gif --leaf observations/b", "cannot be drawn"),
        ("0 -o out.gif --leaf actions --replay", "not both"),
    ],
)
def test_mistakes_get_one_line_and_cost_nothing(options, message):
    write("ds", [episode([1], observations={"a": np.zeros((2, 3)), "b": ["x", "y"]})])
    Path("mine.gif").write_text("mine")
    before = sorted(Path().rglob("*"))
    assert message in refusal(f"render ds {options}")
    assert (sorted(Path().rglob("*")), Path("mine.gif").read_text()) == (before, "mine")
