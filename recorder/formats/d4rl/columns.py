"""Which of a flat file's arrays is which."""

from collections.abc import Mapping

import numpy as np

from recorder.formats.job import Job, listed
from recorder.formats.rows import Rows, joined
from recorder.formats.steps.containers import PICKLED, Contents
from recorder.formats.steps.importing import check_rows, column_name

ROOTS = {
    "observations": "observations",
    "next_observations": "next/observations",
    "actions": "actions",
    "rewards": "rewards",
}
FLAGS = {
    **dict.fromkeys(("terminals", "terminations", "terminated"), "flags/terminated"),
    **dict.fromkeys(("timeouts", "truncations", "truncated"), "flags/truncated"),
    "episode_terminals": "flags/episode_terminals",
    "dones": "flags/dones",
}


def leave_out_pickles(contents: Contents, job: Job) -> None:
    for path in [path for path, value in contents.items() if value is PICKLED]:
        cause = "holds pickled Python objects, which could run code"
        if path.partition("/")[0] in ROOTS.keys() | FLAGS.keys():
            raise ValueError(f"{path} {cause}. Save it as a plain array")
        job.note(f"`{path}` is left out: it {cause}.")
        del contents[path]


def take_columns(contents: Contents) -> dict[str, Rows]:
    """Remove the arrays whose meaning the format fixes from `contents`, and name them."""
    if "num_episodes" in contents and "actions_0" in contents:
        return _take_episodes(contents)
    found = listed(list(contents))
    paths: dict[str, str] = {}
    for path, value in contents.items():
        root, _, rest = path.partition("/")
        if isinstance(value, Rows):
            if root in ROOTS and not (root == "rewards" and rest):
                paths[column_name(ROOTS[root], rest)] = path
            elif root == "infos" and rest:
                paths[column_name(root, rest)] = path
            elif path in FLAGS:
                paths.setdefault(FLAGS[path], path)
    arrays = {path: contents.pop(path) for path in paths.values()}
    for root in "observations", "actions":
        if not any(path.partition("/")[0] == root for path in arrays):
            raise ValueError(f"it has no array `{root}`, only {found}")
    columns = {name: arrays[path] for name, path in paths.items()}
    check_rows(arrays, count_steps(columns))
    return columns


def count_steps(columns: Mapping[str, Rows]) -> int:
    return next(len(rows) for name, rows in columns.items() if name.startswith("actions"))


def take_extras(contents: Contents, steps: int) -> dict[str, Rows]:
    """Remove every other array that has a row a step."""
    paths = [
        path
        for path, value in contents.items()
        if isinstance(value, Rows) and len(value) == steps and not path.startswith("metadata/")
    ]
    return {column_name("extras", path): contents.pop(path) for path in paths}


def _take_episodes(contents: Contents) -> dict[str, Rows]:
    """d3rlpy 2 numbers the arrays by episode, and those of a tuple by position as well."""
    parts: dict[str, list[Rows]] = {}
    contents.pop("columns", None)
    for number in range(contents.pop("num_episodes")):
        paths = {key: f"{key}_{number}" for key in ("actions", "rewards", "observations")}
        if (stem := paths["observations"]) not in contents:
            del paths["observations"]
            paths["observations/[0]"] = f"{stem}_0"
            while (path := f"{stem}_{len(paths) - 2}") in contents:
                paths[f"observations/[{len(paths) - 2}]"] = path
        own = {name: contents.pop(path) for name, path in paths.items()}
        check_rows({paths[name]: rows for name, rows in own.items()}, len(own["actions"]))
        is_last = np.arange(len(own["actions"])) == len(own["actions"]) - 1
        terminated = bool(contents.pop(f"terminated_{number}"))
        own["flags/terminated"] = Rows.of(is_last & terminated)
        own["flags/truncated"] = Rows.of(is_last & (not terminated))
        for name, rows in own.items():
            parts.setdefault(name, []).append(rows)
    columns = {name: joined(name, own) for name, own in parts.items()}
    check_rows(columns, len(columns["actions"]))
    contents.setdefault("discrete_action", columns["actions"].dtype.kind in "iu")
    return columns
