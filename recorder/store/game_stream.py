"""Recording multi-agent games. Every multi-agent adapter feeds this."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from recorder.core.buffer import Format, freeze_reward
from recorder.core.columns import new_column
from recorder.core.errors import ContractError, DatasetError
from recorder.core.freeform import freeze
from recorder.core.game_buffer import Agent, AgentRow, GameBuffer, Venue
from recorder.core.pieces import (
    NO_FINAL,
    REWARDS_SPEC,
    TERMINATED,
    TRUNCATED,
    reward_array,
    start_columns,
)
from recorder.core.spaces import Space, infer_space, space_from_json, space_to_json
from recorder.store import catalog
from recorder.store.agents import agent_key, declare_agent, read_agent
from recorder.store.recording import Recording

_NOTHING: dict[Any, Any] = {}


class GameStream:
    """The games of one recording, and their agents' spaces.

    `spaces_of(agent, first observation)` is asked once for each agent. An action space of None
    means the dataset's for that agent, or else that of its first action.
    """

    def __init__(
        self, recording: Recording, spaces_of: Callable[[Any, Any], tuple[Space, Space | None]]
    ) -> None:
        catalog.declare_spaces(recording.root, catalog.MULTI_AGENT)
        self.recording, self._spaces_of = recording, spaces_of
        self._agents: dict[Any, Agent] = {}
        self._games: dict[int, RunningGame] = {}
        recording.buffer = GameBuffer()

    def declare(self, name: Any, observation: Any = None) -> Agent:
        if name not in self._agents:
            observation_space, action_space = self._spaces_of(name, observation)
            key = agent_key(name)
            stored = (read_agent(self.recording.root, key) or {}).get("spaces", {})
            if action_space is None and "actions" in stored:
                action_space = space_from_json(stored["actions"])
            self._agents[name] = Agent(key, self._declared(name, observation_space, action_space))
        return self._agents[name]

    def _declared(self, name: Any, observation_space: Any, action_space: Space | None) -> Format:
        layout = Format(observation_space, action_space)
        spaces = {"observations": observation_space, "actions": action_space}
        documents = {root: space_to_json(s) for root, s in spaces.items() if s is not None}
        declare_agent(self.recording.root, name, documents)
        return layout

    def infer_action_space(self, name: Any, action: Any) -> None:
        agent = self._agents[name]
        agent.layout = self._declared(name, agent.layout.spaces[0], infer_space(action))

    def begin(
        self, lane: int = 0, seed: Any = None, options: Any = None, state: Any = None
    ) -> "RunningGame":
        """Start a game, after ending any that is running on the lane."""
        if lane in self._games:
            self._games[lane].end()
        self.recording.check()
        game = self._games[lane] = RunningGame(
            self, Venue(lane, start_columns(seed, options)), state
        )
        return game


class _Seat:
    """One agent in one game. A step is written once the agent acts again or ends."""

    __slots__ = ("acted_at", "action", "agent", "extras", "info", "observation", "owed", "seen_at")

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.owed: Any = None
        self.acted_at = self.seen_at = -1
        self.action: Any = None
        self.extras: Any = None
        self.observation: Any = None
        self.info: Any = None


class RunningGame:
    """Call `act` for each agent that moves, then `tick`, then `observe` for what came of it.

    An agent's latest observation before its next action, or its ending, is the successor of its
    last action, and all that it is paid in between is that action's reward.
    """

    def __init__(self, stream: GameStream, venue: Venue, state: Any) -> None:
        self._stream, self._recording, self._venue = stream, stream.recording, venue
        self._seats: dict[Any, _Seat] = {}
        self._gone: set[Any] = set()
        self._rows: list[AgentRow] = []
        self._first_state = _freeze_state(state)
        self._tick = 0
        self.playing = self._seats.keys()
        self.is_over = False

    def observe(
        self,
        agent: Any,
        observation: Any,
        info: Any,
        reward: Any = 0.0,
        terminated: Any = False,
        truncated: Any = False,
    ) -> None:
        """The agent joins with its first observation, and a flag ends its episode."""
        seat = self._seats.get(agent) or self._join(agent, observation)
        freeze_observation = seat.agent.layout.freeze_observation
        try:
            seat.observation = freeze_observation(observation)
            seat.info = freeze(info, "infos") if info else _NOTHING
            if type(reward) is not float:
                reward = freeze_reward(reward)
        except ContractError as error:
            raise ContractError(f"For agent {agent!r}: {error}") from None
        seat.owed = reward if seat.owed is None else _total(seat.owed, reward)
        seat.seen_at = self._tick
        if terminated or truncated:
            self.finish(agent, terminated, truncated)

    def finish(self, agent: Any, terminated: Any, truncated: Any) -> None:
        """End an agent's episode. Its latest observation since it last acted is its final one."""
        if agent in self._seats:
            self._leave(agent, (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0))

    def _join(self, agent: Any, observation: Any) -> _Seat:
        self._check_running()
        if agent in self._gone:
            raise ContractError(
                f"Agent {agent!r} is back after its episode ended. Give it a new name."
            )
        seat = self._seats[agent] = _Seat(self._stream.declare(agent, observation))
        return seat

    def _check_running(self) -> None:
        if self.is_over:
            raise ContractError("This game is over. Start a new one with a reset.")

    def pay(self, agent: Any, reward: Any) -> None:
        """A reward that comes with no observation."""
        if seat := self._seats.get(agent):
            reward = freeze_reward(reward)
            seat.owed = reward if seat.owed is None else _total(seat.owed, reward)
        elif reward:
            raise ContractError(
                f"Agent {agent!r} was paid {reward}, but has no running episode: it has ended, or "
                "has had no observation."
            )

    def act(self, agent: Any, action: Any, extras: Any = None) -> None:
        """Copy the agent's action. Until the next `tick`, another call replaces it."""
        seat, tick = self._seats.get(agent), self._tick
        if seat is None or (seat.seen_at <= seat.acted_at != tick):
            self._check_running()
            raise ContractError(
                f"Agent {agent!r} acted with no observation to act on: it has not joined, has "
                "ended, or was given none since its last action."
            )
        codec = seat.agent.layout.action
        if codec is None:
            self._stream.infer_action_space(agent, action)
            return self.act(agent, action, extras)
        try:
            if type(action) not in codec.immutable_types:
                action = codec.freeze(action)
            extras = _NOTHING if extras is None else freeze(extras, "extras")
        except ContractError as error:
            raise ContractError(f"For agent {agent!r}: {error}") from None
        rows = [] if seat.acted_at == tick else [_row(seat, tick, 0)]
        # Plain assignments, between which Ctrl-C cannot come and leave a row to be written twice.
        seat.action, seat.extras, seat.acted_at, seat.owed = action, extras, tick, None
        self._rows += rows
        return None

    def _leave(self, agent: Any, ending: int) -> None:
        seat = self._seats.pop(agent)
        self._gone.add(agent)
        if seat.seen_at < 0 or seat.acted_at == self._tick:
            return  # its observation was refused, or its latest action never reached the env
        if seat.seen_at <= seat.acted_at:
            seat.info, seat.seen_at, ending = _NOTHING, self._tick, ending | NO_FINAL
        self._rows.append(_row(seat, seat.seen_at, ending))

    def tick(self, state: Any = None) -> None:
        """The env has made a move, which led to the global `state`."""
        self._check_running()
        state = None if state is None else _freeze_state(state)
        self._hand_over((state,) if self._tick else (self._first_state, state))

    def _hand_over(self, states: tuple[Any, ...]) -> None:
        """Add a move to the buffer. With no states, it only ends the game."""
        recording = self._recording
        buffer = recording.buffer
        if type(buffer) is not GameBuffer:
            return recording.check()
        buffer = buffer.add(self._venue, not self._tick, states, self._rows, not states)
        recording.buffer, self._rows, self._tick = buffer, [], self._tick + 1
        if not states or buffer._length >= recording.limit:
            recording.spill()
        return None

    def end(self) -> None:
        """Agents that have not ended are interrupted. A game with no move stores nothing."""
        if self.is_over:
            return
        for agent in list(self._seats):
            self._leave(agent, 0)
        self.is_over = True
        if self._tick:
            self._hand_over(())

    def abandon(self) -> None:
        """As `end`, while an exception is on its way. A failure waits for the next call."""
        # The reward of an action may be missing as long as its successor is.
        for agent in [
            agent for agent, seat in self._seats.items() if seat.seen_at <= seat.acted_at
        ]:
            del self._seats[agent]
        with suppress(DatasetError):
            self.end()


def _row(seat: _Seat, tick: int, ending: int) -> AgentRow:
    """The row of the seat's latest observation."""
    owed = seat.owed
    if seat.acted_at < 0:
        step: Any = _initial_reward(owed) if owed else _NOTHING, None, _NOTHING
    else:
        step = seat.action, 0.0 if owed is None else owed, seat.extras
    return seat.agent, (tick, seat.observation, seat.info, *step), ending


def _freeze_state(state: Any) -> Any:
    return None if state is None else freeze({"state": state}, "extras")["state"]


def _total(first: Any, second: Any) -> Any:
    """In float64, unless one of the two is zero."""
    return float(first) + float(second) if first and second else first or second


def _initial_reward(reward: Any) -> dict[str, Any]:
    data = reward_array(reward, 1).astype(REWARDS_SPEC.dtype)
    return {"starts/reward": new_column((REWARDS_SPEC, data, None))}
