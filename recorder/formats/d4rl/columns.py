"""Which of a flat file's arrays is which."""

from collections.abc import Mapping

import numpy as np

from recorder.formats.job import Job, listed
from recorder.formats.rows import Rows, differing, joined, set_rows
from recorder.formats.steps.containers import PICKLED, Contents
from recorder.formats.steps.importing import check_rows, column_name, names_under
from recorder.formats.usual import EPISODE_NAMES, FLAG_NAMES

ROOTS = {
    "observations": "observations",
    "next_observations": "next/observations",
    "actions": "actions",
    "rewards": "rewards",
}
FLAGS = {
    **dict.fromkeys(FLAG_NAMES["terminated"], "flags/terminated"),
    **dict.fromkeys(FLAG_NAMES["truncated"], "flags/truncated"),
    **dict.fromkeys(FLAG_NAMES["done"], "flags/dones"),
    "episode_terminals": "flags/episode_terminals",
}
_SHORT_NAMES = {"obs": "observations", "next_obs": "next_observations"}
_FIRST_ROWS = ("extras/episode_starts", "extras/episode_start", "extras/is_first")
_LAST_ROWS = ("extras/is_last", "infos/TimeLimit.truncated")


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
    roots = {path.partition("/")[0] for path in contents}
    spelt = {short: full for short, full in _SHORT_NAMES.items() if full not in roots}
    for path, value in contents.items():
        root, _, rest = path.partition("/")
        root = spelt.get(root, root)
        if isinstance(value, Rows):
            if root in ROOTS and not (root == "rewards" and rest):
                paths[column_name(ROOTS[root], rest)] = path
            elif root == "infos" and rest:
                paths[column_name(root, rest)] = path
    for path in "terminals", "timeouts", *FLAGS:
        if isinstance(contents.get(path), Rows):
            paths.setdefault(FLAGS[path], path)
    arrays = {path: contents.pop(path) for path in paths.values()}
    for root in "observations", "actions":
        if not names_under(paths, root):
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


def marked_ends(columns: Mapping[str, Rows], job: Job) -> dict[str, Rows]:
    """A flag for the ends that other arrays show, in a file that does not flag every end."""
    if columns.keys() & {"flags/truncated", "flags/episode_terminals"}:
        return {}
    labels = [f"extras/{name}" for name in EPISODE_NAMES]
    for name in (*_FIRST_ROWS, *_LAST_ROWS, *labels):
        if (rows := columns.get(name)) is None or rows.shape[1:] not in ((), (1,)):
            continue
        path, is_last = name.removeprefix("extras/"), np.zeros(len(rows), bool)
        if name in labels:
            is_last[differing(rows.window(0, len(rows) - 1), rows.window(1, len(rows)))] = True
        elif name in _FIRST_ROWS:
            is_last[set_rows(path, rows.window(1, len(rows)))] = True
        else:
            is_last[set_rows(path, rows)] = True
        if is_last.any():
            job.note(f"There is no `timeouts`, so `{path}` tells where episodes were cut off.")
            return {"flags/marked": Rows.of(is_last)}
    return {}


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
