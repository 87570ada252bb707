"""What every format's reader and writer is handed, to say how the work is going."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

Progress = Callable[[int, int], object]
"""Called with how much is done, and how much there is to do."""


@dataclass
class Conversion:
    """The outcome of an import or export.

    Attributes:
        format: The foreign format's name.
        episodes: How many episodes were written.
        steps: How many steps were written.
        notes: What was inferred, changed or left out, a sentence each.
        destination: Where they were written.
    """

    format: str
    episodes: int = 0
    steps: int = 0
    notes: list[str] = field(default_factory=list)
    destination: str = ""


class Job:
    """In an export, `destination` is where the result will end up once it is whole."""

    def __init__(
        self, outcome: Conversion, progress: Progress | None, destination: Path = Path()
    ) -> None:
        self.outcome, self.destination = outcome, destination
        self.progress: Progress = progress or (lambda _done, _total: None)

    def note(self, sentence: str) -> None:
        """Tell the user, once."""
        if sentence not in self.outcome.notes:
            self.outcome.notes.append(sentence)


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
