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


class StandIn(Adapter):
    """Attributes are read from the env and written to it, and `isinstance` sees the env's class."""

    env: Any

    def _keep(self, **attributes: Any) -> None:
        """Set attributes of the wrapper itself."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.env.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.env, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.env, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._recording.__reduce__()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.env!r}>"

    def close(self) -> None:
        try:
            self._recording.close()
        finally:
            if hasattr(self.env, "close"):
                self.env.close()
