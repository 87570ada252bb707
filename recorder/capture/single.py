"""Recording a `gymnasium.Env`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from recorder.capture.adapter import Adapter, Request
from recorder.capture.autoreset import FINAL_OBSERVATION_KEYS, Mode, choose_mode, layers
from recorder.capture.provenance import describe_env
from recorder.core.buffer import EpisodeBuffer, Format
from recorder.core.columns import Columns, new_column
from recorder.core.errors import ContractError
from recorder.core.freeform import AlreadyFrozen, freeze, is_mapping
from recorder.core.pieces import NO_FINAL, RNG_SPEC, interruption, rng_state, start_columns

_INTERRUPTION = interruption(np.zeros(1))
# Earlier vector envs write their mode into the metadata of their sub-envs' class.
_METADATA_IS_THE_ENVS_OWN = tuple(map(int, gym.__version__.split(".")[:2])) >= (1, 4)


class RecordedEnv(Adapter, gym.Wrapper[Any, Any, Any, Any]):
    """Passes everything through unchanged, and keeps a copy."""

    env: gym.Env[Any, Any]

    def __init__(self, env: gym.Env[Any, Any], request: Request) -> None:
        gym.Wrapper.__init__(self, env)
        wrappers = (layer for layer in layers(env) if isinstance(layer, gym.wrappers.Autoreset))
        self._autoreset_wrapper = next(wrappers, None)
        certain: Mode | None = None if self._autoreset_wrapper is None else "next_step"
        declared = env.metadata.get("autoreset_mode") if _METADATA_IS_THE_ENVS_OWN else None
        self._mode = choose_mode(request.autoreset, certain, declared)
        self._keeps_infos = request.infos
        self._base = env.unwrapped
        self._has_ended = False
        spaces = env.observation_space, env.action_space
        self._format = Format(*spaces)
        assert self._format.action is not None
        self._format.freeze_action = None
        self._freeze_action = self._format.action.freeze
        self._immutable_actions = self._format.action.immutable_types
        self._extras: Any = None
        self._recording = request.open(self, spaces, describe_env(env))

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The wrapped env's, so that an env made from it does not record."""
        return self.env.spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        recording = self._recording
        if recording.buffer is not None:
            recording.spill(_INTERRUPTION, keep_going=False)
        if not recording.limit:
            recording.check()
        self._has_ended, self._extras = False, None
        starts = self._starts(seed, options)
        result = self.env.reset(seed=seed, options=options)
        self._begin(result[0], result[1], starts)
        return result

    def _starts(self, seed: int | None, options: dict[str, Any] | None) -> Columns:
        starts = {} if seed is None and options is None else start_columns(seed, options)
        if seed is None and (state := rng_state(self._base.np_random)):
            starts["starts/rng"] = new_column((RNG_SPEC, state, None))
        return starts

    def _begin(self, observation: Any, info: Any, starts: Columns) -> None:
        info = info if self._keeps_infos else None
        self._recording.buffer = EpisodeBuffer._begin(self._format, observation, info, starts)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        recording = self._recording
        buffer: Any = recording.buffer
        if buffer is None:
            return self._step_between_episodes(action)
        kept_action = (
            action if type(action) in self._immutable_actions else self._freeze_action(action)
        )
        try:
            result = self.env.step(action)
            observation, reward, terminated, truncated, info = result
            if terminated or truncated:
                self._end(buffer, kept_action, result)
                return result
            recording.buffer = buffer = buffer.add_step(
                kept_action,
                observation,
                reward,
                False,
                False,
                self._keeps_infos and info,
                self._extras,
            )
        except BaseException:
            # The env may have moved on without us, so a further step would not follow the last.
            self._has_ended = False
            recording.spill(_INTERRUPTION, keep_going=False, quietly=True)
            raise
        self._extras = None
        if buffer._length >= recording.limit:
            recording.spill()
        return result

    def _end(self, buffer: EpisodeBuffer, action: Any, result: tuple[Any, ...]) -> None:
        observation, reward, terminated, truncated, info = result
        keys = info if type(info) is dict else list(info.keys() if is_mapping(info) else ())
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in keys), None) if keys else None
        has_reset = self._mode == "same_step" or (self._mode is None and key is not None)
        final, final_info = observation, info
        if has_reset:
            final, final_info = info.get(key), info.get("final_info")
        buffer = buffer.add_step(
            action,
            observation if final is None else final,
            reward,
            terminated,
            truncated,
            final_info if self._keeps_infos else None,
            self._extras,
        )
        if final is None and has_reset:
            buffer._ending |= NO_FINAL
        self._recording.buffer, self._extras, self._has_ended = buffer, None, True
        self._recording.spill(keep_going=False)
        if has_reset:
            self._begin(
                observation, {k: v for k, v in info.items() if k not in (key, "final_info")}, {}
            )

    def _step_between_episodes(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._recording.check()
        resets_now = self._has_ended and self._mode == "next_step"
        if not resets_now or (self._autoreset_wrapper and not self._autoreset_wrapper.autoreset):
            raise ContractError(
                "There is no running episode: the env was not reset, has ended, or raised an "
                "error. Call reset before the next step. If the env resets itself, say how with "
                'autoreset="next_step" or "same_step".'
            )
        self._has_ended, self._extras = False, None
        starts = self._starts(None, None)
        result = self.env.step(action)
        self._begin(result[0], result[4], starts)
        return result

    def _attach(self, outputs: dict[str, Any]) -> None:
        self._extras = AlreadyFrozen({**(self._extras or {}), **freeze(outputs, "extras")})
