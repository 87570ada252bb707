"""Where an importer puts whole episodes, many at a time, on their way into a new dataset."""

import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core import freeform
from recorder.core.codecs import ArrayLeaf, Codec, make_codec
from recorder.core.columns import (
    JSON,
    Column,
    Columns,
    array_column,
    array_spec,
    fit,
)
from recorder.core.compression import compress_rows
from recorder.core.documents import Document
from recorder.core.errors import ContractError
from recorder.core.indexing import starts_of
from recorder.core.names import Position, child
from recorder.core.pieces import reward_array
from recorder.core.spaces import Space, space_to_json
from recorder.core.values import NUMERIC_KINDS, Array, Tree, object_array, to_json
from recorder.store import catalog
from recorder.store.builder import Lot, add_lots, join_column
from recorder.store.recording import describe_recording
from recorder.store.table import EPISODE_DTYPE, episode_id, join_episodes

SHARD_BYTES = 1 << 26


class Named(dict[str, Any]):
    """Stands in for a tree: its leaves, by their column names."""


@dataclass
class Sparse:
    """A leaf of infos or extras. `values` has only the rows at which `present` is set."""

    values: Any
    present: Array


class Sink:
    """Call `begin` once, and then `add` for each lot of episodes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._waiting: list[tuple[Array, Columns]] = []
        self._waiting_bytes = 0
        self._recording = secrets.randbits(64)
        self.episodes = self.steps = 0

    def episode_id(self, number: int) -> str:
        """The id that an episode has, or will have, by its place in the order of adding."""
        return episode_id(self._recording, number)

    def begin(
        self,
        observation_space: Space,
        action_space: Space,
        env: Document | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """`env` has the form that `describe_env` gives."""
        spaces = {"observations": observation_space, "actions": action_space}
        self._codecs = {name: make_codec(name, space) for name, space in spaces.items()}
        catalog.declare_spaces(self.root, {n: space_to_json(s) for n, s in spaces.items()})
        record = describe_recording(metadata, env) | {"id": f"{self._recording:016x}"}
        catalog.write_record(self.root, f"recording-{record['id']}", record)

    def add(
        self,
        lengths: Sequence[int] | Array,
        *,
        observations: Tree,
        actions: Tree,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        has_final_observation: Any = True,
        infos: Tree = None,
        extras: Tree = None,
        seeds: Sequence[int | None] = (),
        options: Sequence[Any] = (),
    ) -> None:
        """Add E episodes, of N steps together, laid end to end.

        A leaf is an array, a list, or anything with a `shape` and a `dtype` that gives an array
        when it is sliced, such as an h5py dataset. A lot too large for memory is then read in
        consecutive slices, one leaf after another. Arrays are kept, so do not change them.

        Args:
            lengths: (E,) steps in each episode, at least 1.
            observations: Tree of (N+E, ...). An unknown final one must repeat the one before.
            actions: Tree of (N, ...).
            rewards: (N,).
            terminated: (E,) or one bool. An episode with neither flag is interrupted.
            truncated: (E,) or one bool.
            has_final_observation: (E,) or one bool.
            infos: Dict of (N+E, ...). A masked array's masked rows are absent.
            extras: Dict of (N, ...), likewise.
            seeds: (E,) or empty.
            options: (E,) or empty.
        """
        episodes = np.zeros(len(lengths), EPISODE_DTYPE)
        episodes["recording"], episodes["length"] = self._recording, lengths
        if not len(episodes):
            return
        if episodes["length"].min() < 1:
            raise ContractError("An episode needs at least one step.")
        episodes["counter"] = episodes["ordinal"] = self.episodes + np.arange(len(episodes))
        episodes["terminated"], episodes["truncated"] = terminated, truncated
        episodes["has_final_observation"] = has_final_observation
        starts = starts_of(episodes["length"])
        steps, rows = int(starts[-1]), int(starts[-1]) + len(episodes)
        paid = reward_array(rewards, steps)
        episodes["return"] = np.add.reduceat(paid.astype(np.float64, copy=False), starts[:-1])
        columns = {
            **_space_columns(self._codecs["observations"], observations, rows),
            **_space_columns(self._codecs["actions"], actions, steps),
            "rewards": array_column(paid),
            **_free_columns("infos", infos, rows),
            **_free_columns("extras", extras, steps),
            **_start_column("starts/seed", seeds),
            **_start_column("starts/options", options),
        }
        self._keep(episodes, columns)
        self.episodes += len(episodes)
        self.steps += steps

    def _keep(self, episodes: Array, columns: Columns) -> None:
        raw_bytes = sum(len(values) * spec.row_bytes for spec, values, _ in columns.values())
        if raw_bytes >= SHARD_BYTES // 4:  # worth a shard, and not worth another copy
            self.finish()
            given = {name: partial(columns.__getitem__, name) for name in columns}
            add_lots(self.root, [Lot(episodes, given)])
            return
        columns = {name: c._replace(values=c.values[:]) for name, c in columns.items()}
        self._waiting.append((episodes, columns))
        self._waiting_bytes += sum(map(_held_bytes, columns.values()))
        if self._waiting_bytes >= SHARD_BYTES:
            self.finish()

    def finish(self) -> None:
        """Write the episodes that are waiting."""
        if waiting := self._waiting:
            self._waiting, self._waiting_bytes = [], 0
            names = dict.fromkeys(name for _, columns in waiting for name in columns)
            episodes = join_episodes([episodes for episodes, _ in waiting])
            add_lots(self.root, [Lot(episodes, {n: partial(_joined, n, waiting) for n in names})])


def _held_bytes(column: Column) -> int:
    values = column.values
    overhead = 300  # of the objects around the values, which decides when episodes are tiny
    return overhead + (sum(map(len, values)) if isinstance(values, list) else int(values.nbytes))


def _joined(name: str, lots: list[tuple[Array, Columns]]) -> Column:
    return join_column(name, [(episodes, columns.get(name)) for episodes, columns in lots])


class _Encoded:
    """A source's rows in their stored form, read when they are sliced."""

    def __init__(self, source: Any, dtype: np.dtype[Any]) -> None:
        self._source, self._dtype = source, dtype

    def __len__(self) -> int:
        return int(self._source.shape[0])

    def __getitem__(self, rows: slice) -> Any:
        values = np.ascontiguousarray(self._source[rows], self._dtype)
        is_plain = array_spec(self._dtype, values.shape[1:]).encoding == "plain"
        return values if is_plain else compress_rows(values)


def _is_numeric(leaf: Any) -> bool:
    is_plain = hasattr(leaf, "dtype") and not isinstance(leaf, np.ma.MaskedArray)
    return is_plain and leaf.dtype.kind in NUMERIC_KINDS


def _numeric_column(name: str, leaf: Any, rows: int, dtype: np.dtype[Any]) -> Column:
    if leaf.shape[:1] != (rows,):
        raise ContractError(f"{name} must have {rows} rows, but has shape {leaf.shape}.")
    dtype = np.dtype(dtype.type)  # in this machine's byte order
    return Column(array_spec(dtype, tuple(leaf.shape[1:])), _Encoded(leaf, dtype))


def _leaves(name: str, tree: Tree) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Named):
        yield from tree.items()
    elif isinstance(tree, Mapping | tuple):
        keys = tree if isinstance(tree, Mapping) else map(Position, range(len(tree)))
        for key, item in zip(
            keys, tree.values() if isinstance(tree, Mapping) else tree, strict=True
        ):
            yield from _leaves(child(name, key), item)
    else:
        yield name, tree


def _space_columns(codec: Codec, tree: Tree, rows: int) -> Columns:
    leaves = dict(_leaves(codec.name, tree))
    for name in leaves.keys() ^ codec.leaves.keys():
        fault = "is not in the space" if name in leaves else "is missing"
        raise ContractError(f"{name} {fault}.")
    columns = {}
    for name, own in codec.leaves.items():
        leaf = leaves[name]
        if not isinstance(own, ArrayLeaf):
            columns[name] = own.column(own.split(object_array(leaf[:]), rows)[name])
            continue
        if not _is_numeric(leaf):
            leaf = own.split(leaf, rows)[name]
        if leaf.shape[1:] != own.spec.shape:
            found = leaf.shape[1:]
            raise ContractError(f"{name} must have shape {own.spec.shape}, but has {found}.")
        if leaf.dtype != own.spec.dtype and math.prod(leaf.shape) <= SHARD_BYTES // 8:
            leaf = fit(leaf[:], own.spec.dtype)
        columns[name] = _numeric_column(name, leaf, rows, leaf.dtype)
    return columns


def _free_columns(root: str, tree: Tree, rows: int) -> Columns:
    columns = {}
    for name, leaf in _leaves(root, tree or {}):
        if isinstance(leaf, Sparse):
            columns.update(_sparse_columns(name, leaf.values, leaf.present))
        elif _is_numeric(leaf):
            columns[name] = _numeric_column(name, leaf, rows, leaf.dtype)
        else:
            columns.update(freeform.from_batch(name, leaf, rows))
    return columns


def _sparse_columns(name: str, values: Any, present: Array) -> Columns:
    if not present.any():
        return {}
    if _is_numeric(values):
        column = _numeric_column(name, values, int(present.sum()), values.dtype)
        return {name: column._replace(present=present)}
    items = np.empty(len(present), object)
    items[present] = object_array(values[:])
    return freeform.from_batch(name, items, len(present), present)


def _start_column(name: str, values: Sequence[Any]) -> Columns:
    present = np.array([value is not None for value in values], bool)
    given = [to_json(value) for value in values if value is not None]
    return {name: Column(JSON, given, None if present.all() else present)} if given else {}
