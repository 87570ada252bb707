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
            f"This needs {module}, which cannot be imported ({error}). In a clone of "
            f"episode-recorder, run: pip install '.[{extra}]'\n"
            f"Without a clone: pip install 'episode-recorder[{extra}] @ git+<repository URL>'",
            name=error.name,
        ) from error
