"""Telling other tools' datasets by their content."""

from pathlib import Path


def import_hint(path: Path) -> str | None:
    """What `path` holds and how to import it, if it is another tool's dataset."""
    return None
