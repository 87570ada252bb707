"""Catalog records and journal segments, taken apart for editing and given right checksums again."""

import re
import struct
from itertools import pairwise

from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from recorder.store.journal import ALL_BITS, CHECKSUM_BYTES, HEADER, SECTION

_RECORD_END, _PART_END = b"<record>", b"<part>"
_VALUE = re.compile(rb'-?\d+|"[^"]*"(?!:)|\[[^\[\]]*\]|\{[^{}]*\}|null|true|false|"[^"]*"')
_NASTY_VALUES = [
    *(str(number).encode() for number in (0, 1, -1, 2**20, 2**31, 2**40, 2**63, 10**30, 0.5)),
    *rb"""null true [] {} "" [[]] [0] 1e999 [100000,100000] [1000000000,0] "O" "V99999999" "<c16"
    "(99999,)f8" ">i2" "zstd" "json" "text" "plain" "infos/[x" "infos/{[]}" "actions/a" "rewards"
    "infos" "ticks" "observations" "agents" "starts/seed" "Dict" "Tuple" "Text" "MultiBinary"
    {"$array":["<f8",[9999999999,0],""]} {"$scalar":["V",999999999999]} {"$set":[[]]}
    {"$dict":1} {"$tuple":[1]} {"$graph":[]}""".split(),
    b"[" * 300 + b"]" * 300,
    b"[" + b"1," * 70 + b"1]",
]
_NASTY_NUMBERS = 0, 1, 2, 255, 2**21, 2**31, 2**32 - 1, 2**40, 2**62, 2**63, 2**64 - 1


def editable(file):
    """The content without checksums, and without the sizes that an edit would have to keep true."""
    data = file.read_bytes()
    if file.parent.name == "catalog":
        return data.partition(b"\n")[2]
    records = []
    while data:
        size, *_, sections, defined = HEADER.unpack_from(data)
        table_end = HEADER.size + sections * SECTION.size
        parts = 16, table_end, table_end + defined, size - CHECKSUM_BYTES
        records.append(_PART_END.join(data[a:b] for a, b in pairwise(parts)))
        data = data[size:]
    return _RECORD_END.join(records)


def forged(file, content):
    """The inverse of `editable`, for any bytes at all."""
    if file.parent.name == "catalog":
        return xxh3_64_hexdigest(content).encode() + b"\n" + content
    return b"".join(map(_record, content.split(_RECORD_END)))


def _record(content):
    head, definitions, data = [*content.split(_PART_END, 2), b"", b""][:3]
    rest = head[:24].ljust(24, b"\0") + struct.pack("<I", len(definitions))
    rest += head[28:] + definitions + data
    size = 16 + len(rest) + CHECKSUM_BYTES
    body = struct.pack("<QQ", size, size ^ ALL_BITS) + rest
    return body + xxh3_64_digest(body)


def mutated(content, rng):
    """One JSON value, or one binary number, becomes an extreme."""
    if rng.random() < 0.6 and (match := _VALUE.search(content, rng.randrange(len(content) + 1))):
        return content[: match.start()] + rng.choice(_NASTY_VALUES) + content[match.end() :]
    at, width = rng.randrange(len(content) + 1), rng.choice((1, 4, 8))
    number = rng.choice(_NASTY_NUMBERS).to_bytes(8, "little")[:width]
    return content[:at] + number + content[at + width :]
