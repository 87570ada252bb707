"""The result of `recorder.step_table`, drawn for a terminal."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from .text import aligned, count, number, printable

Json = dict[str, Any]

_LEAST_WIDTH = 12
_TITLES = {"observations": "observation", "actions": "action", "rewards": "reward"}


def episode_lines(document: Json, width: int, whole: bool) -> Iterator[str]:
    """Long values are cut to fit `width`, unless they are wanted `whole`."""
    is_game = any(table["agent"] is not None for table in document["tables"])
    seed = "" if document["seed"] is None else f", seed {document['seed']}"
    name = f"{'game' if is_game else 'episode'} {document['index']}"
    yield printable(f"{name} (id {document['id']}{seed})")
    yield _outcome(document, "tick" if is_game else "step")
    for table in document["tables"]:
        yield ""
        if table["agent"] is not None:
            early = (
                table["initial_reward"] and f" ({number(table['initial_reward'])} before acting)"
            )
            yield printable(f"{table['agent']}: {_outcome(table, 'step', early or '')}")
        yield from _table_lines(table, width, whole)


def _outcome(part: Json, unit: str, remark: str = "") -> str:
    total = number(part["return"])
    return f"{count(part['length'], unit)}, return {total}{remark}, {part['end']}"


def _table_lines(table: Json, width: int, whole: bool) -> Iterator[str]:
    rows = table["rows"]
    if not rows:
        yield f"No such steps: they run from 0 to {table['length']}."
        return
    columns = {"t": [str(row["t"]) for row in rows]}
    for name in ("ticks", *table["leaves"]):
        values = [row[name] for row in rows if name in row]
        if len(values) > 2 and isinstance(values[0], str) and values == [values[0]] * len(rows):
            yield from _wrapped(f"{_title(name)} on every row below: {printable(values[0])}", width)
        elif values:
            cells = iter(_cells(values, whole))
            columns[name] = [next(cells) if name in row else "" for row in rows]
    header, *lines = _fitted(columns, width, whole) or ["", *_blocks(columns, width, whole)]
    if header:
        yield header
    previous = rows[0]["t"] - 1
    for row, line in zip(rows, lines, strict=True):
        if skipped := row["t"] - previous - 1:
            yield f"... {count(skipped, 'step')} left out (--steps : shows all)"
        if row["t"] == table["length"]:
            known = "final observation"
            known = known if table["has_final_observation"] else f"the {known} is unknown"
            yield f"--- {table['end']}; {known} ".ljust(max(len(header), 60), "-")[:width]
        yield line
        previous = row["t"]


def _title(name: str) -> str:
    return printable({**_TITLES, "ticks": "tick"}.get(name, name.removeprefix("observations/")))


def _cells(values: list[Any], whole: bool) -> list[str]:
    """Where the values are short vectors of one size, their numbers line up."""
    is_flat = all(isinstance(v, list) and len(v) == len(values[0]) > 0 for v in values)
    if is_flat and not any(isinstance(item, list | dict) for item in values[0]):
        parts = [[_text(item, whole) for item in value] for value in values]
        widths = [max(map(len, column)) for column in zip(*parts, strict=True)]
        return [f"[{' '.join(map(str.rjust, row, widths))}]" for row in parts]
    return [_text(value, whole) for value in values]


def _text(value: Any, whole: bool) -> str:
    if isinstance(value, list):
        return f"[{' '.join(_text(item, whole) for item in value)}]"
    if isinstance(value, float):
        return f"{value:.6g}" if whole else number(value).replace(",", "")
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _fitted(columns: dict[str, list[str]], width: int, whole: bool) -> list[str] | None:
    """A header and a line for each row. None if the columns cannot stand side by side."""
    titles = list(map(_title, columns))
    needs = [max(map(len, cells)) for cells in columns.values()]
    for most in range(max(width, _LEAST_WIDTH), _LEAST_WIDTH - 1, -1):
        widths = [max(len(t), min(need, most)) for t, need in zip(titles, needs, strict=True)]
        if sum(widths) + 2 * (len(widths) - 1) <= width:
            break
    else:
        return None
    if whole and most < max(needs):
        return None
    cut = [[_cut(c, w) for c in cells] for cells, w in zip(columns.values(), widths, strict=True)]
    left = {n for n, cells in enumerate(cut) if any(c.startswith("[") or " " in c for c in cells)}
    return list(aligned([titles, *zip(*cut, strict=True)], left))


def _blocks(columns: dict[str, list[str]], width: int, whole: bool) -> Iterator[str]:
    """For each row, a line for each of its leaves."""
    titles = [_title(name) for name in columns][1:]
    margin = max(map(len, titles), default=0) + 4
    room = max(width - margin, _LEAST_WIDTH)
    for t, *cells in zip(*columns.values(), strict=True):
        lines = [f"t = {t}"]
        for title, cell in zip(titles, cells, strict=True):
            if cell:
                parts = _wrapped(cell, room) if whole else [_cut(cell, room)]
                lines.append(f"  {title}".ljust(margin) + ("\n" + " " * margin).join(parts))
        yield "\n".join(lines)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _cut(cell: str, width: int) -> str:
    """Cut between numbers, since half of one would read as another."""
    if len(cell) <= width:
        return cell
    kept = cell[: width - 3]
    return (kept.rpartition(" ")[0] + " " if " " in kept else kept.rstrip("0123456789.e+-")) + "..."
