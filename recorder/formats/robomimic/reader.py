"""Importing a file of demos."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder.core.documents import Document
from recorder.formats.hdf5 import open_foreign
from recorder.formats.job import Job, counted, listed
from recorder.formats.robomimic.demos import SPLITS, Demo, count_steps, exported_demo, foreign_demo
from recorder.formats.rows import Rows
from recorder.formats.sink import Sink
from recorder.formats.steps import importing
from recorder.formats.steps.containers import Contents, group_contents
from recorder.formats.steps.layout import take_layout


def read(source: Path, sink: Sink, job: Job) -> None:
    with open_foreign(source) as file:
        if not isinstance(data := file.get("data"), h5py.Group):
            raise ValueError(f"it has no group `data`, only {listed(list(file))}")
        groups = [name for name in data if data.get(name, getclass=True) is h5py.Group]
        names = _with_steps(data, sorted(groups, key=_numeric_order), job)
        rest = group_contents(file, skip=["data"]) | group_contents(data, skip=set(groups))
        rest.pop("total", None)
        layout, masks = take_layout(rest), _take_masks(rest, names, job)
        metadata = importing.nested(rest)
        if layout:
            metadata.pop("env_args", None)  # the layout has the env
            metadata |= layout.metadata
        if masks:
            metadata[SPLITS] = {
                mask: [sink.episode_id(n) for n, name in enumerate(names) if name in members]
                for mask, members in masks.items()
            }
            job.note(f"The episode ids of each mask are in the metadata, under {SPLITS!r}.")
        for number, name in enumerate(names):
            with _naming(name):
                contents = group_contents(data[name])
                if layout:
                    demo = exported_demo(contents, layout, count_steps(contents))
                else:
                    demo = foreign_demo(contents, count_steps(contents), job)
                    own = [mask for mask, members in masks.items() if name in members]
                    demo.options |= {"demo": name, "mask": own}
                if number == 0 and layout:
                    sink.begin(layout.observation_space, layout.action_space, layout.env, metadata)
                elif number == 0:
                    _begin(sink, demo, metadata, job)
                _add(sink, demo)
            job.progress(number + 1, len(names))


def _numeric_order(name: str) -> list[Any]:
    """Puts demo_2 before demo_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _with_steps(data: h5py.Group, names: list[str], job: Job) -> list[str]:
    empty = []
    for name in names:
        actions = data[name].get("actions")
        if actions is None or not len(actions):
            contents = group_contents(data[name])
            longest = max((len(v) for v in contents.values() if isinstance(v, Rows)), default=0)
            if longest > 1 or contents.get("num_samples", 0):
                raise ValueError(f"{name} has no actions")
            empty.append(name)
    if empty:
        job.note(f"Left out {counted(len(empty), 'demo')} with no step: {listed(empty)}.")
    left_out = set(empty)
    return [name for name in names if name not in left_out]


def _take_masks(rest: Contents, names: list[str], job: Job) -> dict[str, set[str]]:
    masks = {}
    for path in importing.names_under(rest, "mask"):
        if isinstance(rest[path], Rows):
            members = masks[path.removeprefix("mask/")] = set(map(str, rest.pop(path)[:].flat))
            if absent := sorted(members.difference(names), key=_numeric_order):
                job.note(f"`{path}` lists demos that are not there: {listed(absent)}.")
    return masks


@contextmanager
def _naming(demo: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"in {demo}, {error}") from error


def _begin(sink: Sink, demo: Demo, metadata: dict[str, Any], job: Job) -> None:
    with suppress(KeyError, TypeError, ValueError):  # what is no JSON stays as it is
        metadata["env_args"] = json.loads(metadata["env_args"])
    spaces = (importing.space_of(demo.columns, root) for root in ("observations", "actions"))
    sink.begin(next(spaces), next(spaces), _env(metadata.get("env_args")), metadata)
    job.note("The file stores no spaces, so they were inferred from the arrays.")
    job.note(f"Kept in each episode's options: {listed(list(demo.options))}.")


def _env(arguments: Any) -> Document | None:
    if not (isinstance(arguments, dict) and isinstance(name := arguments.get("env_name"), str)):
        return None
    kwargs = arguments.get("env_kwargs")
    return {
        "class": name,
        "id": name or None,
        "entry_point": None,
        "kwargs": kwargs if isinstance(kwargs, dict) else {},
        "max_episode_steps": None,
        "wrappers": [],
    }


def _add(sink: Sink, demo: Demo) -> None:
    importing.add_steps(
        sink,
        demo.columns,
        np.array([demo.length]),
        terminated=demo.terminated,
        truncated=demo.truncated,
        has_final=demo.has_final,
        seeds=[demo.seed],
        options=[demo.options],
    )
