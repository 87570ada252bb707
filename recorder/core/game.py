"""Game: one stored multi-agent episode."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from recorder.core.episode import End, Episode
from recorder.core.values import Tree


@dataclass(frozen=True, eq=False)
class Game(Mapping[Any, Episode]):
    """Maps each agent that took part to its Episode.

    Attributes:
        ticks: How many moves the env made.
        state: Pytree of (ticks+1, ...), the global state before each move and after the last.
            None if the env has none.
        end: "interrupted" if any agent was, else "truncated" if any was, else "terminated".
    """

    _episodes: dict[Any, Episode] = field(repr=False)
    id: str
    ticks: int
    end: End
    state: Tree = field(repr=False)
    seed: int | None
    options: Any = field(repr=False)
    env_index: int = field(repr=False)
    ordinal: int = field(repr=False)

    @property
    def turns(self) -> list[tuple[Any, ...]]:
        """For each tick, the agents that acted."""
        turns: list[list[Any]] = [[] for _ in range(self.ticks)]
        for agent, episode in self._episodes.items():
            assert episode.ticks is not None
            for tick in episode.ticks.tolist():
                turns[tick].append(agent)
        return list(map(tuple, turns))

    def __getitem__(self, agent: Any) -> Episode:
        return self._episodes[agent]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._episodes)

    def __len__(self) -> int:
        return len(self._episodes)
