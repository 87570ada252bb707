"""Recording an Isaac Lab style env: Gymnasium's five values, batched, in live torch buffers."""

import os
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from recorder.capture.autoreset import layers
from recorder.capture.simulator import (
    RecordedSimulator,
    chosen_rows,
    simulator_mode,
    space_of_batch,
)
from recorder.capture.simulator_feed import to_host
from recorder.core.errors import ContractError
from recorder.core.values import Tree, to_numpy

_MARKS = ("num_envs", "single_action_space", "episode_length_buf")


def is_isaac(env: Any) -> bool:
    base = getattr(env, "unwrapped", env)
    return not isinstance(env, VectorEnv) and all(hasattr(base, name) for name in _MARKS)


class RecordedIsaacEnv(RecordedSimulator):
    """Passes everything through unchanged, and keeps a copy."""

    _base: Any
    _resets_itself: bool
    _is_discrete: bool

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        infos: bool,
        metadata: Mapping[str, Any] | None,
        autoreset: Any,
    ) -> None:
        base = getattr(env, "unwrapped", env)
        resets = getattr(getattr(base, "cfg", None), "auto_reset", True)
        mode = simulator_mode(autoreset, None, "same_step" if resets else "disabled")
        super().__init__(env, path, infos, metadata, mode, ("final_obs", "time_outs"))
        is_discrete = isinstance(base.single_action_space, spaces.Discrete)
        self._keep(_base=base, _resets_itself=mode == "same_step", _is_discrete=is_discrete)

    def reset(self, *positional: Any, **arguments: Any) -> Any:
        named = {**dict(zip(("seed", "env_ids"), positional, strict=False)), **arguments}
        if isinstance(named.get("env_ids"), Mapping):  # a direct env's second argument
            named["options"] = named.pop("env_ids")
        return self._reset("reset", positional, arguments, named)

    def reset_to(self, *positional: Any, **arguments: Any) -> Any:
        named = {**dict(zip(("state", "env_ids", "seed"), positional, strict=False)), **arguments}
        return self._reset("reset_to", positional, arguments, named)

    def _reset(self, method: str, positional: Any, arguments: Any, named: dict[str, Any]) -> Any:
        reset, rows = getattr(self.env, method), chosen_rows(named.get("env_ids"))
        with self._resetting():
            result = reset(*positional, **arguments)
            self._start(*result, rows if self._feed.has_begun else None, named)
        return result

    def _start(self, observations: Tree, info: Any, rows: Any = None, named: Any = None) -> None:
        observations = to_host(observations)
        if not self._feed.is_declared:  # direct envs often return groups that they do not declare
            self._feed.declare(space_of_batch(observations), self._base.single_action_space)
        self._feed.start(observations, info, rows, named)

    def _join(self) -> None:
        """Begin wherever the envs are, if their observations can be had without a reset."""
        self._recording.check()
        *wrappers, base = layers(self.env)
        observations = getattr(base, "obs_buf", None)
        is_bare = all(type(layer) in (OrderEnforcing, PassiveEnvChecker) for layer in wrappers)
        if not is_bare or observations is None or not len(observations):
            raise ContractError(
                "The observations before this step are unknown. Call reset on the recorded env."
            )
        extras = self._feed.extras
        self._start(observations, None)
        self._feed.extras = extras

    def step(self, actions: Any) -> Any:
        feed = self._feed
        if not feed.has_begun:
            self._join()
        # Discrete actions come as (N, 1).
        kept = feed.copy_actions(to_numpy(actions).reshape(-1) if self._is_discrete else actions)
        try:
            result = self.env.step(actions)
            observations, rewards, terminated, truncated, info = result
            step = feed.read(kept, observations, rewards, terminated, truncated)
            if self._resets_itself and feed.stream.has_ending(step):
                feed.step_and_reset(step, info, info.get("final_obs"))
            else:
                feed.step(step, info)
        except BaseException:
            feed.give_up()
            raise
        return result
