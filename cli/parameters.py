"""Types of command-line values."""

import ast
import importlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import reduce
from typing import Any

import click


def search_current_folder() -> None:
    """Let imports find the user's modules, as under `python -m`. Console scripts do not."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def parse_pairs(
    _ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Turn repeated KEY=VALUE options into a dict."""
    parsed = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"expected KEY=VALUE, got {pair!r}")
        parsed[key] = _literal(text)
    return parsed


def _literal(text: str) -> Any:
    # Both spellings are read, since `False` taken for a string would count as true.
    with suppress(ValueError):
        return json.loads(text)
    with suppress(SyntaxError, TypeError, ValueError):
        return ast.literal_eval(text)
    return text


def import_function(
    _ctx: click.Context, _param: click.Parameter, reference: str | None
) -> Callable[..., Any] | None:
    """Find the callable that `module:function` or `module:object.method` names."""
    if reference is None:
        return None
    module_name, _, attribute = reference.partition(":")
    if not (module_name and attribute) or module_name.startswith("."):
        raise click.BadParameter(f"expected MODULE:FUNCTION, as in policy:act, got {reference!r}")
    search_current_folder()
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name.removesuffix(".py"))
    except ImportError as error:
        raise click.BadParameter(f"cannot import {module_name}: {error}") from error
    try:
        function: object = reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise click.BadParameter(str(error)) from error
    if not callable(function):
        raise click.BadParameter(f"{reference} is not callable")
    return function
