"""From columns with one row a step to a dataset's episodes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from recorder.core.indexing import starts_of
from recorder.core.names import build, child, is_under, outline, root_of
from recorder.core.spaces import Space, infer_space
from recorder.core.values import Array
from recorder.formats.rows import Rows, differing
from recorder.formats.sink import Named, Sink, Sparse
from recorder.formats.steps.containers import Contents

_MOST_VALUE_BYTES = 1 << 24


def column_name(root: str, path: str) -> str:
    """The name under `root` of the array at a foreign file's `path`, which may be empty."""
    return reduce(child, path.split("/") if path else (), root)


def names_under(columns: Iterable[str], parent: str) -> list[str]:
    return [name for name in columns if is_under(name, parent)]


def space_of(columns: Mapping[str, Rows], root: str) -> Space:
    """The widest space that fits the columns under `root`."""
    samples = {name: columns[name][:1][0] for name in names_under(columns, root)}
    return infer_space(build(outline(samples)[root], samples))


def nested(contents: Contents) -> dict[str, Any]:
    """What has no row a step, read whole, as nested dicts."""
    tree: dict[str, Any] = {}
    for path, value in contents.items():
        if isinstance(value, Rows):
            if len(value) * value.row_bytes > _MOST_VALUE_BYTES:
                raise ValueError(
                    f"{path} has shape {value.shape}, which is not one row a step, and is too "
                    "large to keep as metadata"
                )
            value = value[:].tolist() if value.dtype == object else value[:]
        *parents, last = path.split("/")
        node = tree
        for key in parents:
            if not isinstance(below := node.setdefault(key, {}), dict):
                node[key] = {"value": below}
            node = node[key]
        node[last] = value
    return tree


def check_rows(arrays: Mapping[str, Rows], count: int, prefix: str = "") -> None:
    for path, rows in arrays.items():
        if len(rows) != count:
            raise ValueError(
                f"{prefix}{path} has {len(rows):,} rows, but there are {count:,} actions"
            )


def pair_successors(columns: dict[str, Rows], label: str) -> None:
    """Check that `next/observations`, which the file calls `label`, fits the observations."""
    own = {name: columns[name] for name in names_under(columns, "observations")}
    later = {n.removeprefix("next/"): columns[n] for n in names_under(columns, "next/observations")}
    for name in sorted(own.keys() | later.keys()) if later else ():
        shapes = [side[name].shape[1:] if name in side else "missing" for side in (own, later)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"{name} is {shapes[0]}, but in {label} it is {shapes[1]}")
        dtypes = own[name].dtype, later[name].dtype
        if dtypes[0] != dtypes[1]:
            common = partial(np.asarray, dtype=np.result_type(*dtypes))
            columns[name], columns[f"next/{name}"] = (
                side[name].mapped(common) for side in (own, later)
            )


def jumps(columns: Mapping[str, Rows], name: str) -> Array:
    """The rows whose successor, in one leaf of the observations, is not the next row."""
    own, later = columns[name], columns[f"next/{name}"]
    pair = [later.window(0, len(own) - 1), own.window(1, len(own))]
    found = differing(*pair)
    if len(found) and own.dtype == np.float64:  # one side may have passed through float32
        with np.errstate(over="ignore"):
            narrow = [side.picked(found).mapped(partial(np.asarray, dtype="f4")) for side in pair]
            found = found[differing(*narrow)]
    return found


def add_steps(
    sink: Sink,
    columns: Mapping[str, Rows],
    lengths: Array,
    *,
    terminated: Any,
    truncated: Any,
    has_final: Any,
    seeds: Sequence[Any] = (),
    options: Sequence[Any] = (),
) -> None:
    """Add E episodes. The columns have their N rows, and the flags are (E,) or one bool."""
    lasts = starts_of(lengths)[1:] - 1
    known = np.broadcast_to(has_final, lengths.shape)
    trees = {root: Named() for root in ("observations", "actions", "infos", "extras")}
    for name, rows in columns.items():
        leaf: Any = rows
        if (root := root_of(name)) == "observations":
            finals = rows.picked(lasts)[:]
            if known.any():
                finals[known] = columns[f"next/{name}"].picked(lasts[known])[:]
            leaf = rows.with_finals(lengths, finals)
        elif root == "infos":
            leaf = _info(columns, name, lengths, lasts)
        elif root == "extras" and f"present/{name}" in columns:
            leaf = _sparse(rows, _presence(columns, name))
        if root in trees:
            trees[root][name] = leaf[:] if isinstance(leaf, Rows) and leaf.dtype == object else leaf
    has_rewards = "rewards" in columns
    sink.add(
        lengths,
        rewards=columns["rewards"][:] if has_rewards else np.zeros(lasts[-1] + 1, np.float32),
        terminated=terminated,
        truncated=truncated,
        has_final_observation=known,
        seeds=seeds,
        options=options,
        **trees,
    )


def _presence(columns: Mapping[str, Rows], name: str) -> Array:
    mask = columns.get(f"present/{name}")
    return np.ones(len(columns[name]), bool) if mask is None else mask[:].astype(bool)


def _info(columns: Mapping[str, Rows], name: str, lengths: Array, lasts: Array) -> Rows | Sparse:
    """A file's info goes with the observation of its row, so the final one is often absent."""
    rows, present, later = columns[name], _presence(columns, name), f"next/{name}"
    if later not in columns:
        kept = rows if present.all() else rows.picked(np.flatnonzero(present))
        return Sparse(kept, np.insert(present, lasts + 1, False))
    rows = rows.with_finals(lengths, columns[later].picked(lasts)[:])
    return _sparse(rows, np.insert(present, lasts + 1, _presence(columns, later)[lasts]))


def _sparse(rows: Rows, present: Array) -> Rows | Sparse:
    return rows if present.all() else Sparse(rows.picked(np.flatnonzero(present)), present)
