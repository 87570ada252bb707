"""Reading a journal's segments."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from recorder.core import limits
from recorder.core.columns import Spec
from recorder.core.errors import damaged
from recorder.core.indexing import ranges, starts_of
from recorder.core.pieces import FLAGS_SPEC, LANES_SPEC
from recorder.core.values import Array
from recorder.store import files
from recorder.store.catalog import parsing
from recorder.store.journal import (
    ALL_BITS,
    CHECKSUM_BYTES,
    FLUSHED_NAME,
    HEADER,
    SECTION,
    SEGMENT_BYTES,
    SEGMENT_NAME,
)
from recorder.store.urls import Location
from recorder.store.validation import check_column, frames_fit

_SECTION_DTYPE = np.dtype(
    [("column", "<u4"), ("row", "<u4"), ("span", "<u4"), ("count", "<u4"), ("bytes", "<u8")]
)
_SIZE_SPEC = Spec("plain", np.dtype("<i8"))
_SECTOR_BYTES = 512


class Segment:
    """A verified segment, and an index of where each column's rows are in it.

    A pinned segment keeps its file mapped, and so outlives the file. Otherwise the file is mapped
    for each use, which keeps a sealer's memory flat however many segments wait for an episode.
    """

    def __init__(
        self,
        path: Location,
        *,
        pinned: bool,
        after: "Segment | None" = None,
        up_to_damage: bool = False,
    ) -> None:
        """With `after`, an earlier reading of the same file, it has only the records since."""
        self.path, self._up_to_damage = path, up_to_damage
        data = files.map_file(path)
        self._pinned: list[Any] = [] if after is None else after._pinned  # one map serves all
        self._pinned[:] = [data] if pinned else []
        match = SEGMENT_NAME.fullmatch(path.name)
        assert match is not None
        self.number, self.is_synced = int(match["number"]), match["size"] is not None
        self.rows = self.closes_before = 0
        self.rows_before: int = 0 if after is None else after.rows_before + after.rows
        self.columns: list[tuple[str, Spec]] = [] if after is None else list(after.columns)
        with parsing(path):
            if len(data) > limits.JOURNAL_RECORD_BYTES.most + SEGMENT_BYTES:
                raise ValueError(f"it has {len(data):,} bytes, which is past the limit")
            end = self._index(data, 0 if after is None else after.end)
            if self.is_synced and not up_to_damage and not end == len(data) == int(match["size"]):
                raise damaged(path, f"it has {end} valid bytes, not {match['size']}")
        self.end: int = end
        self.is_torn = end < len(data)
        self.numbers: dict[str, list[int]] = {}
        for number, (name, _) in enumerate(self.columns):
            self.numbers.setdefault(name, []).append(number)
        with parsing(path):
            limits.LEAVES.check(len(self.numbers), "it")

    def data(self) -> Any:
        return self._pinned[0] if self._pinned else files.map_file(self.path)

    def _index(self, data: Any, offset: int) -> int:
        """Check every record, and return where the last whole one ends."""
        view, total = memoryview(data), len(data)
        tables: list[bytes] = []
        records: list[int] = []
        unpack, header_bytes, section_bytes = HEADER.unpack_from, HEADER.size, SECTION.size
        while offset + header_bytes <= total:
            size, check, rows_before, closes_before, rows, sections, defined = unpack(data, offset)
            end = offset + size - CHECKSUM_BYTES
            if size ^ check != ALL_BITS or size < header_bytes + CHECKSUM_BYTES:
                self._check_torn(data, offset, offset + 15)
                break
            if offset + size > total:
                break
            if (checksum := xxh3_64_digest(view[offset:end])) != data[end : offset + size]:
                kept = -end % _SECTOR_BYTES  # the disk may have stopped within the checksum
                is_split = kept < CHECKSUM_BYTES and data[end : end + kept] == checksum[:kept]
                self._check_torn(data, offset, end + kept * is_split)
                break
            if not records:
                self.rows_before, self.closes_before = rows_before, closes_before
                limits.EPISODES.check(closes_before, "it")
            table_end = offset + header_bytes + sections * section_bytes
            if table_end + defined > end:
                raise ValueError("a record's sections do not fit it")
            tables.append(data[offset + header_bytes : table_end])
            if defined:
                limits.JSON_BYTES.check(defined, "a record")
                for name, spec in json.loads(data[table_end : table_end + defined]):
                    self.columns.append((name, Spec.from_json(spec)))
                    check_column(*self.columns[-1])
            records += (sections, rows, table_end + defined, end)
            offset += size
        self._index_sections(b"".join(tables), np.array(records, np.int64).reshape(-1, 4))
        return offset

    def _check_torn(self, data: Any, offset: int, zeros_from: int) -> None:
        # After a power cut a file can be longer than its data, the rest reading as zeros.
        if not self._up_to_damage and np.frombuffer(data, np.uint8)[zeros_from:].any():
            raise damaged(self.path, f"the record at byte {offset} does not match its checksum")

    def _index_sections(self, tables: bytes, records: Array) -> None:
        counts, rows, data_starts, data_ends = records.T
        table = np.frombuffer(tables, _SECTION_DTYPE)
        row_starts, byte_starts = starts_of(rows), starts_of(table["bytes"].astype(np.int64))
        first_sections = starts_of(counts)
        self.rows = int(row_starts[-1])
        self._column = table["column"].copy()
        self._span, self._count = table["span"].astype(np.int64), table["count"].astype(np.int64)
        self._row = table["row"] + np.repeat(row_starts[:-1], counts)
        shifts = data_starts - byte_starts[first_sections[:-1]]
        self._offset = byte_starts[:-1] + np.repeat(shifts, counts)
        if (
            (byte_starts[first_sections[1:]] + shifts != data_ends).any()
            or (self._row + self._span > np.repeat(row_starts[1:], counts)).any()
            or (self._column >= len(self.columns)).any()
            or self.rows > byte_starts[-1]
            or table["bytes"].max(initial=0) > data_ends.max(initial=0)
        ):
            raise ValueError("a record's sections do not fit it")
        self._bytes = table["bytes"].astype(np.int64)

    def locate(self, number: int) -> tuple[Array, Array | None]:
        """For each of the segment's rows, the byte at which column `number` has its value, or -1.

        Also each value's size, if sizes vary.
        """
        spec, chosen = self.columns[number][1], np.flatnonzero(self._column == number)
        first, span, count = self._row[chosen], self._span[chosen], self._count[chosen]
        offset, masked = self._offset[chosen], span != count
        # What is left of each section after its mask, and its values or their sizes.
        rest = self._bytes[chosen] - span * masked
        rest -= count * (spec.row_bytes if spec.encoding == "plain" else _SIZE_SPEC.row_bytes)
        if rest.min(initial=0) < 0 or (count > span).any() or span.sum() > self.rows:
            raise ValueError("a column's values do not fit their section")
        if spec.encoding == "plain" and count.sum() == self.rows:
            return ranges(offset, count, spec.row_bytes), None
        rows = ranges(first, span)
        if masked.any():
            kept = np.ones(len(rows), bool)
            mask_bytes = ranges(offset[masked], span[masked])
            kept[np.repeat(masked, span)] = np.frombuffer(self.data(), np.uint8)[mask_bytes]
            rows, offset = rows[kept], offset + span * masked
        positions = np.full(self.rows, -1)
        if spec.encoding == "plain":
            positions[rows] = ranges(offset, count, spec.row_bytes)
            return positions, None
        sizes = np.zeros(self.rows, np.int64)
        sizes[rows] = own_sizes = _read_numbers(self.data(), ranges(offset, count, 8), _SIZE_SPEC)
        starts = starts_of(own_sizes)
        bounds = starts[starts_of(count)]
        if (
            own_sizes.view(np.uint64).max(initial=0) > rest.max(initial=0)
            or (np.diff(bounds) != rest).any()
            or not frames_fit(spec, len(own_sizes), int(starts[-1]))
        ):
            raise ValueError("a column's values do not fit their section")
        shifts = offset + 8 * count - bounds[:-1]
        positions[rows] = starts[:-1] + np.repeat(shifts, count)
        return positions, sizes

    def flags_and_lanes(self) -> tuple[Array, Array | None]:
        """(rows,) each. Lanes are None if every row is on lane 0."""
        with parsing(self.path):
            flags = self._whole("flags", FLAGS_SPEC)
            if "lanes" not in self.numbers:
                return flags, None
            lanes = self._whole("lanes", LANES_SPEC)
            limits.ENVS.check(int(lanes.max()) + 1, "it")
            return flags, lanes

    def _whole(self, name: str, spec: Spec) -> Array:
        positions, _ = self.locate(self.numbers[name][0])
        values = _read_numbers(self.data(), positions, spec)
        values[positions < 0] = 0
        return values


def row_dtype(spec: Spec) -> np.dtype[Any]:
    """A whole row as one item, which NumPy moves fastest."""
    size = spec.row_bytes
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def rows_at_every_byte(data: Any, spec: Spec) -> Array:
    """A view in which item i is the row that begins at byte i, so one index gathers any rows."""
    item = row_dtype(spec)
    return np.ndarray(len(data) - item.itemsize + 1, item, data, strides=(1,))


def _read_numbers(data: Any, positions: Array, spec: Spec) -> Array:
    return rows_at_every_byte(data, spec)[positions].view(spec.dtype)


def segment_paths(folder: Location) -> list[Location]:
    return [folder / name for name in files.list_names(folder) if SEGMENT_NAME.fullmatch(name)]


def segment_number(path: Location) -> int:
    return int(path.name.partition(".")[0])


def flushed_end(folder: Location) -> tuple[int, int]:
    """The segment and the byte up to which the journal is known to have reached the disk."""
    matches = filter(None, map(FLUSHED_NAME.fullmatch, files.list_names(folder)))
    return max(((int(match["number"]), int(match["size"])) for match in matches), default=(0, 0))


def read_segments(
    paths: list[Location],
    flushed: tuple[int, int] = (0, 0),
    *,
    pinned: bool,
    after: Segment | None = None,
    up_to_damage: bool = False,
) -> Iterator[Segment]:
    """The segments that hold rows, up to the point at which a power cut may have ended them.

    `flushed` is from before the paths were listed. `after` is an earlier reading of the first.
    """
    previous = None
    for path in paths:
        segment = Segment(path, pinned=pinned, after=after, up_to_damage=up_to_damage)
        if previous is not None:
            if segment.number != previous.number + 1:
                raise damaged(path.parent, f"segment {previous.number + 1} is missing")
            expected = previous.rows_before + previous.rows
            if (
                not previous.end
                or previous.is_torn
                or (segment.rows and segment.rows_before != expected)
            ):
                if previous.is_synced or segment.is_synced:
                    raise damaged(path, "it does not go on where the segment before it ends")
                break
        if segment.rows:
            yield segment
        previous, after = segment, None
    if previous is None:
        return
    if previous.is_synced:  # a writer opens the next segment first
        raise damaged(previous.path.parent, f"segment {previous.number + 1} is missing")
    if (previous.number, previous.end) < flushed:
        raise damaged(previous.path, "it ends before the last flush")
