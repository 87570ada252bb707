"""One self-contained web page about a dataset."""

import os
from collections.abc import Callable
from typing import Any

from recorder.replay.dataset import Dataset
from recorder.review.output import new_file


def write_report(
    ds: Dataset,
    destination: str | os.PathLike[str],
    *,
    agent: Any = None,
    force: bool = False,
    progress: Callable[..., None] | None = None,
) -> None:
    """Write an HTML page of scores, distributions, the audit's findings and example episodes.

    The page has no script and loads nothing. No env is built.

    Args:
        ds: A dataset or a view.
        destination: The .html file.
        agent: In multi-agent data, the one agent to give a section. By default the first eight.
        force: Replace an existing file.
        progress: As in `check_dataset`, which takes most of the time.
    """
    from recorder.review.report.page import render_page  # It loads Jinja and Pillow.

    with new_file(ds, destination, (".html", ".htm"), force) as path:
        page = render_page(ds, agent, progress)
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
