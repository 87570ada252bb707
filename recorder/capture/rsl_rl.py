"""Recording an RSL-RL `VecEnv`, which has neither spaces nor a reset."""

import os
import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from recorder.capture.simulator import (
    RecordedSimulator,
    simulator_mode,
    space_of_batch,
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
    _unilab: Any  # the env inside UniLab's own adapter, which drops what it knows of endings

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        infos: bool,
        metadata: Mapping[str, Any] | None,
        autoreset: Any,
    ) -> None:
        mode = simulator_mode(autoreset, "same_step")
        super().__init__(env, path, infos, metadata, mode, _NOT_INFOS)
        inner = getattr(env, "env", None)
        is_unilabs = type(env).__name__ == "RslRlVecEnvAdapter" and is_unilab(inner)
        self._keep(_seen=None, _is_running=False, _unilab=inner if is_unilabs else None)

    def get_observations(self) -> Any:
        result = self.env.get_observations()
        if not self._is_running:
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
        extras = feed.extras
        feed.start(*self._seen)
        feed.extras = extras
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
                    "values."
                )
            observations, rewards, dones, extras = result
            step = feed.read(kept, observations, rewards, *self._flags(dones, extras))
            if feed.stream.has_ending(step):
                feed.step_and_reset(step, extras, *self._finals(step, extras))
            else:
                feed.step(step, extras)
        except BaseException:
            self._stop()
            raise
        return result

    def _flags(self, dones: Any, extras: Any) -> tuple[Any, Any]:
        if self._unilab is not None:  # its `time_outs` are set on terminations too
            return self._unilab.state.terminated, self._unilab.state.truncated
        size = self._feed.size
        dones = flag_array("dones", to_host(dones), size)
        if b"\1" not in dones.tobytes():  # `time_outs` may be left from an earlier step
            return dones, dones
        if (time_outs := extras.get("time_outs")) is None:
            return dones, np.zeros(size, bool)
        truncated = dones & flag_array("time_outs", to_host(time_outs), size)
        return dones ^ truncated, truncated

    def _finals(self, step: Step, extras: Any) -> tuple[Tree, Array | None]:
        """Full-width final observations or None, and their valid rows unless all are."""
        finals, known = extras.get("final_obs"), None
        if self._unilab is not None:
            finals, known = final_observation(self._unilab.state)
            return finals and self.env._obs_to_tensordict(finals), known
        if finals is None:
            finals, known = extras.get("time_out_bootstrap_obs"), step.truncated
        finals = to_host(finals)
        if isinstance(finals, dict) and (lacking := self._groups() - finals.keys()):
            # RSL-RL asks only for the groups that its networks read.
            warnings.warn(
                f"The env's final observations lack {sorted(lacking)}, so they are stored as "
                "unknown. Include every group to keep them.",
                stacklevel=3,
            )
            return None, None
        for flags in to_host(extras.get("final_obs_known", {})).values():
            flags = flag_array("final_obs_known", flags, self._feed.size)
            known = flags if known is None else known & flags
        return finals, known

    def _groups(self) -> set[str]:
        return set(getattr(self._feed.observation_space, "spaces", ()))
