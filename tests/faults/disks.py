"""Disks that fill up or cannot be written."""

import errno
import itertools
import os
import resource
import shutil
import warnings
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

import recorder
from faults import truth
from faults.disk import intercepting
from faults.jobs import abandon, jobs
from faults.processes import as_counter, in_child, shared

_NOBODY = 65534


def run(folder, quick, seed):
    counts, work = Counter(), jobs(folder, quick)
    with truth.without_syncs():
        for kind in ("next_step",) if quick else ("single", "next_step", "games"):
            for size in range(100 + seed, 9000, 2500 if quick else 450):
                counts["limits on file size"] += _record(folder, kind, _size_limit(size))
            for calls in itertools.count(seed % 5, 23 if quick else 1):
                if not _record(folder, kind, _full_after(calls)):
                    break
                counts["calls from which the disk is full"] += 1
        for job in work:
            for size in range(100 + seed, 9000, 5000 if quick else 1500):
                counts["limits on file size"] += _do(job, folder, _size_limit(size))
            for calls in itertools.count(seed % 5, 17 if quick else 1):
                if not _do(job, folder, _full_after(calls)):
                    break
                counts["calls from which the disk is full"] += 1
        counts["uses of a read-only dataset"] += _use_read_only(folder)
    return counts


@contextmanager
def _size_limit(size):
    """The kernel writes what fits and then fails, in HDF5 too."""
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))


def _full_after(calls):
    made = itertools.count()

    def around(name, call, _):
        if name not in ("unlink", "rmdir") and next(made) >= calls:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return call()

    return intercepting(around)


def _fails(work, fault):
    """Run `work` in a child. Any error but one of ours, with the cause in it, is a fault."""
    failed = shared(1)

    def child():
        try:
            with fault, warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", UserWarning)
                work()
            messages = [
                str(warning.message) for warning in warned if warning.category is UserWarning
            ]
        except recorder.DatasetError as error:
            messages = [str(error)]
        assert all("No space left" in m or "File too large" in m for m in messages), messages
        failed[0] = bool(messages)

    in_child(child)
    return bool(failed[0])


def _record(folder, kind, fault):
    path, finished = folder / "data", shared(2 * truth.WIDTH)
    shutil.rmtree(path, ignore_errors=True)
    earlier = truth.record(kind, path, truth.WIDTH, truth.moves_for(kind, 1))

    def work():
        player = truth.Player(kind, path, 0, finished)
        try:
            for _ in range(2):
                player.play(truth.moves_for(kind, 1 if kind == "games" else 3))
                recorder.flush(player.env)
        except recorder.DatasetError:
            with suppress(recorder.DatasetError):
                player.env.close()
            raise
        player.env.close()

    with truth.small_segments(4096):
        failed = _fails(work, fault)
    found = truth.verify(recorder.load(path), earlier + as_counter(finished))
    truth.recover(path)
    assert truth.verify(recorder.load(path), {}) == found
    return failed


def _do(job, folder, fault):
    attempt = job.start(folder / "attempt")
    failed = _fails(lambda: job.run(attempt), fault)
    job.check(attempt, is_done=not failed)
    return failed


def _use_read_only(folder):
    """Reading works, even with a dead writer's journal, and each way of writing is refused."""
    parent = folder / "read-only"
    path = parent / "data"
    finished = truth.record("single", path, 0, 9) + truth.record("single", path, 1, 9)
    finished += abandon("single", path, 2, 3)
    writes = [
        lambda: truth.record("single", path, 3, 1),
        lambda: recorder.Writer(parent / "new"),
        lambda: recorder.compact(path),
        lambda: recorder.set_metadata(path, author="nobody"),
        lambda: recorder.save(recorder.load(path), parent / "new"),
    ]

    def work():
        if os.getuid() == 0:  # whom permissions do not bind
            os.setuid(_NOBODY)
        assert truth.verify(recorder.load(path), finished) == found
        assert not recorder.find_damage(path)
        for write in writes:
            with pytest.raises(recorder.DatasetError, match="Permission denied"):
                write()

    found, everything = truth.verify(recorder.load(path), finished), [parent, *parent.rglob("*")]
    folder.chmod(0o755)
    for own in everything:
        own.chmod(0o555)
    try:
        in_child(work)
    finally:
        for own in everything:
            own.chmod(0o755)
    return len(writes) + 2
