"""A recording: one writer's buffer, its journal, and the threads that work behind it."""

import atexit
import os
import platform
import queue
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from recorder.core.buffer import BatchBuffer, EpisodeBuffer
from recorder.core.documents import Document
from recorder.core.errors import ContractError, DatasetError
from recorder.core.pieces import Piece
from recorder.core.spaces import Space, space_to_json
from recorder.core.values import tagged
from recorder.core.version import __version__
from recorder.store import catalog, files
from recorder.store.cache import journal_home
from recorder.store.journal import Journal
from recorder.store.lock import Lock
from recorder.store.sealer import Sealer, seal_dead_journals
from recorder.store.urls import Unreachable, Url, allow_uploads_at_exit, locate

_SPILL_SECONDS = 0.5
_SPILL_BYTES = 1 << 20
_SPILL_STEPS = 1024
_UPLOAD_SECONDS = 60

_open_recordings: set["Recording"] = set()
before_exit: set[Callable[[], None]] = set()
"""What to call when the interpreter exits, before the open recordings are closed."""


class _Worker(threading.Thread):
    """A thread that works behind a recording."""


class Recording:
    """The one path from steps to disk, which every adapter and the Writer feed.

    An adapter replaces `buffer` after each step, and calls `spill` when an episode has ended or
    the buffer has `limit` steps. Because buffers are immutable, a timer thread can write out the
    current one at any moment, and the step itself takes no lock.
    """

    def __init__(
        self,
        owner: object,
        path: str | os.PathLike[str],
        spaces: tuple[Space, Space] | None,
        metadata: Mapping[str, Any] | None,
        env: Document | None = None,
    ) -> None:
        """The recording closes by itself once `owner` is gone, or the interpreter exits."""
        if metadata is not None and not isinstance(metadata, Mapping):
            raise ContractError(f"metadata must be a dict, not {type(metadata).__name__}.")
        self.root = locate(path)
        self.buffer: EpisodeBuffer | BatchBuffer | None = None
        self.limit = 1  # until a spill shows how large steps are
        record = describe_recording(metadata, env)
        if isinstance(self.root, Url):
            record["journal_elsewhere"] = True
        # Unlike an Event, a SimpleQueue may be used by a finalizer, in whatever thread it runs.
        self._requests: queue.SimpleQueue[str | Future[None]] = queue.SimpleQueue()
        try:
            catalog.create_dataset(self.root)
            if spaces is not None:
                self.declare(*spaces)
            catalog.write_record(self.root, f"recording-{record['id']}", record)
            files.make_folder(journal_home(self.root))
            self._journal = Journal(
                journal_home(self.root) / record["id"], partial(self._requests.put, "seal")
            )
        except OSError as error:
            raise DatasetError(f"Cannot record to {self.root}: {error}") from error
        self._sealer: Sealer | None = Sealer(self.root, self._journal.claim, is_new=True)
        self._lock = Lock()
        self._failure: BaseException | None = None
        self._failure_was_raised = False
        self._refusal: str | None = None
        # Not `Thread.join`, which takes the thread for ended once Ctrl-C has cut it short.
        self._closed = threading.Event()
        _open_recordings.add(self)
        if isinstance(self.root, Url):
            # The latest hook runs first, and the one that fsspec has added by now ends all uploads.
            atexit.unregister(_close_all)
            atexit.register(_close_all)
        _Worker(target=self._seal, name="recorder-seal", daemon=True).start()
        _Worker(target=self._tick, name="recorder-spill", daemon=True).start()
        weakref.finalize(owner, self._requests.put, "close").atexit = False

    def declare(self, observation_space: Space, action_space: Space) -> None:
        spaces = {"observations": observation_space, "actions": action_space}
        catalog.declare_spaces(self.root, {n: space_to_json(s) for n, s in spaces.items()})

    def check(self) -> None:
        """Raise if nothing more can be recorded."""
        if self._refusal is not None:
            raise DatasetError(f"The recording to {self.root} {self._refusal}")
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            self._failure_was_raised = True
            if isinstance(self._failure, Unreachable):
                raise DatasetError(self._not_uploaded(self._failure)) from self._failure
            raise DatasetError(
                f"Writing to {self.root} failed: {self._failure!r}. The episodes that were "
                "finished before that are kept."
            ) from self._failure

    def spill(self, *pieces: Piece, keep_going: bool = True, quietly: bool = False) -> None:
        """Write what the buffer holds, and then `pieces`, to the journal.

        Unless `keep_going`, the buffer is dropped. `quietly` leaves a failure for the next call.
        """
        with self._lock:
            buffer, journal, refusal = self.buffer, self._journal, self._refusal
            if refusal is None:
                try:
                    journal.append(buffer, pieces)
                except (OSError, ContractError) as error:
                    self._fail(error)
                if not keep_going:
                    self.buffer = None
                elif buffer is not None and self._failure is None:
                    self.buffer = buffer._continued()
                    if held := journal.held_bytes:
                        self.limit = min(_SPILL_BYTES * buffer._length // held + 1, _SPILL_STEPS)
                journal.held_bytes = 0
        if self._failure is not None or refusal is not None:
            self.limit = 0
            if not quietly:
                self.check()

    def flush(self) -> None:
        """Make every step so far survive a power cut, and upload the finished episodes."""
        self.check()
        is_mid_write = self._lock.is_mine()  # so this is a signal handler
        with self._lock:
            try:
                if self._refusal is None:
                    if not is_mid_write:
                        self._journal.append(self.buffer, ())
                    self._journal.sync()
            except OSError as error:
                self._fail(error)
        self.check()
        if isinstance(self.root, Url) and not is_mid_write:
            upload = self._request_upload()
            while not (wait([upload], _SPILL_SECONDS).done or self._closed.is_set()):
                pass
            self._raise_failure()
            if upload.done() and (error_of_upload := upload.exception()):
                raise DatasetError(self._not_uploaded(error_of_upload)) from error_of_upload

    def _request_upload(self) -> Future[None]:
        upload: Future[None] = Future()
        with self._lock:
            if self._refusal is None:
                self._attempt(self._journal.rotate)
        self._requests.put(upload)
        return upload

    def _not_uploaded(self, error: BaseException) -> str:
        return (
            f"Cannot upload to {error}. The episodes are kept in {self._journal.folder}, until "
            "this recording or this machine's next one to the same URL can upload them."
        )

    def close(self) -> None:
        """Seal everything. A running episode is stored as interrupted."""
        self._requests.put("close")
        # A signal handler or a `__del__` can get here from within the work that closing waits for.
        if not (self._lock.is_mine() or isinstance(threading.current_thread(), _Worker)):
            if self._refusal is None:
                self._stop()  # here, since other threads could keep the sealer from catching up
            self._closed.wait()
        if not self._failure_was_raised:
            self._raise_failure()

    def _stop(self) -> None:
        """Write the last steps, and refuse any more."""
        with self._lock:
            self._refusal, self.limit = "is closed.", 0
            self._attempt(self._journal.append, self.buffer, ())
            self.buffer = None

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.limit = 0  # sends the caller's next step to `spill`, which raises

    def _tick(self) -> None:
        last_upload = time.monotonic()
        while not self._closed.wait(_SPILL_SECONDS):
            with self._lock:
                if self._refusal is None:
                    self._attempt(self._journal.append, self.buffer, ())
            if isinstance(self.root, Url) and time.monotonic() - last_upload >= _UPLOAD_SECONDS:
                last_upload = time.monotonic()
                self._request_upload()

    def _seal(self) -> None:
        self._attempt(seal_dead_journals, self.root)
        while (request := self._requests.get()) != "close":
            if self._failure is None:
                self._attempt(self._serve, request)
            if isinstance(request, Future) and not request.done():
                request.set_result(None)
        self._stop()
        self._attempt(self._journal.sync)
        if self._failure is None:  # otherwise the journal stays, for readers and the next writer
            self._attempt(lambda: self._seal_synced(all_finished=False).finish())
        self._attempt(self._journal.release)
        self._closed.set()
        _open_recordings.discard(self)

    def _serve(self, request: str | Future[None]) -> None:
        """An outage does not stop the recording. The journal grows until a request succeeds."""
        try:
            if self._sealer is not None or isinstance(request, Future):
                self._seal_synced(all_finished=isinstance(request, Future))
        except Unreachable as error:
            self._sealer = None  # nobody knows how much arrived, so the next one asks the catalog
            if isinstance(request, Future):
                request.set_exception(error)

    def _seal_synced(self, *, all_finished: bool) -> Sealer:
        synced = self._journal.sync_finished_segments()
        self._sealer = self._sealer or Sealer(self.root, self._journal.claim)
        self._sealer.seal_synced(synced, all_finished=all_finished)
        return self._sealer

    def _attempt(self, work: Any, *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self._fail(error)

    def _disown(self) -> None:
        self._refusal = "belongs to the parent process. Call `record` in the child instead."
        self._failure, self.buffer, self.limit = None, None, 0
        self._lock, self._closed = Lock(), threading.Event()  # their threads are gone
        self._closed.set()
        self._journal.release()

    def __reduce__(self) -> Any:
        raise ContractError(
            "A recording cannot be copied or pickled. Copy the env beneath the recorder, or call "
            "`record` in each process: they may all use the same path."
        )


def describe_recording(metadata: Mapping[str, Any] | None, env: Document | None) -> Document:
    return {
        "id": secrets.token_hex(8),
        "began": datetime.now(UTC).isoformat(timespec="microseconds"),
        "env": tagged(env),
        "metadata": tagged(dict(metadata or {})),
        "versions": {
            "recorder": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "gymnasium": gymnasium.__version__,
        },
    }


@atexit.register
def _close_all() -> None:
    for call in list(before_exit):
        call()
    recordings = list(_open_recordings)
    if any(isinstance(recording.root, Url) for recording in recordings):
        allow_uploads_at_exit()
    for recording in recordings:
        recording._requests.put("close")
    for recording in recordings:
        recording._closed.wait()
    for recording in recordings:
        recording.close()


def _disown_all() -> None:
    # A child that kept a journal's lock would make a killed parent look alive.
    while _open_recordings:
        _open_recordings.pop()._disown()


os.register_at_fork(after_in_child=_disown_all)
