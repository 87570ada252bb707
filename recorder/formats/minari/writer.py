"""Exporting a view as a Minari dataset in HDF5, with frames as they are and not as JPEG."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder.core.errors import ContractError
from recorder.core.names import root_of
from recorder.core.values import tagged
from recorder.formats.job import Job, counted
from recorder.formats.minari import layout, metadata
from recorder.formats.minari.episode_group import EpisodeGroup
from recorder.formats.minari.lot import Lot, is_cut_blind, kept_steps
from recorder.formats.minari.plan import Plan
from recorder.replay.dataset import Dataset
from recorder.replay.scan import leaf_rows, lots


def write(dataset: Dataset, destination: Path, job: Job, *, unknown_final: str = "refuse") -> None:
    """Minari takes every last observation for a true one.

    `unknown_final` says what becomes of an episode that was cut off and lacks its own:
    "drop-step" ends it a step earlier, and "repeat" writes the observation before once more.
    """
    name = layout.dataset_id(job.destination)
    _check_finals(dataset, unknown_final, job)
    shorten = unknown_final == "drop-step"
    steps = kept_steps(dataset, shorten)
    if not steps.any():
        raise ContractError("No step would be left. Use --unknown-final repeat.")
    if not steps.all():
        job.note(f"Left out {counted(int((steps == 0).sum()), 'episode')} with no other step.")
        dataset = dataset[steps > 0]
    job.outcome.episodes, job.outcome.steps = len(dataset), int(steps.sum())
    plan = Plan(dataset, job)
    _note_unused(dataset, job)
    path = destination / "data" / layout.HDF5_FILE
    path.parent.mkdir(parents=True)
    # Before version 1.8 of the format, reset options could not exceed 64 kB.
    with h5py.File(path, "w", libver=("v108", "v108")) as file:
        done = 0
        for view in lots(dataset):
            lot = Lot(view, plan, shorten, job)
            for number in range(len(view)):
                lot.write(number, EpisodeGroup(file, done), done)
                done += 1
                job.progress(done, len(dataset))
    document = {
        **_describe(dataset, plan, job),
        "dataset_id": name,
        "total_episodes": job.outcome.episodes,
        "total_steps": job.outcome.steps,
        "dataset_size": round(path.stat().st_size / 1e6, 1),
    }
    path.with_name(layout.METADATA_FILE).write_text(json.dumps(document))
    layout.mark_namespaces(name, destination, job.destination)


def _check_finals(dataset: Dataset, unknown_final: str, job: Job) -> None:
    if unknown_final not in ("refuse", "drop-step", "repeat"):
        raise ContractError(f"--unknown-final must be drop-step or repeat, not {unknown_final!r}.")
    blind, repeated = int(is_cut_blind(dataset).sum()), int((~dataset.has_final_observation).sum())
    if blind and unknown_final == "refuse":
        raise ContractError(
            f"The final observation is unknown in {counted(blind, 'episode')} that did not "
            "terminate, and Minari cannot say so. Use --unknown-final drop-step to end a step "
            "earlier, or --unknown-final repeat to write the observation before in its place."
        )
    if blind and unknown_final == "drop-step":
        job.note(f"Dropped the last step of {counted(blind, 'episode')}: its successor is unknown.")
        repeated -= blind
    if repeated:
        job.note(
            f"The final observation is unknown in {counted(repeated, 'episode')}, where the last "
            "row repeats the one before."
        )


def _note_unused(dataset: Dataset, job: Job) -> None:
    leaves = leaf_rows(dataset)
    for root in dict.fromkeys(map(root_of, leaves)):
        if root not in ("observations", "actions", "rewards", "infos", "starts"):
            job.note(f"Minari does not load {root}. They are in each episode's HDF5 group.")
    if (dataset.ends == "interrupted").any():
        job.note("Minari shows interrupted episodes as truncated.")
    if leaves.keys() & {"starts/rng", "starts/vector_seed"}:
        seeds = leaves.get("starts/seed")
        if seeds is None or seeds.present() is not None:
            job.note("Minari keeps no random state, so episodes without a seed cannot be replayed.")


def _describe(dataset: Dataset, plan: Plan, job: Job) -> dict[str, Any]:
    from minari.serialization import serialize_space

    document, changed = metadata.for_minari(dataset.metadata, job)
    if env_spec := metadata.env_spec(dataset._env, job):
        document["env_spec"] = env_spec
    has_frames = any(
        leaf.dtype == np.uint8 and len(leaf.shape) > 1 for leaf in dataset.leaves.values()
    )
    return document | {
        # The oldest Minari that reads this. 0.5.3 would take raw frames for JPEG.
        "minari_version": "0.5.4" if has_frames else "0.5.0",
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": serialize_space(plan.spaces["observations"]),
        "action_space": serialize_space(plan.spaces["actions"]),
        layout.OWN: {**plan.record(), "metadata": changed, "env": tagged(dataset._env)},
    }
