"""What an audit finds."""

from typing import Any, Literal, NamedTuple

import numpy as np

from recorder.core.documents import Document
from recorder.core.values import Array, tagged

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Finding(NamedTuple):
    """`episodes` has rising indices into the dataset that was checked."""

    kind: str
    severity: Severity
    message: str
    remedy: str
    episodes: Array = np.zeros(0, np.int64)
    leaf: str | None = None
    agent: Any = None
    file: str | None = None

    def to_json(self) -> Document:
        agent = list(self.agent) if isinstance(self.agent, tuple) else self.agent
        return {**self._asdict(), "episodes": self.episodes.tolist(), "agent": tagged(agent)}


def counted(episodes: Array) -> str:
    return f"{len(episodes):,} episode{'' if len(episodes) == 1 else 's'}"
