"""The options by which commands choose episodes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from .parameters import parse_pairs

_NAMES = ("min_return", "max_return", "min_length", "max_length", "ends", "best", "infos")
_OPTIONS = (
    click.option("--min-return", type=float, metavar="X", help="Keep returns of X or more."),
    click.option("--max-return", type=float, metavar="X", help="Keep returns of X or less."),
    click.option("--min-length", type=int, metavar="N", help="Keep N steps or more."),
    click.option("--max-length", type=int, metavar="N", help="Keep N steps or fewer."),
    click.option(
        "--end",
        "ends",
        type=click.Choice(["terminated", "truncated", "interrupted"]),
        multiple=True,
        help="Keep episodes that ended so. Repeatable.",
    ),
    click.option(
        "--info",
        "infos",
        metavar="KEY=VALUE",
        multiple=True,
        callback=parse_pairs,
        help="Keep episodes whose last KEY is VALUE, as in success=true. Repeatable.",
    ),
    click.option(
        "--best",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="SHARE",
        help="Of the rest, keep this share with the highest returns, as in 0.1.",
    ),
)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hands the command `selection`, the arguments for `recorder.select` that were given."""

    @wraps(command)
    def gathered(**options: Any) -> None:
        given = {name: options.pop(name) for name in _NAMES}
        command(selection={n: v for n, v in given.items() if v not in (None, (), {})}, **options)

    for option in reversed(_OPTIONS):
        gathered = option(gathered)
    return gathered
