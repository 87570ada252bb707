"""What following a PettingZoo env takes under either API: names, spaces, rewards and the state."""

import warnings
from collections.abc import Mapping
from typing import Any

from recorder.capture.undisturbed import ask_undisturbed
from recorder.core.errors import ContractError
from recorder.core.spaces import Space
from recorder.store.agents import storable_name
from recorder.store.game_stream import GameStream
from recorder.store.recording import Recording

# Guarding costs more than a step, so a `state()` that has drawn nothing this often is trusted.
_GUARDED_STATES = 64


class Roster:
    """The name that each agent is stored under. A name stands for one pair of spaces."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._names: dict[Any, list[Any]] = {}
        self._spaces: dict[Any, tuple[Space, Space]] = {}

    def name(self, agent: Any) -> Any:
        """The agent's id, with a number if that is taken by other spaces or another agent."""
        spaces = self._env.observation_space(agent), self._env.action_space(agent)
        names = self._names.setdefault(agent, [])
        for name in names:
            if self._spaces[name] == spaces:
                self._spaces[name] = spaces  # the same objects compare at once next time
                return name
        name, number = storable_name(agent), 1
        while name in self._spaces:
            number += 1
            name = f"{storable_name(agent)}#{number}"
        if names:
            warnings.warn(
                f"The spaces of agent {agent} have changed, so it is now stored as {name!r}.",
                stacklevel=2,
            )
        names.append(name)
        self._spaces[name] = spaces
        return name

    def spaces_of(self, name: Any) -> tuple[Space, Space]:
        return self._spaces[name]


class GameFollower:
    """Steps an env, and tells a GameStream what happens. It holds no reference to its wrapper."""

    def __init__(self, env: Any, recording: Recording, infos: bool) -> None:
        self.env, self.recording, self.keeps_infos = env, recording, infos
        self.game: Any = None
        self.playing: dict[Any, Any] = {}  # the name of each agent that has joined and not ended
        self.ended: dict[Any, Any] = {}
        self.extras: Any = None
        self.has_state = False
        self._states_to_guard: float = _GUARDED_STATES
        self._roster = Roster(env)
        self._games = GameStream(recording, self._roster.spaces_of)
        for agent in getattr(env, "possible_agents", ()):
            try:
                name = self._roster.name(agent)
            except (AttributeError, LookupError):  # its spaces only exist once it has joined
                continue
            self._games.declare(name)

    def reset(self, seed: int | None, options: Any) -> Any:
        raise NotImplementedError

    def attach(self, outputs: dict[str, Any]) -> None:
        raise NotImplementedError

    def begin(self, seed: int | None, options: Any) -> None:
        self.playing, self.ended, self.extras = {}, {}, None
        state = self.state()
        self.has_state = state is not None
        self.game = self._games.begin(seed=seed, options=options, state=state)

    def state(self) -> Any:
        try:
            if not self._states_to_guard:
                return self.env.state()
            self._states_to_guard -= 1
            state, drew = ask_undisturbed(self.env, self.env.state)
        except Exception:  # usually NotImplementedError, but some envs use the name for their data
            return None
        if drew:
            self._states_to_guard = float("inf")
        return state

    def kept(self, info: Any) -> Any:
        """What is stored of an info. Without its action mask, the steps could not be trained on."""
        if self.keeps_infos:
            return info
        has_mask = isinstance(info, Mapping) and "action_mask" in info
        return {"action_mask": info["action_mask"]} if has_mask else None

    def join(self, agent: Any, observation: Any, info: Any) -> None:
        name = self.name(agent)
        self.game.observe(name, observation, self.kept(info))
        self.playing[agent] = name

    def name(self, agent: Any) -> Any:
        name = self.playing.get(agent, self.ended.get(agent))
        return self._roster.name(agent) if name is None else name

    def leave(self, agent: Any, terminated: Any, truncated: Any) -> None:
        name = self.ended[agent] = self.playing.pop(agent)
        self.game.finish(name, terminated, truncated)

    def end(self) -> None:
        """Store the running game, if there is one."""
        self.game = None
        for game in self._games.games.values():
            game.end()

    def abandon(self) -> None:
        """After an error the env may have moved on without us, so no further step can follow."""
        self.game = None
        for game in self._games.games.values():
            game.abandon()

    def refuse_step(self) -> ContractError:
        self.recording.check()
        return ContractError(
            "There is no running game: the env was not reset, has ended, or raised an error. "
            "Call reset before the next step."
        )
