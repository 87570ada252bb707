"""Ctrl-C at each point of a step at which Python can raise it: around every call."""

import random
import shutil
import sys
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import recorder
from faults import truth

_PACKAGE = str(Path(recorder.__file__).parent)


def run(folder, quick, seed):
    counts = Counter()
    with truth.without_syncs(), truth.small_segments(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The rewards .* are not stored")
        for kind in truth.KINDS:
            places = _interrupt(kind, folder / "data", None)
            points = distinct_points(places)
            for point in random.Random(seed).sample(points, 5) if quick else points:
                was_reached = len(_interrupt(kind, folder / "data", point)) > point
                counts[f"points in steps of {kind}"] += was_reached
    return counts


@contextmanager
def ctrl_c_at(point):
    """Raise and catch an interrupt at that point of the block. Gives the places passed."""
    places = []

    def profile(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(_PACKAGE):
            places.append((frame.f_code, frame.f_lasti, frame.f_back.f_lineno))
            if len(places) - 1 == point:
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        sys.setprofile(profile)  # which an exception removes
        yield places
    sys.setprofile(None)


def distinct_points(places):
    return sorted({place: point for point, place in enumerate(places)}.values())


def _interrupt(kind, path, point):
    """The user catches the interrupt, resets and goes on. Returns the places that were passed."""
    finished = Counter()
    shutil.rmtree(path, ignore_errors=True)
    player = truth.Player(kind, path, 0, finished)
    player.play(1)
    with ctrl_c_at(point) as places:
        player.play(1 if kind == "games" else 3)
    player.reset()
    player.play(1 if kind == "games" else 4)
    player.env.close()
    truth.verify(recorder.load(path), finished, gaps=True)
    return places
