"""`recorder ls`."""

from typing import Any

import click

import recorder

from .text import aligned, echo_json, echo_lines, number, one_line, printable, size


@click.command()
@click.argument("folder", type=click.Path(), default=".")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def ls(folder: str, as_json: bool) -> None:
    """List the datasets below FOLDER, or below the current one.

    \b
    Examples:
      recorder ls runs
      recorder ls runs --json | jq -r '.datasets[].path'
    """
    found = recorder.find_datasets(folder)
    if as_json:
        echo_json({"datasets": found})
    elif not found:
        click.echo(f"There are no datasets below {printable(folder)}", err=True)
    else:
        header = "dataset", "env", "episodes", "steps", "return", "size"
        echo_lines(aligned([header, *map(_cells, found)], left={0, 1}))
        for error in filter(None, (row.get("error") for row in found)):
            click.echo(f"Warning: {one_line(error)}", err=True)


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    path = printable(row["path"])
    if "error" in row:
        return path, "cannot be read", "", "", "", ""
    counts = f"{row['episodes']:,}", f"{row['steps']:,}"
    env = printable(row["env"] or "unknown")
    return path, env, *counts, number(row["mean_return"]), size(row["size_bytes"])
