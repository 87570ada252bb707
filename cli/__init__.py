"""The `recorder` command: one module per subcommand, each a thin layer over the public API."""

from .app import main

__all__ = ["main"]
