"""A progress bar on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_SECONDS_BETWEEN_UPDATES = 0.05


@contextmanager
def progress_bar(unit: str, total: int | None = None) -> Iterator[Callable[..., None] | None]:
    """Yield a function to call with the amount done, and perhaps the total.

    It is None when no one is watching.
    """
    if not sys.stderr.isatty():
        yield None
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), unit, TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(unit, total=total)
        next_update = 0.0

        def update(done: int, total: int | None = None) -> None:
            # An update costs about as much as a step of a small env.
            nonlocal next_update
            if (now := monotonic()) >= next_update:
                next_update = now + _SECONDS_BETWEEN_UPDATES
                bar.update(task, completed=done, total=total)

        yield update
