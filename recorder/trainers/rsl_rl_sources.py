"""Gymnasium vector envs and UniLab envs behind one interface, for the RSL-RL adapter."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from recorder.capture.autoreset import FINAL_OBSERVATION_KEYS, vector_mode
from recorder.capture.sub_envs import OverwriteCheck
from recorder.capture.unilab import after_reset, final_observation, is_unilab, unilab_mode
from recorder.capture.vector_infos import given_finals
from recorder.capture.wrapper_watch import watch_wrappers
from recorder.core.boundary import resolve_boundary
from recorder.core.errors import ContractError
from recorder.core.trees import named_leaves
from recorder.core.values import Array, Tree, to_numpy


class Finals(NamedTuple):
    """Full-width final observations or None, their valid rows or None for all, and final infos."""

    observations: Tree
    mask: Any
    info: Any


class Outcome(NamedTuple):
    """One step of N envs, in buffers that the env may overwrite."""

    observations: Tree
    rewards: Any
    terminated: Any
    truncated: Any
    info: Any
    finals: Finals


class GymnasiumSource:
    """A vector env. One that would reset on the next step is reset by mask before that."""

    def __init__(self, env: Any, autoreset: Any) -> None:
        self._env, base = env, env.unwrapped
        mode = vector_mode(env, autoreset)
        can_cancel = isinstance(base, SyncVectorEnv) or (
            isinstance(base, AsyncVectorEnv) and base.shared_memory
        )
        if mode == "next_step" and not can_cancel:
            raise ContractError(
                f"This {type(base).__name__} spends a step on each reset, which RSL-RL would learn "
                'from. Make it with vectorization_mode="sync", or in same-step mode.'
            )
        self.resets_itself = mode == "same_step"
        self._overwrites: OverwriteCheck | None = None
        self._watch = watch_wrappers(env, base, given_finals) if self.resets_itself else None
        self.action_space = env.single_action_space
        self.device = getattr(base, "device", None)
        spec = getattr(base, "spec", None)
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            spec = base.get_attr("spec")[0] or spec
            self._overwrites = OverwriteCheck() if self.resets_itself else None
        self.max_episode_length = getattr(spec, "max_episode_steps", None)

    def reset_all(self, seed: int | None) -> tuple[Tree, Any]:
        observations, info = self._env.reset(seed=seed)
        self._remember(observations)
        return observations, info

    def reset(self, mask: Array) -> tuple[Tree, Any]:
        return self._env.reset(options={"reset_mask": mask})  # type: ignore[no-any-return]

    def step(self, actions: Any) -> Outcome:
        result = self._env.step(to_numpy(actions).astype(self.action_space.dtype))
        observations, rewards, terminated, truncated, info = result
        if self._watch is not None and self._watch.misses_finals(result):
            finals = Finals(None, None, info.get("final_info"))
        else:
            finals = self._finals(observations, terminated, truncated, info)
        self._remember(observations)
        return Outcome(observations, rewards, terminated, truncated, info, finals)

    def _finals(self, observations: Tree, terminated: Any, truncated: Any, info: Any) -> Finals:
        unknown = Finals(None, None, info.get("final_info"))
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in info), None)
        if key is None:
            return unknown
        if not self.resets_itself:
            raise ContractError(
                f"The env is not taken to reset in the same step, but its info has {key!r}. Pass "
                'autoreset="same_step".'
            )
        # This stacks the final observations, which may come as one object an env.
        ends = resolve_boundary(observations, terminated, truncated, info[key], info.get("_" + key))
        finals, known = ends.transition_next_obs, ends.final_known
        if self._overwrites and not self._overwrites.are_true(
            named_leaves(finals, "obs"), named_leaves(observations, "obs"), known
        ):
            return unknown
        return Finals(finals, known, unknown.info)

    def _remember(self, observations: Tree) -> None:
        if self._overwrites:
            self._overwrites.remember(named_leaves(observations, "obs"))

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
        arguments = {} if seed is None else {"seed": seed}
        if isinstance(self._env.state.reward, np.ndarray):  # this line always wants the rows
            return self.reset(np.ones(self._env.num_envs, bool), **arguments)
        return after_reset(self._env, self._env.reset(**arguments), None)

    def reset(self, mask: Array, **arguments: Any) -> tuple[Tree, Any]:
        rows = np.flatnonzero(mask)
        result = self._env.reset(self._native(rows), **arguments)
        observations, info = after_reset(self._env, result, rows)
        return observations, {**info, "log": result[1].get("log", {})}

    def step(self, actions: Any) -> Outcome:
        state = self._env.step(self._native(actions.float()))
        finals = Finals(*final_observation(state), None)  # a reset overwrites the info
        flags = state.terminated, state.truncated
        return Outcome(state.obs, state.reward, *flags, state.info, finals)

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
