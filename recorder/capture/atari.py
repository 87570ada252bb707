"""Recording ALE's native vector env, which can end an episode without resetting the game."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from recorder.capture.adapter import Request, derives_from, forwarded
from recorder.capture.in_flight import InFlight
from recorder.capture.pool import RecordedPool
from recorder.capture.vector_infos import entry
from recorder.core.codecs import Leaves
from recorder.core.columns import Columns
from recorder.core.pieces import flag_array
from recorder.core.values import Array
from recorder.store.batch_stream import Step

_NO_GAME = -1


def is_atari(env: Any) -> bool:
    return isinstance(env, VectorEnv) and derives_from(env.unwrapped, "AtariVectorEnv")


class RecordedAtariEnv(RecordedPool):
    """With `life_loss_info=True` a lost life is a termination, but the game goes on.

    The env does not show that setting, so the frame counters tell whether it was reset. If it was
    not, the observation that ends one episode also begins the next.
    """

    autoreset_mode = forwarded("autoreset_mode")
    batch_size = forwarded("batch_size")

    def __init__(self, env: Any, request: Request) -> None:
        super().__init__(env, request, env.unwrapped.batch_size)
        self._game_starts = np.full(self.num_envs, _NO_GAME)
        self._endings = InFlight(self.num_envs)  # the frames and infos of envs that just ended

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        asked = (options or {}).get("reset_mask")
        mask = np.ones(self.num_envs, bool)
        if asked is not None:
            mask = flag_array("reset_mask", asked, self.num_envs)
        self._expect_resets(mask, seed)
        self._game_starts[mask] = _NO_GAME
        self._endings.take(mask.nonzero()[0])
        result = self._call(self.env.reset, seed=seed, options=options)
        self._games_go_on(result[1])
        return result

    def step(self, actions: Any) -> Any:
        """ALE hands the actions to the envs of its latest result."""
        self._expect_steps(actions, self._lanes)
        return self._call(self.env.step, actions)

    def send(self, actions: Any) -> None:
        send = self.env.send
        self._expect_steps(actions, self._lanes)
        self._call(send, actions)

    def _seeds(self, seed: Any, mask: Array) -> list[int | None]:
        seeds = np.full(self._size, -1)
        seeds[mask] = seed if np.ndim(seed) else seed + np.arange(mask.sum())
        return [None if item < 0 else item for item in seeds.tolist()]

    def _games_go_on(self, info: Any) -> Array:
        """Whether each row's game began at the same emulator frame as in its env's last result."""
        starts = entry(info, "frame_number") - entry(info, "episode_frame_number")
        go_on = self._game_starts[self._lanes] == starts
        self._game_starts[self._lanes] = starts
        return go_on  # type: ignore[no-any-return]

    def _record_step(self, step: Step, columns: Columns, info: Any) -> None:
        go_on = self._games_go_on(info)
        if self._due is not None:
            endings = self._endings.take(self._lanes)
            if (go_on := go_on & self._due).any():
                self._stream.start(go_on, None, endings)
                self._due = self._due & ~go_on
        super()._record_step(step, columns, info)
        if (done := self._due) is not None:
            frames = {name: leaf[done] for name, leaf in step.observations.items()}
            packed = self._stream.observation.pack(frames).items()
            endings = {name: column._replace(present=done) for name, column in packed}
            self._endings.put(self._lanes, {**endings, **self._infos(info, done)})

    def _finals(self, step: Step, info: Any, done: Array) -> tuple[Leaves | None, Array]:
        finals, known = super()._finals(step, info, done)
        go_on = done & self._games_go_on(info)
        if finals is None or not go_on.any():
            return finals, known
        # `final_obs` holds junk for a game that goes on.
        finals = {name: leaf.copy() for name, leaf in finals.items()}
        for name, leaf in finals.items():
            leaf[go_on] = step.observations[name][go_on]
        return finals, known
