"""What every adapter has in common."""

import os
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

from recorder.core.documents import Document
from recorder.core.spaces import Space
from recorder.store.recording import Recording


class Request(NamedTuple):
    """What `record` was asked for. Every adapter is built from an env and this."""

    path: str | os.PathLike[str]
    infos: bool
    metadata: Mapping[str, Any] | None
    autoreset: Any

    def open(self, owner: object, spaces: tuple[Space, Space] | None, env: Document) -> Recording:
        return Recording(owner, self.path, spaces, self.metadata, env)


def derives_from(env: Any, *names: str) -> bool:
    """`isinstance` by the names of classes, so that their library need not be imported."""
    return any(cls.__name__ in names for cls in type(env).__mro__)


def forwarded(name: str) -> Any:
    """The bare env's attribute. A `__getattr__` would slow every attribute of the wrapper."""
    return property(attrgetter(f"env.unwrapped.{name}"))


class Adapter:
    """A wrapper that feeds a recording. `attach` and `flush` look for one among an env's layers."""

    env: Any
    _recording: Recording

    def _attach(self, outputs: dict[str, Any]) -> None:
        """Copy the policy's outputs, to be stored with the coming step."""
        raise NotImplementedError

    def close(self, **arguments: Any) -> None:
        try:
            self._seal()
        finally:
            if hasattr(self.env, "close"):
                self.env.close(**arguments)

    def _seal(self) -> None:
        self._recording.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> Literal[False]:
        self.close()
        return False


class StandIn(Adapter):
    """Attributes are read from the env and written to it, and `isinstance` sees the env's class."""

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
