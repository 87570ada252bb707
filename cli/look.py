"""The commands that show what a dataset holds, other than `info`."""

import click

from .episodes import episodes
from .ls import ls
from .pictures import render, report
from .show import show

COMMANDS: list[click.Command] = [ls, episodes, show, report, render]
