"""The buffer of multi-agent games on their way to the journal."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from recorder.core import freeform
from recorder.core.buffer import BatchBuffer, Format, Row, piece_of_rows, rows_after
from recorder.core.columns import Columns, array_spec, new_column
from recorder.core.pieces import FIRST, LANES_SPEC, Piece, interruption, lane_flags, sections_of

_new = object.__new__
_KEYS_SPEC = array_spec(np.dtype(np.uint64), ())
_TICKS_SPEC = array_spec(np.dtype(np.int64), ())


class Agent:
    """`layout` lacks an action space until the agent's first action, if none was declared."""

    def __init__(self, key: int, layout: Format) -> None:
        self.key_bytes, self.layout = struct.pack("<Q", key), layout


# A row as in EpisodeBuffer, but with its tick as first item; and any ending flags.
AgentRow: TypeAlias = tuple[Agent, Row, int]


class Venue(NamedTuple):
    """Where a game is played, and the columns of its seed and options."""

    lane: int
    starts: Columns


class GameBuffer(BatchBuffer):
    """A chain of moves, each (venue, new states, agents' rows, is it the last).

    A game's first move has two states, the one before it too.
    Rows are sorted by game and agent, and stacked into columns, only when they are spilled.
    """

    __slots__ = ()

    def add_move(self, move: tuple[Any, ...]) -> "GameBuffer":
        buffer = _new(GameBuffer)
        buffer._last, buffer._length = (self._last, move), self._length + 1
        return buffer

    def _continued(self) -> "GameBuffer":
        return GameBuffer()

    def _pieces(self, mark: Row | None) -> list[Piece]:
        games: dict[int, list[Any]] = {}
        for _, move in rows_after(self._last, mark):
            games.setdefault(id(move[0]), []).append(move)
        return [piece for moves in games.values() for piece in _game_pieces(moves)]


def _game_pieces(moves: Sequence[Any]) -> list[Piece]:
    (lane, starts), is_first = moves[0][0], len(moves[0][1]) == 2
    states = [state for move in moves for state in move[1]]
    pieces = [_state_piece(states, starts if is_first else None)] if states else []
    by_agent: dict[Agent, list[Row]] = {}
    endings: dict[Agent, int] = {}
    for move in moves:
        for agent, row, ending in move[2]:
            if agent in by_agent:
                by_agent[agent].append(row)
            else:
                by_agent[agent] = [row]
            if ending:
                endings[agent] = ending
    for agent, rows in by_agent.items():
        count, _, sections = piece_of_rows(agent.layout, rows, endings.get(agent, 0))
        ticks = struct.pack(f"<{count}q", *[row[0] for row in rows])
        sections.append(("ticks", 0, new_column((_TICKS_SPEC, ticks, None))))
        sections.append(("agents", 0, new_column((_KEYS_SPEC, agent.key_bytes * count, None))))
        pieces.append((count, 0, sections))
    if lane:
        for count, _, sections in pieces:
            lanes = struct.pack("<I", lane) * count
            sections.append(("lanes", 0, new_column((LANES_SPEC, lanes, None))))
    if moves[-1][3]:
        pieces.append(interruption(np.array([lane])))
    return pieces


def _state_piece(states: list[Any], starts: Columns | None) -> Piece:
    """The game's own rows: one at its beginning, and one after each move."""
    known = [state for state in states if state is not None]
    present = None if len(known) == len(states) else np.array([s is not None for s in states])
    columns = freeform.stack_any("state", known, present) if known else {}
    flags = lane_flags(len(states), 0 if starts is None else FIRST, 0)
    return len(states), 0, [flags, *sections_of({**columns, **(starts or {})})]
