"""Repeat rival measurements in turn, so that a slow spell of the machine hits them all."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial


def interleave[T](jobs: Mapping[str, Callable[[], T]], repeats: int) -> dict[str, list[T]]:
    """Call the jobs round-robin, `repeats` times each, and return what each call gave."""
    results: dict[str, list[T]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            gc.collect()
            results[name].append(job())
    return results


def median_seconds(
    jobs: Mapping[str, Callable[[], object]],
    repeats: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each job's median time over interleaved calls."""

    def timed(job: Callable[[], object]) -> float:
        start = clock()
        job()
        return clock() - start

    times = interleave({name: partial(timed, job) for name, job in jobs.items()}, repeats)
    return {name: statistics.median(seconds) for name, seconds in times.items()}
