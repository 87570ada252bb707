"""Ctrl-C at each point of a step at which Python can raise it: around every call."""

import itertools
import sys
from collections import Counter
from pathlib import Path

import recorder
from faults import truth

_PACKAGE = str(Path(recorder.__file__).parent)


def run(folder, quick, seed):
    counts = Counter()
    with truth.without_syncs(), truth.small_segments(1024):
        for kind in truth.KINDS:
            stride = (7 if kind == "games" else 1) * (41 if quick else 1)
            for point in itertools.count(seed % stride, stride):
                if not _interrupt(kind, folder / f"{kind}-{point}", point):
                    break
                counts[f"points in steps of {kind}"] += 1
    return counts


def _interrupt(kind, path, point):
    """The user catches the interrupt, resets and goes on. False if the steps have no such point."""
    finished, points = Counter(), itertools.count()
    player = truth.Player(kind, path, 0, finished)
    player.play(1 if kind == "games" else 2)

    def profile(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(_PACKAGE)
        if event in ("call", "c_return") and is_ours and next(points) == point:
            raise KeyboardInterrupt

    was_interrupted = False
    sys.setprofile(profile)
    try:
        player.play(1 if kind == "games" else 2)
    except KeyboardInterrupt:
        was_interrupted = True
    finally:
        sys.setprofile(None)
    player.reset()
    player.play(1 if kind == "games" else 6)
    player.env.close()
    truth.verify(recorder.load(path), finished, gaps=True)
    return was_interrupted
