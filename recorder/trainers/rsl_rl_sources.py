"""Gymnasium vector envs and UniLab envs behind one interface, for the RSL-RL adapter."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from recorder.capture.autoreset import FINAL_OBSERVATION_KEYS
from recorder.capture.unilab import after_reset, final_observation, is_unilab, unilab_mode
from recorder.capture.vector import _find_mode
from recorder.core.boundary import resolve_boundary
from recorder.core.errors import ContractError
from recorder.core.values import Array, Tree, to_numpy


class Outcome(NamedTuple):
    """One step of N envs, in buffers that the env may overwrite."""

    observations: Tree
    rewards: Any
    terminated: Any
    truncated: Any
    info: Any


class Finals(NamedTuple):
    """Full-width final observations or None, their valid rows or None for all, and final infos."""

    observations: Tree
    mask: Any
    info: Any


class GymnasiumSource:
    """A vector env. One that would reset on the next step is reset by mask before that."""

    def __init__(self, env: Any, autoreset: Any) -> None:
        self._env, base = env, env.unwrapped
        mode = _find_mode(env, autoreset)
        can_cancel = isinstance(base, SyncVectorEnv) or (
            isinstance(base, AsyncVectorEnv) and base.shared_memory
        )
        if mode == "next_step" and not can_cancel:
            raise ContractError(
                f"This {type(base).__name__} spends a step on each reset, which RSL-RL would learn "
                'from. Make it with vectorization_mode="sync", or in same-step mode.'
            )
        self.resets_itself = mode == "same_step"
        self.action_space = env.single_action_space
        self.device = getattr(base, "device", None)
        spec = getattr(base, "spec", None)
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            spec = base.get_attr("spec")[0] or spec
        self.max_episode_length = getattr(spec, "max_episode_steps", None)

    def reset_all(self, seed: int | None) -> tuple[Tree, Any]:
        return self._env.reset(seed=seed)  # type: ignore[no-any-return]

    def reset(self, mask: Array) -> tuple[Tree, Any]:
        return self._env.reset(options={"reset_mask": mask})  # type: ignore[no-any-return]

    def step(self, actions: Any) -> Outcome:
        return Outcome(*self._env.step(to_numpy(actions).astype(self.action_space.dtype)))

    def finals(self, outcome: Outcome) -> Finals:
        observations, _, terminated, truncated, info = outcome
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in info), None)
        if key is None:
            return Finals(None, None, info.get("final_info"))
        # This stacks the final observations, which may come as one object an env.
        ends = resolve_boundary(observations, terminated, truncated, info[key], info.get("_" + key))
        return Finals(ends.transition_next_obs, ends.final_known, info.get("final_info"))

    def set_episode_lengths(self, lengths: Any) -> None:
        """Gymnasium's time limits cannot be moved."""


class UniLabSource:
    """A UniLab env of the torch line or the NumPy line."""

    def __init__(self, env: Any, autoreset: Any) -> None:
        self._env, self._given_mode = env, autoreset
        unilab_mode(env, autoreset)  # refuses a wrong one now
        self.action_space = env.action_space
        self.device = getattr(env, "device", None)
        self.max_episode_length = getattr(env, "max_episode_length", None) or getattr(
            getattr(env, "cfg", None), "max_episode_steps", None
        )

    @property
    def resets_itself(self) -> bool:
        return unilab_mode(self._env, self._given_mode) == "same_step"

    def reset_all(self, seed: int | None) -> tuple[Tree, Any]:
        if self._env.state is None:
            self._env.init_state()  # the reset then zeroes the step counters that this randomises
        return self.reset(np.ones(self._env.num_envs, bool), seed)

    def reset(self, mask: Array, seed: int | None = None) -> tuple[Tree, Any]:
        rows = np.flatnonzero(mask)
        result = self._env.reset(self._native(rows), **({} if seed is None else {"seed": seed}))
        observations, info = after_reset(self._env, result, rows)
        return observations, {**info, "log": result[1].get("log", {})}

    def step(self, actions: Any) -> Outcome:
        state = self._env.step(self._native(actions.float()))
        return Outcome(state.obs, state.reward, state.terminated, state.truncated, state.info)

    def finals(self, outcome: Outcome) -> Finals:
        return Finals(*final_observation(self._env.state), None)  # the reset overwrote the info

    def set_episode_lengths(self, lengths: Any) -> None:
        if hasattr(self._env, "set_episode_length_buf"):
            self._env.set_episode_length_buf(self._native(lengths))
        elif "steps" in self._env.state.info:
            self._env.state.info["steps"][:] = self._native(lengths)

    def _native(self, values: Any) -> Any:
        """A copy of `values` in the env's array library, on its device."""
        model = self._env.state.reward
        if isinstance(model, np.ndarray):
            return to_numpy(values).copy()
        import torch

        return torch.as_tensor(values).detach().to(model.device, copy=True).contiguous()


def source_of(env: Any, autoreset: Any) -> GymnasiumSource | UniLabSource:
    if is_unilab(env):
        return UniLabSource(env, autoreset)
    if isinstance(env, VectorEnv):
        return GymnasiumSource(env, autoreset)
    raise ContractError(
        f"Cannot present a {type(env).__name__} to RSL-RL. Supported are "
        "gymnasium.vector.VectorEnv and UniLab envs."
    )
