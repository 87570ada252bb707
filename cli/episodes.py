"""`recorder episodes`."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import click
import numpy as np

import recorder

from .selection import selection_options
from .text import aligned, echo_lines, number, printable

Table = dict[str, Any]

_BLOCK = 4096
_MOST_AGENTS = 4


@click.command()
@click.argument("path", type=click.Path())
@click.option(
    "--sort",
    type=click.Choice(["index", "length", "return"]),
    default="index",
    help="Order the rows by this column, least first.",
)
@click.option("-r", "--reverse", is_flag=True, help="Put the greatest first.")
@click.option("-n", "--limit", type=click.IntRange(0), metavar="N", help="Print only N rows.")
@click.option("--agent", metavar="NAME", help="List this agent's episodes in place of the games.")
@selection_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def episodes(
    path: str,
    sort: str,
    reverse: bool,
    limit: int | None,
    agent: str | None,
    selection: dict[str, Any],
    as_json: bool,
) -> None:
    """List the episodes of the dataset at PATH.

    \b
    Examples:
      recorder episodes runs/cartpole --sort return --reverse --limit 10
      recorder episodes runs/cartpole --min-length 50 --json
    """
    table = recorder.episode_table(
        recorder.load(path), agent=agent, sort=sort, descending=reverse, limit=limit, **selection
    )
    if as_json:
        echo_lines(_json_lines(table))
    elif len(table["index"]):
        echo_lines(_text_lines(table))
    else:
        click.echo("There are no such episodes.", err=True)


def _rows(table: Table, convert: Callable[[str, Any], list[Any]]) -> Iterator[tuple[Any, ...]]:
    """Converted a block at a time, so that `| head` need not wait for a million rows."""
    for start in range(0, len(table["index"]), _BLOCK):
        columns = (convert(name, values[start : start + _BLOCK]) for name, values in table.items())
        yield from zip(*columns, strict=True)


def _json_lines(table: Table) -> Iterator[str]:
    """A line for each episode. Columns are encoded whole, which is quicker than rows."""
    layout = ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in table)
    yield '{"episodes": ['
    for remaining, row in enumerate(_rows(table, _json_values), 1 - len(table["index"])):
        yield f"  {{{layout % row}}}{',' if remaining else ''}"
    yield "]}"


def _json_values(name: str, values: Any) -> list[str]:
    if name == "seed":
        return ["null" if seed is None else json.dumps(seed, default=str) for seed in values]
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, np.array(None))
    return json.dumps(values.tolist(), separators=("\n", ":"))[1:-1].split("\n")


def _text_lines(table: Table) -> Iterator[str]:
    agents = [name for name in table if name.startswith("return/")]
    names = ["index", "length", "return", *(agents if len(agents) <= _MOST_AGENTS else ()), "end"]
    if not table["has_final_observation"].all():
        names.append("has_final_observation")
    if any(seed is not None for seed in table["seed"]):
        names.append("seed")
    names.append("id")
    if sys.stdout.isatty():  # Only there would a long line wrap. The index names an episode too.
        sample = {name: values[-_BLOCK:] for name, values in table.items()}
        if max(map(len, _lay_out(sample, names))) > shutil.get_terminal_size().columns:
            names.pop()
    return _lay_out(table, names)


def _lay_out(table: Table, names: list[str]) -> Iterator[str]:
    titles = {"has_final_observation": "final"}
    header = [printable(titles.get(name, name).removeprefix("return/")) for name in names]
    rows = _rows({name: table[name] for name in names}, _cells)
    left = {place for place, name in enumerate(names) if name in ("end", "id", *titles)}
    yield from aligned(chain([header], rows), left)


def _cells(name: str, values: Any) -> list[str]:
    if name == "has_final_observation":
        return ["known" if known else "unknown" for known in values.tolist()]
    if name == "seed":
        return ["-" if seed is None else printable(str(seed)) for seed in values]
    return list(map(number if values.dtype.kind == "f" else str, values.tolist()))
