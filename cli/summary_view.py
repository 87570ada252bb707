"""The result of `recorder.summarize`, drawn for a terminal."""

import json
import math
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.tree import Tree

from .text import count, number, plain, printable, size

Json = dict[str, Any]

_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = " .:-=+*#@"
_HEADLINE_KEYS = ("description", "author")


def print_summary(summary: Json) -> None:
    # Without these, rich would read `[red]` or `:smile:` in a dataset's text as its own markup.
    console = Console(markup=False, emoji=False, highlight=False)
    sections = [
        _overview(summary),
        _scores(summary, _ASCII_BARS if console.options.ascii_only else _BARS),
        _agents(summary["agents"]),
        *_spaces(summary),
        _leaves(_all_leaves(summary)),
        _metadata(summary["metadata"]),
    ]
    with console.capture() as capture:
        for section in filter(None, sections):
            console.print(section)
            console.print()
    page = "\n".join(line.rstrip() for line in capture.get().rstrip().split("\n"))
    print(page.encode(console.encoding, "backslashreplace").decode(console.encoding))


def _table(*headers: str, left: int = 1, show_header: bool = True) -> Table:
    """A borderless table whose first `left` columns hold text, and the others numbers."""
    table = Table(box=None, pad_edge=False, show_header=show_header)
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index < left else "right", overflow="fold")
    return table


def _overview(summary: Json) -> Table:
    table = _table("", "", left=2, show_header=False)
    table.columns[0].style = "bold"
    for label, value in _facts(summary):
        table.add_row(label, printable(value))
    return table


def _facts(summary: Json) -> Iterator[tuple[str, str]]:
    ends = ", ".join(f"{amount:,} {end}" for end, amount in summary["ends"].items() if amount)
    yield "dataset", summary["path"]
    for key in _HEADLINE_KEYS:
        if value := summary["metadata"].get(key):
            yield key, plain(value)
    episode, steps = ("game", "ticks") if summary["agents"] else ("episode", "steps")
    names = ((recording["env"] or {}).get("name") for recording in summary["recordings"])
    yield "env", summary["env_id"] or str(next(filter(None, names), "unknown"))
    yield f"{episode}s", f"{summary['episodes']:,}" + (f" ({ends})" if ends else "")
    yield steps, f"{summary['steps']:,}"
    yield "size", size(summary["size_bytes"])
    yield "recordings", f"{len(summary['recordings']):,}"
    parts = summary["agents"] or [summary]
    if amount := sum(part["unknown_final_observations"] for part in parts):
        yield "note", f"the final observation is unknown in {count(amount, 'episode')}"
    if amount := summary["ends"]["interrupted"]:
        yield "note", f"return and length leave out {count(amount, f'interrupted {episode}')}"
    if amount := summary["non_finite_returns"]:
        yield "note", f"return leaves out {count(amount, episode)} with NaN or infinity"
    has_reference = {"ref_min_score", "ref_max_score"} & summary["metadata"].keys()
    if has_reference and summary["returns"] and not summary["normalized_scores"]:
        yield "note", "normalized scores need two numbers, ref_min_score below ref_max_score"


def _scores(summary: Json, bars: str) -> Table | None:
    statistics = ("mean", "std", "min", "median", "max")
    table = _table("", *statistics)
    table.add_column("min to max")
    rows = {"return": "returns", "normalized": "normalized_scores", "length": "lengths"}
    for label, key in rows.items():
        if scores := summary[key]:
            numbers = (number(scores[statistic]) for statistic in statistics)
            counts = scores.get("histogram", {}).get("counts", [])
            table.add_row(label, *numbers, _sparkline(counts, bars))
    return table if table.row_count else None


def _sparkline(counts: list[int], bars: str) -> str:
    # Rounding up keeps a single outlier visible.
    return "".join(bars[math.ceil(amount * (len(bars) - 1) / max(counts))] for amount in counts)


def _agents(agents: list[Json]) -> Table | None:
    table = _table("agent", "games", "steps", "mean return", "std", "min", "max")
    for agent in agents:
        returns = agent["returns"] or {}
        numbers = (number(returns.get(name)) for name in ("mean", "std", "min", "max"))
        counts = f"{agent['episodes']:,}", f"{agent['steps']:,}"
        table.add_row(printable(str(agent["name"])), *counts, *numbers)
    return table if agents else None


def _spaces(summary: Json) -> Iterator[Tree | None]:
    """Agents whose spaces look alike share a tree."""
    for label, key in (("observations", "observation_space"), ("actions", "action_space")):
        if not summary["agents"]:
            yield _space_tree(label, summary[key])
        alike: dict[str, list[Json]] = {}
        for agent in summary["agents"]:
            alike.setdefault(json.dumps(agent[key]), []).append(agent)
        for group in alike.values():
            names = ", ".join(str(agent["name"]) for agent in group)
            yield _space_tree(label if len(alike) == 1 else f"{label} of {names}", group[0][key])


def _all_leaves(summary: Json) -> Json:
    own = {
        f"{agent['name']}: {name}": leaf
        for agent in summary["agents"]
        for name, leaf in agent["leaves"].items()
    }
    return {**summary["leaves"], **own}


def _space_tree(name: str, space: Json | None) -> Tree | None:
    if space is None:
        return None
    tree = Tree(printable(f"{name}: {_space_label(space)}"))
    branches = (_space_tree(child["name"], child["space"]) for child in space["children"])
    tree.children.extend(filter(None, branches))
    return tree


def _space_label(space: Json) -> str:
    parts = [space["type"]]
    if space["dtype"]:
        parts.append(_array_label(space["dtype"], space["shape"]))
    low, high = space["low"], space["high"]
    if low is not None or high is not None:
        parts.append(f"from {'-inf' if low is None else number(low)}")
        parts.append(f"to {'inf' if high is None else number(high)}")
    return " ".join(parts)


def _array_label(dtype: str, shape: list[int] | None) -> str:
    return f"{dtype}{shape or ''}"


def _leaves(leaves: Json) -> Table | None:
    table = _table("leaf", "type", "stored", "raw", "ratio", left=2)
    for name, leaf in leaves.items():
        is_array = leaf["kind"] == "array"
        stored, raw = leaf["stored_bytes"], leaf["raw_bytes"]
        table.add_row(
            printable(name),
            printable(_array_label(leaf["dtype"], leaf["shape"]) if is_array else leaf["kind"]),
            size(stored),
            size(raw),
            f"{raw / stored:.1f}x" if stored else "",
        )
    return table if leaves else None


def _metadata(metadata: Json) -> Table | None:
    table = _table("metadata", "", left=2)
    for key, value in metadata.items():
        if key not in _HEADLINE_KEYS:
            table.add_row(printable(key), printable(plain(value)))
    return table if table.row_count else None
