"""Codecs: a space, flattened once into the code that checks, copies and stacks its samples."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.columns import (
    JSON,
    Column,
    Columns,
    array_column,
    array_spec,
    decode,
    fit,
    new_column,
)
from recorder.core.compression import compress
from recorder.core.errors import ContractError
from recorder.core.freeform import freeze_value, stack_values
from recorder.core.limits import MAX_DEPTH
from recorder.core.names import Position, child
from recorder.core.spaces import Space, is_array_space
from recorder.core.values import (
    Array,
    count_rows,
    is_array,
    numeric_array,
    object_array,
    to_json,
)

# Leaf name to (n, ...) numbers or (n,) objects. The arrays may still belong to the caller.
type Leaves = dict[str, Array]

_REMEDY = "Fix the value or the declared space."


class Codec(ABC):
    """Handles the samples of one space, under the column name `name`."""

    name: str
    immutable_types: frozenset[type] = frozenset()
    """Samples of these types are valid and frozen as they are."""
    leaves: "dict[str, Leaf]"
    freeze: Callable[[Any], Any]
    """Check one sample and return a private copy of it, in a form that only `stack` reads."""

    @abstractmethod
    def stack(self, frozen: Sequence[Any]) -> Columns:
        """Columns of frozen samples."""

    @abstractmethod
    def split(self, batch: Any, rows: int) -> Leaves:
        """Check a batch of `rows` samples, given as one tree or as a list, and flatten it."""

    def pack(self, leaves: Leaves) -> Columns:
        """Copy what `split` gave into columns for the journal."""
        return {name: leaf.column(leaves[name]) for name, leaf in self.leaves.items()}

    def as_tree(self, batch: Any) -> Any:
        """A vector env's actions, in which a list or array under a Tuple space has a part a row."""
        return batch

    def _check_rows(self, batch: Any, rows: int) -> None:
        if (count := count_rows(batch)) != rows:
            found = f"one {type(batch).__name__}" if count is None else f"{count} rows"
            raise ContractError(f"{self.name} must have {rows} rows, but has {found}.")


class Leaf(Codec):
    def __init__(self, name: str) -> None:
        self.name = name
        self.leaves = {name: self}

    @abstractmethod
    def column(self, rows: Array) -> Column:
        """Copy a batch into a column."""

    def pack(self, leaves: Leaves) -> Columns:
        return {self.name: self.column(leaves[self.name])}


class ArrayLeaf(Leaf):
    """Arrays of one shape. A sample freezes to bytes, or to a 1-tuple if its dtype is another."""

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        super().__init__(name)
        self.spec = array_spec(dtype, shape)
        self._is_plain = self.spec.encoding == "plain"
        self._to_bytes = to_bytes = np.ndarray.tobytes if self._is_plain else compress
        ndarray, otherwise = np.ndarray, self._freeze_other

        # This runs on every step, so it is a closure over locals.
        def freeze(value: Any) -> Any:
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                return to_bytes(value)
            return otherwise(value)

        self.freeze = freeze

    def _freeze_other(self, value: Any) -> Any:
        array = self._checked(value, self.spec.shape)
        if not self._is_plain:
            array = fit(array, self.spec.dtype)
        return self._to_bytes(array) if array.dtype == self.spec.dtype else (array.copy(),)

    def _checked(self, value: Any, shape: tuple[int, ...]) -> Array:
        array = numeric_array(value)
        if array is None:
            raise ContractError(f"{self.name} must be numbers, but is {value!r:.80}. {_REMEDY}")
        if array.shape != shape:
            raise ContractError(
                f"{self.name} must have shape {shape}, but has shape {array.shape}. {_REMEDY}"
            )
        return array

    def stack(self, frozen: Sequence[Any]) -> Columns:
        if self._is_plain:
            try:
                if data := b"".join(frozen):
                    return {self.name: new_column((self.spec, data, None))}
            except TypeError:  # some came in another dtype
                pass
        elif tuple not in map(type, frozen):
            return {self.name: Column(self.spec, list(frozen))}
        return self._stack_mixed([self._thaw(row) for row in frozen])

    def _thaw(self, row: Any) -> Any:
        if type(row) is tuple:
            return row[0]
        if self._is_plain:
            return np.ndarray(self.spec.shape, self.spec.dtype, row)
        return decode(self.spec, [row])[0]

    def _stack_mixed(self, values: Sequence[Any]) -> Columns:
        column = stack_values(values)
        if column.spec.is_array and column.spec.dtype != self.spec.dtype:
            column = array_column(fit(decode(column.spec, column.values), self.spec.dtype))
        return {self.name: column}

    def split(self, batch: Any, rows: int) -> Leaves:
        shape = (rows, *self.spec.shape)
        if type(batch) is np.ndarray:
            if batch.dtype is self.spec.dtype and batch.shape == shape:
                return {self.name: batch}
            if batch.dtype == object:
                batch = batch.tolist()
        return {self.name: self._checked(batch, shape)}

    def column(self, rows: Array) -> Column:
        if rows.dtype is self.spec.dtype and self._is_plain and rows.size:
            return new_column((self.spec, rows.tobytes(), None))
        fitted = fit(rows, self.spec.dtype)
        return array_column(fitted, copy=fitted is rows)


class IntegerLeaf(ArrayLeaf):
    """Single integers, as in Discrete. They are immutable, so they are kept as they come."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        super().__init__(name, dtype, ())
        integers: frozenset[type] = frozenset({int, np.int64, np.int32, dtype.type})
        self.immutable_types = integers
        self._code, checked = dtype.char, self._checked

        def freeze(value: Any) -> Any:
            return value if type(value) in integers else checked(value, ())[()]

        self.freeze = freeze

    def stack(self, frozen: Sequence[Any]) -> Columns:
        try:
            data = struct.pack(f"{len(frozen)}{self._code}", *frozen)
        except (struct.error, TypeError):  # a float, or too large for the space's dtype
            return self._stack_mixed(frozen)
        return {self.name: new_column((self.spec, data, None))}


class ObjectLeaf(Leaf):
    """Text, samples whose size varies, and samples of custom spaces."""

    def __init__(self, name: str, space: Space, depth: int) -> None:
        super().__init__(name)
        self._space = space
        self._parts = [make_codec(name, part, depth + 1) for part in _parts_of(space)]
        self.freeze = self._freeze

    def _freeze(self, value: Any) -> Any:
        if not self._is_well_formed(value):
            raise ContractError(
                f"{self.name} must be a sample of {self._space!r:.80}, but is {value!r:.80}. "
                + _REMEDY
            )
        if self._parts or isinstance(value, tuple):
            return to_json(value, self.name)
        return freeze_value(value, self.name)

    def _is_well_formed(self, value: Any) -> bool:
        """Parts raise their own, more exact errors."""
        match self._space, value:
            case spaces.Text(), _:
                return isinstance(value, str)
            case spaces.Sequence(stack=True), _:
                self._parts[0].split(value, _leading_size(value))
            case spaces.Sequence(), tuple() | list() | np.ndarray():
                for item in value:
                    self._parts[0].freeze(item)
            case spaces.OneOf(), (index, item) if index in range(len(self._parts)):
                self._parts[index].freeze(item)
            case spaces.Graph(), (nodes, edges, _):
                for part, batch in zip(self._parts, (nodes, edges), strict=False):
                    if batch is not None:
                        part.split(batch, _leading_size(batch))
            case spaces.Sequence() | spaces.OneOf() | spaces.Graph(), _:
                return False
        return True

    def stack(self, frozen: Sequence[Any]) -> Columns:
        return {self.name: Column(JSON, list(frozen)) if self._parts else stack_values(frozen)}

    def split(self, batch: Any, rows: int) -> Leaves:
        if isinstance(self._space, spaces.Dict | spaces.Tuple):  # an empty one has no rows to count
            batch = [self._space.sample()] * rows
        self._check_rows(batch, rows)
        return {self.name: object_array(batch)}

    def column(self, rows: Array) -> Column:
        return self.stack([self._freeze(row) for row in rows])[self.name]


def _parts_of(space: Space) -> list[Space]:
    match space:
        case spaces.Sequence():
            return [space.feature_space]
        case spaces.OneOf():
            return list(space.spaces)
        case spaces.Graph():
            return [part for part in (space.node_space, space.edge_space) if part is not None]
    return []


def _leading_size(batch: Any) -> int:
    """How many samples a batch holds, going by its first leaf."""
    if isinstance(batch, Mapping):
        return _leading_size(next(iter(batch.values()), ()))
    return count_rows(batch) or 0


class Container(Codec):
    """A Dict or Tuple space."""

    def __init__(self, name: str, parts: dict[Any, Codec], is_tuple: bool) -> None:
        self.name = name
        self.leaves = {n: leaf for part in parts.values() for n, leaf in part.leaves.items()}
        self._parts = parts
        self._is_tuple = is_tuple
        plain_type = tuple if is_tuple else dict
        freezers = [(key, part.freeze) for key, part in parts.items()]
        size, checked = len(parts), self._checked

        def freeze(value: Any) -> Any:
            if type(value) is plain_type and len(value) == size:
                try:
                    return [freeze_part(value[key]) for key, freeze_part in freezers]
                except KeyError:
                    pass
            return freeze(checked(value))

        self.freeze = freeze

    def _checked(self, value: Any) -> Any:
        """`value` as a plain tuple or dict with exactly the space's keys."""
        if self._is_tuple:
            is_sequence = isinstance(value, tuple | list) or is_array(value)
            if is_sequence and count_rows(value) == len(self._parts):
                return tuple(value)
            wanted = f"a tuple of {len(self._parts)}"
            raise ContractError(f"{self.name} must be {wanted}, but is {value!r:.80}. {_REMEDY}")
        if not isinstance(value, Mapping):
            raise ContractError(f"{self.name} must be a dict, but is {value!r:.80}. {_REMEDY}")
        value = dict(value.items())
        for key in value.keys() ^ self._parts.keys():
            fault = "is missing" if key in self._parts else "is not in the space"
            raise ContractError(f"{child(self.name, key)} {fault}. {_REMEDY}")
        return value

    def stack(self, frozen: Sequence[Any]) -> Columns:
        columns: Columns = {}
        for part, rows in zip(self._parts.values(), zip(*frozen, strict=True), strict=True):
            columns.update(part.stack(rows))
        return columns

    def as_tree(self, batch: Any) -> Any:
        if self._lists_samples(batch) and not (self._is_tuple and len(batch) == len(self._parts)):
            return batch
        batch = self._checked(batch)
        tree = {key: part.as_tree(batch[key]) for key, part in self._parts.items()}
        return tuple(tree.values()) if self._is_tuple else tree

    def split(self, batch: Any, rows: int) -> Leaves:
        if self._lists_samples(batch):
            self._check_rows(batch, rows)
            samples = [self._checked(sample) for sample in batch]
            # In object arrays, which no Tuple further down can take for a list of its parts.
            batch = {key: object_array(sample[key] for sample in samples) for key in self._parts}
        else:
            batch = self._checked(batch)
        leaves: Leaves = {}
        for key, part in self._parts.items():
            leaves.update(part.split(batch[key], rows))
        return leaves

    def _lists_samples(self, batch: Any) -> bool:
        if isinstance(batch, list) and self._is_tuple:  # Gymnasium also takes a list of parts
            return len(batch) != len(self._parts) or all(type(item) is tuple for item in batch)
        return isinstance(batch, list | np.ndarray) and count_rows(batch) is not None


def make_codec(name: str, space: Space, depth: int = 0) -> Codec:
    if not isinstance(space, spaces.Space):
        raise ContractError(f"The space of {name} must be a Gymnasium space, not {space!r:.80}.")
    if depth > MAX_DEPTH:
        raise ContractError(f"{name:.80} is nested more than {MAX_DEPTH} levels deep.")
    parts: dict[Any, Codec]
    if isinstance(space, spaces.Dict) and space.spaces:
        parts = {k: make_codec(child(name, k), s, depth + 1) for k, s in space.spaces.items()}
        return Container(name, parts, is_tuple=False)
    if isinstance(space, spaces.Tuple) and space.spaces:
        numbered = enumerate(space.spaces)
        parts = {n: make_codec(child(name, Position(n)), s, depth + 1) for n, s in numbered}
        return Container(name, parts, is_tuple=True)
    if is_array_space(space):
        assert space.shape is not None
        dtype = np.dtype(np.dtype(space.dtype).type)  # the shared instance, for `is` checks
        if not space.shape and dtype.kind in "iu":
            return IntegerLeaf(name, dtype)
        return ArrayLeaf(name, dtype, tuple(map(int, space.shape)))
    return ObjectLeaf(name, space, depth)
