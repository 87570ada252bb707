"""Find and run suites. A suite is any module in benchmarks/ that defines CASES."""

import importlib
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from .isolation import in_child, scratch
from .options import Options
from .rows import Row

_FOLDER = Path(__file__).parent.parent


def select(names: Sequence[str]) -> dict[str, list[str]]:
    """The cases that the names pick, by suite. No names pick everything."""
    selected: dict[str, list[str]] = {}
    unknown = set(names)
    for module in pkgutil.iter_modules([str(_FOLDER)]):
        suite = module.name
        if suite.startswith("_"):
            continue
        for case in getattr(_load(suite), "CASES", ()):
            aliases = {suite, case, f"{suite}/{case}"}
            unknown -= aliases
            if not names or aliases.intersection(names):
                selected.setdefault(suite, []).append(case)
    if unknown:
        raise LookupError(f"no suite or case is named {', '.join(sorted(unknown))}; see --list")
    return selected


def run(suite: str, case: str, options: Options) -> list[Row]:
    """Run a case in its own process, where earlier imports and heaps cannot sway it."""
    return in_child(_run_here, suite, case, options)


def with_summary(suite: str, results: dict[str, list[Row]]) -> list[Row]:
    """The cases' rows, followed by the suite's own `summary` once every case has run."""
    module = _load(suite)
    rows = [row for result in results.values() for row in result]
    if hasattr(module, "summary") and results.keys() == module.CASES.keys():
        rows += module.summary(list(results.values()))
    return rows


def _load(suite: str) -> ModuleType:
    return importlib.import_module(f"{_FOLDER.name}.{suite}")


def _run_here(suite: str, case: str, options: Options) -> list[Row]:
    with scratch() as folder:
        # Left alone, peers write into the home folder and fetch what they cannot find.
        os.environ.update(MINARI_DATASETS_PATH=str(folder), HF_HUB_OFFLINE="1")
        return list(_load(suite).CASES[case](options))
