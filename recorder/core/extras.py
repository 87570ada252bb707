"""Importing a library that is an optional extra."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that says how to install `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # Naming the project alone would send pip to an index that does not have it.
        raise ModuleNotFoundError(
            f"This needs the {extra} extra ({error}). Run `pip install '.[{extra}]'` in a clone, "
            f"or `pip install 'episode-recorder[{extra}] @ git+<repository URL>'`.",
            name=error.name,
        ) from error
