"""What recording adds to a loop: CPU time and bytes on disk, per step."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .isolation import scratch
from .loops import Loop, Workload
from .options import Options
from .recorders import Minari, Ours, Recorder, check_stored, record
from .report import figure
from .rows import Row
from .timing import interleave

_INSTALMENTS = 100


@dataclass(frozen=True)
class Run:
    """One recording of `steps` steps, with its added µs and its bytes per step."""

    steps: int
    micros: float
    size: float


@dataclass(frozen=True)
class Cost:
    """Repeated recordings of one workload."""

    runs: list[Run]

    @property
    def micros(self) -> float:
        """The median CPU time added to a step."""
        return statistics.median(run.micros for run in self.runs)

    @property
    def size(self) -> float:
        """The median bytes on disk per step."""
        return statistics.median(run.size for run in self.runs)

    def __str__(self) -> str:
        micros = [run.micros for run in self.runs]
        spread = f"{figure(min(micros))} to {figure(max(micros))} µs"
        return f"{len(self.runs)} x {self.runs[0].steps:,} steps, {spread}"


@dataclass(frozen=True)
class Comparison:
    """Our cost, and Minari's unless it was skipped."""

    ours: Cost
    peer: Cost | None

    def rows(
        self, work: str, cheaper: float | None = None, smaller: float | None = None, note: str = ""
    ) -> list[Row]:
        """A row for the time and a row for the size, with those target ratios."""
        ours, peer = self.ours, self.peer
        note = f"{note} Ours: {ours}.{f' Minari: {peer}.' if peer else ''}".strip()
        return [
            Row(f"{work}: CPU", "µs/step", ours.micros, peer and peer.micros, cheaper, note=note),
            Row(f"{work}: size", "B/step", ours.size, peer and peer.size, smaller, note=note),
        ]


def compare(
    options: Options,
    ours: Workload,
    peer: Workload,
    *,
    repeats: int = 3,
    minari_settings: dict | None = None,
    verify: Callable[[Path], None] | None = None,
) -> Comparison:
    """Measure both recorders in turn. `verify` is handed each dataset of ours."""
    sides: dict = {"ours": (Ours(), ours, verify)}
    if not options.only_ours:
        sides["peer"] = (Minari(**minari_settings or {}), peer, None)
    for recorder, workload, _ in sides.values():
        with scratch() as folder:  # Imports and first-call caches stay off the clock.
            record(recorder, replace(workload, calls=3), folder)
    jobs = {name: partial(_measure, *side) for name, side in sides.items()}
    runs = interleave(jobs, options.repeats(repeats))
    return Comparison(Cost(runs["ours"]), Cost(runs["peer"]) if "peer" in runs else None)


def _measure(recorder: Recorder, workload: Workload, verify: Callable[[Path], None] | None) -> Run:
    with scratch() as folder:
        seconds, steps = added_seconds(recorder, workload, folder)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        check_stored(recorder, folder, steps)
        if verify:
            verify(folder)
    return Run(steps, seconds / steps * 1e6, size / steps)


def added_seconds(recorder: Recorder, workload: Workload, folder: Path) -> tuple[float, int]:
    """The CPU time of all threads from wrapping to closing, less the same loop on a bare env.

    The machine's speed drifts by more than a fast recorder costs, so the two loops take turns in
    short instalments. The bare one is timed on its own thread's clock, which leaves all background
    work on the recorder's bill.
    """
    env, twin = workload.make_env(), workload.make_env()
    actions = workload.draw_actions(env)
    bare, bare_seconds = Loop(twin, actions), 0.0
    instalment = max(1, workload.calls // _INSTALMENTS)

    start = time.process_time()
    env = recorder.wrap(env, folder)
    recorded = Loop(env, actions)
    for done in range(0, workload.calls, instalment):
        calls = min(instalment, workload.calls - done)
        recorded.advance(calls)
        bare_start = time.thread_time()
        bare.advance(calls)
        bare_seconds += time.thread_time() - bare_start
    recorder.finish(env)
    recorded_seconds = time.process_time() - start - bare_seconds

    twin.close()
    return recorded_seconds - bare_seconds, recorded.steps
