"""The format as docs/format.md and schemas/ describe it, read without the library."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import h5py
import jsonschema
import numpy as np
import pytest
from gymnasium import spaces
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import recorder

ROOT = Path(__file__).parent.parent
LENGTHS = [3, 1, 4]
SPACE = spaces.Dict(
    {
        "a/b": spaces.Tuple([spaces.Box(0, 99, (2,)), spaces.Discrete(99)]),
        "camera": spaces.Box(0, 255, (64, 64, 3), np.uint8),
        "mission": spaces.Text(9),
    }
)


def observation(episode, t):
    stamp = 10 * episode + t
    return {
        "a/b": (np.array([episode, t], np.float32), stamp),
        "camera": np.full((64, 64, 3), stamp, np.uint8),
        "mission": f"gö {stamp}",
    }


@pytest.fixture
def dataset(tmp_path):
    with recorder.Writer(tmp_path / "dataset", SPACE, spaces.Discrete(9)) as writer:
        for episode, length in enumerate(LENGTHS):
            buffer = recorder.EpisodeBuffer(observation(episode, 0), {"note": ["x", episode]})
            for t in range(1, length + 1):
                info = {"even": t} if t % 2 == 0 else {}
                buffer = buffer.add_step(
                    t, observation(episode, t), t / 2, t == 3 == length, False, info
                )
            writer.add(buffer)
    return tmp_path / "dataset"


def test_the_documented_reader_gives_what_was_written(dataset):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.S)[1], names)
    (path,) = (dataset / "shards").iterdir()
    with h5py.File(path) as shard:
        assert shard["episodes"]["length"].tolist() == LENGTHS
        assert shard["episodes"]["terminated"].tolist() == [True, False, False]
        assert shard["episodes"]["return"].tolist() == [3, 0.5, 5]
        assert json.loads(shard["header"][()])["spaces"]["actions"]["n"] == 9
        for episode, length in enumerate(LENGTHS):
            times = range(length + 1)
            written = [observation(episode, t) for t in times]
            expected = {
                "observations/a%2fb/[0]": [item["a/b"][0] for item in written],
                "observations/a%2fb/[1]": [item["a/b"][1] for item in written],
                "observations/camera": [item["camera"] for item in written],
                "observations/mission": [item["mission"] for item in written],
                "actions": list(times[1:]),
                "rewards": [t / 2 for t in times[1:]],
                "infos/even": [t if t and t % 2 == 0 else None for t in times],
                "infos/note": [["x", episode], *[None] * length],
            }
            for leaf, rows in expected.items():
                np.testing.assert_equal(names["read_leaf"](shard, leaf, episode), rows)


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_reads_a_shard(dataset):
    (path,) = (dataset / "shards").iterdir()
    command = ["h5dump", "--noindex", "-d", "actions", "-d", "episodes", path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "1, 2, 3, 1, 1, 2, 3, 4" in output


def read_record(path):
    checksum, rest = path.read_bytes().split(b"\n", 1)
    assert checksum.decode() == xxh3_64_hexdigest(rest)
    document, payload = rest.split(b"\n", 1)
    return json.loads(document, parse_constant=pytest.fail), payload


def test_blocks_cover_the_shard(dataset):
    (commit,) = (dataset / "catalog").glob("commit-*")
    document, payload = read_record(commit)
    data = (dataset / "shards" / document["shards"][0]["file"]).read_bytes()
    start = 0
    for end, checksum in np.frombuffer(payload[47 * len(LENGTHS) :], "<i8,<u8").tolist():
        assert 0 < end - start <= 65536
        assert xxh3_64_intdigest(data[start:end]) == checksum
        start = end
    assert start == len(data)


def test_every_json_document_fits_its_schema(dataset, tmp_path):
    box = spaces.Box(-np.inf, np.array([1, 2], np.float32))
    others = [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Space()]
    varied = spaces.OneOf([spaces.Sequence(box), spaces.Graph(box, None), *others])
    recorder.Writer(tmp_path / "varied", varied, box).close()
    wrapped = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    for env in (wrapped, gym.make_vec("CartPole-v1", 2)):
        recorder.record(env, tmp_path / "cartpole", metadata={"policy": "none"}).close()
    documents = [("dataset", json.loads((dataset / "dataset.json").read_text()))]
    for path in tmp_path.glob("*/catalog/[!.]*"):
        documents.append((path.name.split("-")[0], read_record(path)[0]))
    assert {kind for kind, _ in documents} == {"dataset", "spaces", "recording", "commit"}
    for kind, document in documents:
        jsonschema.validate(
            document, json.loads((ROOT / f"schemas/{kind}.schema.json").read_text())
        )


def test_a_newer_format_is_refused(dataset):
    (dataset / "dataset.json").write_text('{"format": "episode-recorder", "version": 2}')
    for use in (recorder.load, recorder.Writer):
        with pytest.raises(recorder.DatasetError, match="version 2.*Upgrade"):
            use(dataset)
