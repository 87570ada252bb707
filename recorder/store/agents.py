"""Agents: their keys and records, and a game's rows divided among them."""

from numbers import Integral
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from recorder.core.documents import Document
from recorder.core.errors import DatasetError, damaged
from recorder.core.indexing import groups, run_starts
from recorder.core.pieces import NO_FINAL, TERMINATED, TRUNCATED
from recorder.core.values import Array, tagged, to_json
from recorder.store import catalog, files
from recorder.store.journal_table import JournalTable
from recorder.store.table import GAME
from recorder.store.urls import Location


def storable_name(agent: Any) -> Any:
    """Text, integers and tuples of them stay as they are. Any other id becomes text."""
    if isinstance(agent, tuple):
        return tuple(map(storable_name, agent))
    return int(agent) if isinstance(agent, Integral) else str(agent)


def agent_key(name: Any) -> int:
    """The number that stands for an agent's name in journals and file names. It is never GAME."""
    return xxh3_64_intdigest(to_json(name, "An agent's name")) | 1


def _record_path(root: Location, key: int) -> Location:
    return root / "catalog" / f"agent-{key:016x}"


def read_agent(root: Location, key: int) -> Document | None:
    path = _record_path(root, key)
    return catalog.read_record(path).document if path.exists() else None


def declare_agent(root: Location, name: Any, spaces: Document) -> None:
    """Set an agent's spaces, or refuse them if it has others. "actions" may be left for later."""
    key = agent_key(name)
    with files.locked(root / "catalog" / ".lock"):
        record = read_agent(root, key)
        if record is None:
            number = sum(name.startswith("agent-") for name in files.list_names(root / "catalog"))
            record = {"name": tagged(name), "number": number, "spaces": {}}
        stored = record["spaces"]
        try:
            catalog.check_same_spaces(root, {**spaces, **stored}, spaces)
        except DatasetError as error:
            raise DatasetError(f"For agent {name!r}: {error}") from None
        if spaces.keys() - stored.keys():
            document = {**record, "spaces": {**spaces, **stored}}
            catalog.write_record(root, _record_path(root, key).name, document)


def agents_by_key(
    root: Location, records: list[catalog.Record], needed: set[int]
) -> dict[int, Document]:
    """The agents' records, in the order in which they were declared."""
    agents = {}
    for record in records:
        with catalog.parsing(record.path):
            document = {part: record.document[part] for part in ("name", "spaces")}
            agents[int(record.path.name.removeprefix("agent-"), 16)] = {
                **document,
                "number": int(record.document["number"]),
            }
    for key in needed - agents.keys() - {GAME}:
        raise damaged(_record_path(root, key), "it is missing")
    return dict(sorted(agents.items(), key=lambda item: item[1]["number"]))


def divide_by_agent(mixed: JournalTable) -> list[JournalTable]:
    """A table of games and then one for each agent, from episodes that hold the rows of all."""
    games = np.repeat(np.arange(len(mixed.episodes)), mixed.episodes["length"] + 1)
    _, own_keys, present = mixed.find("agents")
    keys = np.full(len(games), GAME, np.uint64)
    keys[... if present is None else present] = own_keys[:]
    distinct, labels = np.unique(keys, return_inverse=True)
    flags, rows = mixed.find("flags").values[:], np.arange(len(games))
    tables, owners = [], []
    for label, where in groups(labels):
        own = rows[where]
        begins = run_starts(games[own])
        owners.append(games[own[begins]])
        episodes = mixed.episodes[owners[-1]]
        episodes["length"] = np.diff(begins, append=len(own)) - 1
        endings = np.bitwise_or.reduceat(flags[own], begins)
        episodes["terminated"], episodes["truncated"] = endings & TERMINATED, endings & TRUNCATED
        episodes["has_final_observation"] = endings & NO_FINAL == 0
        tables.append(mixed.part(episodes, own, int(distinct[label])))
    _sum_up(tables[0].episodes, [table.episodes for table in tables[1:]], owners[1:])
    return tables


def _sum_up(games: Array, agents: list[Array], owners: list[Array]) -> None:
    """A game's return is its agents' together, and it ends in the least final way of theirs."""
    ended, timed_out = np.ones(len(games), bool), np.zeros(len(games), bool)
    has_agent = np.zeros(len(games), bool)
    for episodes, own in zip(agents, owners, strict=True):
        games["return"][own] += episodes["return"]
        ended[own] &= episodes["terminated"] | episodes["truncated"]
        timed_out[own] |= ~episodes["terminated"]
        has_agent[own] = True
    games["terminated"] = ended & has_agent & ~timed_out
    games["truncated"] = ended & timed_out
