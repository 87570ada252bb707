"""Recording on two worker processes against one."""

import itertools
from functools import partial

import recorder

from .harness import Options, Row, check, median_seconds, scratch

_NOTE = "Wall time of `collect`, starting the workers included. The peer is one worker."


def half_cheetah(options: Options) -> list[Row]:
    episodes, numbers = options.scale(320), itertools.count()
    with scratch() as folder:

        def run(workers: int) -> None:
            path = folder / str(next(numbers))
            recorder.collect("HalfCheetah-v5", path, episodes=episodes, seed=0, workers=workers)
            check(recorder.load(path).total_steps == episodes * 1_000, "steps are missing")

        seconds = median_seconds({"two": partial(run, 2), "one": partial(run, 1)}, 1)
    return [
        Row(
            f"Two workers, {episodes} HalfCheetah episodes", "s", *seconds.values(), 1.7, note=_NOTE
        )
    ]


CASES = {"half-cheetah": half_cheetah}
