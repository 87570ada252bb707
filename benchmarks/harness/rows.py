"""What a case returns, and how it refuses to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One comparison. Both figures are costs, in `unit`: lower is better.

    Attributes:
        target: The least `peer / ours` that meets the goal.
        limit: The bound that `ours` must stay under, for a goal that needs no peer.
        note: How the figures were taken; printed under the table.
    """

    work: str
    unit: str
    ours: float
    peer: float | None = None
    target: float | None = None
    limit: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """`peer / ours`, or None where there is no peer or noise has swallowed our cost."""
        return self.peer / self.ours if self.peer is not None and self.ours > 0 else None

    @property
    def met(self) -> bool | None:
        """Whether the goal holds, or None where there is nothing to judge."""
        if self.limit is not None:
            return self.ours < self.limit
        if self.target is None or self.ratio is None:
            return None
        return self.ratio >= self.target


class CheckFailed(Exception):
    """The work that was timed gave a wrong result, so its time means nothing."""


def check(condition: object, message: str) -> None:
    """Fail the case with `message` unless `condition` holds."""
    if not condition:
        raise CheckFailed(message)
