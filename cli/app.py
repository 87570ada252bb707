"""The command group, and the one place where errors become messages."""

from typing import Any, NoReturn

import click

import recorder

from . import convert, curate, look, trust
from .info import info
from .record import record
from .text import one_line


def _fail(ctx: click.Context, message: str, status: int) -> NoReturn:
    click.echo(f"Error: {one_line(message)}", err=True)
    ctx.exit(status)


class OneLineErrors(click.Group):
    """Keeps tracebacks for bugs, and usage text for `--help`."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _fail(ctx, error.format_message(), error.exit_code)
        except BrokenPipeError:
            raise  # click exits quietly when the reader of a pipe has gone.
        except (recorder.RecorderError, OSError, ModuleNotFoundError) as error:
            _fail(ctx, str(error), 1)


@click.group(
    cls=OneLineErrors,
    commands=[record, info, *convert.COMMANDS, *look.COMMANDS, *trust.COMMANDS, *curate.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="episode-recorder", prog_name="recorder")
def main() -> None:
    """Record reinforcement-learning episodes and inspect the datasets.

    \b
    Example:
      recorder record CartPole-v1 runs/cartpole --episodes 100
      recorder info runs/cartpole
    """
