"""An episode as a video, from its stored frames or from its env."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from recorder.core.errors import ContractError, DatasetError
from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.fields import match_fields
from recorder.replay.scan import LeafRows, leaf_rows
from recorder.review import frames
from recorder.review.lookup import agent_view, index_of, players
from recorder.review.output import new_file
from recorder.review.rerun import rerun_episode
from recorder.review.video import WRITERS

_USUAL_FPS = 30
_LEAST_LONG_SIDE = 200


class Rendering(NamedTuple):
    """How many frames were written, and the leaf that they came from: None for a replay."""

    frames: int
    leaf: str | None


def render_episode(
    ds: Dataset,
    episode: int | str,
    destination: str | os.PathLike[str],
    *,
    leaf: str | None = None,
    agent: Any = None,
    replay: bool = False,
    fps: float | None = None,
    trust: bool = False,
    force: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Rendering:
    """Write a .gif or an .mp4 with a frame for each observation of an episode.

    Stored frames are used if there are any. Otherwise the env is rebuilt and given the stored
    actions, and nothing is written unless it does just what the dataset says.

    Args:
        ds: A dataset or a view.
        episode: An index or an id.
        destination: The file, whose suffix picks the format.
        leaf: The array to draw. By default, the first that looks like a picture.
        agent: In a game, whose leaves to draw. By default, the first who has such a leaf.
        replay: Replay the env even if frames are stored.
        fps: Frames a second. By default the replayed env's own, or 30. A GIF goes up to 50.
        trust: As in `Dataset.make_env`.
        force: Replace an existing file.
        progress: Is called with the frames done and their total.
    """
    if fps is not None and not 0.1 <= fps <= 1000:
        raise ContractError(f"fps must lie from 0.1 to 1000, but is {fps}.")
    if replay and leaf is not None:
        raise ContractError("Either draw a stored leaf or replay the env, not both.")
    index = index_of(ds, episode)
    one = agent_view(ds[index : index + 1], agent)
    if not len(one):
        raise ContractError(f"{agent} took no part in game {index}.")
    with ExitStack() as stack:
        path = stack.enter_context(new_file(ds, destination, WRITERS, force))
        if found := None if replay else _stored(one, leaf):
            source, rows = found
            result, pictures = Rendering(len(rows), source.name), frames.read_frames(source, rows)
        else:
            env = stack.enter_context(closing(_rebuild(one, trust)))
            result = Rendering(one.total_steps + 1, None)
            pictures = (_draw(env) for _ in rerun_episode(ds, index, env))
            fps = fps or env.metadata.get("render_fps")
        shown = _enlarged(pictures, lambda done: progress and progress(done, result.frames))
        WRITERS[Path(destination).suffix.lower()](path, shown, fps or _USUAL_FPS)
    return result


def _views(one: Dataset) -> list[Dataset]:
    return [view for view in (one, *players(one).values()) if len(view)]


def _stored(one: Dataset, field: str | None) -> tuple[LeafRows, Array] | None:
    """The leaf to draw and its rows. None if no leaf is named and none is a picture."""
    leaves = [(view, leaf) for view in _views(one) for leaf in leaf_rows(view).values()]
    if field is None:
        found = [(view, leaf) for view in _views(one) if (leaf := frames.find_picture(view))]
    else:
        names = match_fields(field, [leaf.name for _, leaf in leaves if _is_data(leaf)])
        if len(set(names)) > 1:
            raise ContractError(f"Name one leaf: {', '.join(dict.fromkeys(names))}.")
        found = [(view, leaf) for view, leaf in leaves if leaf.name in names]
    for view, leaf in found:
        if frames.is_drawable(leaf) and len(rows := frames.known_rows(view, leaf)):
            return leaf, rows
    if field is not None:
        raise ContractError(f"{field} cannot be drawn: it has no array of numbers in this episode.")
    return None


def _is_data(leaf: LeafRows) -> bool:
    return root_of(leaf.name) not in ("starts", "ticks")


def _rebuild(one: Dataset, trust: bool) -> gym.Env[Any, Any]:
    try:
        if one.agents:
            raise DatasetError("A multi-agent env cannot be replayed.")
        return one.make_env(render_mode="rgb_array", trust=trust)
    except (DatasetError, gym.error.Error, TypeError) as error:
        leaves = (leaf for view in _views(one) for leaf in leaf_rows(view).values())
        grids = [leaf.name for leaf in leaves if len(leaf.spec.shape) > 1]
        hint = f" To draw a stored array instead, use --leaf {grids[0]}" if grids else ""
        raise DatasetError(f"There are no frames to show. {error}{hint}") from error


def _draw(env: gym.Env[Any, Any]) -> Array:
    try:
        # A missing display is announced by warnings first, and then by the error.
        with warnings.catch_warnings(action="ignore"):
            frame: Any = env.render()
    except Exception as error:  # Each graphics library has errors of its own.
        hint = " Without a display, MuJoCo needs MUJOCO_GL=egl or MUJOCO_GL=osmesa."
        is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
        raise DatasetError(f"The env cannot draw here ({error}).{hint * is_mujoco}") from error
    if np.ndim(frame) != 3:
        raise DatasetError("The env gives no picture in render_mode 'rgb_array'.")
    return np.array(frame, np.uint8)[..., :3]  # a copy, since envs reuse their canvas


def _enlarged(pictures: Iterable[Array], report: Callable[[int], object]) -> Iterator[Array]:
    """Players blur a small picture, so its pixels are repeated first."""
    first_shape = None
    for done, picture in enumerate(pictures, 1):
        if picture.shape != (first_shape := first_shape or picture.shape):
            raise DatasetError(f"The frames change in size from {first_shape} to {picture.shape}.")
        factor = math.ceil(_LEAST_LONG_SIDE / max(picture.shape[:2]))
        yield picture.repeat(factor, axis=0).repeat(factor, axis=1) if factor > 1 else picture
        report(done)
