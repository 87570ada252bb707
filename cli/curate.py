"""`recorder filter`, `split`, `merge`, `metadata` and `compact`."""

from typing import Any

import click

import recorder

from . import text
from .parameters import parse_pairs
from .progress import progress_bar
from .selection import selection_options

_force = click.option("--force", is_flag=True, help="Replace a dataset that is there already.")


def _write(datasets: "list[recorder.Dataset]", destination: str, force: bool) -> None:
    with progress_bar("episodes") as progress:
        written = recorder.merge(datasets, destination, force=force, progress=progress)
    amount = f"{text.count(len(written), 'episode')} ({text.count(written.total_steps, 'step')})"
    click.echo(text.printable(f"Wrote {amount} to {destination}"))


@click.command("filter")
@click.argument("path")
@click.argument("destination")
@selection_options
@_force
def filter_episodes(path: str, destination: str, selection: dict[str, Any], force: bool) -> None:
    """Copy some episodes of PATH to a new dataset.

    \b
    Examples:
      recorder filter runs/hopper runs/expert --best 0.1
      recorder filter runs/lift runs/solved --info success=true --max-length 200
    """
    if not selection:
        raise click.UsageError("give at least one condition, as in --best 0.1")
    dataset = recorder.load(path)
    chosen = recorder.select(dataset, **selection)
    if not len(chosen):
        raise recorder.RecorderError(f"None of the {len(dataset):,} episodes meets the conditions.")
    _write([chosen], destination, force)


def _parse_parts(
    _ctx: click.Context, _param: click.Parameter, parts: tuple[str, ...]
) -> dict[str, float]:
    pairs = [part.rpartition("=") for part in parts]
    try:
        shares = {name: float(share) for name, _, share in pairs if name}
    except ValueError:
        shares = {}
    if len(shares) < max(len(parts), 2):
        raise click.BadParameter("expected different paths with shares, as in train=0.9 test=0.1")
    return shares


@click.command()
@click.argument("path")
@click.argument("parts", metavar="DESTINATION=SHARE...", nargs=-1, callback=_parse_parts)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="0 by default.")
@_force
def split(path: str, parts: dict[str, float], seed: int, force: bool) -> None:
    """Divide the episodes of PATH among new datasets.

    An episode's part depends on its id and the seed alone, so it stays as the dataset grows.

    \b
    Example:
      recorder split runs/hopper runs/train=0.9 runs/test=0.1
    """
    dataset = recorder.load(path)
    views = dict(zip(parts, dataset.split(*parts.values(), seed=seed), strict=True))
    for destination, view in views.items():
        if not len(view):
            raise recorder.RecorderError(
                f"{destination} would get none of the {len(dataset):,} episodes. Give it a larger "
                "share, or try another --seed."
            )
    for destination, view in views.items():
        _write([view], destination, force)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--output", "-o", required=True, metavar="DESTINATION", help="The new dataset.")
@_force
def merge(paths: tuple[str, ...], output: str, force: bool) -> None:
    """Copy datasets with the same spaces into a new one.

    \b
    Example:
      recorder merge runs/medium runs/expert -o runs/mixed
    """
    _write([recorder.load(path) for path in paths], output, force)


@click.command()
@click.argument("path")
@click.option("--description", metavar="TEXT", help="What the dataset holds.")
@click.option("--author", metavar="TEXT", help="Who made it.")
@click.option("--ref-min-score", type=float, metavar="X", help="The return that scores 0.")
@click.option("--ref-max-score", type=float, metavar="X", help="The return that scores 100.")
@click.option(
    "--set",
    "others",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="Any other key. Repeatable. KEY=null removes a key.",
)
def metadata(path: str, others: dict[str, Any], **named: Any) -> None:
    """Set the metadata of PATH, which `recorder info` shows.

    \b
    Example:
      recorder metadata runs/hopper --ref-min-score -20 --ref-max-score 3234
    """
    values = others | {key: value for key, value in named.items() if value is not None}
    if not values:
        raise click.UsageError("give something to set, as in --description 'A random policy'")
    recorder.set_metadata(path, **values)
    click.echo(text.printable(f"Set {', '.join(values)} in {path}"))


@click.command()
@click.argument("path")
def compact(path: str) -> None:
    """Merge the small shards of PATH. Others may read and write meanwhile.

    \b
    Example:
      recorder compact runs/hopper
    """
    with progress_bar("shards") as progress:
        before, after = recorder.compact(path, progress=progress)
    click.echo(text.printable(f"{path} had {text.count(before, 'shard')}, and has {after:,}"))


COMMANDS = [filter_episodes, split, merge, metadata, compact]
