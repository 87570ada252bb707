"""Recording Atari frames, against Minari's JPEG."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from .harness import Options, Row, check
from .harness.cost import compare
from .harness.loops import Workload
from .harness.recorders import Ours
from .harness.tapes import PlaybackEnv, Tape, capture_atari

GAMES = ("Breakout", "MsPacman", "Pong", "Seaquest", "SpaceInvaders")


def frames(game: str, options: Options) -> list[Row]:
    tape = capture_atari(game, options.scale(2_000))
    # One pass on both sides: a frame that came round again would flatter a compressor.
    workload = Workload(partial(PlaybackEnv, tape), len(tape.steps))
    costs = compare(options, workload, workload, verify=partial(_check_lossless, tape))
    note = "Real frames and infos, played back. Ours are checked bit for bit; Minari's are lossy."
    return costs.rows(f"Atari, {game}", cheaper=6, smaller=3, note=note)


def summary(results: list[list[Row]]) -> list[Row]:
    """All games together. Each ran the same number of steps, so the total is their mean."""
    return [
        replace(
            rows[0],
            work=rows[0].work.replace(GAMES[0], f"all {len(GAMES)} games"),
            ours=fmean(row.ours for row in rows),
            peer=rows[0].peer and fmean(row.peer for row in rows),
            note="",
        )
        for rows in zip(*results, strict=True)
    ]


def _check_lossless(tape: Tape, folder: Path) -> None:
    dataset = Ours().load(folder)
    steps = iter(tape.steps)
    for index, (first, _) in enumerate(tape.resets):
        episode = dataset[index]
        played = [first, *(next(steps)[0] for _ in range(len(episode)))]
        same = all(map(np.array_equal, episode.observations, played))
        check(same, f"the frames of episode {index} changed")


CASES = {game.lower(): partial(frames, game) for game in GAMES}
