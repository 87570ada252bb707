"""A dataset as a TorchRL replay buffer in the TED layout."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.extras import require
from recorder.core.values import Array
from recorder.replay.dataset import Dataset
from recorder.trainers.ted import Key, Positions, TedColumns

__all__ = ["replay_buffer"]

_data = require("torchrl.data", "torchrl")
_torch = require("torch", "torchrl")
_tensordict = require("tensordict", "torchrl")


def replay_buffer(
    dataset: Dataset,
    batch_size: int | None = None,
    *,
    sampler: Any = None,
    observations: Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """A read-only TensorDictReplayBuffer of every transition, which reads only the rows drawn.

    Args:
        dataset: A dataset or a view.
        batch_size: The default for `sample`.
        sampler: One of TorchRL's samplers, such as a SliceSampler. None is uniform over steps.
        observations: The keys of a nested observation to keep, such as "arm" or "arm/0".
        options: Passed to TensorDictReplayBuffer: `transform`, `prefetch`, `generator` and so on.
    """
    storage = _Storage(dataset, observations)
    if isinstance(sampler, _data.SliceSampler):
        sampler.cache_values = True  # The episodes never change, so find their ends only once.
    buffer = _data.TensorDictReplayBuffer(
        storage=storage,
        sampler=sampler,
        writer=_data.ImmutableDatasetWriter(),
        collate_fn=_collate,
        batch_size=batch_size,
        **options,
    )
    if isinstance(sampler, _data.PrioritizedSampler):
        buffer.mark_update(_torch.arange(len(storage)))  # Rows get a priority when written.
    return buffer


class _Rows:
    """Rows that are read only when a leaf is asked for, so that looking decodes no frame."""

    def __init__(self, columns: TedColumns, index: Array | None = None) -> None:
        """An `index` of None stands for all rows."""
        self._columns, self._index = columns, index
        self._leaves: dict[Key, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rows, (self._columns, self._index)

    def _positions(self) -> Positions:
        index = np.arange(len(self._columns)) if self._index is None else self._index
        return self._columns.positions(index)

    def keys(self, include_nested: bool = True) -> Iterable[str | Key]:
        return [key if len(key) > 1 else key[0] for key in self._columns.keys]

    def __getitem__(self, key: str | Key) -> Any:
        key = (key,) if isinstance(key, str) else key
        if key not in self._leaves:
            self._leaves[key] = _tensor(self._columns.read(key, self._positions()))
        return self._leaves[key]

    def get(self, key: str | Key, default: Any = None) -> Any:
        return self[key] if key in self.keys() else default

    def to_tensordict(self) -> Any:
        positions = self._positions()
        tree: dict[str, Any] = {}
        for key in self._columns.keys:
            node = tree
            for part in key[:-1]:
                node = node.setdefault(part, {})
            node[key[-1]] = _tensor(self._columns.read(key, positions))
        return _tensordict.TensorDict(tree, batch_size=positions["index"].shape)


def _tensor(values: Array) -> Any:
    if values.dtype != object:
        return _torch.from_numpy(values)
    if values.ndim == 1:
        return _tensordict.NonTensorStack(*map(_tensordict.NonTensorData, values))
    return _tensordict.NonTensorStack(*map(_tensor, values))


def _collate(rows: Any) -> Any:
    return rows.to_tensordict() if isinstance(rows, _Rows) else rows


class _Storage(_data.Storage):  # type: ignore[misc, name-defined]
    # A full storage is taken for a ring, in which the last episode may run on into the first.
    _is_full = False

    def __init__(self, dataset: Dataset, observations: Iterable[str] | None) -> None:
        self._columns = TedColumns(dataset, observations)
        self._all_rows = _Rows(self._columns)  # SliceSampler looks at it for every batch.
        super().__init__(len(self._columns))

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 1:
            index = index[0]
        if isinstance(index, slice):
            if index == slice(None):
                return self._all_rows
            index = np.arange(*index.indices(len(self)))
        rows = index.cpu().numpy() if isinstance(index, _torch.Tensor) else np.asarray(index)
        if rows.dtype == bool:
            rows = np.arange(len(self))[rows]
        if not rows.ndim:
            return _Rows(self._columns, rows[None]).to_tensordict()[0]
        return _Rows(self._columns, rows)

    def get(self, index: Any) -> Any:
        return _collate(self[index])

    def contains(self, item: Any) -> Any:
        return (item >= 0) & (item < len(self))

    def set(self, *_: Any, **__: Any) -> None:
        raise ContractError("This replay buffer is read-only. Add episodes with recorder.Writer.")

    _empty = set

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The dataset is the whole state."""
