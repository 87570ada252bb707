"""The names that training loops give to the parts of a step, and what their flags mean."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from recorder.core.errors import ContractError

NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action", "act"),
    "rewards": ("rewards", "reward", "rew"),
    "terminations": ("terminations", "termination", "terminated", "terminateds"),
    "truncations": ("truncations", "truncation", "truncated", "truncateds", "time_outs"),
    "dones": ("dones", "done"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "final_observations": ("final_observations", "final_observation", "final_obs"),
    "infos": ("infos", "info"),
    "extras": ("extras",),
}
FLAGS = "terminations", "truncations", "dones"


def key_of(field: str, tree: Mapping[Any, Any]) -> str | None:
    """The key under which `tree` holds `field`, if it does."""
    keys = [key for key in NAMES[field] if key in tree]
    if len(keys) > 1:
        raise ContractError(
            f"Both {keys[0]!r} and {keys[1]!r} could be the {field}. Name one in ignore=."
        )
    return keys[0] if keys else None


def ignored_keys(ignore: str | Iterable[Any]) -> frozenset[Any]:
    return frozenset([ignore] if isinstance(ignore, str) else ignore)


def check_flags_given(given: Collection[str]) -> None:
    """Any two of `FLAGS` tell how an episode ended, and one alone does not."""
    found = [name for name in FLAGS if name in given]
    if len(found) < 2:
        raise ContractError(
            "Two of terminations, truncations and dones are needed to tell a termination from a "
            f"time-out, but there {f'are only {found[0]}' if found else 'is none'}. Pass the "
            "flags, or truncations=False if the env never times out, or terminations=False if "
            "it only does."
        )


def split_flags(terminated: Any, truncated: Any, done: Any) -> tuple[Any, Any]:
    """Terminated and truncated, from NumPy bools of one shape of which one may be None."""
    if terminated is None:
        terminated = done & ~truncated
    elif truncated is None:
        truncated = done & ~terminated
    if done is not None and (done != (terminated | truncated)).any():
        raise ContractError(
            "dones must be set on exactly the steps that terminated or were truncated, but "
            "differs from those flags. Correct the flags, or leave one out with ignore=."
        )
    return terminated, truncated
