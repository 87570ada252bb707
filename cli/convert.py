"""`recorder import` and `recorder export`."""

import dataclasses
from typing import Any

import click

import recorder

from .progress import progress_bar
from .text import count, echo_json, one_line

_IMPORTS = ["d4rl", "lerobot", "minari", "parquet", "robomimic"]
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _parse_columns(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not (role and equals):  # An empty name says that the role has no column.
            raise click.BadParameter(f"expected ROLE=NAME, as in reward=r, got {pair!r}")
        if role in columns:
            raise click.BadParameter(f"{role} is given twice. List its columns as {role}=a,b")
        columns[role] = name
    return columns


@click.command("import")
@click.argument("source", type=click.Path())
@click.argument("path", type=click.Path())
@click.option("--format", type=click.Choice(_IMPORTS), help="By default, the content tells.")
@click.option("--force", is_flag=True, help="Replace a dataset at PATH.")
@click.option(
    "--max-episode-steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="d4rl: the env's time limit, for a file with no timeouts.",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_parse_columns,
    metavar="ROLE=NAME",
    help="parquet, lerobot: the column that holds the reward, the action and so on. Repeatable.",
)
@click.option(
    "--no-final-observations",
    is_flag=True,
    help="minari: episodes of T steps have T observations, and lack the last.",
)
@_json_option
def import_(source: str, path: str, as_json: bool, **options: Any) -> None:
    """Make a new dataset at PATH from another tool's.

    SOURCE is a file, a folder, or the id of a local Minari dataset.

    \b
    Examples:
      recorder import hopper-medium-v2.hdf5 runs/hopper
      recorder import D4RL/door/human-v2 runs/door
      recorder import log.parquet runs/log --column reward=r
    """
    with progress_bar("") as progress:
        outcome = recorder.import_dataset(source, path, progress=progress, **_given(options))
    _report(outcome, as_json, f"Imported {{}} from {outcome.format} into")


@click.command()
@click.argument("path", type=click.Path())
@click.argument("destination", type=click.Path())
@click.option("--format", type=click.Choice(["csv", *_IMPORTS]), required=True)
@click.option("--force", is_flag=True, help="Replace an earlier dataset of this format.")
@click.option(
    "--unknown-final",
    type=click.Choice(["refuse", "drop-step", "repeat"]),
    help="minari: what to do where a cut-off episode lacks its final observation.",
)
@click.option("--fps", type=click.IntRange(min=1), metavar="N", help="lerobot: steps a second.")
@click.option("--task", metavar="TEXT", help="lerobot: what the agent was asked to do.")
@click.option("--lossy-video", is_flag=True, help="lerobot: store cameras as lossy video.")
@_json_option
def export(path: str, destination: str, as_json: bool, **options: Any) -> None:
    """Write the dataset at PATH in another tool's format.

    DESTINATION is the file or folder to create, or the id of a new local Minari dataset.
    Multi-agent data becomes a folder with one dataset for each agent.

    \b
    Examples:
      recorder export runs/cartpole cartpole.hdf5 --format d4rl
      recorder export runs/cartpole cartpole/random-v0 --format minari
    """
    dataset = recorder.load(path)
    with progress_bar("") as progress:
        outcome = recorder.export_dataset(
            dataset, destination, progress=progress, **_given(options)
        )
    _report(outcome, as_json, f"Exported {{}} as {outcome.format} to")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """A format refuses the options of the others, so unused ones are not passed."""
    return {name: value for name, value in options.items() if value}


def _report(outcome: Any, as_json: bool, sentence: str) -> None:
    if as_json:
        echo_json(dataclasses.asdict(outcome))
        return
    amount = f"{count(outcome.episodes, 'episode')} ({count(outcome.steps, 'step')})"
    click.echo(one_line(f"{sentence.format(amount)} {outcome.destination}"))
    for note in outcome.notes:
        click.echo(f"- {one_line(note)}")


COMMANDS: list[click.Command] = [import_, export]
