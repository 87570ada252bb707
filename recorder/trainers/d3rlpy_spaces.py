"""Observations and actions in the only forms that d3rlpy's algorithms take."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.errors import ContractError
from recorder.core.values import Array, Tree
from recorder.replay.dataset import Dataset, LeafInfo
from recorder.trainers.leaves import SpaceLeaf, observation_leaves, space_leaves

# From a leaf's (*lead, ...) values and the lead axes' shape to d3rlpy's form.
Convert = Callable[[Array, tuple[int, ...]], Array]

_MOST_CHANNELS = 4


class Observations:
    """Turns observation trees into one float32 array, or into a list with one for each leaf."""

    def __init__(
        self,
        dataset: Dataset,
        wanted: Iterable[str] | None,
        flatten: bool | None,
        channels_last: bool | None,
    ) -> None:
        self.leaves = observation_leaves(dataset, wanted)
        columns = dataset.leaves
        for leaf in self.leaves:
            if columns[leaf.name].kind != "array":
                raise ContractError(
                    f"d3rlpy takes only numbers of a fixed shape, and {leaf.name} is not that. "
                    "Name the keys to keep in observations=[...]."
                )
        infos = [columns[leaf.name] for leaf in self.leaves]
        if flatten is None:
            flatten = len(infos) > 1 or not _is_image(infos[0])
        self._joins = flatten
        self._converters = [
            _image(leaf, info, channels_last) if _is_image(info) and not flatten else _vector(leaf)
            for leaf, info in zip(self.leaves, infos, strict=True)
        ]

    def encode(self, tree: Tree, lead: tuple[int, ...]) -> Any:
        """`lead` is the shape of the batch and time axes that every leaf of `tree` starts with."""
        parts = [
            convert(np.asarray(leaf.of(tree)), lead)
            for leaf, convert in zip(self.leaves, self._converters, strict=True)
        ]
        if self._joins and len(parts) > 1:
            return np.concatenate(parts, axis=-1, dtype=np.float32)
        parts = [np.ascontiguousarray(part, np.float32) for part in parts]
        return parts if len(parts) > 1 else parts[0]


def _is_image(info: LeafInfo) -> bool:
    return len(info.shape) == 3 or (len(info.shape) == 2 and info.dtype == np.uint8)


def _image(leaf: SpaceLeaf, info: LeafInfo, channels_last: bool | None) -> Convert:
    if len(info.shape) == 2:
        return lambda values, _: values[..., None, :, :]
    if channels_last is None and info.shape[2] <= _MOST_CHANNELS < info.shape[0]:
        raise ContractError(
            f"d3rlpy reads {leaf.name}, of shape {info.shape}, as (channels, height, width). "
            "Pass channels_last=True to move the last axis first, or False to leave it."
        )
    return lambda values, _: np.moveaxis(values, -1, -3) if channels_last else values


def _vector(leaf: SpaceLeaf) -> Convert:
    space = leaf.space
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return lambda values, lead: values.reshape(*lead, -1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    codes = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start)[owners]
    return lambda values, lead: values.reshape(*lead, -1)[..., owners] == codes


class Actions:
    """Turns actions into float32: (..., 1) indices from 0, or (..., size) continuous values."""

    def __init__(self, dataset: Dataset, size: int | None) -> None:
        self._space: Any = dataset.action_space
        self._leaves = list(space_leaves(self._space, "actions"))
        columns = dataset.leaves
        infos = [columns[leaf.name] for leaf in self._leaves]
        width = sum(math.prod(info.shape) for info in infos)
        kinds = {info.dtype.kind for info in infos}
        self.is_discrete = kinds != {"f"}
        if self.is_discrete and (width != 1 or self._leaves[0].path or kinds - set("biu")):
            raise ContractError(
                f"d3rlpy takes one integer or some floats as an action, not {self._space}."
            )
        self._start, self.size = self._range(dataset) if self.is_discrete else (0, width)
        if size is not None:
            if size < self.size or (size > self.size and not self.is_discrete):
                raise ContractError(f"action_size is {size}, but these actions need {self.size}.")
            self.size = size

    def _range(self, dataset: Dataset) -> tuple[int, int]:
        """The first action and the number of actions."""
        if isinstance(self._space, spaces.Discrete):
            return int(self._space.start), int(self._space.n)
        # An inferred space spans its whole dtype, so only the values can tell.
        actions = dataset.arrays(fields=["actions"])["actions"]
        start = min(int(actions.min()), 0)
        return start, int(actions.max()) - start + 1

    def encode(self, tree: Tree, lead: tuple[int, ...]) -> Array:
        parts: list[Array] = [leaf.of(tree).reshape(*lead, -1) for leaf in self._leaves]
        if self._start:
            parts = [parts[0].astype(np.int64) - self._start]
        if len(parts) > 1:
            return np.concatenate(parts, axis=-1, dtype=np.float32)
        return parts[0].astype(np.float32, copy=False)

    def decode(self, action: Any) -> Any:
        """One of d3rlpy's predictions as a sample of the recorded space."""
        if not self.is_discrete:
            return spaces.unflatten(self._space, np.ravel(action))
        value = int(np.asarray(action).item()) + self._start
        return np.full(self._space.shape, value, self._space.dtype)[()]
