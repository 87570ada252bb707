"""Episodes given as whole arrays are checked against the contract."""

import pickle

import numpy as np
import pytest
from helpers import assert_same, counting, write

from recorder import ContractError, DamageError, DatasetError, Episode, RecorderError

NO_FLAG = np.zeros(3, bool)
LAST = np.array([False, False, True])


def test_errors_form_one_family():
    assert issubclass(ContractError, RecorderError)
    assert issubclass(ContractError, ValueError)
    assert issubclass(DatasetError, RecorderError)
    assert issubclass(DamageError, DatasetError)


@pytest.mark.parametrize(
    ("terminations", "truncations", "end", "stored_truncations"),
    [
        (LAST, NO_FLAG, "terminated", NO_FLAG),
        (NO_FLAG, LAST, "truncated", LAST),
        (LAST, LAST, "terminated", LAST),
        (NO_FLAG, NO_FLAG, "interrupted", LAST),
    ],
)
def test_the_flags_decide_the_end(path, terminations, truncations, end, stored_truncations):
    given = Episode(**counting(3, terminations=terminations, truncations=truncations))
    for episode in (given, pickle.loads(pickle.dumps(given)), write(path, [given])[0]):
        assert (len(episode), episode.end) == (3, end)
        assert_same(episode.terminations, terminations, dtypes=True)
        assert_same(episode.truncations, stored_truncations, dtypes=True)


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("observations", np.zeros((3, 1)), "observations"),
        ("observations", np.zeros((5, 1)), "observations"),
        ("observations", {"arm": np.zeros(4), "hand": np.zeros(3)}, "hand"),
        ("actions", np.zeros(4), "actions"),
        ("rewards", np.zeros(2), "rewards"),
        ("rewards", np.zeros((3, 2)), "reward"),
        ("terminations", [True], "terminations"),
        ("truncations", np.zeros(4, bool), "truncations"),
        ("terminations", [False, True, True], "last"),
        ("truncations", [True, False, False], "last"),
        ("infos", {"speed": np.zeros(3)}, "speed"),
        ("infos", [{}, {}, {}], "infos"),
        ("extras", {"value": np.zeros(4)}, "value"),
    ],
)
def test_a_broken_contract_is_refused_by_name(name, value, named):
    with pytest.raises(ContractError, match=named):
        Episode(**counting(3, **{name: value}))


def test_a_missing_final_observation_repeats_the_one_before(path):
    given = Episode(**counting(3, observations=np.arange(3.0)), has_final_observation=False)
    dataset = write(path, [given])
    assert dataset.has_final_observation.tolist() == [False]
    for episode in (given, dataset[0]):
        assert not episode.has_final_observation
        assert episode.observations.tolist() == [0, 1, 2, 2]


def test_arrays_are_read_only_copies():
    arguments = counting(3)
    episode = Episode(**arguments)
    for name, array in arguments.items():
        array[:] = 1
        assert_same(getattr(episode, name), counting(3)[name], name)
        assert not getattr(episode, name).flags.writeable
    with pytest.raises(AttributeError):
        episode.rewards = np.zeros(3)


@pytest.mark.parametrize(
    "infos",
    [
        [{}, {"x": 1}, {}, {"x": 3}],
        {"x": np.ma.masked_array([0, 1, 0, 3], mask=[True, False, True, False])},
    ],
    ids=["dicts", "columns"],
)
def test_infos_are_given_by_step_or_by_key(path, infos):
    given = Episode(**counting(3), infos=infos)
    for episode in (given, write(path, [given])[0]):
        assert episode.infos["x"].tolist() == [None, 1, None, 3]
