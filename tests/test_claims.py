"""A live writer's journal is never sealed, whether or not machines see each other's locks."""

import fcntl
import os
import time
from collections import Counter

import pytest
from faults import truth
from helpers import child, files

import recorder
from recorder.store import claims

HERE, ELSEWHERE = (b"host one", b"boot one"), (b"host two", b"boot two")


@pytest.fixture
def local_locks(monkeypatch):
    """Every lock is granted, as if its holder were on another machine. Returns a way to move."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def move_to(machine):
        monkeypatch.setattr(claims, "machine", lambda: machine)
        monkeypatch.setattr(claims, "_own", set())

    move_to(HERE)
    return move_to


def silence(claim, seconds):
    os.utime(claim, (time.time() - seconds,) * 2)


def running(path):
    """A writer with two finished episodes, and a running one that is on disk."""
    player = truth.Player("single", path, 0, Counter())
    player.play(6)
    recorder.flush(player.env)
    return player


def test_a_writer_on_a_machine_whose_locks_are_unseen_is_left_alone(path, local_locks):
    player = running(path)
    local_locks(ELSEWHERE)
    before = files(path / "journal")
    recorder.Writer(path).close()
    assert files(path / "journal") == before
    assert "interrupted" not in recorder.load(path).ends
    player.play(5)
    player.env.close()
    assert len(truth.verify(recorder.load(path), {0: 4})) == 4


def test_an_idle_writer_keeps_its_claim_fresh(path):
    player = running(path)
    (claim,) = path.glob("journal/*/alive")
    silence(claim, 500)
    player.env._recording._journal.claim.due = 0
    for _ in range(1000):
        if is_fresh := time.time() - claim.stat().st_mtime < 400:
            break
        time.sleep(0.05)
    player.env.close()
    assert is_fresh


def test_a_writer_that_slept_through_its_lease_finds_out_and_loses_nothing(path, local_locks):
    player = running(path)
    local_locks(ELSEWHERE)
    silence(*path.glob("journal/*/alive"), claims.LEASE_SECONDS + 1)
    truth.recover(path)
    player.env._recording._journal.claim.due = 0  # as after so long
    with pytest.raises(recorder.DatasetError, match="took this silent process for dead"):
        player.play(3)
    player.env.close()
    assert recorder.load(path).ends.tolist() == ["terminated", "truncated", "interrupted"]
    truth.verify(recorder.load(path), player._finished)


@pytest.mark.parametrize(
    ("made_on", "seconds", "is_held"),
    [
        (HERE, 0, False),
        ((b"a docker", HERE[1]), 0, False),
        ((HERE[0], b"earlier!"), 90, False),
        ((HERE[0], b"its twin"), 30, True),
        (ELSEWHERE, 590, True),
        (ELSEWHERE, 610, False),
        ((bytes(8), bytes(8)), 0, False),
    ],
)
def test_who_may_be_alive_without_a_lock(made_on, seconds, is_held, path, local_locks, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 60)  # since this machine started
    path.write_bytes(b"".join(made_on))
    silence(path, seconds)
    assert claims.is_held(path) == is_held


def test_a_lock_that_is_seen_outweighs_any_silence(path, monkeypatch):
    claim = claims.Claim(path)
    monkeypatch.setattr(claims, "machine", lambda: ELSEWHERE)
    monkeypatch.setattr(claims, "_own", set())
    silence(path, 10**6)
    assert claims.is_held(path)
    claim.close()
    assert not claims.is_held(path)


def test_two_machines_never_compact_at_once(path, local_locks):
    finished = truth.record("single", path, 0, 4) + truth.record("single", path, 1, 4)

    def meanwhile(*_):
        local_locks(ELSEWHERE)
        with pytest.raises(recorder.DatasetError, match="being compacted already"):
            recorder.compact(path)

    assert recorder.compact(path, progress=meanwhile) == (2, 1)
    truth.verify(recorder.load(path), finished)


def test_a_compaction_that_slept_through_its_lease_commits_nothing(path, local_locks):
    finished = truth.record("single", path, 0, 4) + truth.record("single", path, 1, 4)

    def meanwhile(*_):
        local_locks(ELSEWHERE)
        silence(*path.glob("catalog/.compacting-*"), claims.LEASE_SECONDS + 1)
        assert recorder.compact(path) == (2, 1)

    with pytest.raises(recorder.DatasetError, match="No episode was lost"):
        recorder.compact(path, progress=meanwhile)
    truth.verify(recorder.load(path), finished)


def test_byte_range_locks_will_do_as_on_nfs(path, monkeypatch):
    """They are refused unless the file is open for reading, or for writing if exclusive."""
    script = """
        import collections, fcntl, sys
        import recorder
        from faults import truth

        fcntl.flock = fcntl.lockf
        player = truth.Player("single", sys.argv[1], 0, collections.Counter())
        player.play(6)
        recorder.flush(player.env)
        print("running")
        input()
    """
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with child(script, path) as process:
        assert process.stdout.readline() == "running\n"
        truth.record("single", path, 1, 1)
        recorder.compact(path)
        assert len([*path.glob("journal/*")]) == 1
        assert len(recorder.load(path)) == 3
    truth.recover(path)
    assert len(truth.verify(recorder.load(path), {0: 2, 1: 1})) == 4


def test_a_forked_child_does_not_keep_a_killed_parents_journal_alive(path):
    script = """
        import collections, os, sys
        import recorder
        from faults import truth

        player = truth.Player("single", sys.argv[1], 0, collections.Counter())
        player.play(4)
        if os.fork():
            os.kill(os.getpid(), 9)
        try:
            player.play(4)
        except recorder.DatasetError as error:
            print(error)
        sys.stdin.read()
    """
    with child(script, path) as process:
        assert "belongs to the parent process" in process.stdout.readline()
        process.wait()
        truth.recover(path)
    assert len(truth.verify(recorder.load(path), {0: 2})) == 2
