"""Building a dataset's env again, from code that is registered on this machine."""

import warnings
from typing import Any

import gymnasium as gym

from recorder.core.errors import DatasetError
from recorder.core.spaces import Document

_VECTOR_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")


def make_env(description: Document | None, overrides: dict[str, Any]) -> gym.Env[Any, Any]:
    if description is None or description["id"] is None:
        raise DatasetError("The env cannot be rebuilt: it was not made from a registered id.")
    # A lookup, because `gym.make` would import any module that an id names.
    spec = gym.registry.get(description["id"])
    if spec is None:
        raise DatasetError(
            f"The env {description['id']!r} is not registered here. Import its package first."
        )
    stored = {k: v for k, v in description["kwargs"].items() if k not in _VECTOR_ARGUMENTS}
    stored.pop("render_mode", None)  # a window is the caller's choice
    limit = description["max_episode_steps"] or -1
    env = gym.make(spec, **{"max_episode_steps": limit, **stored, **overrides})
    missing: list[str] = []
    for wrapper in description["wrappers"]:
        own = str(wrapper["entry_point"]).startswith("gymnasium.wrappers.")
        is_known = own and wrapper["name"] in _HARMLESS_WRAPPERS and wrapper["kwargs"] is not None
        if is_known and not missing:
            env = getattr(gym.wrappers, wrapper["name"])(env, **wrapper["kwargs"])
        else:  # the wrappers outside a missing one would get something else than they did
            missing.append(wrapper["name"])
    if missing:
        warnings.warn(f"The env was rebuilt without {', '.join(missing)}.", stacklevel=3)
    return env


# Gymnasium's wrappers that take plain arguments and touch no file.
_HARMLESS_WRAPPERS = frozenset(
    {
        "AtariPreprocessing",
        "Autoreset",
        "ClipAction",
        "ClipReward",
        "DelayObservation",
        "FilterObservation",
        "FlattenObservation",
        "FrameStackObservation",
        "GrayscaleObservation",
        "MaxAndSkipObservation",
        "NormalizeObservation",
        "NormalizeReward",
        "RecordEpisodeStatistics",
        "RescaleAction",
        "RescaleObservation",
        "ReshapeObservation",
        "ResizeObservation",
        "StickyAction",
        "TimeAwareObservation",
        "TimeLimit",
    }
)
