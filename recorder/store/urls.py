"""Paths in an object store, reached through fsspec."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recorder.core.errors import ContractError
from recorder.core.extras import require

_PROTOCOL = re.compile(r"([a-z][a-z0-9+.-]+)://")


class Unreachable(OSError):
    """An object store failed or refused. It may work again later."""


@dataclass(frozen=True)
class Url:
    """As much of a Path as the store needs, for a dataset that is not on this machine."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0])

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        """The file system and the path in it. fsspec keeps one for each process."""
        fsspec = require("fsspec", "s3")
        try:
            yield fsspec.url_to_fs(self.text, use_listings_cache=False)
        except (FileNotFoundError, FileExistsError) as error:
            raise type(error)(f"{type(error).__name__}: {self}") from error
        except Exception as error:  # every file system has errors of its own
            raise Unreachable(f"{self}: {error or type(error).__name__}") from error

    def exists(self) -> bool:
        try:
            with self._opened() as (system, path):
                system.info(path)  # `exists` answers False to some failures too
        except FileNotFoundError:
            return False
        return True

    def list_names(self) -> list[str]:
        with self._opened() as (system, path):
            found = (entry.rstrip("/") for entry in system.ls(path, detail=False))
            return [entry.rpartition("/")[2] for entry in found if entry != path]

    def read_bytes(self) -> bytes:
        with self._opened() as (system, path):
            return bytes(system.cat_file(path))

    def read_all(self, names: Sequence[str]) -> list[bytes]:
        """These files of a folder, fetched side by side."""
        with self._opened() as (system, path):
            paths = [f"{path}/{name}" for name in names]
            contents = system.cat_ranges(paths, None, None, on_error="return") if paths else []
            for content in contents:
                if isinstance(content, Exception):
                    raise content
            return list(contents)

    def download(self, target: Path) -> None:
        with self._opened() as (system, path):
            system.get_file(path, str(target))

    def upload(self, source: Path, *, replace: bool = True) -> None:
        """An object appears whole. Unless `replace`, only the first upload succeeds."""
        try:
            with self._opened() as (system, path):
                system.put_file(str(source), path, **({} if replace else {"mode": "create"}))
        except Unreachable as error:
            if replace or not self.exists():  # servers differ in how they say "too late"
                raise
            raise FileExistsError(f"{self} exists") from error

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with self._opened() as (system, path):
                system.rm_file(path)
        except FileNotFoundError:
            if not missing_ok:
                raise


class _Inline(ThreadPoolExecutor):
    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **options))
        return future


def allow_uploads_at_exit() -> None:
    """fsspec's event loop looks hosts up on a thread pool, which Python has shut down by then."""
    require("fsspec.asyn", "s3").get_loop().set_default_executor(_Inline())


type Location = Path | Url


def locate(path: str | os.PathLike[str] | Url) -> Location:
    """Where a user's path or URL leads, whatever the working folder is later."""
    if isinstance(path, Url):
        return path
    if not isinstance(path, str | os.PathLike):
        raise ContractError(f"path must name a folder, but is {path!r:.80}.")
    text = os.fspath(path).removeprefix("file://")
    if _PROTOCOL.match(text):
        return Url(text.rstrip("/"))
    if re.match(r"(s3|gs|gcs|az|abfs):/", text):
        raise ContractError(f"{text} looks like a URL that lost a slash. Give it as a str.")
    return Path(text).expanduser().absolute()
