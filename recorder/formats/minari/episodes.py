"""Checking a stored episode, and giving each of its leaves a column."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.names import Position, axis_of, child, root_of
from recorder.core.spaces import Space, is_array_space
from recorder.core.values import NUMERIC_KINDS, Array, from_json, object_array
from recorder.formats.job import Job
from recorder.formats.minari.layout import DERIVED, FLAGS, OWN, PRESENT, Stored, column_name
from recorder.formats.minari.rows import is_jpeg, joined, jpeg_frames, window
from recorder.formats.rows import Rows

_ATTRIBUTES = "infos/episode_attributes"
_column_name = lru_cache(maxsize=4096)(column_name)


@dataclass
class Parsed:
    """T steps. `columns` have T or T+1 rows, and `present` masks those that some steps lack."""

    place: str
    steps: int
    columns: dict[str, Any] = field(default_factory=dict)
    present: dict[str, Array] = field(default_factory=dict)
    terminated: bool = False
    truncated: bool = False
    has_final: bool = True
    seed: Any = None
    options: Any = None


def space_paths(name: str, space: Space, path: str) -> Iterator[tuple[str, str, Space]]:
    """Each leaf's column name, HDF5 path and space. Arrow spells a position as a plain number."""
    if isinstance(space, spaces.Dict) and space.spaces:
        keys = list(map(str, space.spaces))
        for key, part in space.spaces.items():
            yield from space_paths(child(name, key), part, f"{path}/{key}")
            if sorted(keys) == sorted(map(str, range(len(keys)))):
                yield from space_paths(child(name, key), part, f"{path}/_index_{key}")
    elif isinstance(space, spaces.Tuple) and space.spaces:
        for number, part in enumerate(space.spaces):
            yield from space_paths(child(name, Position(number)), part, f"{path}/_index_{number}")
    else:
        yield name, path, space


class Parser:
    """`own` is the record that an export left in the metadata, or an empty dict."""

    def __init__(self, roots: dict[str, Space], own: Any, lacks_final: bool, job: Job) -> None:
        found = [leaf for root, space in roots.items() for leaf in space_paths(root, space, root)]
        self._spaces = {name: space for name, _, space in found}
        self._is_array = {name: is_array_space(space) for name, _, space in found}
        self._names = {path: name for name, path, _ in found} | own.get("names", {})
        self._json, self._is_ours = set(own.get("json", ())), bool(own)
        self._lacks_final, self._job = lacks_final, job

    def parse(self, stored: Stored, place: str) -> list[Parsed]:
        """The episode; none if it has no steps, and several if it has flags before its end."""
        leaves, attributes = stored
        steps = _count_steps(leaves)
        if not steps:
            return []
        flags = [_per_step(name, leaves, steps) for name in FLAGS]
        episode = Parsed(place, steps, {"rewards": _per_step("rewards", leaves, steps)})
        episode.terminated, episode.truncated = (bool(flag[-1]) for flag in flags)
        for path, leaf in leaves.items():
            self._add(episode, path, leaf)
        for name in self._spaces.keys() - episode.columns.keys():
            if not isinstance(self._spaces[name], spaces.Dict | spaces.Tuple):
                raise ValueError(f"{name} is missing")
            episode.columns[name] = np.empty(steps + (axis_of(name) == "observation"), object)
        if not (episode.terminated or episode.truncated):
            self._job.note("Episodes whose last step has no flag are marked as interrupted.")
        self._add_attributes(episode, attributes)
        if not any(np.count_nonzero(flag[:-1]) for flag in flags):
            return [episode]
        self._job.note(
            "Some episodes have a flag before their last step. They were split after each "
            "flag, so that every transition is as it was."
        )
        return list(_split(episode, *flags))

    def _add(self, episode: Parsed, path: str, leaf: Any) -> None:
        name = self._names.get(path) or _column_name(path)
        root = root_of(name)
        if root in ("observations", "actions"):
            episode.columns[name] = self._space_leaf(episode, name, path, leaf)
        elif root == PRESENT and self._is_ours:
            path = path.removeprefix(f"{PRESENT}/")
            episode.present[self._names.get(path) or _column_name(path)] = leaf[:].astype(bool)
        elif root not in ("rewards", *FLAGS):
            self._add_free(episode, name, self._decoded(path, leaf))

    def _space_leaf(self, episode: Parsed, name: str, path: str, leaf: Any) -> Any:
        if name not in self._spaces:
            raise ValueError(f"{path} is not in the space")
        space, is_observation = self._spaces[name], axis_of(name) == "observation"
        rows = episode.steps + is_observation
        if path in self._json or not self._is_array[name]:
            leaf = self._decoded(path, leaf)
        elif leaf.shape:
            leaf = self._shaped(episode.place, name, leaf, space)
        found = len(leaf) if leaf.shape else 0
        if found == rows:
            return leaf
        if not is_observation or found != episode.steps:
            raise ValueError(f"{path} has {found} rows, but {episode.steps} rewards need {rows}")
        if not self._lacks_final:
            raise ValueError(
                f"{path} has {found} rows, but {found} steps need {rows}. If the final "
                "observation was never stored, use --no-final-observations"
            )
        self._job.note("Final observations that were not stored are marked as unknown.")
        episode.has_final = False
        return joined([leaf, window(leaf, found - 1, found)])

    def _shaped(self, place: str, name: str, leaf: Any, space: Space) -> Any:
        """Frames may be JPEG, Arrow flattens rows, and a single number may have an axis or none."""
        assert space.shape is not None
        if leaf.shape[1:] == space.shape and leaf.dtype.kind in NUMERIC_KINDS:
            return leaf
        if space.dtype == np.uint8 and space.shape and is_jpeg(leaf):
            self._job.note(f"{name} was stored as JPEG. What that lost cannot be brought back.")
            return jpeg_frames(place, name, leaf, space.shape)
        if leaf.dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"{name} must be numbers of shape {space.shape}")
        if len(leaf.shape) > 2 or math.prod(leaf.shape[1:]) != math.prod(space.shape):
            raise ValueError(f"{name} has shape {leaf.shape[1:]}, but its space {space.shape}")
        return leaf[:].reshape(len(leaf), *space.shape)

    def _decoded(self, path: str, leaf: Any) -> Any:
        if leaf.dtype.kind in NUMERIC_KINDS:
            return leaf
        if isinstance(leaf, Rows):
            leaf = leaf[:]
        decode = from_json if path in self._json else _text
        if not leaf.shape:
            return object_array([decode(leaf.item())]).reshape(())
        return object_array(map(decode, leaf.tolist()))

    def _add_free(self, episode: Parsed, name: str, leaf: Any) -> None:
        """A leaf with no space goes where its number of rows says that it belongs."""
        surplus = len(leaf) - episode.steps if leaf.shape else None
        root, _, rest = name.partition("/")
        if (root, surplus) in (("infos", 1), ("extras", 0)) and rest:
            episode.columns[name] = leaf
            return
        if root == "infos" and surplus == 0 and rest:
            self._job.note(f"{name} has T rows. They are taken for the steps', with none at reset.")
            episode.columns[name] = joined([window(leaf, 0, 1), leaf])
            episode.present[name] = np.arange(episode.steps + 1) > 0
            return
        if surplus in (0, 1):
            target = ("infos/" if surplus else "extras/") + name
            self._job.note(f"{root} is no field of Minari's. It is kept in {root_of(target)}.")
            _put(episode, target, leaf)
        else:
            self._add_once(episode, name, leaf[:] if leaf.shape else leaf[()])

    def _add_once(self, episode: Parsed, name: str, value: Any) -> None:
        self._job.note(f"{name} is kept on each episode's first row, as {_ATTRIBUTES}/{name}.")
        rows = np.empty(episode.steps + 1, object)
        rows[0] = value
        _put(episode, f"{_ATTRIBUTES}/{name}", rows)
        episode.present[f"{_ATTRIBUTES}/{name}"] = np.arange(len(rows)) == 0

    def _add_attributes(self, episode: Parsed, attributes: dict[str, Any]) -> None:
        own = from_json(attributes[OWN]) if OWN in attributes else {}
        seed = attributes.get("seed")
        if isinstance(seed, np.integer):
            seed = int(seed)
        is_unset = isinstance(seed, str) and seed == "None"  # as Minari 0.4 spells it
        episode.seed = own.get("seed", None if is_unset else seed)
        episode.options = own.get("options", attributes.get("options"))
        episode.truncated &= not own.get("interrupted")
        episode.has_final &= own.get("has_final_observation", True)
        for key in attributes.keys() - DERIVED - {"seed", "options", OWN}:
            self._add_once(episode, child("", key)[1:], attributes[key])


def _put(episode: Parsed, name: str, leaf: Any) -> None:
    if name in episode.columns:
        raise ValueError(f"two of its fields would both become {name}")
    episode.columns[name] = leaf


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_text, value))
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def _count_steps(leaves: dict[str, Any]) -> int:
    """0 for a reset that no step followed."""
    steps: int = len(leaves["rewards"]) if "rewards" in leaves else 0
    if not steps:
        for path, leaf in leaves.items():
            if leaf.shape and len(leaf) > (axis_of(path) == "observation"):
                raise ValueError(f"it has {path}, but no rewards")
    return steps


def _per_step(name: str, leaves: dict[str, Any], steps: int) -> Array:
    if name not in leaves:
        raise ValueError(f"{name} is missing")
    leaf = leaves[name]
    if leaf.shape not in ((steps,), (steps, 1)) or leaf.dtype.kind not in "biuf":
        found = f"{leaf.dtype} of shape {leaf.shape}"
        raise ValueError(f"{name} must be one number for each of {steps} steps, but is {found}")
    values: Array = leaf[:].reshape(steps)
    return values


def _split(episode: Parsed, terminations: Array, truncations: Array) -> Iterator[Parsed]:
    """As Minari's collector does when an env is stepped past its end."""
    ends = np.flatnonzero(np.logical_or(terminations, truncations)[:-1]) + 1
    for start, stop in zip([0, *ends.tolist()], [*ends.tolist(), episode.steps], strict=True):
        part = Parsed(episode.place, stop - start)
        part.has_final = episode.has_final or stop < episode.steps
        part.terminated, part.truncated = bool(terminations[stop - 1]), bool(truncations[stop - 1])
        for whole, cut in (episode.columns, part.columns), (episode.present, part.present):
            for name, leaf in whole.items():
                cut[name] = window(leaf, start, stop + (axis_of(name) == "observation"))
        if not start:
            part.seed, part.options = episode.seed, episode.options
        yield part
