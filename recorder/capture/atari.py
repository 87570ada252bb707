"""Recording ALE's native vector env, which can end an episode without resetting the game."""

from typing import Any

import numpy as np

from recorder.capture.vector import RecordedVectorEnv
from recorder.capture.vector_infos import entry
from recorder.core.codecs import Leaves
from recorder.core.columns import Columns
from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.store.batch_stream import Step


def is_atari(env: Any) -> bool:
    return any(cls.__name__ == "AtariVectorEnv" for cls in type(env.unwrapped).__mro__)


class RecordedAtariEnv(RecordedVectorEnv):
    """With `life_loss_info=True` a lost life is a termination, but the game goes on.

    The env does not show that setting, so the frame counters tell whether it was reset. If it was
    not, the observation that ends one episode also begins the next.
    """

    _game_starts: Array
    _ending: tuple[Leaves, Columns]

    def __init__(self, env: Any, *arguments: Any) -> None:
        if env.unwrapped.batch_size != env.num_envs:
            raise ContractError("ALE's vector env can only be recorded with batch_size=num_envs.")
        super().__init__(env, *arguments)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = super().reset(seed=seed, options=options)
        self._game_starts = _game_starts(result[1])
        return result

    def _seeds(self, seed: Any, mask: Array) -> list[int | None]:
        seeds = np.full(self._size, -1)
        seeds[mask] = seed if np.ndim(seed) else seed + np.arange(mask.sum())
        return [None if item < 0 else item for item in seeds.tolist()]

    def _games_go_on(self, info: Any) -> Array:
        before, self._game_starts = self._game_starts, _game_starts(info)
        return np.equal(before, self._game_starts)

    def _record_step(self, step: Step, columns: Columns, info: Any) -> None:
        go_on = self._games_go_on(info)
        if self._due is not None and (self._due & go_on).any():
            self._stream.start(self._due & go_on, *self._ending)
            self._due = self._due & ~go_on
        super()._record_step(step, columns, info)
        if self._due is not None:
            copies = {name: leaf.copy() for name, leaf in step.observations.items()}
            self._ending = copies, self._infos(info)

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


def _game_starts(info: Any) -> Array:
    """(N,) the emulator frame at which each running game began."""
    return np.asarray(entry(info, "frame_number") - entry(info, "episode_frame_number"))
