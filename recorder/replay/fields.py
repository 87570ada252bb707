"""Fields: from the names that a user asks for to the arrays of a batch."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.names import axis_of, build, is_under, outline, path_of, root_of
from recorder.core.values import Array
from recorder.replay.reader import Reader

Batch: TypeAlias = dict[str, Any]

STEP_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_STORED_ROOTS = ("observations", "actions", "rewards", "infos", "extras")


class Source(NamedTuple):
    """One array of a batch: `take(positions[rows])`, or `positions[rows]` itself."""

    rows: str
    take: Callable[[Array], Array] | None = None


class Fields:
    """The plan for one kind of batch.

    A sampler hands it positions: row numbers under "step", "observation", "next_step" and
    "next_observation", and whatever the sampler works out itself, such as a mask, under its name.
    """

    def __init__(
        self, reader: Reader, asked: Iterable[str] | str, computed: Iterable[str], dtype: Any = None
    ) -> None:
        self._dtype = _float_dtype(dtype)
        self._reader = reader
        available = dict.fromkeys(_stored_fields(reader.names)) | dict.fromkeys(computed)
        self._sources: dict[str, Source] = {}
        computed = set(computed)
        for field in [asked] if isinstance(asked, str) else asked:
            for name in _matches(field, available):
                self._sources.update(
                    {name: Source(name)} if name in computed else self._stored(name)
                )
        if not self._sources:
            raise ContractError(f"fields is empty. Choose among: {_listing(available)}.")
        self._outline = outline(self._sources)

    def _stored(self, name: str) -> dict[str, Source]:
        column = name.removeprefix("next_")
        rows = name[: len(name) - len(column)] + axis_of(column)
        if column in ("terminations", "truncations"):
            return {name: Source(rows, getattr(self._reader, column).take)}
        gatherer = self._reader.fast_gatherer(column)
        sources = {name: Source(rows, gatherer.take)}
        if not gatherer.is_dense:
            sources[f"present/{name}"] = Source(rows, gatherer.presence)
        return sources

    def gather(self, positions: Mapping[str, Array] | Any) -> Batch:
        leaves = {
            name: positions[rows] if take is None else take(positions[rows])
            for name, (rows, take) in self._sources.items()
        }
        if self._dtype is not None:
            for name, leaf in leaves.items():
                if leaf.dtype.kind == "f":
                    leaves[name] = leaf.astype(self._dtype, copy=False)
        return build(self._outline, leaves)  # type: ignore[no-any-return]


def _stored_fields(columns: list[str]) -> list[str]:
    names = [name for root in _STORED_ROOTS for name in columns if root_of(name) == root]
    return [*names, "terminations", "truncations", *(f"next_{name}" for name in names)]


def _matches(field: str, available: Iterable[str]) -> list[str]:
    """The leaves under `field`, which may spell keys as they are or as column names do."""
    names = [name for name in available if is_under(name, field) or is_under(_plain(name), field)]
    if not names:
        raise ContractError(f"There is no field {field!r}. Choose among: {_listing(available)}.")
    return names


def _plain(name: str) -> str:
    return "/".join(str(getattr(key, "number", key)) for key in path_of(name))


def _listing(names: Iterable[str]) -> str:
    shown = dict.fromkeys(root_of(n) if n.startswith("next_") else _plain(n) for n in names)
    return ", ".join(shown)


def _float_dtype(dtype: Any) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    try:
        if np.dtype(dtype).kind in "fV":  # bfloat16 has kind V
            return np.dtype(dtype)  # type: ignore[no-any-return]
    except TypeError:
        pass
    raise ContractError(f"dtype casts floating leaves, so it must be a NumPy float, not {dtype!r}.")
