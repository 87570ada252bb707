"""One demo's arrays and attributes, as an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder.core.values import from_json
from recorder.formats.job import Job
from recorder.formats.rows import Rows, joined, set_rows
from recorder.formats.steps import importing
from recorder.formats.steps.containers import Contents
from recorder.formats.steps.layout import Layout

SPLITS = "splits"
"""The metadata key that has the episode ids of each mask."""
OPTIONS_ATTRIBUTE = "recorder_options"
SEED_ATTRIBUTE = "recorder_seed"
_ROOTS = {"obs": "observations", "next_obs": "next/observations", "actions": "actions"}


@dataclass
class Demo:
    columns: dict[str, Rows]
    length: int
    terminated: bool
    truncated: bool
    has_final: bool
    seed: Any
    options: Any


def count_steps(contents: Contents) -> int:
    """A recorder that was stopped can leave a demo with no actions."""
    paths = importing.names_under(contents, "actions")
    return next((len(contents[path]) for path in paths if isinstance(contents[path], Rows)), 0)


def exported_demo(contents: Contents, layout: Layout, length: int) -> Demo:
    """A demo that an export of ours wrote."""
    columns = layout.take_columns(contents)
    importing.check_rows(columns, length)
    columns |= _take_extras(contents, length)

    def is_set(name: str) -> bool:
        return name in columns and bool(columns[name][-1:].any())

    terminated = is_set(layout.names["dones"])
    truncated = is_set("flags/truncated") or not (terminated or is_set("flags/interrupted"))
    has_final = _has_successors(columns) and not is_set("flags/final_unknown")
    seed, options = (
        from_json(contents.pop(a, "null")) for a in (SEED_ATTRIBUTE, OPTIONS_ATTRIBUTE)
    )
    seed = contents.pop("seed", seed)
    contents.pop("num_samples", None)
    if contents and isinstance(options, dict | None):  # added to the file since
        options = importing.nested(contents) | (options or {})
    return Demo(columns, length, terminated, truncated, has_final, seed, options)


def foreign_demo(contents: Contents, length: int, job: Job) -> Demo:
    """Whatever has no row a step, such as `success`, goes into the episode's options."""
    _check_count(contents.pop("num_samples", length), length, job)
    if not importing.names_under(contents, "obs"):
        _observe_states(contents, job)
    columns = _take_known(contents, length)
    importing.pair_successors(columns, "next_obs")
    columns |= _take_extras(contents, length)
    if has_final := _has_successors(columns):
        _keep_differing_successors(columns, job)
    else:
        job.note("Where there is no `next_obs`, the final observation is unknown.")
    if "rewards" not in columns:
        job.note("Where there is no `rewards`, every reward is 0.")
    if "extras/dones" in columns:
        terminated = length - 1 in set_rows("dones", columns["extras/dones"])
        job.note(
            "A demo is marked terminated if its last `dones` is set, and otherwise truncated. The "
            "column is kept as extras/dones."
        )
    else:
        terminated = False
        job.note("Where there is no `dones`, the demo is marked truncated.")
    seed = contents.pop("seed") if type(contents.get("seed")) is int else None
    for path, value in contents.items():
        if isinstance(value, Rows) and len(value) and not _is_initial(path):
            job.note(f"Where `{path}` has no row a step, it is kept in the episode's options.")
    options = importing.nested(contents)
    return Demo(columns, length, terminated, not terminated, has_final, seed, options)


def _check_count(claimed: Any, length: int, job: Job) -> None:
    if int(claimed) > length:
        raise ValueError(f"num_samples is {claimed}, but there are only {length:,} actions")
    if int(claimed) < length:
        job.note("Where `num_samples` is less than the number of rows, every row is kept.")


def _observe_states(contents: Contents, job: Job) -> None:
    """A raw recording has only the simulator's states."""
    states = [p for p in importing.names_under(contents, "states") if isinstance(contents[p], Rows)]
    if not states:
        raise ValueError("it has neither `obs` nor `states`")
    job.note("There is no `obs`, so `states` was taken for the observations.")
    for path in states:
        rows, rest = contents.pop(path), path.removeprefix("states")
        if not rest:  # robosuite notes the state before each step, and Isaac Lab the one after
            contents["obs/states"] = rows
            continue
        first = contents.get(f"initial_state{rest}")
        if not isinstance(first, Rows) or len(first) != 1:
            raise ValueError(f"it has no `obs`, and no initial_state{rest} to begin its states")
        contents[f"obs{rest}"] = joined(path, [first, rows.window(0, len(rows) - 1)])
        contents[f"next_obs{rest}"] = rows


def _take_known(contents: Contents, length: int) -> dict[str, Rows]:
    paths = {}
    for path, value in contents.items():
        root, _, rest = path.partition("/")
        if isinstance(value, Rows) and root in _ROOTS:
            paths[importing.column_name(_ROOTS[root], rest)] = path
        elif isinstance(value, Rows) and path in ("rewards", "dones"):
            paths["extras/dones" if path == "dones" else path] = path
    arrays = {path: contents.pop(path) for path in paths.values()}
    importing.check_rows(arrays, length)
    return {name: arrays[path] for name, path in paths.items()}


def _is_initial(path: str) -> bool:
    return path.partition("/")[0] == "initial_state"


def _take_extras(contents: Contents, length: int) -> dict[str, Rows]:
    paths = [
        path
        for path, value in contents.items()
        if isinstance(value, Rows) and len(value) == length and not _is_initial(path)
    ]
    return {importing.column_name("extras", path): contents.pop(path) for path in paths}


def _has_successors(columns: dict[str, Rows]) -> bool:
    return bool(importing.names_under(columns, "next/observations"))


def _keep_differing_successors(columns: dict[str, Rows], job: Job) -> None:
    """An episode has one row for both, so a `next_obs` of its own would be lost."""
    for name in importing.names_under(columns, "observations"):
        if np.size(importing.jumps(columns, name)):
            path = "next_obs" + name.removeprefix("observations")
            columns[f"extras/{path}"] = columns[f"next/{name}"]
            job.note(
                f"Where `{path}` differs from the following row of `obs`, the successor is that "
                f"row, and the column is kept as extras/{path}."
            )
