"""The command-line switches, as a case sees them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """With `only_ours` a case leaves out its peer; with `quick` it does less work."""

    quick: bool = False
    only_ours: bool = False

    def scale(self, count: int) -> int:
        """The amount of work to do where a full run does `count`."""
        return max(1, count // 10) if self.quick else count

    def repeats(self, count: int) -> int:
        """The number of repeats where a full run takes `count`."""
        return 1 if self.quick else count
