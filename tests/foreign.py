"""Other tools' files, written by hand, and comparing what a conversion gives."""

import h5py
import numpy as np
import pytest
from helpers import assert_same, info_row

import recorder


def save(path, arrays, attributes=(), **options):
    """`attributes` maps a group's path to a dict."""
    with h5py.File(path, "w") as file:
        for name, value in arrays.items():
            file.create_dataset(name, data=value, **(options if np.ndim(value) else {}))
        for name, values in dict(attributes).items():
            file.require_group(name).attrs.update(values)
    return path


def flat(lengths=(2, 3, 2), **changes):
    """D4RL's arrays. Episode e sees 100e, 100e + 1, ...; even ones terminate, odd ones time out."""
    seen = np.concatenate([100 * e + np.arange(length) for e, length in enumerate(lengths)])
    is_last = np.isin(np.arange(len(seen)), np.cumsum(lengths) - 1)
    observations = np.stack([seen, -seen], axis=1).astype(np.float32)
    arrays = {
        "observations": observations,
        "next_observations": observations + np.float32([1, -1]),
        "actions": observations[:, :1] / 2,
        "rewards": seen + 0.25,
        "terminals": is_last & (seen // 100 % 2 == 0),
        "timeouts": is_last & (seen // 100 % 2 == 1),
    }
    return {name: value for name, value in (arrays | changes).items() if value is not None}


def imported(source, **options):
    """The dataset, beside its source, and the notes as one text."""
    path = source.with_name(f"{source.name}-imported")
    outcome = recorder.import_dataset(source, path, force=True, **options)
    dataset = recorder.load(path)
    assert (outcome.episodes, outcome.steps) == (len(dataset), dataset.total_steps)
    return dataset, "\n".join(outcome.notes)


def assert_refused(source, cause, **options):
    """In one line that names the file, and with nothing left behind."""
    before = set(source.parent.iterdir())
    with pytest.raises(recorder.DatasetError, match=cause) as caught:
        imported(source, **options)
    assert str(source) in str(caught.value)
    assert "\n" not in str(caught.value)
    assert set(source.parent.iterdir()) == before


def assert_equal_datasets(got, want):
    assert got.observation_space == want.observation_space
    assert got.action_space == want.action_space
    assert got.env_id == want.env_id
    assert got.lengths.tolist() == want.lengths.tolist()
    for one, other in zip(got, want, strict=True):
        assert (one.end, one.has_final_observation) == (other.end, other.has_final_observation)
        for name in "observations", "actions", "rewards", "terminations", "truncations":
            assert_same(_plain(getattr(one, name)), _plain(getattr(other, name)), name, dtypes=True)
        assert_same([one.seed, one.options], [other.seed, other.options])
        for name, rows in ("infos", len(other) + 1), ("extras", len(other)):
            for t in range(rows):
                assert_same(*(info_row(getattr(e, name), t) for e in (one, other)), f"{name}[{t}]")


def _plain(tree):
    if isinstance(tree, dict):
        return {key: _plain(value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(_plain, tree))
    return list(tree) if tree.dtype == object else tree
