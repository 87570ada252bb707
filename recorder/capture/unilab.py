"""Recording a UniLab env: the torch line, and the NumPy line of 1.3.3 and before."""

from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.capture.adapter import Request
from recorder.capture.autoreset import Mode, simulator_mode
from recorder.capture.simulator import (
    RecordedSimulator,
    chosen_rows,
    midway_rows,
    true_finals,
    unbounded_box,
)
from recorder.capture.simulator_feed import DIAGNOSTIC_KEYS
from recorder.core.errors import ContractError
from recorder.core.freeform import is_mapping
from recorder.core.values import Array, Tree, is_array, to_numpy

_FINAL, _FINAL_MASK = "final_observation", "_final_observation"
_STEP_KEYS = ("reward_components",)  # the only per-env info that a reset leaves alone


def is_unilab(env: Any) -> bool:
    return all(hasattr(env, name) for name in ("obs_groups_spec", "num_envs"))


def unilab_mode(env: Any, given: Any) -> Mode:
    """How the env resets now. `set_autoreset` can change that at any time."""
    resets = getattr(env, "_autoreset", None)
    if resets is not None:
        return simulator_mode(given, "same_step" if resets else "disabled")
    resets = getattr(getattr(env, "cfg", None), "auto_reset", True)
    return simulator_mode(given, None, "same_step" if resets else "disabled")


def final_observation(state: Any) -> tuple[Tree, Any]:
    """Full-width final observations or None, and the mask of their valid rows if there is one."""
    finals = getattr(state, _FINAL, None)
    return state.info.get(_FINAL) if finals is None else finals, state.info.get(_FINAL_MASK)


def after_reset(env: Any, result: Any, rows: Array | None) -> tuple[Tree, dict[str, Any]]:
    """Full-width observations and infos, valid on `rows`, from what `reset(rows)` returned."""
    observations, info = result
    info = {key: value for key, value in info.items() if key not in DIAGNOSTIC_KEYS}
    first = next(iter(observations.values()))
    # The NumPy line returns only the rows that it was asked for, in the order of asking.
    if rows is not None and (isinstance(first, np.ndarray) or len(first) != env.num_envs):
        observations, info = (_spread(tree, rows, env.num_envs) for tree in (observations, info))
    return observations, {**_standing_info(getattr(env, "state", None)), **info}


def _standing_info(state: Any) -> dict[str, Any]:
    """The infos that describe the current observation, and not the step before it."""
    return {} if state is None else {k: v for k, v in state.info.items() if k not in _STEP_KEYS}


def _spread(tree: Tree, rows: Array, size: int) -> Tree:
    if is_mapping(tree):
        return {key: _spread(value, rows, size) for key, value in tree.items()}
    if not is_array(tree) or tuple(tree.shape[:1]) != rows.shape:
        return tree
    values = to_numpy(tree)
    full = np.zeros((size, *values.shape[1:]), values.dtype)
    full[rows] = values
    return full


class RecordedUniLabEnv(RecordedSimulator):
    """Passes everything through unchanged, and keeps a copy."""

    _given_mode: Any

    def __init__(self, env: Any, request: Request) -> None:
        mode = unilab_mode(env, request.autoreset)
        super().__init__(env, request, mode, (_FINAL, _FINAL_MASK))
        self._keep(_given_mode=request.autoreset)
        # The env's `observation_space` is one flat Box of the summed widths.
        groups = [(name, unbounded_box((width,))) for name, width in env.obs_groups_spec.items()]
        with self._resetting():
            self._feed.declare(spaces.Dict(groups), env.action_space)

    def init_state(self) -> Any:
        with self._resetting():
            state = self.env.init_state()  # all terminated, which is no ending
            self._feed.start(state.obs, _standing_info(state))
        return state

    def reset(self, *selector: Any, **arguments: Any) -> Any:
        named = {"env_ids": selector[0], **arguments} if selector else arguments
        # The first reset takes every env, whatever it is asked for.
        rows = (
            None
            if getattr(self.env, "state", True) is None
            else chosen_rows(named, self._feed.size)
        )
        with self._resetting(rows):
            if rows is not None and not self._feed.has_begun:
                self._join()
            result = self.env.reset(*selector, **arguments)
            self._feed.start(*after_reset(self.env, result, rows), rows, arguments)
        return result

    def _join(self) -> None:
        """Begin wherever the envs are."""
        self._recording.check()
        env = self.env
        if (state := getattr(env, "state", None)) is not None:
            self._feed.start(state.obs, _standing_info(state), midway=midway_rows(env))
        elif hasattr(env, "state") and hasattr(env, "init_state"):
            self.init_state()  # as its first step would
        else:
            raise ContractError("The envs' observations are unknown. Reset them all first.")

    def step(self, actions: Any) -> Any:
        feed, env = self._feed, self.env
        if not feed.has_begun:
            self._join()
        kept = feed.copy_actions(actions)
        try:
            state = env.step(actions)
            step = feed.read(kept, state.obs, state.reward, state.terminated, state.truncated)
            if feed.stream.has_ending(step) and unilab_mode(env, self._given_mode) == "same_step":
                finals, mask = final_observation(state)
                finals = true_finals(finals, state.obs)
                feed.step_and_reset(step, state.info, finals, mask, _STEP_KEYS)
            else:
                feed.step(step, state.info)
        except BaseException:
            feed.give_up()
            raise
        return state
