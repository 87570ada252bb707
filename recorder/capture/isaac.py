"""Recording an Isaac Lab style env: Gymnasium's five values, batched, in live torch buffers."""

import inspect
from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from recorder.capture.adapter import Request
from recorder.capture.autoreset import layers, simulator_mode
from recorder.capture.simulator import (
    RecordedSimulator,
    chosen_rows,
    midway_rows,
    space_of_batch,
    true_finals,
)
from recorder.capture.simulator_feed import to_host
from recorder.capture.vector_infos import given_finals
from recorder.capture.wrapper_watch import WrapperWatch, watch_wrappers
from recorder.core.errors import ContractError
from recorder.core.values import Tree, to_numpy


def is_isaac(env: Any) -> bool:
    """Other batched `gymnasium.Env`s may never reset themselves, so being batched is not enough."""
    base = getattr(env, "unwrapped", env)
    if isinstance(env, VectorEnv) or not hasattr(base, "single_action_space"):
        return False
    says_how = hasattr(base, "device") and _declared_mode(base) is not None
    return hasattr(base, "num_envs") and (says_how or hasattr(base, "episode_length_buf"))


def _declared_mode(base: Any) -> Any:
    return getattr(base, "metadata", {}).get("autoreset_mode")


class RecordedIsaacEnv(RecordedSimulator):
    """Passes everything through unchanged, and keeps a copy."""

    _base: Any
    _resets_itself: bool
    _is_discrete: bool
    _watch: WrapperWatch | None

    def __init__(self, env: Any, request: Request) -> None:
        base = getattr(env, "unwrapped", env)
        resets = getattr(getattr(base, "cfg", None), "auto_reset", True)
        mode = simulator_mode(
            request.autoreset, None, (_declared_mode(base) or "same_step") if resets else "disabled"
        )
        super().__init__(env, request, mode, ("final_obs", "time_outs"))
        is_discrete = isinstance(base.single_action_space, spaces.Discrete)
        self._keep(_base=base, _resets_itself=mode == "same_step", _is_discrete=is_discrete)
        self._keep(_watch=watch_wrappers(env, base, given_finals) if mode == "same_step" else None)

    def reset(self, *positional: Any, **arguments: Any) -> Any:
        return self._reset("reset", positional, arguments)

    def reset_to(self, *positional: Any, **arguments: Any) -> Any:
        return self._reset("reset_to", positional, arguments)

    def _reset(self, method: str, positional: Any, arguments: dict[str, Any]) -> Any:
        reset = getattr(self.env, method)
        # The order of the parameters differs between the kinds of env.
        named = {**inspect.signature(reset).bind_partial(*positional).arguments, **arguments}
        rows = chosen_rows(named, self._feed.size) if self._feed.has_begun else None
        with self._resetting(rows):
            result = reset(*positional, **arguments)
            observations, info = result
            self._start(observations, info, rows=rows, arguments=named)
        return result

    def _start(self, observations: Tree, info: Any, **how: Any) -> None:
        observations = to_host(observations)
        if not self._feed.is_declared:  # direct envs often return groups that they do not declare
            self._feed.declare(space_of_batch(observations), self._base.single_action_space)
        self._feed.start(observations, info, **how)

    def _join(self) -> None:
        """Begin wherever the envs are, if their observations can be had without a reset."""
        self._recording.check()
        *wrappers, base = layers(self.env)
        observations = getattr(base, "obs_buf", None)
        is_bare = all(type(layer) in (OrderEnforcing, PassiveEnvChecker) for layer in wrappers)
        if not is_bare or observations is None or not len(observations) or _may_be_stale(base):
            raise ContractError(
                "The observations before this step are unknown. Call reset on the recorded env."
            )
        self._start(observations, None, midway=midway_rows(base))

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
            is_missed = self._watch is not None and self._watch.misses_finals(result)
            if self._resets_itself and feed.stream.has_ending(step):
                finals = None if is_missed else info.get("final_obs")
                feed.step_and_reset(step, info, true_finals(finals, observations))
            else:
                feed.step(step, info)
        except BaseException:
            feed.give_up()
            raise
        return result


def _may_be_stale(base: Any) -> bool:
    """In some releases, a direct env's `reset` leaves the last step's observations in `obs_buf`."""
    if hasattr(base, "observation_manager") or not getattr(base, "common_step_counter", 0):
        return False
    return not hasattr(base, "episode_length_buf") or not base.episode_length_buf.any()
