"""Multi-agent data: from games to their agents' episodes, and back."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recorder.core import freeform
from recorder.core.columns import decode
from recorder.core.episode import end_of
from recorder.core.errors import ContractError, damaged
from recorder.core.game import Game
from recorder.core.indexing import ranges
from recorder.core.names import root_of
from recorder.core.values import Array
from recorder.replay.reader import ABSENT, Reader
from recorder.store.table import episode_id

if TYPE_CHECKING:
    from recorder.replay.view import View


def agent_keys(reader: Reader, names: tuple[Any, ...]) -> tuple[int, ...]:
    """The keys of these agents, given one by one or as a list."""
    known = {name: key for key, name in reader.agent_names.items()}
    if not known:
        raise ContractError("This dataset has no agents: it is not multi-agent data.")
    names = tuple(names[0]) if len(names) == 1 and isinstance(names[0], list) else names
    if not names or len(set(names)) < len(names) or not all(name in known for name in names):
        raise ContractError(f"Name each agent once, from {list(known)}, not {list(names)}.")
    return tuple(known[name] for name in names)


def members(games: "View", keys: tuple[int, ...]) -> Array:
    """(games, agents) each agent's place in the reader of `keys`, or ABSENT."""
    reader, ids = games.reader.of(keys), games.ids
    return np.stack([reader.find(*ids, number) for number in range(len(keys))], axis=1)


def read_game(games: "View") -> Game:
    """The only game of a view."""
    reader, place = games.reader, int(games.places[0])
    episodes = {}
    for key, name in reader.agent_names.items():
        if (own := int(members(games, (key,))[0, 0])) != ABSENT:
            episodes[name] = reader.of((key,)).episode(own)
    columns, row = reader.columns(place), reader.episodes[place]
    state = {name: column for name, column in columns.items() if root_of(name) == "state"}
    seed, options = (columns.get(f"starts/{name}") for name in ("seed", "options"))
    return Game(
        episodes,
        id=episode_id(int(row["recording"]), int(row["counter"])),
        ticks=int(row["length"]),
        end=end_of(row["terminated"], row["truncated"]),
        state=freeform.to_tree(state, "state") if state else None,
        seed=seed and decode(seed.spec, seed.values)[0],
        options=options and decode(options.spec, options.values)[0],
        env_index=int(row["env"]),
        ordinal=int(row["ordinal"]),
    )


class Lineup:
    """Which step of which agent falls on each tick of a view of games.

    `view` has the agents' episodes. The tables are (ticks+1, agents), by the games' `own_starts`,
    with a last row for padding.
    """

    def __init__(self, games: "View", keys: tuple[int, ...]) -> None:
        self._games, self._count = games, len(keys)
        places = members(games, keys)
        self._owners, self._seats = np.nonzero(places != ABSENT)
        self.view = type(games)(games.reader.of(keys), places[places != ABSENT])

    @cached_property
    def transition_counts(self) -> Array:
        """Each episode's steps, less a last one that was cut off with no known successor."""
        view = self.view
        return view.lengths - ~(view.has_final | view.terminated)

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        """The episode in `view`, or ABSENT if the agent did not act; and the time in it."""
        view, lengths = self.view, self.view.lengths
        shape = int(self._games.lengths.sum()) + 1, self._count
        episodes, times = np.full(shape, ABSENT, np.int32), np.zeros(shape, np.int32)
        ticks = view.reader.gatherer("ticks").take(ranges(view.first_observations, lengths))
        if (ticks < 0).any() or (
            ticks >= np.repeat(self._games.lengths[self._owners], lengths)
        ).any():
            raise damaged(view.reader.snapshot.root, "an agent acts outside its game")
        rows = ticks + np.repeat(self._games.own_starts[self._owners], lengths)
        cells = rows, np.repeat(self._seats, lengths)
        episodes[cells] = np.repeat(np.arange(len(view)), lengths)
        times[cells] = ranges(np.zeros_like(lengths), lengths)
        return episodes, times
