"""Values as terminal text."""

import json
import sys
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import Any

import click


def printable(text: str) -> str:
    """Spell out control characters, so that a dataset's text cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(message: str) -> str:
    return printable(" ".join(message.split()))


def plain(value: Any) -> str:
    """A JSON value on one line. Text, and a list of names, go without quotes."""
    parts = value if isinstance(value, list) and value else [value]
    if all(isinstance(part, str) for part in parts):
        return " ".join(", ".join(parts).split())
    return json.dumps(value, ensure_ascii=False)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def number(value: float | str | None) -> str:
    """Four significant digits, or the whole part when that is longer. Text stands for NaN."""
    if value is None or isinstance(value, str):
        return value or "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def size(byte_count: float) -> str:
    if byte_count < 1000:
        return f"{byte_count:.0f} B"
    for unit in ("kB", "MB", "GB"):
        byte_count /= 1000
        if byte_count < 999.95:
            return f"{byte_count:.1f} {unit}"
    return f"{byte_count / 1000:,.1f} TB"


def echo_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def echo_lines(lines: Iterable[str]) -> None:
    """Print many lines quickly, on a terminal of any encoding."""
    remaining, encoding = iter(lines), sys.stdout.encoding
    while block := list(islice(remaining, 4096)):
        click.echo("\n".join(block).encode(encoding, "backslashreplace").decode(encoding))


def aligned(rows: Iterable[Sequence[str]], left: Container[int] = (0,)) -> Iterable[str]:
    """Rows of printable cells as lines. The columns numbered in `left` hold text.

    A long table is laid out a block at a time, and its columns widen as they must.
    """
    remaining, widths = iter(rows), dict[int, int]()
    while block := list(islice(remaining, 4096)):
        for index, column in enumerate(zip(*block, strict=True)):
            widths[index] = max(widths.get(index, 0), max(map(len, column)))
        layout = "  ".join(f"%{'-' * (index in left)}{width}s" for index, width in widths.items())
        yield from ((layout % tuple(row)).rstrip() for row in block)
