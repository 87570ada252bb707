"""PettingZoo wrappers that record. Import this only once PettingZoo itself is in use."""

from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from recorder.capture.adapter import Adapter, Request
from recorder.capture.aec_games import AECFollower
from recorder.capture.game_follower import GameFollower
from recorder.capture.parallel_games import ParallelFollower
from recorder.capture.provenance import describe_env
from recorder.core.errors import ContractError
from recorder.store.game_stream import end_if_unclosed


class _RecordedGames(Adapter):
    """Passes everything through unchanged, attribute writes too, and keeps a copy."""

    _follower: Any
    _follower_class: type[GameFollower]
    _followed: tuple[str, ...]  # the methods that are the follower's

    def __init__(self, env: Any, request: Request) -> None:
        if request.autoreset is not None:
            raise ContractError("autoreset does not apply to a PettingZoo env. Leave it out.")
        self.env = env
        description = {**describe_env(env), "name": getattr(env, "metadata", {}).get("name")}
        self._recording = request.open(self, None, description)
        try:
            self._follower = self._follower_class(env, self._recording, request.infos)
        except BaseException:
            self._recording.close()
            raise
        end_if_unclosed(self, self._follower.end)
        # PettingZoo's `__getattr__` makes a method that only forwards slow.
        for name in self._followed:
            object.__setattr__(self, name, getattr(self._follower, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "env" or name.startswith("_") or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self.env, name, value)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._follower.reset(seed, options)

    def _attach(self, outputs: dict[str, Any]) -> None:
        self._follower.attach(outputs)

    def _seal(self) -> None:
        try:
            self._follower.end()
        finally:
            super()._seal()


class RecordedParallelEnv(_RecordedGames, BaseParallelWrapper):  # type: ignore[misc]
    _follower_class = ParallelFollower
    _followed = ("step",)


class RecordedAECEnv(_RecordedGames, BaseWrapper):  # type: ignore[misc]
    _follower_class = AECFollower
    _followed = "step", "last", "observe"

    def agent_iter(self, max_iter: int = 2**63) -> Any:
        return self.env.agent_iter(max_iter)

    def __str__(self) -> str:
        return str(self.env)
