"""`recorder show`."""

import re
import shutil

import click

import recorder

from .steps_view import episode_lines
from .text import echo_json, echo_lines

_EDGE = 10


def _parse_steps(_ctx: click.Context, _param: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if re.fullmatch(r"-?\d+", text):
        return slice(int(text), int(text) + 1 or None)
    if found := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        return slice(*(bound and int(bound) for bound in found.groups()))
    raise click.BadParameter(f"expected a step or a range, as in 7, 20:30 or -5:, got {text!r}")


# Unknown options pass as arguments, so that the episode -1 is not taken for one.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("path", type=click.Path())
@click.argument("episode")
@click.option(
    "-f",
    "--field",
    "fields",
    multiple=True,
    metavar="NAME",
    help="Show these leaves whole, such as observations or infos/success. Repeatable.",
)
@click.option(
    "--steps",
    callback=_parse_steps,
    metavar="A:B",
    help=f"Show steps A up to B, or all for ':'. By default, {_EDGE} at each end.",
)
@click.option("--agent", metavar="NAME", help="Show only this agent's steps.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every step.")
def show(
    path: str,
    episode: str,
    fields: tuple[str, ...],
    steps: slice | None,
    agent: str | None,
    as_json: bool,
) -> None:
    """Show the steps of an EPISODE, given by its index or its id.

    \b
    Examples:
      recorder show runs/cartpole 0
      recorder show runs/cartpole -1 --steps 5:15 --field observations
    """
    document = recorder.step_table(
        recorder.load(path),
        episode,
        fields=fields or None,
        agent=agent,
        steps=steps or slice(None),
        edge=None if steps or as_json else _EDGE,
    )
    if as_json:
        echo_json(document)
    else:
        echo_lines(episode_lines(document, shutil.get_terminal_size().columns, bool(fields)))
