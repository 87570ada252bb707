"""Children forked from a parent that has imported everything, and counts that they share."""

import mmap
import os
import signal
import sys
import traceback
from collections import Counter

import h5py  # noqa: F401 (or every child would import it)
import numpy as np


def shared(size):
    """Zeros that a child writes and its parent reads, even after a kill."""
    return np.frombuffer(mmap.mmap(-1, 8 * size), np.int64)


def as_counter(counts):
    return +Counter(dict(enumerate(counts.tolist())))


class Child:
    """Runs `work(ready)`. The constructor returns once that has called `ready`, or has ended."""

    def __init__(self, work):
        listening, telling = os.pipe()
        sys.stdout.flush()
        self.pid, self._status = os.fork(), None
        if not self.pid:
            status = 1
            try:
                signal.alarm(600)  # so that neither a deadlock nor an orphan lasts
                signal.signal(signal.SIGINT, signal.default_int_handler)
                work(lambda: os.write(telling, b"!"))
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        os.close(telling)
        os.read(listening, 1)
        self._listening = listening

    def wait(self):
        """The exit status, or minus the signal's number."""
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            os.close(self._listening)
        return self._status

    def stop(self, how=signal.SIGKILL):
        if self._status is None:
            os.kill(self.pid, how)
        return self.wait()


def in_child(work):
    assert Child(lambda _: work()).wait() == 0, "a child failed, as printed above"
