"""Keep one measurement's files and memory away from the next one's."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder under TMPDIR, removed on exit."""
    with tempfile.TemporaryDirectory(prefix="recorder-benchmark-") as folder:
        yield Path(folder)


def in_child[T](function: Callable[..., T], *args: Any) -> T:
    """Call a picklable function in a fresh interpreter. What it prints goes to stderr."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=os.dup2, initargs=(2, 1)) as pool:
        return pool.submit(function, *args).result()
