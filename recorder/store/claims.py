"""Claims: how a process shows that it is still at work, to processes on any machine.

A lock alone would do on one machine. But many shared file systems keep each machine's locks to
itself, so a claim also says where it was made, and its holder keeps touching it.
"""

import errno
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_digest

from recorder.store import files
from recorder.store.urls import Location, Url

LEASE_SECONDS = 600
_RENEWAL_SECONDS = 10
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

# This process's claims, by device and inode. Where flock is imitated with POSIX locks, a process
# does not see its own, and drops one by closing any descriptor of the file.
_own: set[tuple[int, int]] = set()


@cache
def machine() -> tuple[bytes, bytes]:
    """Checksums of the host's name, and of what its running kernel is known by."""
    host = socket.gethostname().encode()
    boot = _BOOT_ID.read_bytes() if _BOOT_ID.exists() else host
    return xxh3_64_digest(host), xxh3_64_digest(boot)


class Claim:
    """Held from its making until `close`, or until the process ends.

    Attributes:
        due: The time after which the holder must `renew` before it writes anything.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.due = path, time.time() + _RENEWAL_SECONDS
        path.write_bytes(b"".join(machine()))  # closing it is what sends it to an NFS server
        self._identity = _identity(path)
        self._lock = files.try_lock(path)
        if self._lock is None:
            raise BlockingIOError(errno.EAGAIN, "Another process has locked it", str(path))
        _own.add(self._identity)

    def renew(self) -> None:
        now = time.time()
        try:
            os.utime(self.path)
        except FileNotFoundError:
            cause = "It was deleted, or another machine took this silent process for dead"
            raise OSError(errno.ESTALE, cause, str(self.path)) from None
        self.due = now + _RENEWAL_SECONDS

    def close(self) -> None:
        """A forked child may call this, and its parent still holds the claim."""
        lock, self._lock = self._lock, None
        if lock is not None:
            _own.discard(self._identity)
            os.close(lock)


def _identity(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino


def is_held(path: Location) -> bool:
    """Whether the claim's maker may still be at work. This needs no permission to write."""
    if isinstance(path, Url):
        return False
    files.check_folder(path.parent)
    try:
        if _identity(path) in _own:
            return True
        descriptor = files.open_inside(path)
    except FileNotFoundError:
        return False
    with open(descriptor, "rb", buffering=0) as file:
        if files.is_locked(descriptor):
            return True
        host, boot = file.read(8), file.read(8)
        silence = time.time() - os.fstat(descriptor).st_mtime
    is_cut_short = len(boot) < 8 or not any(boot)  # which only a power cut does
    if is_cut_short or boot == machine()[1]:
        return False
    has_rebooted = host == machine()[0] and silence > time.monotonic()
    return not has_rebooted and silence < LEASE_SECONDS


@contextmanager
def exclusive(folder: Path, work: str) -> Iterator[Claim | None]:
    """The only claim to this work in `folder`, or None if another process has it."""
    own = folder / f".{work}-{secrets.token_hex(8)}"
    claim = None
    try:
        with files.locked(folder / ".lock"):
            # Claiming comes before looking, so of two machines at least one sees the other.
            claim = Claim(own)
            others = [path for path in folder.glob(f".{work}-*") if path != own]
            is_free = not any(map(is_held, others))
            for path in others if is_free else [own]:
                path.unlink(missing_ok=True)
        yield claim if is_free else None
    finally:
        if claim is not None:
            claim.close()
        own.unlink(missing_ok=True)
