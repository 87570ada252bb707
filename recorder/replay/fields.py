"""Fields: from the names that a user asks for to the arrays of a batch."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import optree

from recorder.core.errors import ContractError
from recorder.core.names import axis_of, build, is_under, outline, path_of, root_of
from recorder.core.values import Array
from recorder.replay.reader import Reader
from recorder.replay.view import View
from recorder.store.table import GAME

type Batch = dict[str, Any]

STEP_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
SEQUENCE_FIELDS = {"mask": "mask", "next_mask": "next_observation_mask"}
_STORED_ROOTS = ("observations", "actions", "rewards", "infos", "extras", "state", "ticks")
_COMPUTED = (
    "terminations",
    "truncations",
    "discounts",
    "returns_to_go",
    "discounted_returns",
    "timesteps",
    "episodes",
)
_CLEAR_ON_PADDING = ("mask", "next_observation_mask", "terminations", "truncations", "discounts")


class Field(NamedTuple):
    """One leaf of a batch: `attribute` of the Steps `group`, or those rows of `column`."""

    attribute: str
    column: str | None = None
    group: str = ""
    is_presence: bool = False
    source: str = ""


def available_fields(view: View, **computed: str) -> dict[str, Field]:
    """Every leaf that a batch can have, with these further attributes of Steps."""
    view.check_not_empty()
    fields = {
        **_stored_fields(view),
        **{name: Field(name) for name in _COMPUTED},
        "terminals": Field("terminations"),
        **{name: Field(attribute) for name, attribute in computed.items()},
    }
    if view.reader.has_games:
        shared = {*_stored_fields(view), "timesteps", "episodes", "mask", "lengths"}
        each = {**fields, **_stored_fields(view.source("agents")), "alive": Field("mask")}
        each["next_mask"] = Field("next_observation_mask")
        return {
            name: field if name in shared else _of_each_agent(field) for name, field in each.items()
        }
    if view.reader.keys != (GAME,):
        fields["agents"] = Field("agent_numbers")
        for name, field in _stored_fields(view.games).items():
            moment = "next_game" if name.startswith("next_") else "game"
            fields[name] = Field(f"{moment}.observation", field.column, source="games")
    return fields


def _of_each_agent(field: Field) -> Field:
    steps = "real_agents" if field.attribute in _CLEAR_ON_PADDING else "agents"
    return field._replace(attribute=f"{steps}.{field.attribute}", source="agents")


def _stored_fields(view: View) -> dict[str, Field]:
    columns = [n for root in _STORED_ROOTS for n in view.reader.names if root_of(n) == root]
    return {
        **{name: Field(axis_of(name), name) for name in columns},
        **{f"next_{name}": Field(f"next_{axis_of(name)}", name) for name in columns},
    }


def default_fields(view: View, usual: tuple[str, ...]) -> list[str]:
    """Joint batches also say who acted, and have the global state if there is one."""
    fields = list(usual)
    if view.reader.has_games:
        has_next = "next_observations" in usual
        fields += ["alive", *["next_mask"] * has_next]
        if "state" in map(root_of, view.reader.names):
            fields += ["state", *["next_state"] * has_next]
    return fields


def choose_fields(
    view: View, available: Mapping[str, Field], asked: Iterable[str]
) -> dict[str, Field]:
    """The leaves under the names `asked`, and a presence mask for each that can be absent."""
    chosen = {name: available[name] for field in asked for name in match_fields(field, available)}
    if not chosen:
        raise ContractError(f"fields is empty. Choose among: {_listing(available)}.")
    for name, field in list(chosen.items()):
        if field.column is None:
            continue
        reader = view.source(field.source).reader
        if field.source == "agents":
            _check_alike(reader, field.column)
        if field.attribute.endswith("next_step") or not reader.gatherer(field.column).is_dense:
            chosen[f"present/{name}"] = field._replace(is_presence=True)
    return chosen


def _check_alike(reader: Reader, column: str) -> None:
    """Refuse to stack agents that differ in a leaf. Only infos and extras may be absent."""
    root = root_of(column)
    shapes = {
        reader.agent_names[table.agent]: getattr(table.specs.get(column), "shape", "absent")
        for table in reader.tables
        if column in table.specs
        or root == "observations"
        or (root == "actions" and table.episodes["length"].any())
    }
    if len(set(shapes.values())) > 1:
        raise ContractError(
            f"{column} differs between agents: {shapes}. Choose agents that are alike with "
            "`joint`, or other fields. Samplers with the same seed draw the same ticks."
        )


def as_names(fields: Iterable[str] | None, default: Iterable[str]) -> list[str]:
    return [fields] if isinstance(fields, str) else list(default if fields is None else fields)


class Fields:
    """Gathers the chosen leaves and builds a batch of them."""

    def __init__(self, view: View, chosen: dict[str, Field], dtype: Any) -> None:
        self.view, self.chosen, self.dtype = view, chosen, _float_dtype(dtype)
        template = build(outline(chosen), {name: name for name in chosen})
        self.names: list[Any]
        self.names, structure = optree.tree_flatten(template)
        self.build: Callable[[list[Array]], Batch] = structure.unflatten  # type: ignore[assignment]
        self._takers = [self._taker(chosen[name]) for name in self.names]

    def _taker(self, field: Field) -> Callable[[Any], Array]:
        view, dtype = self.view.source(field.source), self.dtype
        reader = view.reader
        take: Callable[[Any], Array] = np.ndarray.copy
        if field.column is not None and field.is_presence:
            take = reader.gatherer(field.column).presence
        elif field.column is not None:
            take = reader.taker(field.column, view.places)
        return take if dtype is None else lambda rows: _cast(take(rows), dtype)

    def locate(self, groups: Mapping[str, Any]) -> Callable[[int], list[Array]]:
        """Given the Steps of M batches, a function that gathers the leaves of any one of them."""
        fields = (self.chosen[name] for name in self.names)
        rows = [attrgetter(field.attribute)(groups[field.group]) for field in fields]
        plan = list(zip(self._takers, rows, strict=True))
        return lambda number: [take(rows[number]) for take, rows in plan]

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (self.view, self.chosen, self.dtype)


def _cast(leaf: Array, dtype: np.dtype[Any]) -> Array:
    return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf


def match_fields(field: str, available: Iterable[str]) -> list[str]:
    """The leaves under `field`, which may spell keys as they are or as column names do."""
    names = [n for n in available if is_under(n, str(field)) or is_under(_plain(n), str(field))]
    if not names:
        raise ContractError(f"There is no field {field!r}. Choose among: {_listing(available)}.")
    return names


def _plain(name: str) -> str:
    return "/".join(str(getattr(key, "number", key)) for key in path_of(name))


def _listing(names: Iterable[str]) -> str:
    return ", ".join(
        dict.fromkeys(root_of(n) if n.startswith("next_") else _plain(n) for n in names)
    )


def _float_dtype(dtype: Any) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    try:
        if np.dtype(dtype).kind in "fV":  # bfloat16 has kind V
            return np.dtype(dtype)  # type: ignore[no-any-return]
    except TypeError:
        pass
    raise ContractError(f"dtype casts floating leaves, so it must be a NumPy float, not {dtype!r}.")
