"""Gathering what the page shows, and filling in the template."""

import json
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import jinja2
import numpy as np

from recorder.core.version import __version__
from recorder.replay.dataset import Dataset
from recorder.replay.summary import env_name, summarize
from recorder.review.check import check_dataset
from recorder.review.lookup import agent_view, players, positions
from recorder.review.report.charts import minus
from recorder.review.report.examples import examples
from recorder.review.report.leaves import leaf_panels
from recorder.review.report.scores import score_charts

_MOST_AGENTS = 8


def render_page(ds: Dataset, agent: Any, progress: Callable[..., None] | None) -> str:
    agents = players(ds) if agent is None else {agent: agent_view(ds, agent)}
    summary, audit = summarize(ds), check_dataset(ds, progress=progress)
    unit = "game" if ds._reader.has_games else "episode"
    # What a damaged file holds cannot be drawn, but the page can still say what is wrong.
    can_read = not any(finding["file"] for finding in audit["findings"])
    views = [(None, ds), *list(agents.items())[:_MOST_AGENTS]]
    parts = [_part(name, view, ds, unit, can_read) for name, view in views]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, plain=_plain)
    return environment.get_template("page.html").render(
        # The page is made to be passed on, so it does not say where the dataset is kept.
        name=PurePosixPath(summary["path"]).name,
        env=env_name(ds),
        summary=summary,
        findings=[_without_folder(finding, summary["path"]) for finding in audit["findings"]],
        unit=unit,
        parts=parts,
        version=__version__,
    )


@np.errstate(over="ignore", invalid="ignore")  # The audit speaks of NaN and infinity.
def _part(name: Any, view: Dataset, ds: Dataset, unit: str, can_read: bool) -> dict[str, Any]:
    """The charts of the whole dataset, or of one agent."""
    indices = np.arange(len(ds)) if view is ds else positions(view, ds)
    has_steps = can_read and not view._reader.has_games
    return {
        "agent": name,
        "scores": score_charts(view, indices, unit),
        "panels": list(leaf_panels(view)) if can_read and len(view) else [],
        "examples": examples(view, indices) if has_steps else [],
    }


def _without_folder(finding: dict[str, Any], folder: str) -> dict[str, Any]:
    texts = {key: finding[key].replace(f"{folder}/", "") for key in ("message", "remedy")}
    return {**finding, **texts}


def _number(value: float | None) -> str:
    if value is None:
        return "n/a"
    is_count = isinstance(value, int) or 1000 <= abs(value) < 1e12
    return minus(f"{value:,.0f}" if is_count else f"{value:.4g}")


def _plain(value: Any) -> str:
    parts = value if isinstance(value, list) and value else [value]
    if all(isinstance(part, str) for part in parts):
        return ", ".join(parts)
    return json.dumps(value, ensure_ascii=False)
