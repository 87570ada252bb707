"""`recorder record`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

import recorder

from . import text
from .parameters import import_function, parse_pairs, search_current_folder
from .progress import progress_bar

_POSITIVE = click.IntRange(min=1)
_EXIT_INTERRUPTED = 130


@click.command()
@click.argument("env_id")
@click.argument("path")
@click.option("--episodes", type=_POSITIVE, metavar="N", help="Record N whole episodes.")
@click.option("--steps", type=_POSITIVE, metavar="N", help="Record N steps in all.")
@click.option(
    "--num-envs", type=_POSITIVE, default=1, metavar="N", help="Share the work among N envs."
)
@click.option("--workers", type=_POSITIVE, metavar="N", help="Share the work among N processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Make the run repeatable.")
@click.option(
    "--policy",
    metavar="MODULE:FUNCTION",
    callback=import_function,
    help="A function from one observation to one action. Random by default.",
)
@click.option(
    "--env-kwarg",
    "-k",
    "env_kwargs",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="An argument for gymnasium.make. Repeatable.",
)
@click.option(
    "--metadata",
    "-m",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="A note to store with the recording. Repeatable.",
)
@click.option("--infos/--no-infos", default=True, help="Store the env's infos. On by default.")
def record(env_id: str, path: str, episodes: int | None, steps: int | None, **options: Any) -> None:
    """Run a policy in ENV_ID and add its episodes to the dataset at PATH.

    \b
    Examples:
      recorder record CartPole-v1 runs/cartpole --episodes 100 --seed 0
      recorder record FrozenLake-v1 runs/lake --steps 5000 -k is_slippery=false
      recorder record Hopper-v5 runs/hopper --episodes 20 --policy my_agent:act
      recorder record Hopper-v5 s3://lab/hopper --steps 1000000 --workers 8
    """
    if (episodes is None) == (steps is None):
        raise click.UsageError("give either --episodes or --steps, as in --episodes 100")
    if ":" in env_id:
        search_current_folder()
    try:
        with (
            redirect_stdout(sys.stderr),  # Envs and policies print; stdout is for the result.
            progress_bar("episodes" if episodes else "steps", episodes or steps or 0) as progress,
        ):
            added = recorder.collect(
                env_id, path, episodes=episodes, steps=steps, progress=progress, **options
            )
    except KeyboardInterrupt:
        in_tasks = (options["workers"] or 1) > 1 or options["scheduler"]
        kept = "tasks finished" if in_tasks else "episodes recorded"
        click.echo(f"Interrupted. The {kept} so far are kept.", err=True)
        sys.exit(_EXIT_INTERRUPTED)
    amount = f"{text.count(added.episodes, 'episode')} ({text.count(added.steps, 'step')})"
    click.echo(text.printable(f"Recorded {amount} of {env_id} in {path}"))
