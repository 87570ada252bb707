"""Datasets at s3:// URLs, against a real server."""

import json
import pickle
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import s3_server
import s3fs
import stamped
from helpers import assert_episodes, assert_same, child, counting, record_stamps, run_child, write
from test_curate import assert_same_episodes, run

import recorder
from recorder.store.shard import release_maps
from recorder.store.tasks import deliver
from recorder.store.urls import locate

pytestmark = [
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (weed) is not installed"),
]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with s3_server.seaweed(folder) as relay, pytest.MonkeyPatch.context() as patch:
        settings = {
            "AWS_ENDPOINT_URL": f"http://localhost:{relay.server_address[1]}",
            "AWS_ACCESS_KEY_ID": s3_server.KEY,
            "AWS_SECRET_ACCESS_KEY": s3_server.SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "absent"),
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "localhost,127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setattr(s3fs.S3FileSystem, "retries", 2)
        s3fs.S3FileSystem().mkdir("runs")
        yield relay
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def url(relay, tmp_path, monkeypatch):
    relay.budget = float("inf")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return f"s3://runs/{secrets.token_hex(4)}/data"


@pytest.fixture
def bucket(relay):
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def elsewhere(url, tmp_path):
    """Loads the dataset as another machine would, with none of this one's journals."""

    def load():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
            return recorder.load(url)

    return load


def noise(number, rows=20_000):
    observations = np.random.default_rng(number).random((rows + 1, 4), np.float32)
    return recorder.Episode(**counting(rows, number, observations=observations))


def firsts(dataset):
    return [int(episode.actions[0]) for episode in dataset]


def cached(tmp_path):
    return list(tmp_path.glob("cache/recorder/shards/*"))


def test_recordings_append_and_read_back(url, tmp_path):
    _, played = record_stamps(url, 3)
    dataset, more = record_stamps(url + "/", 2, index=1)
    assert_episodes(dataset, played + more)
    assert_same_episodes(pickle.loads(pickle.dumps(dataset[1:4])), dataset[1:4])
    assert dataset.path == url
    assert not list(tmp_path.glob("state/recorder/*/*"))
    with pytest.raises(recorder.DatasetError, match="different spaces"):
        recorder.collect("CartPole-v1", url, episodes=1)


def test_flush_means_uploaded(url, elsewhere):
    with recorder.Writer(url) as writer:
        writer.add(noise(0, 5))
        dataset = elsewhere()
        assert (len(dataset), len(recorder.load(url))) == (0, 1)
        for number in (1, 2):
            writer.add(noise(number, 5))
            writer.flush()
            writer.flush()
            assert firsts(elsewhere()) == firsts(dataset.refresh()) == list(range(number + 1))


def test_readers_fetch_only_what_they_need_into_a_bounded_cache(url, relay, tmp_path, monkeypatch):
    for number in range(4):
        write(url, [noise(number)])
    before = relay.downloaded
    assert json.loads(run("info", url, "--json").stdout)["steps"] == 80_000
    assert relay.downloaded - before < 100_000  # a shard has 640,000 bytes
    monkeypatch.setenv("RECORDER_CACHE_GB", "0.0015")
    dataset = recorder.load(url)
    for count, number in enumerate([2, 0, 1, 3, 2], 1):
        assert_same(dataset[number].observations, noise(number).observations)
        assert len(cached(tmp_path)) == min(count, 2)
    before = relay.downloaded
    assert_same(recorder.load(url)[3].observations, noise(3).observations)
    assert relay.downloaded - before < 100_000


def test_an_outage_during_an_upload_loses_nothing(url, relay, elsewhere):
    with recorder.Writer(url) as writer:
        writer.add(noise(0))
        relay.budget = 300_000  # half of the shard
        with pytest.raises(recorder.DatasetError, match="Cannot upload.*are kept in"):
            writer.flush()
        writer.add(noise(1))
        relay.budget = float("inf")
        assert len(elsewhere()) == 0
        writer.flush()
        assert firsts(elsewhere()) == [0, 1]
        writer.add(noise(2))
    for number, episode in enumerate(elsewhere()):
        assert_same(episode.observations, noise(number).observations)
    assert len(elsewhere()) == 3


def test_what_close_cannot_upload_goes_up_with_the_next_recording(url, relay, elsewhere):
    writer = recorder.Writer(url)
    writer.add(noise(0))
    relay.budget = 300_000
    with pytest.raises(recorder.DatasetError, match="Cannot upload.*are kept in"):
        writer.close()
    with pytest.raises(recorder.DatasetError, match=f"Cannot read {url}"):
        recorder.load(url)
    relay.budget = float("inf")
    write(url, [noise(1)])
    assert firsts(elsewhere()) == [0, 1]


WRITE_ONE = """
    import sys, recorder, helpers
    writer = recorder.Writer(sys.argv[1])
    writer.add(recorder.Episode(**helpers.counting(5, 7)))
    print("added")
    sys.argv[2:] and input()
"""


def test_a_killed_writers_episodes_are_read_here_and_uploaded_by_the_next(url, elsewhere):
    with child(WRITE_ONE, url, "wait") as process:
        assert process.stdout.readline() == "added\n"
    assert (firsts(recorder.load(url)), len(elsewhere())) == ([7], 0)
    write(url, [])
    assert firsts(elsewhere()) == [7]


def test_a_forgotten_close_uploads_too(url, elsewhere):
    assert run_child(WRITE_ONE, url) == (0, "added\n")
    assert firsts(elsewhere()) == [7]


def test_damage_names_the_object_and_a_restored_one_is_fetched_anew(url, bucket):
    dataset = write(url, [noise(0)])
    (shard,) = bucket.ls(f"{url}/shards")
    whole = bucket.cat_file(shard)
    bucket.pipe_file(shard, whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:])
    with pytest.raises(recorder.DamageError, match=f"s3://{shard} is damaged"):
        dataset[0]
    bucket.pipe_file(shard, whole)
    assert_same(dataset[0].observations, noise(0).observations)


def test_curating_and_compacting_work_on_urls(url, bucket, tmp_path):
    with stamped.stored(layout="many shards", rich=True) as source:
        before = recorder.merge([source[:4], source[4:]], url)
        recorder.set_metadata(url, author="the lab")
        assert recorder.compact(url) == (2, 1)
        release_maps()
        assert_same_episodes(before, source)
        assert recorder.check_dataset(url)["ok"]
        with pytest.raises(recorder.DatasetError, match="--force"):
            recorder.save(source, url)
        assert recorder.save(before.refresh(), tmp_path / "home").metadata == {"author": "the lab"}
        assert_same_episodes(recorder.save(source[:2], url, force=True), source[:2])
    assert len(bucket.ls(f"{url}/shards")) == 1


def test_a_folder_that_was_copied_up_is_read_with_its_journal(url, bucket):
    with stamped.stored(layout="shards and journal") as source:
        bucket.put(str(source.path), url, recursive=True)
        assert_same_episodes(recorder.load(url), source)


def test_the_first_delivery_of_a_task_wins(url, bucket, tmp_path):
    write(url, [])
    attempts = [write(tmp_path / str(number), [noise(number, 5)]) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda attempt: deliver(attempt.path, locate(url), "key"), attempts))
    assert len(recorder.load(url)) == len(bucket.ls(f"{url}/shards")) == 1


def test_mistaken_urls_get_clear_errors(url, bucket):
    with pytest.raises(recorder.DatasetError, match=f"no dataset at {url}"):
        recorder.load(url)
    bucket.pipe_file(f"{url}/thesis.tex", b"mine")
    with pytest.raises(recorder.DatasetError, match="holds something else"):
        recorder.Writer(url)
    with pytest.raises(recorder.DatasetError, match="Protocol not known"):
        recorder.load("nonsense://runs/data")
