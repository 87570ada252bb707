"""Other replay buffers, filled with the same steps. Each function returns a way to draw a batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import recorder

Draw = Callable[[], Any]
Columns = dict[str, np.ndarray]

STEP_FIELDS = ("actions", "rewards", "terminations", "truncations")


def columns_of(dataset: recorder.Dataset) -> Columns:
    """Every transition as (N, ...) arrays, read episode by episode and not through a sampler."""
    episodes = list(dataset)
    return {
        "observations": np.concatenate([e.observations[:-1] for e in episodes]),
        "next_observations": np.concatenate([e.observations[1:] for e in episodes]),
        **{name: np.concatenate([getattr(e, name) for e in episodes]) for name in STEP_FIELDS},
    }


def cpprb_transitions(columns: Columns, size: int) -> Draw:
    import cpprb

    layout = {k: {"shape": v.shape[1:] or 1, "dtype": v.dtype} for k, v in columns.items()}
    buffer = cpprb.ReplayBuffer(len(columns["rewards"]), layout)
    buffer.add(**columns)
    return lambda: buffer.sample(size)


def numpy_transitions(dataset: recorder.Dataset, columns: Columns, size: int) -> Draw:
    """The floor for NumPy: T+1 observations an episode, so that a successor is the next row."""
    rng = np.random.default_rng(0)
    observations = np.concatenate([episode.observations for episode in dataset])
    length = int(dataset.lengths[0])

    def draw() -> Columns:
        steps = rng.integers(len(columns["rewards"]), size=size)
        rows = steps + steps // length
        return {
            "observations": observations.take(rows, axis=0),
            "next_observations": observations.take(rows + 1, axis=0),
            **{name: columns[name].take(steps, axis=0) for name in STEP_FIELDS},
        }

    return draw


def torchrl_transitions(columns: Columns, size: int) -> Draw:
    return _torchrl_buffer(columns, batch_size=size).sample


def torchrl_windows(columns: Columns, size: int, length: int) -> Draw:
    from torchrl.data import SliceSampler

    done = columns["terminations"] | columns["truncations"]
    sampler = SliceSampler(slice_len=length, end_key="done", truncated_key=None, cache_values=True)
    held = _without_successors(columns) | {"done": done[:, None]}
    buffer = _torchrl_buffer(held, sampler=sampler, batch_size=size * length)
    return lambda: buffer.sample().reshape(size, length)


def _torchrl_buffer(columns: Columns, **options: Any) -> Any:
    import torch
    from tensordict import TensorDict
    from torchrl.data import ReplayBuffer, TensorStorage

    torch.set_num_threads(1)  # Batches this small lose time to a thread pool.
    tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
    storage = TensorStorage(TensorDict(tensors, [len(columns["rewards"])]))
    return ReplayBuffer(storage=storage, **options)


def flashbax_windows(columns: Columns, size: int, length: int) -> Draw:
    """One jitted call a batch, with the key made inside it."""
    import flashbax
    import jax

    held = _without_successors(columns)
    buffer = flashbax.make_trajectory_buffer(
        add_batch_size=1,
        sample_batch_size=size,
        sample_sequence_length=length,
        period=1,
        min_length_time_axis=length,
        max_length_time_axis=len(held["rewards"]),
    )
    state = buffer.init({name: column[0] for name, column in held.items()})
    state = buffer.add(state, {name: column[None] for name, column in held.items()})
    key = jax.random.PRNGKey(0)

    @jax.jit
    def sample(state: Any, key: Any) -> tuple[Any, Any]:
        key, used = jax.random.split(key)
        return key, buffer.sample(state, used).experience

    def draw() -> Any:
        nonlocal key
        key, batch = sample(state, key)
        key.block_until_ready()  # The outputs of one call become ready together.
        return batch

    return draw


def _without_successors(columns: Columns) -> Columns:
    return {name: column for name, column in columns.items() if name != "next_observations"}


@contextmanager
def h5py_transitions(dataset: recorder.Dataset, path: Path, size: int) -> Iterator[Draw]:
    """Frames in one HDF5 dataset, a Zstandard chunk each. The small columns stay in memory."""
    import h5py
    import hdf5plugin

    shape, lengths = dataset.observation_space.shape, dataset.lengths
    pieces: dict[str, list[np.ndarray]] = {name: [] for name in STEP_FIELDS}
    with h5py.File(path, "w") as file:
        total = int((lengths + 1).sum())
        options = {"chunks": (1, *shape), **hdf5plugin.Zstd(clevel=3)}
        frames = file.create_dataset("frames", (total, *shape), np.uint8, **options)
        for episode, end in zip(dataset, np.cumsum(lengths + 1), strict=True):
            frames[end - len(episode) - 1 : end] = episode.observations
            for name, piece in pieces.items():
                piece.append(getattr(episode, name))
    columns = {name: np.concatenate(piece) for name, piece in pieces.items()}
    rows = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    rng = np.random.default_rng(0)

    with h5py.File(path) as file:
        frames = file["frames"]

        def draw() -> Columns:
            steps = rng.integers(len(rows), size=size)
            pairs = np.empty((size, 2, *shape), np.uint8)
            for pair, row in zip(pairs, rows[steps].tolist(), strict=True):
                pair[...] = frames[row : row + 2]
            small = {name: column.take(steps, axis=0) for name, column in columns.items()}
            return {"observations": pairs[:, 0], "next_observations": pairs[:, 1], **small}

        yield draw
