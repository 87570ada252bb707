"""Episodes whose every value names its episode and step, for holding samplers against loops."""

import tempfile
from collections import Counter
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from helpers import write
from hypothesis import strategies as st

import recorder


class Plan(NamedTuple):
    """One episode. `end` is "terminated", "truncated", "both" or "interrupted"."""

    length: int
    end: str = "truncated"
    known: bool = True

    @property
    def terminated(self):
        return self.end in ("terminated", "both")

    @property
    def last_known(self):
        """The row of the last observation that the source gave."""
        return self.length if self.known else self.length - 1

    @property
    def usable(self):
        """The steps that have a target: a known successor, or no need of one."""
        return self.length if self.terminated else self.last_known


PLANS = [
    Plan(4, "terminated"),
    Plan(1),
    Plan(9, known=False),
    Plan(2, "both"),
    Plan(7, "terminated", known=False),
    Plan(1, known=False),
    Plan(3, "interrupted"),
    Plan(1, "terminated", known=False),
    Plan(12),
]
LAYOUTS = ["one shard", "many shards", "shards and journal"]

ENDS = st.sampled_from(["terminated", "truncated", "both", "interrupted"])
any_plans = st.lists(st.builds(Plan, st.integers(1, 8), ENDS, st.booleans()), max_size=4).map(
    lambda plans: [*plans, Plan(2)]  # so that there is always something to draw
)


def stamp(number, t):
    """The action at step t of an episode, and its observation there. It is never 0."""
    return 100 * number + t + 1


def places(stamps):
    """The (episode number, step) behind each stamp."""
    return [divmod(int(value) - 1, 100) for value in np.ravel(stamps)]


def reward(number, t):
    return stamp(number, t) + 0.5


def to_go(number, plan, t, gamma=1.0):
    return sum(gamma ** (u - t) * reward(number, u) for u in range(t, plan.length))


def episode(number, plan, rich=False):
    """With `rich`, observations are a tree that also holds compressed frames and text."""
    rows = np.arange(plan.length + 1)
    steps, last = rows[:-1], rows[:-1] == plan.length - 1
    seen = stamp(number, np.minimum(rows, plan.last_known))
    infos = {"t": rows, "odd": np.ma.masked_array(stamp(number, rows), rows % 2 == 0)}
    return recorder.Episode(
        observations=rich_observations(seen) if rich else seen.astype(np.float32),
        actions=stamp(number, steps),
        rewards=reward(number, steps),
        terminations=last & plan.terminated,
        truncations=last & (plan.end in ("truncated", "both")),
        infos=infos | ({"rare": rows + 1} if number == 2 else {}),
        extras={"log_prob": -reward(number, steps)},
        has_final_observation=plan.known,
    )


def rich_observations(stamps):
    """The observation tree for an array of stamps, of any shape."""
    stamps = np.asarray(stamps)
    frames = np.tile((stamps % 251).astype(np.uint8)[..., None, None], (96, 96))
    return {
        "arm": {"state": np.stack([stamps, -stamps], -1).astype(np.float32)},
        "pair": (frames, stamps.astype(np.int16)),
        "mission": np.char.mod("go to %d", stamps).astype(object),
    }


@contextmanager
def stored(plans=PLANS, layout="one shard", *, rich=False, first=0):
    """A dataset of these episodes, numbered from `first`."""
    episodes = [episode(number, plan, rich) for number, plan in enumerate(plans, first)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dataset"
        if layout == "one shard":
            yield write(path, episodes)
            return
        live = episodes[-3:] if layout == "shards and journal" else []
        sealed = episodes[: len(episodes) - len(live)]
        for start in range(0, len(sealed), 2):
            write(path, sealed[start : start + 2])
        with recorder.Writer(path) as writer:
            for each in live:
                writer.add(each)
            yield recorder.load(path)


def take(sampler, count):
    return list(islice(sampler, count))


def assert_distribution(drawn, weights):
    """Every key of weight above 0 is drawn, and no other, within 5 standard deviations."""
    counts, total = Counter(drawn), sum(weights.values())
    assert set(counts) == {key for key, weight in weights.items() if weight}
    for key, count in counts.items():
        share = weights[key] / total
        expected = len(drawn) * share
        assert abs(count - expected) <= 5 * (expected * (1 - share)) ** 0.5 + 1e-6, key
