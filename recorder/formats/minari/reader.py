"""Importing a Minari dataset, in lots of episodes that have the same leaves."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from recorder.core.documents import Document
from recorder.core.names import build, outline, root_of
from recorder.core.spaces import Space, infer_space, space_from_json
from recorder.core.values import NUMERIC_KINDS
from recorder.formats.faults import blaming, inside
from recorder.formats.hdf5 import open_unchecked
from recorder.formats.job import Job, counted, listed
from recorder.formats.minari import metadata
from recorder.formats.minari.arrow_storage import ArrowStorage
from recorder.formats.minari.episodes import Parsed, Parser
from recorder.formats.minari.hdf5_storage import Hdf5Storage
from recorder.formats.minari.layout import HDF5_FILE, METADATA_FILE, OWN, column_name
from recorder.formats.minari.rows import joined
from recorder.formats.sink import Named, Sink, Sparse

_HELD_BYTES = 1 << 25
_DECODED_BYTES = 1 << 29
_LOT_EPISODES = 1 << 13

Storage = ArrowStorage | Hdf5Storage


def read(source: Path, sink: Sink, job: Job, *, no_final_observations: bool = False) -> None:
    """With `no_final_observations`, an episode may have only as many observations as steps."""
    root = source.parent if source.is_file() else source
    folder = source / "data" if (source / "data").is_dir() else root
    is_named = source.is_file() and source.name != METADATA_FILE
    main = source if is_named else folder / HDF5_FILE
    described = folder / METADATA_FILE
    with ExitStack() as stack:
        document = metadata.load(inside(root, described)) if described.exists() else None
        kind = (document or {}).get("data_format", "hdf5")
        if kind in ("arrow", "parquet"):
            storage: Storage = ArrowStorage(root, folder, kind, job)
        elif kind != "hdf5":
            raise ValueError(f"{described} names an unknown data_format, {kind!r:.40}")
        else:
            if document is None and not main.exists():
                raise ValueError(f"{described} is missing")
            file = stack.enter_context(open_unchecked(inside(root, main)))
            storage = Hdf5Storage(file)
            if document is None:
                document, described = metadata.from_attributes(file, described), main
        assert document is not None
        with blaming(described):
            _check_episodes(storage, document, job)
            spaces = _spaces(storage, document, job)
            env, kept = metadata.env_of(document), metadata.kept(document)
            sink.begin(spaces["observations"], spaces["actions"], env, kept)
            parser = Parser(spaces, document.get(OWN, {}), no_final_observations, job)
        for lot in _lots(_episodes(storage, parser, job)):
            _add(sink, lot)
    if document.get("total_steps", sink.steps) != sink.steps:
        said = f"{document['total_steps']!r:.40}"
        job.note(f"{described} counts {said} steps, but the episodes hold {sink.steps}.")


def _check_episodes(storage: Storage, document: Document, job: Job) -> None:
    count, found = document.get("total_episodes", 0), set(storage.numbers)
    if (missing := next((n for n in range(count) if n not in found), None)) is not None:
        raise ValueError(f"it counts {count} episodes, but {storage.place(missing)} is missing")
    if not found:
        raise ValueError("the dataset has no episodes")
    if len(found) > count:
        job.note(f"Kept all {len(found)} stored episodes, though the metadata counts {count}.")
    if storage.strangers:
        job.note(f"Left out, as no part of an episode: {listed(sorted(storage.strangers))}.")


def _spaces(storage: Storage, document: Document, job: Job) -> dict[str, Space]:
    from minari.serialization import deserialize_space

    spaces, exact = {}, document.get(OWN, {}).get("spaces", {})
    for root, key in ("observations", "observation_space"), ("actions", "action_space"):
        if root in exact:
            spaces[root] = space_from_json(exact[root])
        elif key in document:
            try:
                spaces[root] = deserialize_space(document[key])
            except (AssertionError, LookupError, TypeError, ValueError) as error:
                raise ValueError(f"its {key} is not a space ({error!r:.200})") from None
        else:  # Minari would build the env, and so run whatever code the dataset names
            job.note(f"The dataset has no {key}, so it was inferred from the first episode.")
            leaves = storage.episode(min(storage.numbers)).leaves
            samples = {
                column_name(path): leaf[:1][0] if leaf.dtype.kind in NUMERIC_KINDS else ""
                for path, leaf in leaves.items()
                if path.partition("/")[0] == root
            }
            spaces[root] = infer_space(build(outline(samples)[root], samples))
    return spaces


def _episodes(storage: Storage, parser: Parser, job: Job) -> Iterator[Parsed]:
    empty = 0
    for done, number in enumerate(sorted(storage.numbers), 1):
        with blaming(place := storage.place(number)):
            parts = parser.parse(storage.episode(number), place)
        empty += not parts
        yield from parts
        job.progress(done, len(storage.numbers))
    if empty:
        job.note(f"Left out {counted(empty, 'episode')} with no steps.")


def _lots(episodes: Iterable[Parsed]) -> Iterator[list[Parsed]]:
    lot: list[Parsed] = []
    form, held, decoded, step_bytes = None, 0, 0, 0
    for episode in episodes:
        own = {name: (leaf.dtype, leaf.shape[1:]) for name, leaf in episode.columns.items()}
        is_full = held >= _HELD_BYTES or decoded >= _DECODED_BYTES or len(lot) >= _LOT_EPISODES
        if own != form or is_full:
            if lot:
                yield lot
            lot, form, held, decoded = [], own, 0, 0
            step_bytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in own.values())
        lot.append(episode)
        held += sum(map(_held_bytes, episode.columns.values()))
        decoded += step_bytes * episode.steps
    if lot:
        yield lot


def _held_bytes(leaf: Any) -> int:
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return sum(item.__sizeof__() + 32 for item in leaf)
    return int(leaf.nbytes)


def _add(sink: Sink, lot: list[Parsed]) -> None:
    roots: dict[str, Named] = defaultdict(Named)
    sparse = {name for episode in lot for name in episode.present}
    for name in lot[0].columns:
        leaf = joined([episode.columns[name] for episode in lot])
        if name in sparse:
            masks = [e.present.get(name, np.ones(len(e.columns[name]), bool)) for e in lot]
            present = np.concatenate(masks)
            leaf = Sparse(leaf[:][present], present)
        roots[root_of(name)][name] = leaf
    sink.add(
        [episode.steps for episode in lot],
        observations=roots["observations"],
        actions=roots["actions"],
        rewards=roots["rewards"]["rewards"],
        infos=roots["infos"],
        extras=roots["extras"],
        terminated=[episode.terminated for episode in lot],
        truncated=[episode.truncated for episode in lot],
        has_final_observation=[episode.has_final for episode in lot],
        seeds=[episode.seed for episode in lot],
        options=[episode.options for episode in lot],
    )
