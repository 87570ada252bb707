"""`recorder check` and `recorder replay`."""

import importlib
import os
import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout
from shutil import get_terminal_size
from typing import Any

import click

import recorder

from . import text
from .parameters import import_function, search_current_folder
from .progress import progress_bar

_SHOWN = 10
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_EXIT_DIFFERS, _EXIT_NOT_REPLAYED = 1, 3

_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _say(message: str, indent: int = 0, label: str = "") -> None:
    """A paragraph, wrapped to the terminal. A `label` is a severity."""
    start = f"{label}: " if label else " " * indent
    lines = textwrap.fill(
        start + text.one_line(message),
        min(get_terminal_size().columns, 100),
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    if label and not os.environ.get("NO_COLOR"):
        lines = click.style(label, fg=_COLOURS[label], bold=True) + lines.removeprefix(label)
    click.echo(lines)


def _some(items: list[Any]) -> str:
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(map(str, items[:_SHOWN])) + more


@click.command()
@click.argument("path", type=click.Path())
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option(
    "--salvage",
    "destination",
    type=click.Path(),
    metavar="DESTINATION",
    help="Copy the episodes that are whole into a new dataset.",
)
@click.option("--force", is_flag=True, help="Replace a dataset at DESTINATION.")
@_json_option
def check(path: str, strict: bool, destination: str | None, force: bool, as_json: bool) -> None:
    """Verify the dataset at PATH, and audit it for mistakes.

    Looks for damaged files, a broken episode contract, NaN, values outside their space, frozen
    observations, duplicates, resets stored as final observations, and time-outs labelled as
    terminations. Exits with 1 on damage or a broken contract. PATH is never changed.

    \b
    Examples:
      recorder check runs/cartpole
      recorder check runs/cartpole --json | jq '.findings[].episodes'
      recorder check runs/damaged --salvage runs/saved
    """
    if force and destination is None:
        raise click.UsageError("--force goes with --salvage DESTINATION")
    with progress_bar("rows") as progress:
        report = recorder.check_dataset(path, progress=progress)
    if not as_json:
        _print_check(report)
    if destination is not None:
        saved = recorder.salvage(path, destination, force=force)
        report["salvaged"] = {"path": destination, "episodes": len(saved.dataset)}
        report["salvaged"]["lost"] = saved.lost
        if not as_json:
            _say(f"Saved {text.count(len(saved.dataset), 'episode')} in {destination}.")
            if saved.lost:
                _say(f"Known to be lost: {_some(saved.lost)}.")
    if as_json:
        text.echo_json(report)
    has_warnings = any(finding["severity"] == "warning" for finding in report["findings"])
    if not report["ok"] or (strict and has_warnings):
        sys.exit(1)


def _print_check(report: dict[str, Any]) -> None:
    findings = report["findings"]
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        agent = "" if finding["agent"] is None else f"Agent {text.plain(finding['agent'])}: "
        _say(agent + finding["message"], label=finding["severity"])
        if finding["episodes"]:
            _say(f"Episodes: {_some(finding['episodes'])}", 2)
        if following is None or following["remedy"] != finding["remedy"]:
            _say(finding["remedy"], 2)
            click.echo()
    severities = [finding["severity"] for finding in findings]
    counts = [text.count(severities.count(name), name) for name in _COLOURS if name in severities]
    checked = "its episodes were not audited"
    if all(finding["kind"] != "damage" for finding in findings):
        amounts = text.count(report["episodes"], "episode"), text.count(report["steps"], "step")
        checked = "checked {} ({})".format(*amounts)
    _say(f"{report['path']}: {', '.join(counts) or 'no findings'}; {checked}.")


def _import_modules(_ctx: click.Context, _param: click.Parameter, names: tuple[str, ...]) -> None:
    for name in names:
        search_current_folder()
        try:
            with redirect_stdout(sys.stderr):
                importlib.import_module(name.removesuffix(".py"))
        except (ImportError, TypeError, ValueError) as error:
            raise click.BadParameter(f"cannot import {name}: {error}") from error


@click.command()
@click.argument("path", type=click.Path())
@click.argument("episodes", type=int, nargs=-1, metavar="[EPISODE]...")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=0.0,
    metavar="X",
    help="Let numbers differ by up to X. By default they must be equal.",
)
@click.option(
    "--import",
    metavar="MODULE",
    multiple=True,
    callback=_import_modules,
    expose_value=False,
    help="Import the module that registers the env. Repeatable.",
)
@click.option(
    "--env",
    "make_env",
    metavar="MODULE:FUNCTION",
    callback=import_function,
    help="A function that returns a new env, to use instead.",
)
@click.option("--trust", is_flag=True, help="Run the entry points that the dataset names.")
@_json_option
def replay(path: str, episodes: tuple[int, ...], as_json: bool, **options: Any) -> None:
    """Run the actions stored at PATH again, and compare the results.

    Replays every episode, or those with the given indices. Exits with 0 if all match, 1 if one
    differs, and otherwise 3 if some cannot be replayed.

    \b
    Examples:
      recorder replay runs/cartpole
      recorder replay runs/hopper 0 17 --tolerance 1e-9
      recorder replay runs/maze --import my_envs
    """
    dataset = recorder.load(path)
    for index in episodes:
        if not 0 <= index < len(dataset):
            raise click.UsageError(f"there is no episode {index}: the dataset has {len(dataset)}")
    if options["trust"]:
        search_current_folder()
    chosen = sorted(set(episodes))
    with redirect_stdout(sys.stderr), progress_bar("episodes") as progress:  # envs print
        view = dataset[chosen] if chosen else dataset
        report = recorder.replay_dataset(view, progress=progress, **options)
    report["path"] = path
    if chosen:
        _renumber(report, chosen.__getitem__)
    if as_json:
        text.echo_json(report)
    else:
        _print_replay(report)
    if not report["ok"]:
        sys.exit(_EXIT_DIFFERS if report["differences"] else _EXIT_NOT_REPLAYED)


def _renumber(report: dict[str, Any], index_of: Callable[[int], int]) -> None:
    for difference in report["differences"]:
        difference["episode"] = index_of(difference["episode"])
    for group in report["skipped"]:
        group["episodes"] = list(map(index_of, group["episodes"]))


def _print_replay(report: dict[str, Any]) -> None:
    differences = report["differences"]
    for found in differences[:_SHOWN]:
        where = "the reset" if found["step"] is None else f"step {found['step']}"
        _say(f"Episode {found['episode']} differs at {where}: {found['detail']}.", label="error")
    if len(differences) > _SHOWN:
        _say(f"{len(differences) - _SHOWN:,} more differ; --json lists them all.")
    if differences and report["missing"]:
        _say(
            f"The env was rebuilt without {', '.join(report['missing'])}, which may be the cause. "
            "Pass --trust if you trust the dataset, or give the whole env with --env.",
            label="note",
        )
    for group in report["skipped"]:
        _say(f"Not replayed. {group['reason']}", label="warning")
        _say(f"Episodes: {_some(group['episodes'])}", 2)
    skipped = sum(len(group["episodes"]) for group in report["skipped"])
    counts = {"different": len(differences), "not replayed": skipped}
    others = "".join(f", {amount:,} {name}" for name, amount in counts.items() if amount)
    total = text.count(report["episodes"], "episode")
    _say(f"{report['path']}: {report['matched']:,} of {total} matched{others}.")


COMMANDS: list[click.Command] = [check, replay]
