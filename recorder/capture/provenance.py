"""Describing an env well enough to build it again."""

from typing import Any

from gymnasium.envs.registration import EnvSpec

from recorder.core.spaces import Document


def describe_env(env: Any) -> Document:
    """The env's class and, if it was made by id, its arguments and wrappers."""
    description: Document = {"class": type(env.unwrapped).__name__, "id": None}
    spec = getattr(env, "spec", None) or getattr(env.unwrapped, "spec", None)
    if isinstance(spec, EnvSpec):
        description.update(
            id=spec.id,
            entry_point=spec.entry_point if isinstance(spec.entry_point, str) else None,
            kwargs=spec.kwargs,
            max_episode_steps=spec.max_episode_steps,
            wrappers=[
                {"name": wrapper.name, "entry_point": wrapper.entry_point, "kwargs": wrapper.kwargs}
                for wrapper in spec.additional_wrappers
            ],
        )
    return description
