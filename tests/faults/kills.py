"""Real signals at random moments of recording."""

import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import recorder
from faults import truth
from faults.processes import Child, as_counter, shared

_WRITERS_A_DATASET = 3


def run(folder, quick, seed):
    rng, counts = random.Random(seed), Counter()
    for kind in truth.KINDS:
        for _ in range(1 if quick else 50):
            counts[f"kills while recording {kind}"] += _stop_writers(folder, kind, rng)
    for how in (signal.SIGTERM, signal.SIGINT):
        for kind in rng.sample(truth.KINDS, 1) if quick else truth.KINDS * 4:
            counts[f"{how.name} while recording"] += _stop_writers(folder, kind, rng, how)
    return counts


def _stop_writers(folder, kind, rng, how=signal.SIGKILL):
    """Writers follow each other, so a later one may be stopped as it seals for an earlier one."""
    path, finished, known = folder / "data", shared(truth.WIDTH * _WRITERS_A_DATASET), {}
    shutil.rmtree(path, ignore_errors=True)
    for source in range(0, len(finished), truth.WIDTH):
        moves = rng.randint(1, truth.moves_for(kind, 8 if kind == "games" else 25))
        closes = rng.random() < 0.25

        def work(ready, source=source, moves=moves, closes=closes):
            player = truth.Player(kind, path, source, finished)
            player.play(moves)
            with suppress(KeyboardInterrupt):
                ready()
                if closes:
                    player.env.close()
                    time.sleep(60)
                while True:
                    player.play()
                    time.sleep(0.0005 * (kind == "games"))
            player.env.close()

        with truth.small_segments():
            child = Child(work)
        time.sleep(rng.uniform(0, 0.02))
        assert child.stop(how) == (0 if how == signal.SIGINT else -how)
        found = truth.verify(recorder.load(path), as_counter(finished))
        assert found.items() >= known.items()
        known = found
    with truth.without_syncs():
        truth.recover(path)
    assert truth.verify(recorder.load(path), {}) == known
    assert not recorder.find_damage(path)
    return _WRITERS_A_DATASET
