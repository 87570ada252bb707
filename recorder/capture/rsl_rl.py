"""Recording an RSL-RL `VecEnv`, which has neither spaces nor a reset."""

from copy import deepcopy
from typing import Any

import numpy as np

from recorder.capture.adapter import Request
from recorder.capture.autoreset import layers, simulator_mode
from recorder.capture.simulator import (
    RecordedSimulator,
    midway_rows,
    space_of_batch,
    true_finals,
    unbounded_box,
)
from recorder.capture.simulator_feed import to_host
from recorder.capture.unilab import final_observation, is_unilab
from recorder.core.errors import ContractError
from recorder.core.freeform import is_mapping
from recorder.core.pieces import flag_array
from recorder.core.values import Array, Tree
from recorder.store.batch_stream import Step

# "episode" is an older name of "log".
_NOT_INFOS = ("time_outs", "final_obs", "final_obs_known", "time_out_bootstrap_obs", "episode")


def is_rsl_rl(env: Any) -> bool:
    return all(hasattr(env, name) for name in ("get_observations", "num_actions", "num_envs"))


class RecordedRslRlEnv(RecordedSimulator):
    """Passes everything through unchanged, and keeps a copy.

    Episodes begin on the first step, from the observations that the policy was last given. Asking
    the env for them again could draw other noise.
    """

    _seen: tuple[Tree, Any] | None  # the observations and infos that the next step starts from
    _is_running: bool
    _midway: Array | None  # read before a runner can randomise the env's counters
    _unilab: Any  # the UniLab env beneath, if any: its adapters drop what it knows of endings

    def __init__(self, env: Any, request: Request) -> None:
        mode = simulator_mode(request.autoreset, "same_step")
        super().__init__(env, request, mode, _NOT_INFOS)
        unilab = next(filter(is_unilab, reversed(list(layers(env)))), None)
        self._keep(_seen=None, _is_running=False, _midway=None, _unilab=unilab)

    def get_observations(self) -> Any:
        result = self.env.get_observations()
        if not self._is_running:
            if self._seen is None:
                self._keep(_midway=midway_rows(self.env))
            self._see(result)
        return result

    def reset(self, *positional: Any, **arguments: Any) -> Any:
        """Not part of the interface, but many envs have one."""
        reset = self.env.reset
        if positional or arguments.keys() - {"seed", "options"}:
            raise ContractError(
                "A recorded RSL-RL env can only be reset as a whole. Record the env beneath it."
            )
        self._recording.check()
        self._stop()
        result = reset(**arguments)
        self._keep(_midway=None)
        self._see(result)
        return result

    def _see(self, result: Any) -> None:
        observations, info = result if isinstance(result, tuple) else (result, None)
        info = self._feed.kept_info(info) if is_mapping(info) else None
        self._keep(_seen=deepcopy((to_host(observations), info)))

    def _stop(self) -> None:
        self._keep(_seen=None, _is_running=False)
        self._feed.give_up()

    def _start(self) -> None:
        feed = self._feed
        self._recording.check()
        if self._seen is None and not feed.has_begun:
            self.get_observations()
        if self._seen is None:
            raise ContractError(
                "The env raised an error, so its observations are unknown. Call get_observations "
                "or reset before the next step."
            )
        if not feed.is_declared:
            actions = unbounded_box((int(self.env.num_actions),))
            feed.declare(space_of_batch(self._seen[0]), actions)
        feed.start(*self._seen, midway=self._midway)
        self._keep(_seen=None, _is_running=True)

    def step(self, actions: Any) -> Any:
        feed = self._feed
        if not self._is_running:
            self._start()
        kept = feed.copy_actions(actions)
        try:
            result = self.env.step(actions)
            if len(result) != 4:
                raise ContractError(
                    f"step must return observations, rewards, dones and extras, not {len(result)} "
                    "values. Wrap the env as RSL-RL 2 or later expects."
                )
            observations, rewards, dones, extras = result
            step = feed.read(kept, observations, rewards, *self._flags(dones, extras))
            if feed.stream.has_ending(step):
                feed.step_and_reset(step, extras, *self._finals(step, observations, extras))
            else:
                feed.step(step, extras)
        except BaseException:
            self._stop()
            raise
        return result

    def _flags(self, dones: Any, extras: Any) -> tuple[Array, Array]:
        """Terminated and truncated."""
        dones = self._flag("dones", dones)
        # `time_outs` may be left from an earlier step.
        if b"\1" not in dones.tobytes() or extras.get("time_outs") is None:
            return dones, np.zeros(len(dones), bool)
        truncated = dones & self._flag("time_outs", extras["time_outs"])
        terminated = dones ^ truncated
        # UniLab's adapter and older Isaac Lab's set `time_outs` even where the env terminated.
        if (beneath := self._terminated_beneath()) is not None and truncated.any():
            terminated |= truncated & self._flag("terminated", beneath)
        return terminated, truncated

    def _terminated_beneath(self) -> Any:
        if self._unilab is not None:
            return getattr(getattr(self._unilab, "state", None), "terminated", None)
        return getattr(getattr(self.env, "unwrapped", None), "reset_terminated", None)

    def _finals(self, step: Step, observations: Tree, extras: Any) -> tuple[Tree, Array | None]:
        """Full-width final observations or None, and their valid rows unless all are."""
        finals, known = extras.get("final_obs"), None
        if "final_obs_known" in extras:  # our own adapter, which says so group by group
            finals = extras["time_out_bootstrap_obs"]
            flags = to_host(extras["final_obs_known"])
            known = np.logical_and.reduce(list(flags.values()))
        elif finals is None and type(self.env).__name__ == "RslRlVecEnvAdapter" and self._unilab:
            finals, known = final_observation(self._unilab.state)
            finals = finals and self.env._obs_to_tensordict(finals)
        elif finals is None and step.truncated.any():
            finals, known = extras.get("time_out_bootstrap_obs"), step.truncated
        return true_finals(finals, observations), known

    def _flag(self, name: str, flags: Any) -> Array:
        flags = to_host(flags)
        if type(flags) is np.ndarray:
            flags = flags.astype(bool, copy=False)  # `dones` are often integers
        return flag_array(name, flags, self._feed.size)
