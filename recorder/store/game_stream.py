"""Recording multi-agent games. Every multi-agent adapter feeds this."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from recorder.core.buffer import Format
from recorder.core.errors import RecorderError
from recorder.core.game_buffer import Agent, GameBuffer
from recorder.core.pieces import start_columns
from recorder.core.spaces import Space, infer_space, space_from_json, space_to_json
from recorder.store import catalog
from recorder.store.agents import agent_key, declare_agent, read_agent, storable_name
from recorder.store.recording import Recording, before_exit
from recorder.store.running_game import RunningGame


class GameStream:
    """The games of one recording, and their agents' spaces.

    `spaces_of(agent)` is asked once for each agent. A space of None means the dataset's for that
    agent, or else that of its first observation or action.
    """

    def __init__(
        self, recording: Recording, spaces_of: Callable[[Any], tuple[Space | None, Space | None]]
    ) -> None:
        catalog.declare_spaces(recording.root, catalog.MULTI_AGENT)
        self.recording, self._spaces_of = recording, spaces_of
        self._agents: dict[Any, Agent] = {}
        self.games: dict[int, RunningGame] = {}  # the latest on each lane
        recording.buffer = GameBuffer()

    def declare(self, name: Any, observation: Any = None) -> Agent:
        if name not in self._agents:
            observation_space, action_space = self._spaces_of(name)
            key = agent_key(storable_name(name))
            stored = (read_agent(self.recording.root, key) or {}).get("spaces", {})
            if observation_space is None:
                found = stored.get("observations")
                observation_space = space_from_json(found) if found else infer_space(observation)
            if action_space is None and "actions" in stored:
                action_space = space_from_json(stored["actions"])
            self._agents[name] = Agent(key, self._declared(name, observation_space, action_space))
        return self._agents[name]

    def _declared(self, name: Any, observation_space: Any, action_space: Space | None) -> Format:
        layout = Format(observation_space, action_space)
        spaces = {"observations": observation_space, "actions": action_space}
        documents = {root: space_to_json(s) for root, s in spaces.items() if s is not None}
        declare_agent(self.recording.root, storable_name(name), documents)
        return layout

    def infer_action_space(self, name: Any, action: Any) -> None:
        agent = self._agents[name]
        agent.layout = self._declared(name, agent.layout.spaces[0], infer_space(action))

    def begin(
        self, lane: int = 0, seed: Any = None, options: Any = None, state: Any = None
    ) -> RunningGame:
        """Start a game on a lane. It never joins the last one, even if that one's end was cut."""
        self.recording.check()
        if lane in self.games:
            self.games[lane].end()
        game = self.games[lane] = RunningGame(self, lane, start_columns(seed, options), state)
        return game


def end_if_unclosed(owner: object, end: Callable[[], None]) -> None:
    """Call `end` when `owner` is gone or the interpreter exits, before its recording closes.

    A running game holds back each agent's latest step, which closing alone would lose.
    """

    def end_quietly() -> None:
        before_exit.discard(end_quietly)
        # The collector can run in the recording's own threads, in the middle of their work.
        if not threading.current_thread().daemon:
            with suppress(RecorderError):
                end()

    before_exit.add(end_quietly)
    weakref.finalize(owner, end_quietly).atexit = False  # the newest finalizer runs first
