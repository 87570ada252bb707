"""From the names that a person types to episodes and agents, and back."""

import re
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.replay.dataset import Dataset

_ID = re.compile(r"([0-9a-f]{16})-([0-9]{1,18})")


def index_of(ds: Dataset, episode: int | str) -> int:
    """The position of an episode, given by its id or by an index that may count from the end."""
    if isinstance(episode, str) and (found := _ID.fullmatch(episode)):
        recordings, counters = ds._view.ids
        hits = np.flatnonzero((recordings == int(found[1], 16)) & (counters == int(found[2])))
        if not len(hits):
            raise ContractError(f"No episode of {ds.path} has the id {episode}.")
        return int(hits[0])
    try:
        index = int(episode)
    except ValueError:
        raise ContractError(f"Name an episode by its index or its id, not {episode!r}.") from None
    if not -len(ds) <= index < len(ds):
        known = f"has 0 to {len(ds) - 1}" if len(ds) else "is empty"
        raise ContractError(f"There is no episode {index}: {ds.path} {known}.")
    return index % len(ds)


def agent_view(ds: Dataset, agent: Any) -> Dataset:
    """The agent's episodes, or `ds` for None. A name that is not text may be given as text."""
    if agent is None:
        return ds
    spelled = {str(name): name for name in ds.agents}
    return ds.agent(agent if agent in ds.agents else spelled.get(agent, agent))


def players(ds: Dataset) -> dict[Any, Dataset]:
    """Each agent's view of these games. Empty if the episodes are not games."""
    return {name: ds.agent(name) for name in ds.agents} if ds._reader.has_games else {}


def positions(part: Dataset, whole: Dataset) -> Array:
    """(E,) where the episodes of a view, or their games, stand in the dataset that it is from."""
    lookup = np.empty(len(whole._reader.episodes), np.int64)
    lookup[whole._view.places] = np.arange(len(whole))
    own = part._view if part._reader is whole._reader else part._view.games
    return np.asarray(lookup[own.places])
