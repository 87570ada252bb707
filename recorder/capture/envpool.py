"""Recording EnvPool, in its sync and async modes."""

from typing import Any

import gymnasium as gym
import numpy as np

from recorder.capture.adapter import Request, derives_from, forwarded
from recorder.capture.autoreset import choose_mode
from recorder.capture.pool import RecordedPool
from recorder.core.errors import ContractError
from recorder.core.pieces import flag_array
from recorder.core.values import Array, to_numpy

_ADDRESS_KEYS = "env_id", "players", "players.env_id"


def is_envpool(env: Any) -> bool:
    base = env.unwrapped if isinstance(env, gym.Env | gym.vector.VectorEnv) else env
    return derives_from(base, "EnvPoolMixin")


class RecordedEnvPool(RecordedPool, gym.Env[Any, Any]):  # type: ignore[misc, override]
    """Like EnvPool itself, it passes for a `gymnasium.Env` too."""

    all_env_ids = forwarded("all_env_ids")
    config = forwarded("config")
    is_async = forwarded("is_async")
    is_vector_env = forwarded("is_vector_env")
    seed = forwarded("seed")

    def __init__(self, env: Any, request: Request) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise ContractError(
                'Make the EnvPool with env_type="gymnasium", and record it beneath any '
                "gymnasium.Wrapper."
            )
        config = env.unwrapped.config  # type: ignore[attr-defined]
        if config["max_num_players"] > 1:
            raise ContractError("An EnvPool can only be recorded with max_num_players=1.")
        mode = choose_mode(request.autoreset, "next_step", None)
        size = config["batch_size"] or env.num_envs
        super().__init__(env, request._replace(autoreset=mode), size)

    def __len__(self) -> int:
        return self.num_envs

    def render(self, *arguments: Any, **keywords: Any) -> Any:
        return self.env.render(*arguments, **keywords)

    def reset(self, env_id: Any = None, **keywords: Any) -> Any:
        """No seed is stored, because EnvPool ignores it."""
        mask = np.full(self.num_envs, env_id is None)
        if env_id is not None:
            mask[self._checked(env_id)] = True
        elif (asked := (keywords.get("options") or {}).get("reset_mask")) is not None:
            mask = flag_array("reset_mask", asked, self.num_envs)
        self._expect_resets(mask)
        return self._call(self.env.reset, *([] if env_id is None else [env_id]), **keywords)

    def async_reset(self) -> None:
        async_reset = self.env.async_reset
        self._expect_resets(np.ones(self.num_envs, bool))
        self._call(async_reset)

    def step(self, action: Any, env_id: Any = None) -> Any:
        self._expect_steps(*self._addressed(action, env_id))
        if env_id is None:  # Gymnasium's wrappers take none
            return self._call(self.env.step, action)
        return self._call(self.env.step, action, env_id)

    def send(self, action: Any, env_id: Any = None) -> None:
        send = self.env.send
        self._expect_steps(*self._addressed(action, env_id))
        self._call(send, action, env_id)

    def _addressed(self, action: Any, env_id: Any) -> tuple[Any, Array]:
        """The actions and their envs, which EnvPool also takes together in one dict."""
        if isinstance(action, dict):
            env_id = action.get("env_id") if env_id is None else env_id
            action = {key: value for key, value in action.items() if key not in _ADDRESS_KEYS}
            if not isinstance(self.single_action_space, gym.spaces.Dict) and len(action) == 1:
                (action,) = action.values()
        return action, self._every_lane if env_id is None else self._checked(env_id)

    def _checked(self, env_id: Any) -> Array:
        if self._are_latest(env_id):
            return self._lanes
        lanes, size = to_numpy(env_id).astype(np.intp).reshape(-1), len(self._every_lane)
        numbers = set(lanes.tolist())
        if len(numbers) < len(lanes) or not 0 <= min(numbers, default=-1) <= max(numbers) < size:
            raise ContractError(
                f"env_id must hold different numbers from 0 to {size - 1}, not {env_id!r:.80}."
            )
        return lanes
