"""Fields: from the names that a user asks for to the arrays of a batch."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

from recorder.core.errors import ContractError
from recorder.core.names import axis_of, build, is_under, outline, path_of, root_of
from recorder.core.values import Array
from recorder.replay.view import View

Batch: TypeAlias = dict[str, Any]

STEP_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
SEQUENCE_FIELDS = {"mask": "mask", "next_mask": "next_observation_mask"}
_STORED_ROOTS = ("observations", "actions", "rewards", "infos", "extras")
_COMPUTED = (
    "terminations",
    "truncations",
    "discounts",
    "returns_to_go",
    "discounted_returns",
    "timesteps",
    "episodes",
)


class Field(NamedTuple):
    """One leaf of a batch: `attribute` of the Steps `group`, or those rows of `column`."""

    attribute: str
    column: str | None = None
    group: str = ""
    is_presence: bool = False


def available_fields(view: View, **computed: str) -> dict[str, Field]:
    """Every leaf that a batch can have, with these further attributes of Steps."""
    view.check_not_empty()
    columns = [
        name for root in _STORED_ROOTS for name in view.reader.names if root_of(name) == root
    ]
    return {
        **{name: Field(axis_of(name), name) for name in columns},
        **{f"next_{name}": Field(f"next_{axis_of(name)}", name) for name in columns},
        **{name: Field(name) for name in _COMPUTED},
        "terminals": Field("terminations"),
        **{name: Field(attribute) for name, attribute in computed.items()},
    }


def choose_fields(
    view: View, available: Mapping[str, Field], asked: Iterable[str]
) -> dict[str, Field]:
    """The leaves under the names `asked`, and a presence mask for each that can be absent."""
    chosen = {name: available[name] for field in asked for name in match_fields(field, available)}
    if not chosen:
        raise ContractError(f"fields is empty. Choose among: {_listing(available)}.")
    for name, field in list(chosen.items()):
        is_sparse = field.column is not None and not view.reader.gatherer(field.column).is_dense
        if is_sparse or field.attribute == "next_step":
            chosen[f"present/{name}"] = field._replace(is_presence=True)
    return chosen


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
        reader, dtype = self.view.reader, self.dtype
        take: Callable[[Any], Array] = np.ndarray.copy
        if field.column is not None and field.is_presence:
            take = reader.gatherer(field.column).presence
        elif field.column is not None:
            take = reader.taker(field.column, self.view.places)
        return take if dtype is None else lambda rows: _cast(take(rows), dtype)

    def locate(self, groups: Mapping[str, Any]) -> Callable[[int], list[Array]]:
        """Given the Steps of M batches, a function that gathers the leaves of any one of them."""
        fields = (self.chosen[name] for name in self.names)
        rows = [getattr(groups[field.group], field.attribute) for field in fields]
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
