"""Exporting a file of demos."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder.core.values import NUMERIC_KINDS, tagged, to_json
from recorder.formats.job import Job, counted
from recorder.formats.robomimic.demos import OPTIONS_ATTRIBUTE, SEED_ATTRIBUTE, SPLITS
from recorder.formats.steps.exporting import SIDE_GROUP, Table, write_array
from recorder.formats.steps.layout import LAYOUT_PATH
from recorder.replay.dataset import Dataset
from recorder.replay.scan import LeafRows, lot_bounds
from recorder.store.shard import release_maps

_ROOTS = {
    "observations": "obs",
    "next/observations": "next_obs",
    "next/infos": "next_infos",
    **{root: root for root in ("actions", "rewards", "infos")},
}
# An array of one of these names would be mistaken for the demo's own, or for its attribute.
_RESERVED = ("dones", "initial_state", "num_samples", "seed", OPTIONS_ATTRIBUTE, SEED_ATTRIBUTE)
_GYM_TYPE = 2  # robomimic's number for an env that is made by a Gym id
_PLAIN_NAME = re.compile(r"\w[-\w. ]*")


def write(dataset: Dataset, destination: Path, job: Job) -> None:
    table = Table(dataset, job, _ROOTS, _RESERVED, flat_key="/flat")
    _add_dones(table)
    _tell(dataset, table, job)
    edges = np.append(0, np.cumsum(dataset.lengths)).tolist()
    row_bytes = sum(rows.row_bytes for rows in table.arrays.values())
    masks = _masks_by_id(dataset)
    with h5py.File(destination, "w", locking=False) as file:
        data = file.create_group("data")
        data.attrs.update(total=dataset.total_steps, env_args=_env_arguments(dataset))
        for lot in lot_bounds(dataset.lengths, row_bytes):
            seeds, options = (_starts(dataset[lot], name) for name in ("seed", "options"))
            for number, seed, own in zip(range(lot.start, lot.stop), seeds, options, strict=True):
                demo, (start, stop) = (
                    data.create_group(f"demo_{number}"),
                    edges[number : number + 2],
                )
                for path, rows in table.arrays.items():
                    write_array(demo, path, rows.window(start, stop))
                for mask in _write_start(demo, seed, own):
                    masks.setdefault(mask, set()).add(number)
                demo.attrs["num_samples"] = stop - start
                job.progress(stop, edges[-1])
            release_maps()
        for mask, members in masks.items():
            file[f"mask/{mask}"] = np.array([f"demo_{n}" for n in sorted(members)], "S")
        file[LAYOUT_PATH] = np.bytes_(table.layout())


def _masks_by_id(dataset: Dataset) -> dict[str, set[int]]:
    splits, masks = dataset.metadata.get(SPLITS), {}
    if isinstance(splits, dict):
        ids = dataset.ids
        for name, members in splits.items():
            if _PLAIN_NAME.fullmatch(str(name)) and isinstance(members, list):
                wanted = set(map(str, members))
                masks[str(name)] = {number for number, own in enumerate(ids) if own in wanted}
    return {name: numbers for name, numbers in masks.items() if numbers}


def _add_dones(table: Table) -> None:
    """Imported demos get their own `dones` back, which may be set before the last step too."""
    view, kept = table.dataset._view, table.arrays.get("extras/dones")
    lasts = np.cumsum(view.lengths) - 1
    is_whole = kept is not None and f"{SIDE_GROUP}/present/extras/dones" not in table.arrays
    if kept is not None and is_whole and np.array_equal(kept.picked(lasts)[:], view.terminated):
        table.add("dones", table.names.pop("extras/dones"), table.arrays.pop("extras/dones"))
    else:
        dones = table.flag(view.terminated).mapped(lambda flags: flags.astype(np.int64))
        table.add("dones", "flags/terminated", dones)
    table.add_side_flag("truncated", view.terminated & view.truncated)


def _tell(dataset: Dataset, table: Table, job: Job) -> None:
    if cut := int((~dataset._view.terminated).sum()):
        job.note(f"`dones` stays 0 at the end of {counted(cut, 'demo')} that did not terminate.")
    if "obs/flat" in table.arrays and table.names["obs/flat"] == "observations":
        job.note("The observations are under the key `flat`, since robomimic needs one.")
    if "actions" not in table.arrays:
        job.note("`actions` is a group with an array a leaf, where robomimic has one array.")


def _env_arguments(dataset: Dataset) -> str:
    arguments = dataset.metadata.get("env_args")
    if not isinstance(arguments, dict):
        env = dataset._env or {}
        arguments = {"env_name": env.get("id") or "", "type": _GYM_TYPE, "env_type": _GYM_TYPE}
        arguments["env_kwargs"] = env.get("kwargs") or {}
    try:
        return json.dumps(arguments)
    except TypeError:  # arrays and the like, which the layout keeps exactly
        return json.dumps(tagged(arguments))


def _starts(lot: Dataset, key: str) -> list[Any]:
    if f"starts/{key}" not in lot._reader.names:
        return [None] * len(lot)
    return list(LeafRows(lot._view, f"starts/{key}")[:])


def _write_start(demo: h5py.Group, seed: Any, options: Any) -> list[str]:
    """Store the seed and options, and return the masks that the demo is in."""
    masks = []
    if options is not None:
        demo.attrs[OPTIONS_ATTRIBUTE] = to_json(options).decode()
    if isinstance(options, dict) and "demo" in options and isinstance(options.get("mask"), list):
        masks = [m for m in options["mask"] if isinstance(m, str) and _PLAIN_NAME.fullmatch(m)]
        _write_values(demo, {k: v for k, v in options.items() if k not in ("demo", "mask")})
    if type(seed) is int and 0 <= seed < 2**63:
        demo.attrs["seed"] = seed
    elif seed is not None:
        demo.attrs[SEED_ATTRIBUTE] = to_json(seed).decode()
    return masks


def _write_values(group: h5py.Group, values: Mapping[Any, Any]) -> None:
    """Put what an import found in a demo, such as `success`, back where other readers look."""
    for key, value in values.items():
        if not (isinstance(key, str) and _PLAIN_NAME.fullmatch(key)):
            continue
        if isinstance(value, Mapping):
            if isinstance(group.get(key, group), h5py.Group):
                _write_values(group.require_group(key), value)
        elif isinstance(value, np.ndarray):
            if key not in group and value.dtype.kind in NUMERIC_KINDS:
                group[key] = value
        elif isinstance(value, str | int | float):
            group.attrs[key] = value
