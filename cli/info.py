"""`recorder info`."""

import click

import recorder

from .text import echo_json


@click.command()
@click.argument("path", type=click.Path())
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def info(path: str, as_json: bool) -> None:
    """Summarize the dataset at PATH.

    \b
    Examples:
      recorder info runs/cartpole
      recorder info runs/cartpole --json | jq .returns.mean
    """
    summary = recorder.summarize(recorder.load(path))
    if as_json:
        echo_json(summary)
    else:
        from .summary_view import print_summary  # Only this form needs rich.

        print_summary(summary)
