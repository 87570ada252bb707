"""Recording gymnax's Gymnasium adapters, which reset in the same step and do not say so.

Their info always describes the step, even one after which the env was reset.
"""

from typing import Any

import gymnasium as gym

from recorder.capture.adapter import Request, derives_from
from recorder.capture.autoreset import choose_mode
from recorder.capture.single import RecordedEnv
from recorder.capture.vector import RecordedVectorEnv
from recorder.core.codecs import Leaves
from recorder.core.columns import Columns
from recorder.core.errors import ContractError
from recorder.core.trees import named_leaves
from recorder.core.values import Array, to_numpy
from recorder.store.batch_stream import Step
from recorder.store.rollout_check import are_close

_ADAPTERS = "GymnaxToGymWrapper", "GymnaxToVectorGymWrapper"
_FINAL = "final_observation"


def is_gymnax(env: Any) -> bool:
    is_env = isinstance(env, gym.Env | gym.vector.VectorEnv)
    return is_env and derives_from(env.unwrapped, *_ADAPTERS)


def record_gymnax(env: Any, request: Request) -> Any:
    request = request._replace(autoreset=choose_mode(request.autoreset, "same_step", None))
    if isinstance(env, gym.vector.VectorEnv):
        return RecordedGymnaxVectorEnv(env, request)
    return RecordedGymnaxEnv(_SameStepInfos(env), request)


class _Finals:
    """Knows whether the wrappers leave gymnax's final observation like the ones that they return.

    Observation wrappers miss it. That shows on a running env, for which the two should be equal.
    """

    def __init__(self, env: Any) -> None:
        self._is_wrapped = env is not env.unwrapped
        self.are_usable: bool | None = None if self._is_wrapped else True

    def check(self, observations: Any, info: Any) -> None:
        if not {_FINAL, "terminated", "truncated"} <= info.keys():
            raise ContractError(
                "The env's info lacks the flags and the final observation of gymnax 1.0 and newer, "
                "so a time-out looks like a termination. Upgrade gymnax, or use Writer.add_rollout."
            )
        if not self._is_wrapped or self.are_usable is False:
            return
        running = ~(to_numpy(info["terminated"]) | to_numpy(info["truncated"]))
        if running.any():
            seen, finals = (named_leaves(tree, "") for tree in (observations, info[_FINAL]))
            self.are_usable = seen.keys() == finals.keys() and all(
                are_close(to_numpy(leaf)[running], to_numpy(finals[name])[running])
                for name, leaf in seen.items()
            )


class _SameStepInfos(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the recorder infos in Gymnasium's same-step form, and keeps the env's own result."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._finals = _Finals(env)
        self.result: Any = None
        self.has_reset = False

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.result = self.env.step(action)
        self._finals.check(observation, info)
        self.has_reset = bool(info["terminated"] or info["truncated"])
        rest = {key: value for key, value in info.items() if key != _FINAL}
        if self.has_reset:
            rest = {_FINAL: info[_FINAL] if self._finals.are_usable else None, "final_info": rest}
        return observation, reward, terminated, truncated, rest


class RecordedGymnaxEnv(RecordedEnv):
    env: _SameStepInfos

    def step(self, action: Any) -> Any:
        super().step(action)
        return self.env.result

    def _end(self, buffer: Any, action: Any, result: tuple[Any, ...]) -> None:
        # A wrapper such as TimeLimit ends an episode with no reset.
        self._mode = "same_step" if self.env.has_reset else "disabled"
        super()._end(buffer, action, result)


class RecordedGymnaxVectorEnv(RecordedVectorEnv):
    def __init__(self, env: Any, request: Request) -> None:
        super().__init__(env, request)
        self._gymnax_finals = _Finals(env)

    def _observe(self, observations: Any) -> Leaves:
        self._returned = observations
        return super()._observe(observations)

    def _record_step(self, step: Step, columns: Columns, info: Any) -> None:
        self._gymnax_finals.check(self._returned, info)
        super()._record_step(step, columns, info)

    def _record_same_step(self, step: Step, extras: Columns, info: Any, done: Array) -> None:
        self._gymnax_finals.check(self._returned, info)
        finals = super()._observe(info[_FINAL]) if self._gymnax_finals.are_usable else None
        self._stream.step_and_reset(step, {**self._infos(info), **extras}, finals, done, {})
