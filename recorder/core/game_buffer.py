"""The buffer of multi-agent games on their way to the journal.

Each game and agent has a list of rows that only grows, so another thread can write out what is
there at any moment while a step takes no lock.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from recorder.core import freeform
from recorder.core.buffer import BatchBuffer, Format, piece_of_rows
from recorder.core.columns import Columns, array_spec, new_column
from recorder.core.pieces import FIRST, LANES_SPEC, Piece, interruption, lane_flags, sections_of

_KEYS_SPEC = array_spec(np.dtype(np.uint64), ())
_TICKS_SPEC = array_spec(np.dtype(np.int64), ())


class Agent:
    """`layout` lacks an action space until the agent's first action, if none was declared."""

    def __init__(self, key: int, layout: Format) -> None:
        self.key_bytes, self.layout = struct.pack("<Q", key), layout


class AgentTrack:
    """One agent's rows in one game, as in EpisodeBuffer but with the tick as their first item.

    `rows` lacks the first `dropped`, which are in the journal. `ending` is the number of rows
    in all and the flags of the last, and is set before that row is added.
    """

    __slots__ = ("agent", "dropped", "ending", "rows")

    def __init__(self, agent: Agent) -> None:
        self.agent, self.dropped, self.ending = agent, 0, (0, 0)
        self.rows: list[Any] = []


class GameTrack:
    """A game's own rows: its state at the beginning, and after each move."""

    def __init__(self, lane: int, starts: Columns, state: Any) -> None:
        self.lane, self.starts, self.rows, self.dropped = lane, starts, [state], 0
        self.agents: list[AgentTrack] = []
        self.is_closed = False


class GameBuffer(BatchBuffer):
    """The games that have moved since the last spill. `_length` counts their moves.

    The journal's mark says how many rows of each track it has. `_pieces` leaves the new one in
    `_last`.
    """

    __slots__ = ("games",)
    _last: Any

    def __init__(self) -> None:
        self._last, self._length = {}, 0
        self.games: dict[GameTrack, None] = {}

    def _pieces(self, mark: Any) -> list[Piece]:
        written: dict[Any, int] = {}
        pieces = []
        for game in list(self.games):
            pieces += _game_pieces(game, mark or {}, written)
        self._last = written
        return pieces

    def _continued(self) -> "GameBuffer":
        for track, count in self._last.items():
            if type(track) is not tuple:
                track.rows, track.dropped = track.rows[count - track.dropped :], count
        return GameBuffer()


def _game_pieces(game: GameTrack, mark: dict[Any, int], written: dict[Any, int]) -> list[Piece]:
    # The game may go on meanwhile. In this order, nothing is read before what it refers to exists.
    is_closed, pieces = game.is_closed, []
    for track in game.agents[:]:
        start = mark.get(track, track.dropped)
        rows = track.rows[start - track.dropped :]
        written[track] = count = start + len(rows)
        if rows:
            total, ending = track.ending
            pieces.append(_agent_piece(track.agent, rows, ending if count == total else 0))
    start = mark.get(game, game.dropped)
    states = game.rows[start - game.dropped :]
    written[game] = start + len(states)
    if states:
        pieces.insert(0, _state_piece(states, None if start else game.starts))
    if game.lane:
        for size, _, sections in pieces:
            lanes = struct.pack("<I", game.lane) * size
            sections.append(("lanes", 0, new_column((LANES_SPEC, lanes, None))))
    if is_closed:
        written[game, "closed"] = 1
        if (game, "closed") not in mark:
            pieces.append(_closing(game.lane))
    return pieces


@lru_cache(maxsize=1024)
def _closing(lane: int) -> Piece:
    return interruption(np.array([lane]))


def _agent_piece(agent: Agent, rows: list[Any], ending: int) -> Piece:
    count, _, sections = piece_of_rows(agent.layout, rows, ending)
    ticks = struct.pack(f"<{count}q", *[row[0] for row in rows])
    sections.append(("ticks", 0, new_column((_TICKS_SPEC, ticks, None))))
    sections.append(("agents", 0, new_column((_KEYS_SPEC, agent.key_bytes * count, None))))
    return count, 0, sections


def _state_piece(states: list[Any], starts: Columns | None) -> Piece:
    columns: Columns = {}
    if known := [state for state in states if state is not None]:
        present = None if len(known) == len(states) else np.array([s is not None for s in states])
        columns = freeform.stack_any("state", known, present)
    flags = lane_flags(len(states), 0 if starts is None else FIRST, 0)
    return len(states), 0, [flags, *sections_of({**columns, **(starts or {})})]
