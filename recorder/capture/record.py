"""The front door of recording: `record`, `attach` and `flush`."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from recorder.capture.adapter import Adapter, Request
from recorder.capture.atari import RecordedAtariEnv, is_atari
from recorder.capture.autoreset import layers
from recorder.capture.envpool import RecordedEnvPool, is_envpool
from recorder.capture.gymnax import is_gymnax, record_gymnax
from recorder.capture.isaac import RecordedIsaacEnv, is_isaac
from recorder.capture.rsl_rl import RecordedRslRlEnv, is_rsl_rl
from recorder.capture.sb3 import RecordedSB3Env, is_sb3
from recorder.capture.single import RecordedEnv
from recorder.capture.unilab import RecordedUniLabEnv, is_unilab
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
        env: A Gymnasium env or vector env, ALE's vector env, an EnvPool, a Stable-Baselines3
            VecEnv, one of gymnax's Gymnasium wrappers, a UniLab env, an RSL-RL VecEnv, an Isaac Lab
            env, or a PettingZoo ParallelEnv or AECEnv. For JAX, see `Writer.add_rollout`.
        path: A dataset, or a new or empty folder.
        infos: Whether to store the env's infos.
        metadata: Anything to keep with the recording, such as the policy's name.
        autoreset: "next_step", "same_step" or "disabled", for an env that does not say.

    Returns:
        A wrapper of the same kind as `env`. Closing it seals the recording and closes `env`.
    """
    return _adapter_for(env)(env, Request(path, infos, metadata, autoreset))


def _adapter_for(env: Any) -> Callable[..., Any]:
    """The order matters, since several libraries' batched envs subclass `gymnasium.Env`."""
    if pettingzoo := sys.modules.get("pettingzoo"):
        from recorder.capture.pettingzoo import RecordedAECEnv, RecordedParallelEnv

        if isinstance(env, pettingzoo.ParallelEnv):
            return RecordedParallelEnv
        if isinstance(env, pettingzoo.AECEnv):
            return RecordedAECEnv
    if is_sb3(env):
        return RecordedSB3Env
    if is_envpool(env):
        return RecordedEnvPool
    if is_atari(env):
        return RecordedAtariEnv
    if is_gymnax(env):
        return record_gymnax
    if is_rsl_rl(env):
        return RecordedRslRlEnv
    if is_unilab(env):
        return RecordedUniLabEnv
    if is_isaac(env):
        return RecordedIsaacEnv
    if isinstance(env, gym.vector.VectorEnv):
        return RecordedVectorEnv
    if isinstance(env, gym.Env):
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise ContractError(f"{env} has no {name}. Declare one before recording it.")
        return RecordedEnv
    raise ContractError(
        f"Cannot record a {type(env).__name__}. Supported are gymnasium.Env, "
        "gymnasium.vector.VectorEnv, ALE's vector env, EnvPool, a Stable-Baselines3 VecEnv, "
        "gymnax's Gymnasium wrappers, a UniLab env, an RSL-RL VecEnv, an Isaac Lab env, and "
        "PettingZoo's ParallelEnv and AECEnv. For an env that runs inside JAX, use "
        "recorder.Writer.add_rollout, and for data with no env, recorder.Writer."
    )


def attach(env: Any, /, **outputs: Any) -> None:
    """Store the policy's outputs with the coming step, under `extras`. They are copied at once.

    Each is a number, an array or a tree of them. For a batched env, each leaf has a row for
    each action.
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
