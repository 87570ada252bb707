"""What a power cut, a flipped bit, a cut file or a missing one does."""

import os
import shutil
import stat

import numpy as np
import pytest
from envs import Sampled, Stamp, Tap, stamp_policy
from gymnasium import spaces
from helpers import (
    assert_episodes,
    assert_true_stamps,
    counting,
    files,
    play,
    played_stamps,
    record_single,
    record_stamps,
    write,
)

import recorder
from recorder import DamageError, Episode

FRAME = spaces.Box(0, 255, (64, 64, 3), np.uint8)


class Disk:
    """Remembers what was synced, which is all that a power cut is sure to spare."""

    def __init__(self, monkeypatch):
        self.sizes, self.names = {}, {}
        for name in ("fsync", "fdatasync"):
            monkeypatch.setattr(os, name, self.sync, raising=False)

    def sync(self, file):
        descriptor = file if isinstance(file, int) else file.fileno()
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            self.names[status.st_ino] = os.listdir(descriptor)
        else:
            self.sizes[status.st_ino] = status.st_size

    def cut_power(self, source, target):
        inode = source.stat().st_ino
        if source.is_file():
            target.write_bytes(source.read_bytes()[: self.sizes.get(inode, 0)])
            return
        target.mkdir()
        for entry in source.iterdir():
            if entry.name in self.names.get(inode, []):
                self.cut_power(entry, target / entry.name)


def test_flushed_and_closed_episodes_survive_a_power_cut(path, tmp_path, monkeypatch):
    disk, tap = Disk(monkeypatch), Tap(Stamp())
    with recorder.record(tap, path) as env:
        play(env, 2)
        env.reset()
        env.step(0)
        recorder.flush(env)
        disk.cut_power(path, tmp_path / "flushed")
        assert_episodes(recorder.load(tmp_path / "flushed"), tap.played())
        play(env, 2)
    disk.cut_power(path, tmp_path / "closed")
    assert_episodes(recorder.load(tmp_path / "closed"), tap.played())


def mixed_env():
    space = spaces.Dict(frame=FRAME, state=spaces.Box(0, 1, (40,)), word=spaces.Text(9))
    return Tap(Sampled(space, spaces.Discrete(5)))


def filled(folder):
    """The files that hold bytes, which lock files do not."""
    return [folder / name for name, data in files(folder).items() if data]


def flips(data, count=40):
    rng = np.random.default_rng(0)
    ends = [*range(0, min(len(data), 48), 3), len(data) - 1]
    for position in [*ends, *rng.integers(len(data), size=count)]:
        changed = bytearray(data)
        changed[position] ^= 1 << rng.integers(8)
        yield bytes(changed)


def cuts(data):
    return [data[:size] for size in (0, 1, len(data) // 3, len(data) // 2, len(data) - 1)]


def count_detected(path, file, versions, played):
    """Each damaged version of `file` must raise an error naming it, or change no value."""
    original, detected = file.read_bytes(), 0
    for version in versions(original):
        file.unlink()
        file.write_bytes(version)
        try:
            assert_episodes(recorder.load(path), played)
        except DamageError as error:
            assert file.name in str(error)
            detected += 1
    file.unlink()
    file.write_bytes(original)
    return detected


@pytest.mark.parametrize("damage", [flips, cuts])
@pytest.mark.parametrize("folder", ["shards", "catalog"])
@pytest.mark.parametrize("make", [mixed_env, lambda: Stamp(lengths=(20,))], ids=["mixed", "small"])
def test_damage_to_a_sealed_file_is_named_or_harmless(path, folder, damage, make):
    _, played = record_single(make(), path, 3)
    counts = [count_detected(path, file, damage, played) for file in filled(path / folder)]
    assert min(counts) > 0


def test_a_damaged_shard_yields_no_batch(path):
    marker = np.float32([[123.25], [456.5], [789.75]])
    write(path, [Episode(**counting(2, observations=marker))])
    (shard,) = path.glob("shards/*.h5")
    data = shard.read_bytes()
    shard.unlink()
    shard.write_bytes(data.replace(marker.tobytes(), (marker + 1).tobytes()))
    with pytest.raises(DamageError, match=shard.name):
        list(recorder.load(path).trajectories(1))


@pytest.mark.parametrize("swapped", [False, True])
def test_a_missing_or_swapped_shard_is_named(path, tmp_path, swapped):
    write(path, [Episode(**counting(3))])
    write(tmp_path / "other", [Episode(**counting(3, start=10))])
    (shard,), (other,) = path.glob("shards/*.h5"), tmp_path.glob("other/shards/*.h5")
    shard.unlink()
    if swapped:
        other.rename(shard)
    with pytest.raises(DamageError, match=shard.name):
        recorder.load(path)[0].observations.sum()


def abandon(path, tap, episodes):
    """Leave at `path` what a writer killed after `episodes` would, and return its journal."""
    live = path.with_name("live")
    with recorder.record(tap, live) as env:
        play(env, episodes, stamp_policy if isinstance(tap.env, Stamp) else None)
        shutil.copytree(live, path)
    return max(filled(path / "journal"), key=lambda file: file.stat().st_size)


@pytest.mark.parametrize("make", [mixed_env, lambda: Tap(Stamp())], ids=["mixed", "small"])
def test_a_flipped_bit_in_a_journal_is_not_taken_for_a_torn_write(path, make):
    tap = make()
    journal = abandon(path, tap, 3)
    assert count_detected(path, journal, lambda data: flips(data, 150), tap.played()) > 0


def test_a_journal_torn_anywhere_gives_the_episodes_before_the_tear(path):
    journal = abandon(path, Tap(Stamp()), 4)
    data, counts = journal.read_bytes(), []
    for size in [*range(0, len(data), max(len(data) // 150, 1)), len(data)]:
        journal.write_bytes(data[:size])
        dataset = recorder.load(path)
        for episode in dataset:
            assert_true_stamps(episode)
        counts.append(len(dataset))
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2, 3, 4}


def test_recording_resumes_after_a_torn_journal(path):
    journal = abandon(path, Tap(Stamp()), 4)
    journal.write_bytes(journal.read_bytes()[:-1])
    dataset, played = record_stamps(path, 2, index=1)
    assert_episodes(dataset[:3], played_stamps(3))
    assert_episodes(dataset[-2:], played)


def test_a_cut_in_an_earlier_segment_is_damage(path, tmp_path, small_segments):
    tap = Tap(Stamp(lengths=(10**6,)))
    with recorder.record(tap, tmp_path / "live") as env:
        env.reset()
        for t in range(1, 201):
            env.step(0)
            if t % 40 == 0:
                recorder.flush(env)
        shutil.copytree(tmp_path / "live", path)
    segments = filled(path / "journal")
    assert len(segments) > 2
    assert_episodes(recorder.load(path), tap.played())
    assert count_detected(path, segments[1], lambda data: cuts(data)[2:], tap.played()) == 3
