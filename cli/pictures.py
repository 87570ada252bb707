"""`recorder report` and `recorder render`."""

from typing import Any

import click

import recorder

from .parameters import search_current_folder
from .progress import progress_bar
from .text import count, echo_lines, printable

_force = click.option("--force", is_flag=True, help="Replace the file if it exists.")


@click.command()
@click.argument("path", type=click.Path())
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
@click.option("--agent", metavar="NAME", help="Give only this agent a section.")
@_force
def report(path: str, output: str, agent: str | None, force: bool) -> None:
    """Write a web page about the dataset at PATH, which works offline.

    \b
    Example:
      recorder report runs/cartpole -o report.html
    """
    ds = recorder.load(path)
    with progress_bar("checked") as progress:
        recorder.write_report(ds, output, agent=agent, force=force, progress=progress)
    echo_lines([printable(f"Wrote {output}")])


# Unknown options pass as arguments, so that the episode -1 is not taken for one.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("path", type=click.Path())
@click.argument("episode")
@click.option("-o", "--output", type=click.Path(), required=True, help="A .gif or .mp4 file.")
@click.option("--leaf", metavar="NAME", help="Draw this stored array, such as observations/wrist.")
@click.option("--agent", metavar="NAME", help="Draw this agent's frames.")
@click.option("--replay", is_flag=True, help="Replay the env even if frames are stored.")
@click.option("--fps", type=float, help="Frames a second. By default the env's own, or 30.")
@click.option("--trust", is_flag=True, help="Let the dataset name the code that builds its env.")
@_force
def render(path: str, episode: str, output: str, **options: Any) -> None:
    """Make a video of an EPISODE, from stored frames or by replaying the env.

    \b
    Examples:
      recorder render runs/cartpole 0 -o episode.gif
      recorder render runs/robot 12 -o episode.mp4 --leaf observations/wrist
    """
    ds = recorder.load(path)
    if options["trust"]:
        search_current_folder()
    with progress_bar("frames") as progress:
        done = recorder.render_episode(ds, episode, output, progress=progress, **options)
    source = done.leaf or f"a replay of {ds.env_id}"
    echo_lines([printable(f"Wrote {count(done.frames, 'frame')} from {source} to {output}")])
