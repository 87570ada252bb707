"""What is past a limit is refused at once, on writing and on reading, and costs no memory."""

import json
import struct
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from envs import Count
from faults.forgery import editable, forged
from gymnasium import spaces
from helpers import counting, play, record_single, write

import recorder
from recorder import ContractError, DamageError, DatasetError, Episode
from recorder.core import limits
from recorder.core.columns import JSON, decode
from recorder.core.spaces import CustomSpace
from recorder.store.table import EPISODE_DTYPE

FRAME = np.zeros((3, 64, 64), np.uint8)


@contextmanager
def refused(error, match):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=match):
            yield
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


def forge(file, old, new):
    content = editable(file)
    assert old in content
    file.write_bytes(forged(file, content.replace(old, new)))


def read_all(path):
    dataset = recorder.load(path)
    return dataset.observation_space, dataset.metadata, [(e.observations, e.infos) for e in dataset]


def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


@pytest.mark.parametrize(
    ("record", "old", "new"),
    [
        ("spaces", b'"shape":[1]', b'"shape":[100000,100000]'),
        ("spaces", b'"shape":[1]', b'"shape":[1000000000,0]'),
        ("spaces", b'"shape":[1]', b'"shape":[%s1]' % (b"1," * 31)),
        ("spaces", b'"float32"', b'"(999999999,)f8"'),
        ("recording", b'"metadata":{}', b'"metadata":[]'),
        ("recording", b'"metadata":{}', b'"metadata":{"a":%s%s}' % (b"[" * 300, b"]" * 300)),
        ("recording", b'"metadata":{}', b'"metadata":{"a":{"$scalar":["V",2000000000]}}'),
        ("recording", b'"metadata":{}', b'"metadata":{"a":{"$array":["<f8",[999999999,0],""]}}'),
        ("recording", b'"env":null', b'"env":7'),
        ("recording", b'"env":null,', b""),
        ("recording", b'"id":"', b'"id":"f'),
        ("commit", b"[64,64]", b"[16000,16000]"),
        ("commit", b"[64,64]", b"[999999,999999]"),
        ("commit", b'"infos/frame"', b'"infos%s"' % (b"/a" * 100)),
        ("commit", b'"infos/frame"', b'"infos/%s"' % (b"a" * 5000)),
        ("commit", b'"infos/frame"', b'"infos/[x]"'),
        ("commit", b'"episodes":1', b'"episodes":-1'),
    ],
    ids=lambda value: str(value[:40]),
)
def test_a_forged_record_is_refused_by_name(record, old, new, path):
    write(path, [Episode(**counting(2, infos={"frame": FRAME}))])
    (file,) = path.glob(f"catalog/{record}*")
    forge(file, old, new)
    with refused(DamageError, file.name):
        read_all(path)


@pytest.mark.parametrize(
    ("field", "value"), [("env", 2**32 - 1), ("counter", -1), ("counter", 2**50), ("length", 2**40)]
)
def test_a_forged_episode_table_is_refused(field, value, path):
    write(path, [Episode(**counting(2))])
    (file,) = path.glob("catalog/commit*")
    text, _, payload = editable(file).partition(b"\n")
    payload = bytearray(payload)
    np.frombuffer(payload, EPISODE_DTYPE, 1)[field] = value
    payload[-16:-8] = struct.pack("<q", 2**50)  # the shard claims to be that large
    file.write_bytes(forged(file, text + b"\n" + payload))
    with refused(DamageError, "is damaged"):
        read_all(path)


def test_a_huge_env_number_in_a_journal_is_refused(path):
    with recorder.Writer(path) as writer:
        steps = {"actions": np.zeros((1, 300), int), "rewards": np.ones((1, 300))}
        flags = {"terminations": np.ones((1, 300), bool), "truncations": np.zeros((1, 300), bool)}
        seen = np.ones((1, 300, 1))
        writer.add_rollout(observations=seen, next_observations=seen, **steps, **flags)
        (file,) = path.glob("journal/*/*.open")
        original = file.read_bytes()
        forge(file, struct.pack("<II", 298, 299), struct.pack("<II", 298, 2**32 - 1))
        with refused(DamageError, f"{file.name}.* envs"):
            recorder.load(path)
        file.write_bytes(original)


@pytest.mark.parametrize(
    "name", ["catalog/spaces", "dataset.json", f"journal/{0:016}/00000000.open"]
)
def test_a_huge_sparse_file_is_not_read(name, path):
    write(path, [Episode(**counting(2))])
    (path / name).parent.mkdir(exist_ok=True)
    with open(path / name, "ab") as file:
        file.truncate(1 << 36)
    with refused(DamageError, name):
        recorder.load(path)


@pytest.mark.parametrize("text", [b"[" * 10**5, b'{"$scalar":["V",2000000000]}', b"\xff"], ids=len)
def test_a_forged_value_is_damage(text):
    with refused(DamageError, "cannot be decoded"):
        decode(JSON, [text])


@pytest.mark.parametrize(
    ("make", "unit"),
    [
        (lambda: CustomSpace("Cloud", (1 << 20, 1 << 10), np.uint8), "bytes a step"),
        (lambda: spaces.Box(0, 1, (1,) * 32), "axes"),
        (lambda: spaces.Tuple([spaces.Discrete(2)] * (limits.LEAVES.most + 1)), "leaves"),
        (lambda: spaces.Dict({"k" * 5000: spaces.Discrete(2)}), "characters"),
    ],
)
def test_a_space_past_a_limit_is_refused_before_it_is_stored(make, unit, path):
    with pytest.raises(ContractError, match=f"{unit}, but the limit is"):
        recorder.Writer(path, make(), spaces.Discrete(2))
    assert len(write(path, [Episode(**counting(2))])) == 1


def test_info_keys_without_end_stop_the_recording_and_keep_its_episodes(path, monkeypatch):
    monkeypatch.setattr(limits, "LEAVES", limits.LEAVES._replace(most=20))
    keys = iter(range(1000))
    env = recorder.record(Count(info=lambda _: {next(keys): 1}), path)
    play(env, 3)
    with pytest.raises(DatasetError, match="leaves, but the limit is 20"):
        play(env, 2)
    env.close()
    assert recorder.load(path).lengths.tolist()[:3] == [3, 3, 3]


def test_what_is_just_within_the_limits_reads_back(path):
    space = nested(limits.MAX_DEPTH, spaces.Box(0, 1, (1,) * 31), lambda own: spaces.Dict(k=own))
    seen = nested(limits.MAX_DEPTH, np.ones((3,) + (1,) * 31, np.float32), lambda own: {"k": own})
    deep = nested(200, 1, lambda own: {0: own})
    episode = Episode(**counting(2, observations=seen, infos=[deep] * 3))
    dataset = write(path, [episode], observation_space=space, metadata=deep)
    assert dataset.observation_space == space
    assert repr(dataset[0].observations) == repr(seen)
    assert json.dumps(dataset.metadata).count('{"0"') == limits.MAX_DEPTH


@pytest.mark.parametrize("axes", [31, 32, 33, 64])
def test_an_info_array_may_have_any_number_of_axes(axes, path):
    shape = (2,) + (1,) * (axes - 1)
    dataset, _ = record_single(Count(2, info=lambda t: {"x": np.full(shape, t)}), path)
    assert [(x.shape, x.sum()) for x in dataset[0].infos["x"]] == [(shape, 2 * t) for t in range(3)]
    if axes < 64:
        batched = Episode(**counting(1, infos={"x": np.ones((2, *shape))}))
        assert write(path.with_name("batched"), [batched])[0].infos["x"][1].shape == shape


def test_a_tensordict_may_be_the_info(path):
    tensordict = pytest.importorskip("tensordict")

    def info(t):
        return tensordict.TensorDict({"t": t, "arm": {"force": [t, -t]}})

    with recorder.record(Count(2, info=info), path) as env:
        play(env)
    with recorder.Writer(path.with_name("games")) as writer:
        writer.start_game({"a": 0}, {"a": info(0)}).add_step(
            {"a": {"actions": 0, "next_observations": 1, "rewards": 0}},
            terminations={"a": True},
            truncations={"a": False},
            infos={"a": info(1)},
        )
    listed = Episode(**counting(2, infos=[info(t) for t in range(3)]))
    for episode in (recorder.load(path)[0], listed, recorder.load(path.with_name("games"))[0]["a"]):
        assert episode.infos["arm"]["force"].tolist() == [[t, -t] for t in range(len(episode) + 1)]
