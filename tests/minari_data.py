"""Datasets made by Minari itself, and comparisons with what Minari reads."""

import json
import warnings

import minari
import numpy as np
import optree
from gymnasium import spaces
from helpers import assert_same, info_row
from minari.data_collector import EpisodeBuffer

STORAGES = ["hdf5", "arrow", "parquet"]
NESTED = spaces.Dict(
    {
        "arm": spaces.Tuple((spaces.Box(-1, 1, (2, 3)), spaces.Discrete(5, start=-2))),
        "keys": spaces.Dict({"0": spaces.MultiBinary(3), "1": spaces.MultiDiscrete([3, 4])}),
        "mission": spaces.Text(12, charset="aé=漢 z"),
    }
)


def collect(env, storage="hdf5", episodes=3, options=None, *, jpeg=True, **metadata):
    """What Minari's DataCollector stores of random play, under the id test/collected-v0."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collector = minari.DataCollector(
            env, record_infos=True, data_format=storage, jpeg_encoding=jpeg
        )
        collector.action_space.seed(0)
        for number in range(episodes):
            collector.reset(seed=2**63 + number if number else 0, options=options)
            while not any(collector.step(collector.action_space.sample())[2:4]):
                pass
        made = collector.create_dataset("test/collected-v0", **metadata)
        collector.close()
    return made


def buffer(steps, start=0, **changes):
    """A terminated episode whose observations count up from `start`."""
    fields = {
        "observations": np.arange(start, start + steps + 1, dtype=np.float32)[:, None],
        "actions": np.arange(steps) % 3,
        "rewards": np.arange(start, start + steps) + 0.5,
        "terminations": np.arange(steps) == steps - 1,
        "truncations": np.zeros(steps, bool),
    }
    return EpisodeBuffer(**fields | changes)


def from_buffers(buffers, storage="hdf5"):
    """The `data` folder of a dataset that Minari made of these."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = minari.create_dataset_from_buffers(
            "test/buffers-v0",
            buffers,
            observation_space=spaces.Box(0, 1000, (1,)),
            action_space=spaces.Discrete(3),
            data_format=storage,
        )
    return made.storage.data_path


def edit_metadata(folder, **changes):
    """None removes a key."""
    document = json.loads((folder / "metadata.json").read_text()) | changes
    kept = {key: value for key, value in document.items() if value is not None}
    (folder / "metadata.json").write_text(json.dumps(kept))


def assert_as_minari_reads(dataset, theirs, *, infos=True):
    assert (len(dataset), dataset.total_steps) == (theirs.total_episodes, theirs.total_steps)
    assert dataset.observation_space == theirs.observation_space
    assert dataset.action_space == theirs.action_space
    attributes = theirs.storage.get_episode_metadata(range(len(theirs)))
    for ours, episode, own in zip(dataset, theirs, attributes, strict=True):
        for name in ("observations", "actions", "rewards", "terminations", "truncations"):
            assert_same(getattr(ours, name), getattr(episode, name), name)
        if infos:
            assert_same(ours.infos, episode.infos or {}, "infos")
        assert ours.seed == own.get("seed")
        assert_same(ours.options, own.get("options"), "options")


def _listed(leaf):
    return leaf.tolist() if leaf.dtype.kind == "O" else leaf


def assert_equal_datasets(got, want):
    assert got.observation_space == want.observation_space
    assert got.action_space == want.action_space
    assert got.metadata == want.metadata
    for one, other in zip(got, want, strict=True):
        for name in ("end", "seed", "has_final_observation"):
            assert getattr(one, name) == getattr(other, name), name
        for name in ("observations", "actions", "rewards", "terminations", "truncations"):
            trees = [optree.tree_map(_listed, getattr(episode, name)) for episode in (one, other)]
            assert_same(*trees, name, dtypes=True)
        assert_same(one.options, other.options, "options")
        assert_same(one.extras, other.extras, "extras")
        for t in range(len(other) + 1):
            assert_same(info_row(one.infos, t), info_row(other.infos, t), f"infos[{t}]")
