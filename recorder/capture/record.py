"""The front door of recording: `record`, `attach` and `flush`."""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from recorder.capture.adapter import Adapter
from recorder.capture.atari import RecordedAtariEnv, is_atari
from recorder.capture.autoreset import layers
from recorder.capture.single import RecordedEnv
from recorder.capture.vector import RecordedVectorEnv
from recorder.core.errors import ContractError


def record(
    env: Any,
    path: str | os.PathLike[str],
    *,
    infos: bool = True,
    metadata: Mapping[str, Any] | None = None,
    autoreset: Any = None,
) -> Any:
    """Wrap `env` so that its episodes are appended to the dataset at `path`.

    Args:
        env: A Gymnasium env or vector env.
        path: A dataset, or a new or empty folder.
        infos: Whether to store the env's infos.
        metadata: Anything to keep with the recording, such as the policy's name.
        autoreset: "next_step", "same_step" or "disabled", for an env that does not say.

    Returns:
        A wrapper of the same kind as `env`. Closing it seals the recording and closes `env`.
    """
    if isinstance(env, gym.vector.VectorEnv):
        adapter = RecordedAtariEnv if is_atari(env) else RecordedVectorEnv
        return adapter(env, path, infos, metadata, autoreset)
    if isinstance(env, gym.Env):
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise ContractError(f"{env} has no {name}. Declare one before recording it.")
        return RecordedEnv(env, path, infos, metadata, autoreset)
    raise ContractError(
        f"Cannot record a {type(env).__name__}. Supported are gymnasium.Env and "
        "gymnasium.vector.VectorEnv. For data with no env, use recorder.Writer."
    )


def attach(env: Any, /, **outputs: Any) -> None:
    """Store the policy's outputs with the coming step, under `extras`. They are copied at once.

    Each is a number, an array or a tree of them. For a vector env, each leaf is (N, ...).
    """
    for adapter in _adapters(env):
        adapter._attach(outputs)


def flush(env: Any) -> None:
    """Make every step recorded so far survive a power cut."""
    for adapter in _adapters(env):
        adapter._recording.flush()


def _adapters(env: Any) -> list[Adapter]:
    adapters = [layer for layer in layers(env) if isinstance(layer, Adapter)]
    if not adapters:
        raise ContractError(f"{env} is not being recorded. Wrap it with recorder.record first.")
    return adapters
