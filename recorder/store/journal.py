"""Appending to a journal: one recording's rows, as checksummed records in numbered segments."""

import json
import os
import re
import struct
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_digest

from recorder.core.columns import Spec
from recorder.core.pieces import Piece
from recorder.store import files

SEGMENT_BYTES = 32 << 20
SEGMENT_ROWS = 1 << 19  # bounds the memory that cutting a segment takes when rows are tiny

# Size of the record, its complement, rows and closes in the journal before it, rows in it,
# number of sections, bytes of column definitions.
HEADER = struct.Struct("<QQQQIII")
# Column number, first row in the record, rows covered, rows present, bytes of data.
SECTION = struct.Struct("<IIIIQ")
CHECKSUM_BYTES = 8
ALL_BITS = 2**64 - 1

OWNER_LOCK = "alive"
SEGMENT_NAME = re.compile(r"(?P<number>\d{8,})\.(?:open|(?P<size>\d+)\.synced)")


def open_name(number: int) -> str:
    return f"{number:08d}.open"


class _Position(NamedTuple):
    """Where the journal stands after its latest record."""

    offset: int
    rows: int
    closes: int
    defined: int
    mark: Any
    record: tuple[bytes, bytes]


class Journal:
    """The writing end of a journal. Callers hold one lock around `append` and `rotate`.

    A record is decided in one assignment and then written, again if need be. So Ctrl-C or a full
    disk at any point leaves neither a record twice nor debris between two records.
    """

    def __init__(self, folder: Path) -> None:
        # The folder appears with its lock already held, so nobody takes it for a dead writer's.
        temporary = files.temporary_name(folder.parent)
        temporary.mkdir()
        self._owner_lock = files.try_lock(temporary / OWNER_LOCK)
        os.rename(temporary, folder)
        self.folder = folder
        self._numbers: dict[tuple[str, Spec], int] = {}
        self._position = self._written = _Position(0, 0, 0, 0, None, (b"", b""))
        self._segment, self._segment_first_row = 0, 0
        self._file: int | None = self._create(0)
        self._synced_segments = 0
        self._sync_lock = threading.Lock()

    def _create(self, number: int) -> int:
        return os.open(self.folder / open_name(number), os.O_WRONLY | os.O_CREAT, 0o666)

    @property
    def mark(self) -> Any:
        """What was passed with the latest record."""
        return self._position.mark

    def append(self, pieces: Sequence[Piece], mark: Any) -> int:
        """Write `pieces` as one record, which survives whole or not at all. Returns its size."""
        self.settle()
        offset, rows_before, closes_before, defined, _, _ = self._position
        numbers, pack = self._numbers, SECTION.pack
        table: list[Any] = [b""]
        data: list[Any] = []
        rows = closes = size = 0
        for piece_rows, piece_closes, sections in pieces:
            for name, first_row, (spec, values, present) in sections:
                count = span = len(values)
                if type(values) is list:
                    sizes = np.fromiter(map(len, values), "<u8", count)
                    values = b"".join([sizes.data, *values])
                length = len(values) if type(values) is not np.ndarray else values.nbytes
                if present is not None and len(present) != count:
                    span = len(present)
                    data.append(present.tobytes())
                    length += span
                data.append(values)
                number = numbers.setdefault((name, spec), len(numbers))
                table.append(pack(number, rows + first_row, span, count, length))
                size += length
            rows += piece_rows
            closes += piece_closes
        sections_count, definitions = len(table) - 1, b""
        if len(numbers) > defined:
            new = [[name, spec.to_json()] for name, spec in list(numbers)[defined:]]
            definitions = json.dumps(new).encode()
            table.append(definitions)
        size += HEADER.size + sections_count * SECTION.size + len(definitions) + CHECKSUM_BYTES
        table[0] = HEADER.pack(
            size,
            size ^ ALL_BITS,
            rows_before,
            closes_before,
            rows,
            sections_count,
            len(definitions),
        )
        body = b"".join(table + data)
        record = body, xxh3_64_digest(body)
        self._position = _Position(
            offset + size, rows_before + rows, closes_before + closes, len(numbers), mark, record
        )
        self.settle()
        return size

    def settle(self) -> None:
        """Make sure that the latest record is in the file."""
        position = self._position
        if position is self._written:
            return
        assert self._file is not None
        body, checksum = position.record
        size = len(body) + len(checksum)
        start = position.offset - size
        done = os.pwritev(self._file, position.record, start)
        while done < size:  # the disk filled up, or the record is too large for one call
            rest = memoryview(body)[done:], checksum[max(done - len(body), 0) :]
            done += os.pwritev(self._file, rest, start + done)
        self._written = position

    def is_full(self) -> bool:
        offset, rows = self._position[:2]
        return offset >= SEGMENT_BYTES or rows - self._segment_first_row >= SEGMENT_ROWS

    def rotate(self) -> None:
        """Go on in a new segment."""
        self.settle()
        finished, position = self._file, self._position
        assert finished is not None
        start = position._replace(offset=0, defined=0, record=(b"", b""))
        # One call changes everything, so that Ctrl-C cannot leave the change half made.
        self.__dict__.update(
            _file=self._create(self._segment + 1),
            _segment=self._segment + 1,
            _segment_first_row=position.rows,
            _numbers={},
            _position=start,
            _written=start,
        )
        os.close(finished)

    def sync_finished_segments(self) -> int:
        """Make full segments survive a power cut, and say so in their names. Returns how many."""
        with self._sync_lock:
            while self._synced_segments < self._segment:
                path = self.folder / open_name(self._synced_segments)
                if path.exists():  # unless Ctrl-C came just after the rename
                    files.sync(path)
                    os.rename(path, path.with_suffix(f".{path.stat().st_size}.synced"))
                self._synced_segments += 1
            return self._synced_segments

    def sync(self) -> None:
        self.settle()
        self.sync_finished_segments()
        assert self._file is not None
        os.fsync(self._file)
        files.sync(self.folder)
        files.sync(self.folder.parent)

    def release(self) -> None:
        """Close this process's descriptors. Once no process has them, the journal is dead."""
        for descriptor in (self._file, self._owner_lock):
            if descriptor is not None:
                os.close(descriptor)
        self._file = self._owner_lock = None
