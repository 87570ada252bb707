"""A dataset's episodes as a table, and one episode's steps."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from xxhash import xxh32_hexdigest

from recorder.core.errors import ContractError
from recorder.core.names import axis_of, root_of
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.replay.fields import match_fields
from recorder.replay.scan import LOT_BYTES, LeafRows
from recorder.replay.summary import leaf_rank, strict_json
from recorder.review.lookup import agent_view, index_of, players, positions
from recorder.review.selection import select

_USUAL_FIELDS = ("observations", "actions", "rewards")
_MOST_IN_VECTOR, _MOST_IN_GRID = 1024, 64


def episode_table(
    ds: Dataset,
    *,
    agent: Any = None,
    sort: str = "index",
    descending: bool = False,
    limit: int | None = None,
    **selection: Any,
) -> dict[str, Array]:
    """(E,) columns with a row for each episode, which `pandas.DataFrame` takes as they are.

    They are "index" (into `ds`), "id", "length", "return", "end", "has_final_observation" and
    "seed". Games also have "return/NAME" for each agent, which is NaN where it took no part.

    Args:
        ds: A dataset or a view.
        agent: List this agent's own episodes, each under the index of its game.
        sort: "index", "length" or "return". Ties keep their order, and NaN comes last.
        descending: Put the greatest first.
        limit: Keep only so many rows, after sorting.
        selection: The conditions of `select`.
    """
    view = select(agent_view(ds, agent), **selection)
    keys = {"index": np.arange(len(view)), "length": view.lengths, "return": view.returns}
    if sort not in keys:
        raise ContractError(f"Sort by one of {', '.join(keys)}, not by {sort!r}.")
    if limit is not None and limit < 0:
        raise ContractError(f"limit cannot be negative, but is {limit}.")
    view = view[_least(-keys[sort] if descending else keys[sort], limit)]
    table = {
        "index": positions(view, ds),
        "id": np.array(view.ids, object),
        "length": view.lengths,
        "return": view.returns,
        "end": view.ends,
        "has_final_observation": view.has_final_observation,
        "seed": _seeds(view if agent is None else ds[positions(view, ds)]),
    }
    for name, own in players(view).items():
        returns = table[f"return/{name}"] = np.full(len(view), np.nan)
        returns[positions(own, view)] = own.returns
    return table


def _least(keys: Array, limit: int | None) -> Array:
    """The places of the least keys, in order. Only those that may be among them are sorted."""
    places = np.arange(len(keys))
    if limit is not None and limit < len(keys):
        places = np.flatnonzero(~(keys > np.partition(keys, limit)[limit]))
    return places[np.argsort(keys[places], kind="stable")[:limit]]


def _seeds(ds: Dataset) -> Array:
    return start_values(ds, "starts/seed")


def start_values(ds: Dataset, name: str) -> Array:
    """(E,) objects, None where an episode has no such value."""
    if name not in ds._reader.names or not len(ds):
        return np.full(len(ds), None)
    return LeafRows(ds._view, name)[:]


def step_table(
    ds: Dataset,
    episode: int | str,
    *,
    fields: Iterable[str] | None = None,
    agent: Any = None,
    steps: slice = slice(None),
    edge: int | None = None,
) -> dict[str, Any]:
    """One episode's steps, in the form that `recorder show --json` prints.

    "tables" has one table, or one for each agent of a game. Row t has the observation and the
    action taken on it, and row T the final observation. Only the rows returned are read.

    Args:
        ds: A dataset or a view.
        episode: An index or an id.
        fields: The leaves to give whole, such as "infos" or "observations/goal". By default,
            observations, actions and rewards, with a digest in place of each large array.
        agent: Give only this agent's table.
        steps: Which of the T+1 rows to give.
        edge: Of those, keep only so many at each end.
    """
    index = index_of(ds, episode)
    one = ds[index : index + 1]
    views = {None: one, **players(one)} if agent is None else {agent: agent_view(one, agent)}
    stored = {
        key: sorted(view._reader.names, key=leaf_rank) for key, view in views.items() if len(view)
    }
    if not stored:
        raise ContractError(f"{agent} took no part in game {index}.")
    known = [n for names in stored.values() for n in names if root_of(n) not in ("starts", "ticks")]
    if fields is None:
        wanted = {name for name in known if root_of(name) in _USUAL_FIELDS}
    else:
        asked = [fields] if isinstance(fields, str) else fields
        wanted = {name for field in asked for name in match_fields(field, known)}
    tables = [
        _table(views[key], names, steps, edge, whole=fields is not None)
        for key, own in stored.items()
        if (names := [name for name in own if name in wanted])
    ]
    seed = strict_json(_seeds(one)[0], str)
    return {"index": index, "id": one.ids[0], **_outcome(one), "seed": seed, "tables": tables}


def _outcome(one: Dataset) -> dict[str, Any]:
    total = strict_json(one.returns[0], str)
    return {"length": one.total_steps, "return": total, "end": str(one.ends[0])}


def _table(
    one: Dataset, names: list[str], steps: slice, edge: int | None, whole: bool
) -> dict[str, Any]:
    length, has_final = one.total_steps, bool(one.has_final_observation[0])
    times = np.arange(length + 1)[steps]
    if edge is not None and len(times) > 2 * edge + 1:
        times = np.concatenate([times[:edge], times[len(times) - edge :]])
    rows: dict[int, dict[str, Any]] = {t: {"t": t} for t in times.tolist()}
    for name in ["ticks", *names] if "ticks" in one._reader.names else names:
        # An unknown final observation is stored as a repeat, which must not pass for data.
        is_unknown = root_of(name) == "observations" and not has_final
        has_last = axis_of(name) == "observation" and name != "ticks" and not is_unknown
        own = times[times < length + has_last]
        for t, value in _values(LeafRows(one._view, name), own, whole):
            rows[t][name] = value
    if length - 1 in rows:
        rows[length - 1]["terminated"] = bool(one._view.terminated[0])
        rows[length - 1]["truncated"] = bool(one._view.truncated[0])
    return {
        "agent": _agent_of(one),
        **_outcome(one),
        "has_final_observation": has_final,
        "initial_reward": strict_json(start_values(one, "starts/reward")[0] or 0, str),
        "leaves": names,
        "rows": list(rows.values()),
    }


def _agent_of(one: Dataset) -> Any:
    if one._reader.has_games or not one.agents:
        return None
    return strict_json(one.agents[one._reader.agent_numbers[one._view.places[0]]])


def _values(leaf: LeafRows, times: Array, whole: bool) -> Iterable[tuple[int, Any]]:
    if len(times) and (present := leaf.present(times)) is not None:
        times = times[present]
    most = _MOST_IN_GRID if len(leaf.spec.shape) > 1 else _MOST_IN_VECTOR
    is_large = not whole and math.prod(leaf.spec.shape) > most
    size = LOT_BYTES // max(leaf.spec.row_bytes, 1) + 1
    for start in range(0, len(times), size):
        part = times[start : start + size]
        values = map(_digest, leaf[part]) if is_large else strict_json(leaf[part], str)
        yield from zip(part.tolist(), values, strict=True)


def _digest(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)} #{xxh32_hexdigest(array.tobytes())}"
