"""Locks under Ctrl-C and signal handlers."""

import signal
from contextlib import suppress

import pytest
from faults.interrupts import ctrl_c_at, distinct_points
from helpers import counting

import recorder
from recorder.store.lock import Lock


def test_ctrl_c_never_leaves_it_held():
    """With real signals, which come at other points than a profiler's events."""

    def take_forever(lock):
        while True:
            with lock:
                pass

    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(2000):
            lock = Lock()
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                take_forever(lock)
            assert not lock.is_mine()
    finally:
        signal.signal(signal.SIGALRM, earlier)


def test_a_writer_goes_on_after_ctrl_c_at_any_point(path):
    cut, later = (recorder.Episode(**counting(3, start)) for start in (0, 10))
    with recorder.Writer(path) as writer:
        writer.add(cut)
        with ctrl_c_at(None) as places:
            writer.add(cut)
        points = distinct_points(places)
        for point in points:
            with ctrl_c_at(point):
                writer.add(cut)
            writer.add(later)
    stored = [tuple(episode.observations[:, 0]) for episode in recorder.load(path)]
    assert set(stored) == {(0, 1, 2, 3), (10, 11, 12, 13)}
    assert stored.count((10, 11, 12, 13)) == len(points)


def test_a_write_cannot_begin_inside_another(path):
    episode = recorder.Episode(**counting(3))
    with recorder.Writer(path) as writer:
        with writer._lock, pytest.raises(recorder.ContractError, match="signal handler"):
            writer.add(episode)
        writer.add(episode)
    assert len(recorder.load(path)) == 1
