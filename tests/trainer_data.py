"""Small datasets whose values say which step they belong to, for the trainers' tests."""

import numpy as np
from helpers import write

import recorder

# Steps, terminated, truncated, and whether the final observation is known.
ENDINGS = [
    (3, True, False, True),
    (3, False, True, True),
    (4, True, True, True),
    (4, False, True, False),
    (2, True, False, False),
    (1, False, True, False),
    (9, False, False, True),
]
# Step t of episode e is stamped 20e + t. A time-out into the unknown is no transition.
STEPS = [20 * e + t for e, (length, *_) in enumerate(ENDINGS) for t in range(length)]
TRANSITIONS = [stamp for stamp in STEPS if stamp not in (63, 100)]
TERMINAL = [2, 43, 81]


def column(stamps):
    return stamps[:, None].astype(np.float64)


def stamped(path, observe=column, act=column, **spaces):
    """Episodes with every kind of ending. The reward is the stamp plus a half."""
    episodes = []
    for number, (length, terminated, truncated, known) in enumerate(ENDINGS):
        stamps, last = 20 * number + np.arange(length + 1), np.arange(length) == length - 1
        episodes.append(
            recorder.Episode(
                observations=observe(stamps),
                actions=act(stamps[:-1]),
                rewards=stamps[:-1] + 0.5,
                terminations=last & terminated,
                truncations=last & truncated,
                has_final_observation=known,
            )
        )
    write(path, episodes[:3], **spaces)
    return write(path, episodes[3:], **spaces)


def frames(stamps, shape=(64, 48, 3)):
    """Every value of a frame is its stamp plus its index along the last axis."""
    return (stamps.reshape(-1, *[1] * len(shape)) + np.indices(shape)[-1]).astype(np.uint8)
