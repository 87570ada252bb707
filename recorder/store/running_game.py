"""One multi-agent game on its way into a recording: who saw, did and was paid what."""

import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from recorder.core.buffer import freeze_reward
from recorder.core.columns import Columns, new_column
from recorder.core.errors import ContractError, DatasetError
from recorder.core.freeform import freeze, freeze_value
from recorder.core.game_buffer import Agent, AgentTrack, GameBuffer, GameTrack
from recorder.core.pieces import NO_FINAL, REWARDS_SPEC, TERMINATED, TRUNCATED, reward_array

if TYPE_CHECKING:
    from recorder.store.game_stream import GameStream

_NOTHING: dict[Any, Any] = {}


class _Seat(AgentTrack):
    """One agent in one game. A step is written once the agent acts again or ends."""

    __slots__ = ("acted_at", "action", "extras", "info", "observation", "owed", "seen_at")

    def __init__(self, agent: Agent) -> None:
        AgentTrack.__init__(self, agent)
        self.owed: Any = None
        self.acted_at = self.seen_at = -1
        self.action: Any = None
        self.extras: Any = None
        self.observation: Any = None
        self.info: Any = None


class RunningGame:
    """For each move: `act` for those that take part, `tick`, `observe` or `pay`, and `settle`.

    An agent's latest observation before its next action, or its ending, is the successor of its
    last action, and all that it is paid in between is that action's reward.
    """

    def __init__(self, stream: "GameStream", lane: int, starts: Columns, state: Any) -> None:
        self._stream, self._recording = stream, stream.recording
        self._track = GameTrack(lane, starts, _freeze_state(state))
        self._seats: dict[Any, _Seat] = {}
        self._owed: dict[Any, Any] = {}  # to agents that have not been observed yet
        self._is_mid_move = False  # between `tick` and `settle`
        self._tick = 0
        self.playing = self._seats.keys()
        self.gone: set[Any] = set()
        self.is_over = False
        self._has_ended = False  # later than `is_over`: the buffer has been told

    def observe(self, agent: Any, observation: Any, info: Any, reward: Any = None) -> None:
        """An agent joins with its first observation."""
        seat = self._seats.get(agent) or self._join(agent, observation)
        freeze_observation = seat.agent.layout.freeze_observation
        try:
            seat.observation = freeze_observation(observation)
            try:
                seat.info = freeze(info, "infos") if info else _NOTHING
            except RuntimeError:  # a TensorDict is neither true nor false
                seat.info = freeze(info, "infos")
        except ContractError as error:
            raise ContractError(f"For agent {agent!r}: {error}") from None
        if type(reward) is float and seat.owed is None:
            seat.owed = reward
        elif reward is not None:
            self.pay(agent, reward)
        seat.seen_at = self._tick

    def finish(self, agent: Any, terminated: Any, truncated: Any) -> None:
        """End an agent's episode. Its latest observation since it last acted is its final one."""
        if agent in self._seats:
            self._leave(agent, (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0))

    def _join(self, agent: Any, observation: Any) -> _Seat:
        self.check_running()
        if agent in self.gone:
            raise ContractError(
                f"Agent {agent!r} is back after its episode ended. Give it a new name."
            )
        seat = self._seats[agent] = _Seat(self._stream.declare(agent, observation))
        seat.owed = self._owed.pop(agent, None)
        self._track.agents.append(seat)
        return seat

    def check_running(self) -> None:
        if self.is_over:
            self._recording.check()
            raise ContractError("This game is over. Start a new one.")

    def pay(self, agent: Any, reward: Any) -> None:
        """A reward that comes with no observation."""
        if type(reward) is not float:
            try:
                reward = freeze_reward(reward)
            except ContractError as error:
                raise ContractError(f"For agent {agent!r}: {error}") from None
        if seat := self._seats.get(agent):
            seat.owed = reward if seat.owed is None else _total(seat.owed, reward)
        elif reward and agent in self.gone:
            raise ContractError(
                f"Agent {agent!r} was paid {reward} after its episode had ended. Flag an agent as "
                "terminated or truncated only with its last reward."
            )
        elif reward:
            self._owed[agent] = _total(self._owed.get(agent), reward)

    def act(self, agent: Any, action: Any, extras: Any = None) -> None:
        """Copy the agent's action. Until the next `tick`, another call replaces it."""
        seat, tick = self._seats.get(agent), self._tick
        if seat is None or (seat.seen_at <= seat.acted_at != tick):
            self.check_running()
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
        acted_at, owed = seat.acted_at, seat.owed
        if 0 <= acted_at < tick and owed is not None:  # the usual case of `_row`, without the call
            rows: Any = ((tick, seat.observation, seat.info, seat.action, owed, seat.extras),)
        else:
            rows = () if acted_at == tick else (_row(seat, tick),)
        # Plain assignments, between which Ctrl-C cannot come and leave a row to be written twice.
        seat.action, seat.extras, seat.acted_at = action, extras, tick
        seat.owed = None
        seat.rows += rows
        return None

    def _leave(self, agent: Any, ending: int) -> None:
        seat = self._seats[agent]
        self.gone.add(agent)
        # Otherwise its observation was refused, or its latest action never reached the env.
        if seat.seen_at >= 0 and seat.acted_at != self._tick:
            seen_at = seat.seen_at
            if seen_at <= seat.acted_at:
                seat.info, seen_at, ending = _NOTHING, self._tick, ending | NO_FINAL
            row = _row(seat, seen_at)
            # Plain assignments from here, so Ctrl-C cannot take the seat and lose its last row.
            seat.ending = seat.dropped + len(seat.rows) + 1, ending
            seat.rows += (row,)
        del self._seats[agent]

    def tick(self, state: Any = None) -> None:
        """The env has made a move, which led to the global `state`."""
        if self.is_over:
            self.check_running()
        if state is not None:
            state = _freeze_state(state)
        self._is_mid_move = True
        self._tick += 1
        self._track.rows.append(state)

    def pay_each(self, rewards: Any, names: Any, name_of: Any) -> None:
        """`pay` for a dict by the env's ids. `name_of` is asked for an id that `names` lacks."""
        for agent, reward in rewards.items():
            if reward:
                seat = self._seats.get(names.get(agent))
                if seat is not None and seat.owed is None and type(reward) is float:
                    seat.owed = reward
                else:
                    self.pay(name_of(agent), reward)

    def settle(self) -> None:
        """All that the move paid has been told."""
        recording = self._recording
        buffer = recording.buffer
        self._is_mid_move = False
        if type(buffer) is not GameBuffer:
            return recording.check()
        if self._tick:  # a game with no move stores nothing
            buffer.games[self._track] = None
        buffer._length += 1
        if self.is_over or buffer._length >= recording.limit:
            recording.spill()
        return None

    def end(self) -> None:
        """Agents that have not ended are interrupted. A game with no move stores nothing.

        If Ctrl-C cuts this short, another call finishes it.
        """
        if self._has_ended or self._recording._lock.is_mine():  # by a signal handler, mid-write
            return
        for agent, seat in list(self._seats.items()):
            if self._is_mid_move and seat.seen_at <= seat.acted_at:
                del self._seats[agent]  # the move is half told, so this step may lack its reward
            else:
                self._leave(agent, 0)
        self.is_over = self._track.is_closed = True
        if self._tick:
            self.settle()
        self._has_ended = True
        if self._tick and self._owed:
            warnings.warn(
                f"The rewards {self._owed} are not stored: those agents had no observation.",
                stacklevel=2,
            )

    def abandon(self) -> None:
        """As `end`, while an exception is on its way. A failure waits for the next call."""
        with suppress(DatasetError):
            self.end()


def _row(seat: _Seat, tick: int) -> tuple[Any, ...]:
    """The row of the seat's latest observation."""
    owed = seat.owed
    if seat.acted_at < 0:
        starts = _initial_reward(owed) if owed else _NOTHING
        return tick, seat.observation, seat.info, starts, None, _NOTHING
    return (
        tick,
        seat.observation,
        seat.info,
        seat.action,
        0.0 if owed is None else owed,
        seat.extras,
    )


def _freeze_state(state: Any) -> Any:
    if type(state) is np.ndarray:
        return freeze_value(state)
    return None if state is None else freeze({"state": state}, "extras")["state"]


def _total(first: Any, second: Any) -> Any:
    """In float64, unless one of the two is zero."""
    return float(first) + float(second) if first and second else first or second


def _initial_reward(reward: Any) -> dict[str, Any]:
    data = reward_array(reward, 1).astype(REWARDS_SPEC.dtype)
    return {"starts/reward": new_column((REWARDS_SPEC, data, None))}
