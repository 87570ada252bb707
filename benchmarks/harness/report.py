"""Rows as a Markdown table, with their notes and the machine that produced them."""

import os
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from .options import Options
from .rows import Row

_PACKAGES = "episode-recorder minari gymnasium numpy h5py zstandard torch jax ale-py mujoco"
_VERDICTS = {True: "met", False: "**missed**", None: "-"}


def render(rows: Sequence[Row], options: Options, failed: Sequence[str]) -> str:
    """The whole report."""
    notes = list(dict.fromkeys(row.note for row in rows if row.note))
    table = ["| Work | Ours | Peer | Ratio | Target | Result |", "|---|--:|--:|--:|--:|---|"]
    table += [_line(row, notes) for row in rows]
    paragraphs = [
        "\n".join(table),
        "Lower figures are better; the ratio is the peer's over ours.",
        "\n".join(f"{number}. {note}" for number, note in enumerate(notes, 1)),
        "**Quick run:** too little work to judge a target." if options.quick else "",
        f"**Failed:** {', '.join(failed)}." if failed else "",
        f"Hardware: {_hardware()}.",
        f"Versions: {_versions()}.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def figure(value: float) -> str:
    """Three significant digits, or every whole digit."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _line(row: Row, notes: list[str]) -> str:
    cells = [
        f"{row.work} [{notes.index(row.note) + 1}]" if row.note else row.work,
        _cell(row.ours, f" {row.unit}"),
        _cell(row.peer, f" {row.unit}"),
        _cell(row.ratio, "x"),
        _cell(row.target, "x") if row.limit is None else f"< {figure(row.limit)} {row.unit}",
        _VERDICTS[row.met],
    ]
    return f"| {' | '.join(cells)} |"


def _cell(value: float | None, suffix: str) -> str:
    return "-" if value is None else figure(value) + suffix


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = models[0] if models else platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{cpu}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"


def _versions() -> str:
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES.split():
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            continue
    return ", ".join(versions)
