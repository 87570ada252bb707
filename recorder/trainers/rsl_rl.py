"""A Gymnasium vector env or a UniLab env, presented as an RSL-RL `VecEnv`."""

from recorder.core.extras import require

require("rsl_rl.env", "rsl-rl")

# ruff: noqa: E402
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from gymnasium import spaces
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from recorder.core.boundary import resolve_boundary
from recorder.core.errors import ContractError
from recorder.core.freeform import is_mapping
from recorder.core.values import to_numpy
from recorder.trainers.rsl_rl_groups import Groups, Tensors, copy_tensor, log_of
from recorder.trainers.rsl_rl_sources import Outcome, source_of

__all__ = ["RslRlEnv"]


class RslRlEnv(VecEnv):  # type: ignore[misc]
    """Lets RSL-RL's runners train on `env`, which is reset here. It may be a recorded env.

    Observations are a TensorDict of (N, ...) float32 groups. Nothing that is returned is changed
    afterwards. The extras of a step are:

    - `time_outs`: (N,) bool, truncated and not terminated.
    - `time_out_bootstrap_obs`: each group's true successor, which is the final observation where
      an episode ended, or zeros if that is unknown.
    - `final_obs_known`: for each group, (N,) bool: the episode ended, and its final value is known.
    - `final_obs`: the same successors, less any group that is unknown on a time-out. RSL-RL's SAC
      reads no flags, so it then fails where it would have bootstrapped from zeros.
    - `log`: the numbers under the env's `info["log"]`, if there are any.

    Args:
        env: A Gymnasium vector env or a UniLab env, with Box actions.
        groups: Each group's observation key, or the keys to flatten and join. By default "policy"
            is the key "policy" or "obs", or else all but "critic"; "critic" is the key "critic",
            or else the same as "policy"; and each other key is a group.
        info_groups: Info keys that become groups, or a dict from group to key. "a/b" is nested.
        device: Where the tensors go. By default the env's device, or else the CPU.
        seed: For the first reset.
        clip_actions: Whether to clip actions to the action space's bounds.
        autoreset: As in `recorder.record`.

    Attributes:
        episode_returns, episode_lengths: (N,), of the running episodes.
        last_episode_returns, last_episode_lengths: (N,), of each env's latest finished episode.
            They are NaN and 0 until there is one.
    """

    def __init__(
        self,
        env: Any,
        *,
        groups: Mapping[str, str | Sequence[str]] | None = None,
        info_groups: Mapping[str, str] | Sequence[str] = (),
        device: torch.device | str | None = None,
        seed: int | None = None,
        clip_actions: bool = False,
        autoreset: Any = None,
    ) -> None:
        self.env = env
        self._source = source = source_of(env, autoreset)
        space = source.action_space
        if not isinstance(space, spaces.Box):
            raise ContractError(
                f"RSL-RL's policies need a Box of actions, but the env has {space}."
            )
        self.num_envs, self.num_actions = int(env.num_envs), math.prod(space.shape)
        self.device = torch.device(device or source.device or "cpu")
        self.cfg = getattr(env, "cfg", {})
        # With no time limit, RSL-RL's random initial lengths are all 0.
        self.max_episode_length = int(source.max_episode_length or 1)
        self._bounds = None
        if clip_actions:
            self._bounds = self._copy(space.low, "low"), self._copy(space.high, "high")
        observations, info = source.reset_all(seed)
        self._groups = Groups(observations, groups, info_groups, self.num_envs, self.device)
        self._begin(observations, info)
        self.last_episode_returns = torch.full_like(self.episode_returns, math.nan)
        self.last_episode_lengths = torch.zeros_like(self.episode_lengths)

    @property
    def unwrapped(self) -> Any:
        """The innermost env, whose `step_dt` RSL-RL's curiosity reward reads."""
        return getattr(self.env, "unwrapped", self.env)

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """(N,) steps counted towards the time limit. A write reaches a UniLab env's counters."""
        return self._clocks

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: torch.Tensor) -> None:
        self._clocks = self._per_env(lengths, "episode_length_buf", torch.int64)
        self._source.set_episode_lengths(self._clocks)

    def get_observations(self) -> TensorDict:
        return self._tensordict(self._current)

    def reset(self, *, seed: int | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Reset every env."""
        self._begin(*self._source.reset_all(seed))
        return self.get_observations(), {}

    def _begin(self, observations: Any, info: Any) -> None:
        if not is_mapping(info):
            raise ContractError("The env's info must be a dict. Remove DictInfoToList.")
        self._current = self._groups.build(observations, info)
        self.episode_returns = torch.zeros(self.num_envs, device=self.device)
        self.episode_lengths = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        self._clocks = self.episode_lengths.clone()

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, Any, Any, dict[str, Any]]:
        """Take (N, num_actions) actions. Returns observations, rewards, bool dones and extras."""
        outcome = self._source.step(self._shaped(actions))
        rewards = self._per_env(outcome.rewards, "rewards")
        terminated = self._per_env(outcome.terminated, "terminated", torch.bool)
        truncated = self._per_env(outcome.truncated, "truncated", torch.bool)
        dones = terminated | truncated
        log = log_of(outcome.info, outcome.info.get("final_info"))
        self._current = self._groups.build(outcome.observations, outcome.info)
        successors = bootstrapped = self._current
        known = dict.fromkeys(successors, dones)
        time_outs = truncated & ~terminated
        if dones.any():
            if self._source.resets_itself:
                finals, masks = self._given_finals(outcome)
                ends = {
                    name: resolve_boundary(
                        group, terminated, truncated, finals.get(name), masks.get(name)
                    )
                    for name, group in self._current.items()
                }
                successors = {name: end.transition_next_obs for name, end in ends.items()}
                known = {name: end.final_known for name, end in ends.items()}
                bootstrapped = {n: g for n, g in successors.items() if known[n][time_outs].all()}
            else:
                log = {**log_of(self._reset_rows(dones)), **log}
        extras = {
            "time_outs": time_outs,
            "time_out_bootstrap_obs": self._tensordict(successors),
            "final_obs_known": self._tensordict(known),
        }
        if bootstrapped:
            extras["final_obs"] = self._tensordict(bootstrapped)
        if log:
            extras["log"] = log
        self._count(rewards, dones)
        return self.get_observations(), rewards, dones, extras

    def _shaped(self, actions: torch.Tensor) -> torch.Tensor:
        wanted = self.num_envs, self.num_actions
        if tuple(actions.shape) != wanted:
            raise ContractError(f"actions must have shape {wanted}, not {tuple(actions.shape)}.")
        actions = actions.reshape(self.num_envs, *self._source.action_space.shape)
        return actions if self._bounds is None else actions.to(self.device).clamp(*self._bounds)

    def _given_finals(self, outcome: Outcome) -> tuple[Tensors, Tensors]:
        """The final groups that the env gave before it reset itself, and their valid rows."""
        observations, mask, info = outcome.finals
        finals, masks = self._groups.of_info(info)
        if observations is not None:
            finals |= self._groups.of_observations(observations)
            if mask is not None:
                mask = self._per_env(mask, "The final observation's mask", torch.bool)
                masks |= dict.fromkeys(self._groups.observed, mask)
        return finals, masks

    def _reset_rows(self, dones: torch.Tensor) -> Any:
        """Reset the envs that ended, and return the reset's info."""
        observations, info = self._source.reset(to_numpy(dones).copy())
        firsts = self._groups.build(observations, info, dones)
        self._current = {name: group.clone() for name, group in self._current.items()}
        for name, group in self._current.items():
            group[dones] = firsts[name][dones]
        return info

    def _count(self, rewards: torch.Tensor, dones: torch.Tensor) -> None:
        # Not in place: runners step in inference mode, whose tensors cannot be changed outside it.
        returns, lengths = self.episode_returns + rewards, self.episode_lengths + 1
        self.last_episode_returns = returns.where(dones, self.last_episode_returns)
        self.last_episode_lengths = lengths.where(dones, self.last_episode_lengths)
        self.episode_returns = returns.masked_fill(dones, 0)
        self.episode_lengths = lengths.masked_fill(dones, 0)
        self._clocks = (self._clocks + 1).masked_fill(dones, 0)

    def _copy(self, values: Any, name: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return copy_tensor(values, self.device, dtype, name)

    def _per_env(self, values: Any, name: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        tensor = self._copy(values, name, dtype)
        if tensor.shape not in ((self.num_envs,), (self.num_envs, 1)):
            raise ContractError(
                f"{name} must have shape ({self.num_envs},), not {tuple(tensor.shape)}."
            )
        return tensor.reshape(-1)

    def _tensordict(self, groups: Tensors) -> TensorDict:
        return TensorDict(groups, [self.num_envs], device=self.device)

    def close(self) -> None:
        self.env.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
