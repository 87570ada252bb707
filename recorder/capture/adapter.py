"""What every adapter has in common."""

from typing import Any, Literal, Self

from recorder.store.recording import Recording


class Adapter:
    """A wrapper that feeds a recording. `attach` and `flush` look for one among an env's layers."""

    _recording: Recording
    _extras: Any

    def _attach(self, outputs: dict[str, Any]) -> None:
        """Copy the policy's outputs, to be stored with the coming step."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> Literal[False]:
        self.close()  # type: ignore[attr-defined]
        return False
