"""A model of what a power cut may leave of a folder, at every step of some work.

A file or folder is left in any state that it has had since its last fsync, whatever happens to the
others. A file may also end in the middle of a write, or in zeros. Only a rename is all or nothing.
"""

import os
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

CHANGES = "fsync", "rename", "unlink", "mkdir", "rmdir", "pwritev"
_SECTOR = 512


@contextmanager
def intercepting(around):
    """Send every call that changes the disk through `around(name, call, arguments)`, one by one."""
    lock = threading.RLock()

    def replacement(name, real):
        def call(*arguments, **options):
            with lock:
                return around(name, lambda: real(*arguments, **options), arguments)

        return call

    with ExitStack() as stack:
        for name in CHANGES:
            stack.enter_context(mock.patch(f"os.{name}", replacement(name, getattr(os, name))))
        yield


class Disk:
    """Attributes:
    promises: For each step, what `promise` had last been given when it was over.
    """

    def __init__(self, root):
        self._root, self._promise, self.promises = root, None, []
        self._states = defaultdict(list)  # by inode: (step, bytes or {name: inode})
        self._syncs = defaultdict(list)
        self._renames, self._descriptors = [], {}
        self._lock = threading.RLock()

    @contextmanager
    def watching(self):
        self._look()
        for inode in self._states:
            self._syncs[inode].append(0)
        try:
            with intercepting(self._around):
                yield self
            self._look()
        finally:
            for descriptor in self._descriptors.values():
                os.close(descriptor)

    def promise(self, value):
        with self._lock:
            self._promise = value
            self._look()

    def _around(self, name, call, arguments):
        with self._lock:
            self._look()  # for what was written since, by any means
            result = None if name == "fsync" else call()
            step = len(self.promises)
            if name == "fsync":
                self._syncs[os.fstat(arguments[0]).st_ino].append(step - 1)
            elif name == "rename":
                self._renames.append((step, [Path(p).parent.stat().st_ino for p in arguments]))
            self._look()
            return result

    def _look(self):
        self._top = self._note(self._root, len(self.promises))
        self.promises.append(self._promise)

    def _note(self, path, step):
        status = os.stat(path)
        inode = status.st_ino
        if inode not in self._descriptors:  # held open, so that its number is not used again
            self._descriptors[inode] = os.open(path, os.O_RDONLY)
        if os.path.isdir(path):
            state = {name: self._note(f"{path}/{name}", step) for name in os.listdir(path)}
        else:
            state = os.pread(self._descriptors[inode], status.st_size, 0)
        if not self._states[inode] or self._states[inode][-1][1] != state:
            self._states[inode].append((step, state))
        return inode

    def _state(self, inode, step):
        empty = type(self._states[inode][0][1])()
        return next((state for at, state in reversed(self._states[inode]) if at <= step), empty)

    def images(self, step, rng, random_ones):
        """Nested tuples of names and bytes: the extremes, and some in between."""
        yield self._image(step, lambda synced, is_folder: synced)
        yield self._image(step, lambda synced, is_folder: step if is_folder else synced)
        yield self._image(step, lambda synced, is_folder: step)
        for _ in range(random_ones):
            choose = lambda synced, _: rng.choice([synced, step, rng.randint(synced, step)])  # noqa: E731
            yield self._image(step, choose, rng)

    def _image(self, step, choose, rng=None):
        moments = {}
        for inode, states in self._states.items():
            synced = max((at for at in self._syncs[inode] if at < step), default=0)
            moments[inode] = choose(synced, isinstance(states[0][1], dict))
        for at, folders in reversed(self._renames):
            if max(moments[folder] for folder in folders) >= at:
                moments.update({folder: max(moments[folder], at) for folder in folders})

        def build(inode):
            state = self._state(inode, moments[inode])
            if isinstance(state, dict):
                return tuple((name, build(state[name])) for name in sorted(state))
            latest = self._state(inode, step)
            if rng is None or len(latest) <= len(state) or not latest.startswith(state):
                return state
            size = rng.randint(len(state), len(latest))
            if rng.random() < 0.5:
                return latest[:size]
            return latest[: max(size - size % _SECTOR, len(state))].ljust(len(latest), b"\0")

        return build(self._top)


def write_image(image, path):
    if isinstance(image, bytes):
        path.write_bytes(image)
        return
    path.mkdir()
    for name, below in image:
        write_image(below, path / name)
