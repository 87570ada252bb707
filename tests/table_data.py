"""Datasets and comparisons that the tests of Parquet, CSV and LeRobot share."""

import numpy as np
from helpers import assert_same, info_row, row, write

import recorder


def varied(path):
    """Five episodes that end in every way, with nested, text, sparse and free-form leaves."""
    rng = np.random.default_rng(0)
    endings = [(True, False), (False, True), (True, True), (False, False), (False, True)]
    episodes = []
    for number, (terminated, truncated) in enumerate(endings):
        steps = (3, 1, 4, 2, 5)[number]
        last = np.arange(steps) == steps - 1
        infos = [{"t": t, "odd": {"a": 1} if t == 1 else [t, "x"]} for t in range(1, steps + 1)]
        episode = recorder.Episode(
            observations={
                "arm": (rng.random((steps + 1, 2, 3), np.float32), rng.integers(9, size=steps + 1)),
                "mission": [f"go to {'ab'[number % 2]} 雪"] * (steps + 1),
            },
            actions=rng.random((steps, 1), np.float32),
            rewards=rng.standard_normal(steps),
            terminations=last & terminated,
            truncations=last & truncated,
            infos=[{}, *infos],
            extras={"log_prob": rng.random(steps)} if number else None,
            seed=2**63 + number if number % 2 else None,
            options={"goal": np.arange(2.0)} if number == 2 else None,
            has_final_observation=number != 4,
        )
        episodes.append(episode)
    return write(path, episodes, metadata={"author": "A", "ref_max_score": np.inf})


def assert_same_datasets(got, want, *, finals=True, added=()):
    """Without `finals`, every final observation must be unknown. `added` are further extras."""
    assert got.lengths.tolist() == want.lengths.tolist()
    assert got.ends.tolist() == want.ends.tolist()
    assert (got.observation_space, got.action_space) == (want.observation_space, want.action_space)
    assert got.env_id == want.env_id
    assert got.metadata.items() >= want.metadata.items()
    for one, other in zip(got, want, strict=True):
        assert one.has_final_observation == (finals and other.has_final_observation)
        for t in range(len(other) + 1):
            source = t if finals else min(t, len(other) - 1)
            assert_same(row(one.observations, t), row(other.observations, source), dtypes=True)
            assert_same(info_row(one.infos, t), info_row(other.infos, t), dtypes=True)
        for t in range(len(other)):
            assert_same(row(one.actions, t), row(other.actions, t), dtypes=True)
            extras = {key: own for key, own in one.extras.items() if key not in added}
            assert_same(info_row(extras, t), info_row(other.extras, t), dtypes=True)
        for name in ("rewards", "terminations", "truncations", "seed", "options"):
            assert_same(getattr(one, name), getattr(other, name), name, dtypes=True)


def imported(source, **options):
    """The dataset, which goes beside `source`, and the notes as one text."""
    path = source.with_name(f"{source.stem}-imported")
    outcome = recorder.import_dataset(source, path, force=True, **options)
    return recorder.load(path), "\n".join(outcome.notes)
