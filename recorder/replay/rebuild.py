"""Building a dataset's env again. Code that the dataset names runs only if the user trusts it."""

import importlib.util
import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import optree
from gymnasium.envs.registration import EnvSpec, load_env_creator

from recorder.core.documents import Document
from recorder.core.errors import ReplayError

_VECTOR_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
_TRUST = "pass trust=True (--trust)"
# Installed packages that register their envs when they are imported.
_ENV_PACKAGES = ("ale_py", "gymnasium_robotics", "minigrid")
_INFO_WRAPPERS = ("DictInfoToList", "RecordEpisodeStatistics", "RecordVideo", "VecMonitor")
# These change no step, and would write over the user's files.
_ONLOOKERS = (
    "gymnasium.wrappers.rendering:RecordVideo",
    "stable_baselines3.common.monitor:Monitor",
)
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


class Rebuilt(NamedTuple):
    """`missing` names the wrappers and arguments that the recorded env had and this one lacks."""

    env: gym.Env[Any, Any]
    missing: list[str]


def make_env(
    description: Document | None, lane: int, trust: bool, overrides: dict[str, Any]
) -> gym.Env[Any, Any]:
    env, missing = rebuild(description, lane, trust, overrides)
    if missing:
        warnings.warn(f"The env was rebuilt without {', '.join(missing)}.", stacklevel=3)
    return env


def rebuild(
    description: Document | None, lane: int, trust: bool, overrides: dict[str, Any]
) -> Rebuilt:
    """The env that `describe_env` described, or sub-env number `lane` of it."""
    if description is None:
        raise ReplayError("The env cannot be rebuilt: the dataset does not say which it was.")
    try:
        own = description["sub_envs"][lane] if "sub_envs" in description else description
        if own["id"] is None:
            raise ReplayError("The env cannot be rebuilt: it was not made from a registered id.")
        env, missing = _wrap(_make_base(own, trust, overrides), own.get("wrappers", []), trust)
        missing += [f"the argument {key}" for key in _live_kwargs(own) if key not in overrides]
        outer = description.get("vector_wrappers", [])
        return Rebuilt(env, missing + [f"the vector {n}" for n in outer if n not in _INFO_WRAPPERS])
    except ReplayError:
        raise
    except Exception as error:  # constructors refuse arguments with any exception they like
        cause = f"{type(error).__name__}: {error}"
        raise ReplayError(f"The env {description['id']!r} cannot be rebuilt: {cause}") from error


def _live_kwargs(description: Document) -> list[str]:
    """The arguments of which only a repr was stored."""
    return [key for key in description.get("live_kwargs", []) if key not in _VECTOR_ARGUMENTS]


def _make_base(description: Document, trust: bool, overrides: dict[str, Any]) -> gym.Env[Any, Any]:
    spec = _find_spec(description["id"], description.get("entry_point"), trust)
    # A window is the caller's choice.
    left_out = {*_VECTOR_ARGUMENTS, *_live_kwargs(description), *overrides, "render_mode"}
    stored = {k: v for k, v in description.get("kwargs", {}).items() if k not in left_out}
    for key, value in stored.items():
        if not trust and _names_outside(value) - _names_outside(spec.kwargs.get(key)):
            raise ReplayError(
                f"The env's argument {key}={value!r:.80} may name a file or code. "
                f"If you trust the dataset, {_TRUST}."
            )
    limit = description.get("max_episode_steps", spec.max_episode_steps) or -1
    return gym.make(spec, **{"max_episode_steps": limit, **stored, **overrides})


def _names_outside(value: Any) -> set[str]:
    """The strings in `value` that look like a path, an address or an import."""
    texts = (leaf for leaf in optree.tree_leaves(value) if isinstance(leaf, str | bytes))
    return {text for text in map(str, texts) if any(mark in text for mark in "/\\:.")}


def _find_spec(env_id: str, entry_point: str | None, trust: bool) -> EnvSpec:
    package = (entry_point or "").partition(":")[0].partition(".")[0]
    if env_id not in gym.registry and package in _ENV_PACKAGES:
        if importlib.util.find_spec(package) is None:
            raise ReplayError(
                f"The env {env_id!r} needs `pip install {package.replace('_', '-')}`."
            )
        importlib.import_module(package)
    # A lookup, because `gym.make` would import any module that an id names.
    if env_id in gym.registry:
        return gym.registry[env_id]
    if trust and entry_point:
        return EnvSpec(env_id, entry_point)
    remedy = f", or {_TRUST} to run {entry_point!r}" if entry_point else ""
    raise ReplayError(
        f"The env {env_id!r} is not registered here. Import its package first{remedy}."
    )


def _wrap(env: gym.Env[Any, Any], wrappers: list[Document], trust: bool) -> Rebuilt:
    built_in = [wrapper.name for wrapper in (env.spec.additional_wrappers if env.spec else ())]
    missing: list[str] = []
    for wrapper in wrappers:
        name, entry_point, kwargs = wrapper["name"], wrapper["entry_point"], wrapper["kwargs"]
        is_gymnasiums = str(entry_point).startswith("gymnasium.wrappers.")
        if built_in[:1] == [name]:  # the entry point has added it
            del built_in[0]
        elif entry_point in _ONLOOKERS:
            continue
        elif kwargs is None or (missing and name != "TimeLimit"):
            missing.append(name)  # one outside a missing one would get something else than it did
        elif is_gymnasiums and name in _HARMLESS_WRAPPERS:
            env = getattr(gym.wrappers, name)(env, **kwargs)
        elif trust:
            wrap: Any = load_env_creator(entry_point)
            env = wrap(env, **kwargs)
        else:
            missing.append(name)
    return Rebuilt(env, missing)
