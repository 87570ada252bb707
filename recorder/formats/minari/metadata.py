"""A dataset's metadata.json, to and from our metadata and description of the env."""

import json
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from recorder.core.documents import Document
from recorder.core.values import tagged, to_json, untagged
from recorder.formats.faults import bad_file, blaming
from recorder.formats.job import Job
from recorder.formats.minari.hdf5_storage import plain
from recorder.formats.minari.layout import OWN

# These describe the files, and so are written anew by each export.
_STRUCTURE = frozenset(
    [
        *("total_episodes", "total_steps", "dataset_size", "dataset_id", "minari_version"),
        *("data_format", "jpeg_encoding", "observation_space", "action_space", "env_spec", OWN),
    ]
)
_LISTS = ("author", "author_email", "requirements")
_REGISTERED = ("reward_threshold", "nondeterministic", "vector_entry_point")
_NOT_FOR_MAKE = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
# Gymnasium's wrappers that refuse the list into which JSON turns their `shape`.
_NEED_TUPLES = ("ReshapeObservation", "ResizeObservation")


def load(path: Path) -> Document:
    with blaming(path):
        try:
            document = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise ValueError(f"it is cut short or not JSON: {error}") from None
        if not isinstance(document, dict):
            raise ValueError("it must hold a JSON object")
    return document


def from_attributes(file: h5py.File, missing: Path) -> Document:
    """Minari 0.4 kept the metadata in the HDF5 file."""
    if "total_episodes" not in file.attrs:
        raise bad_file(file.filename, f"{missing} is missing")
    return {
        key: value.item() if isinstance(value, np.number | np.bool_) else plain(value)
        for key, value in file.attrs.items()
    }


def kept(document: Document) -> dict[str, Any]:
    """The metadata of an imported dataset."""
    found = {key: value for key, value in document.items() if key not in _STRUCTURE}
    for key in ("author", "author_email"):
        if isinstance(found.get(key), list) and len(found[key]) == 1:
            (found[key],) = found[key]
    if OWN in document:
        return {**found, **untagged(document[OWN].get("metadata", {}))}
    if "dataset_id" in document:
        found["minari_id"] = document["dataset_id"]
    return found


def env_of(document: Document) -> Document | None:
    """As `describe_env` gives it. Nothing is imported or built."""
    if "env" in document.get(OWN, {}):
        return untagged(document[OWN]["env"])  # type: ignore[no-any-return]
    spec = json.loads(document.get("env_spec") or "null")
    if spec is None:
        return None
    wrappers = [
        {key: wrapper[key] for key in ("name", "entry_point", "kwargs")}
        for wrapper in spec.get("additional_wrappers", ())
    ]
    for wrapper in wrappers:
        if wrapper["name"] in _NEED_TUPLES and wrapper["kwargs"]:
            wrapper["kwargs"]["shape"] = tuple(wrapper["kwargs"]["shape"])
    return {
        "class": str(spec.get("entry_point") or spec["id"]).rpartition(":")[2],
        "id": str(spec["id"]),
        "entry_point": spec.get("entry_point"),
        "kwargs": dict(spec.get("kwargs") or {}),
        "max_episode_steps": spec.get("max_episode_steps"),
        "wrappers": wrappers,
        **{key: spec[key] for key in _REGISTERED if key in spec},
    }


def for_minari(metadata: dict[Any, Any], job: Job) -> tuple[Document, Any]:
    """Our metadata as Minari wants it, and the tagged entries that would not come back equal."""
    document = {}
    for key, value in metadata.items():
        if key in _STRUCTURE or not isinstance(key, str):
            job.note(f"Minari cannot use the metadata key {key!r}. It is kept under {OWN!r}.")
        elif value is not None:
            value = _as_json(value)
            if key in _LISTS:
                value = list(map(str, value if isinstance(value, list) else [value]))
            document[key] = value
    back = kept(document)
    changed = {k: v for k, v in metadata.items() if k not in back or to_json(back[k]) != to_json(v)}
    return document, tagged(changed)


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _as_json(value.tolist())
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return list(map(_as_json, value))
    return value if isinstance(value, str | int | float | None) else repr(value)


def _survives_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _survives_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_survives_json, value))
    return isinstance(value, str | int | float | np.integer | np.floating | None)


def env_spec(env: Document | None, job: Job) -> str | None:
    """The JSON from which Minari's `recover_environment` makes one env."""
    cannot = "Minari will not be able to recover the env"
    if env is None or env["id"] is None or not env.get("entry_point"):
        job.note(f"{cannot}: the dataset names no registered env with an entry point.")
        return None
    kwargs = {key: value for key, value in env["kwargs"].items() if key not in _NOT_FOR_MAKE}
    limit = kwargs.pop("max_episode_steps", env["max_episode_steps"])  # as `make_vec` passes it
    live = env.get("live_kwargs", ())
    if unfit := [key for key, value in kwargs.items() if key in live or not _survives_json(value)]:
        job.note(f"{cannot}: JSON cannot hold its argument {unfit[0]}.")
        return None
    if "sub_envs" in env:
        job.note("The sub-envs differed from each other. Minari will recover the first.")
    if outer := env.get("vector_wrappers"):
        job.note(f"Minari will recover one env, without the vector wrappers {', '.join(outer)}.")
    wrappers: list[WrapperSpec] = []
    for number, wrapper in enumerate(env["wrappers"]):
        name, arguments = wrapper["name"], wrapper["kwargs"]
        if arguments is None or name in _NEED_TUPLES or not _survives_json(arguments):
            missing = ", ".join(outer["name"] for outer in env["wrappers"][number:])
            job.note(f"Minari will recover the env without {missing}, as it cannot rebuild {name}.")
            break
        wrappers.append(WrapperSpec(name, wrapper["entry_point"], _as_json(arguments)))
    known = vars(gym.registry[env["id"]]) | env if env["id"] in gym.registry else env
    return EnvSpec(
        env["id"],
        env["entry_point"],
        max_episode_steps=limit,
        kwargs=_as_json(kwargs),
        additional_wrappers=tuple(wrappers),
        **{key: known[key] for key in _REGISTERED if key in known and not callable(known[key])},
    ).to_json()
