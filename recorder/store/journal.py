"""Appending to a journal: one recording's rows, as checksummed records in numbered segments."""

import json
import os
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from time import time
from typing import Any

from xxhash import xxh3_64_digest

from recorder.core import limits
from recorder.core.columns import Spec
from recorder.core.pieces import Piece
from recorder.store import files
from recorder.store.claims import Claim
from recorder.store.lock import Lock
from recorder.store.validation import check_column

SEGMENT_BYTES = 32 << 20
SEGMENT_ROWS = 1 << 19  # bounds the memory that cutting a segment takes when rows are tiny

# Size of the record, its complement, rows and closes in the journal before it, rows in it,
# number of sections, bytes of column definitions.
HEADER = struct.Struct("<QQQQIII")
# Column number, first row in the record, rows covered, rows present, bytes of data.
SECTION = struct.Struct("<IIIIQ")
CHECKSUM_BYTES = 8
_FRAME_BYTES, _SECTION_BYTES = HEADER.size + CHECKSUM_BYTES, SECTION.size
ALL_BITS = 2**64 - 1

_HELD_UNCOMPRESSED = "infos", "extras"  # by a buffer, which compresses samples as they come

OWNER_CLAIM = "alive"
FLUSHED_NAME = re.compile(r"(?P<number>\d{8,})\.(?P<size>\d+)\.flushed")
SEGMENT_NAME = re.compile(r"(?P<number>\d{8,})\.(?:open|(?P<size>\d+)\.synced)")


def open_name(number: int) -> str:
    return f"{number:08d}.open"


# Where a journal stands after its latest record: the end of the file, rows, closes and columns so
# far, the caller's mark, and the record's body and checksum.
type _Position = tuple[int, int, int, int, Any, tuple[bytes, bytes]]
_NO_RECORD = b"", b""


class Journal:
    """The writing end of a journal. Callers hold one lock around `append` and `sync`.

    A record is decided in one assignment and then written, again if need be. So Ctrl-C or a full
    disk at any point leaves neither a record twice nor debris between two records.
    """

    def __init__(self, folder: Path, on_rotation: Callable[[], None]) -> None:
        # The folder appears with its claim already held, so nobody takes it for a dead writer's.
        temporary = files.temporary_name(folder.parent)
        temporary.mkdir()
        self.claim = Claim(temporary / OWNER_CLAIM)
        os.rename(temporary, folder)
        self.claim.path = folder / OWNER_CLAIM
        self.folder, self._on_rotation = folder, on_rotation
        self._columns: dict[tuple[str, Spec], tuple[int, int]] = {}  # number, and bytes a row
        self._position: _Position = (0, 0, 0, 0, None, _NO_RECORD)
        self._written = self._position
        self._segment, self._segment_first_row = 0, 0
        self._file: int | None = self._create(0)
        self._synced_segments = 0
        self._names: set[str] = set()
        self._flushed: Path | None = None
        self.held_bytes = 0
        """What appended rows took in memory, roughly, since the caller last set this to 0."""
        self._sync_lock = Lock()  # a signal handler may flush during a flush

    def _create(self, number: int) -> int:
        return os.open(self.folder / open_name(number), os.O_WRONLY | os.O_CREAT, 0o666)

    def append(self, buffer: Any, pieces: Sequence[Piece]) -> None:
        """Write the buffer's new rows and `pieces` as one record: all of them survive, or none."""
        if time() > self.claim.due:
            self.claim.renew()
        if self._position is not self._written:
            self.settle()
        offset, rows_before, closes_before, defined, mark, _ = self._position
        if buffer is not None:
            pieces, mark = [*buffer._pieces(mark), *pieces], buffer._last
        if not pieces:
            return
        columns, pack = self._columns, SECTION.pack
        table: list[Any] = [b""]
        data: list[Any] = []
        rows = closes = size = 0
        for piece_rows, piece_closes, sections in pieces:
            for name, first_row, (spec, values, present) in sections:
                try:
                    number, row_bytes = columns[name, spec]
                except KeyError:
                    number, row_bytes = columns[name, spec] = len(columns), spec.row_bytes
                if type(values) is bytes:
                    length = len(values)
                    count = span = length // row_bytes
                else:
                    count = span = len(values)
                    if type(values) is list:
                        values = _with_sizes(values)
                        if spec.encoding == "zstd" and name.startswith(_HELD_UNCOMPRESSED):
                            self.held_bytes += count * row_bytes
                    length = len(values) if type(values) is bytes else count * row_bytes
                if present is not None and len(present) != count:
                    span = len(present)
                    data.append(present.tobytes())
                    length += span
                data.append(values)
                table.append(pack(number, rows + first_row, span, count, length))
                size += length
            rows += piece_rows
            closes += piece_closes
        count, new = len(table) - 1, b""
        if len(columns) > defined:
            new = self._define(list(columns)[defined:])
            table.append(new)
        size += _FRAME_BYTES + count * _SECTION_BYTES + len(new)
        if size > SEGMENT_BYTES:
            limits.JOURNAL_RECORD_BYTES.check(size, "What is written at once")
        header = size, size ^ ALL_BITS, rows_before, closes_before, rows, count, len(new)
        table[0] = HEADER.pack(*header)
        body = b"".join(table + data)
        record = body, xxh3_64_digest(body)
        rows += rows_before
        self._position = offset + size, rows, closes_before + closes, len(columns), mark, record
        self.held_bytes += size
        self.settle()
        if offset + size >= SEGMENT_BYTES or rows - self._segment_first_row >= SEGMENT_ROWS:
            self.rotate()

    def _define(self, columns: list[tuple[str, Spec]]) -> bytes:
        for name, spec in columns:
            check_column(name, spec)
            self._names.add(name)
        limits.LEAVES.check(len(self._names), "The recording")
        text = json.dumps([[name, spec.to_json()] for name, spec in columns]).encode()
        limits.JSON_BYTES.check(len(text), "The list of leaves")
        return text

    def settle(self) -> None:
        """Make sure that the latest record is in the file."""
        position = self._position
        if position is self._written:
            return
        assert self._file is not None
        body, checksum = record = position[-1]
        size = len(body) + CHECKSUM_BYTES
        start = position[0] - size
        done = os.pwritev(self._file, record, start)
        while done < size:  # the disk filled up, or the record is too large for one call
            rest = memoryview(body)[done:], checksum[max(done - len(body), 0) :]
            done += os.pwritev(self._file, rest, start + done)
        self._written = position

    def rotate(self) -> None:
        """Go on in a new segment, unless this one is empty."""
        self.settle()
        offset, rows, closes, _, mark, _ = self._position
        if not offset:
            return
        finished, start = self._file, (0, rows, closes, 0, mark, _NO_RECORD)
        assert finished is not None
        file, number = self._create(self._segment + 1), self._segment + 1
        # Python raises no KeyboardInterrupt between plain assignments.
        self._file, self._segment, self._segment_first_row = file, number, rows
        self._columns, self._position, self._written = {}, start, start
        os.close(finished)
        self._on_rotation()

    def sync_finished_segments(self) -> int:
        """Make full segments survive a power cut, and say so in their names. Returns how many."""
        with self._sync_lock:
            for number in range(self._synced_segments, self._segment):
                path = self.folder / open_name(number)
                if path.exists():  # unless Ctrl-C came just after the rename
                    files.sync(path)
                    os.rename(path, path.with_suffix(f".{path.stat().st_size}.synced"))
                self._sync_names()  # or a shard could outlast the journal that accounts for it
                self._synced_segments = number + 1
            return self._synced_segments

    def sync(self) -> None:
        self.settle()
        self.sync_finished_segments()
        assert self._file is not None
        flushed = self.folder / f"{self._segment:08d}.{self._written[0]}.flushed"
        os.fsync(self._file)
        # This name tells a segment that was cut short later from one that a crash left torn.
        flushed.touch()
        earlier, self._flushed = self._flushed, flushed
        if earlier is not None and earlier != flushed:
            earlier.unlink(missing_ok=True)
        self._sync_names()

    def _sync_names(self) -> None:
        files.sync(self.folder)
        files.sync(self.folder.parent)

    def release(self) -> None:
        """Close this process's descriptors. Once no process has them, the journal is dead."""
        file, self._file = self._file, None
        self.claim.close()
        if file is not None:
            os.close(file)


def _with_sizes(blobs: list[bytes]) -> bytes:
    return b"".join([struct.pack(f"<{len(blobs)}Q", *map(len, blobs)), *blobs])
