"""The lock under real signals, which come at other points than a profiler's events."""

import signal
from contextlib import suppress

from recorder.store.lock import Lock


def test_ctrl_c_never_leaves_it_held():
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
