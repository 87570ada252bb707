"""Splitting by episode."""

import pickle

import numpy as np
import pytest
from helpers import counting, write

import recorder
from recorder import ContractError, Episode

EPISODES = [Episode(**counting(1, start=number)) for number in range(600)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write(tmp_path_factory.mktemp("split"), EPISODES)


def ids(parts):
    return [part.ids for part in parts]


@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.5, 0.3, 0.2), (1.0, 0.0)])
def test_parts_divide_the_episodes_in_order_and_in_about_their_shares(dataset, shares):
    parts = [part.returns.tolist() for part in dataset.split(*shares)]
    assert sorted(value for part in parts for value in part) == dataset.returns.tolist()
    for part, share in zip(parts, shares, strict=True):
        assert part == sorted(part)
        # Ids are random, so allow six standard deviations.
        assert abs(len(part) - 600 * share) <= 6 * (600 * share * (1 - share)) ** 0.5


def test_the_seed_alone_decides(dataset):
    parts = ids(dataset.split(0.5, 0.5, seed=1))
    assert parts == ids(pickle.loads(pickle.dumps(dataset)).split(0.5, 0.5, seed=1))


def test_other_seeds_split_independently(dataset):
    first = set(dataset.split(0.5, 0.5, seed=0)[0].ids)
    shared = [len(first & set(dataset.split(0.5, 0.5, seed=n)[0].ids)) for n in range(1, 30)]
    assert min(shared) > 60 and max(shared) < 240  # 150, give or take seven standard deviations


def test_an_episode_keeps_its_part_through_growth_and_sealing(path):
    with recorder.Writer(path) as writer:
        for episode in EPISODES[:100]:
            writer.add(episode)
        before = recorder.load(path).split(0.7, 0.3)
        for episode in EPISODES[100:200]:
            writer.add(episode)
    after = write(path, EPISODES[200:300]).split(0.7, 0.3)
    for old, new in zip(before, after, strict=True):
        assert len(new) > len(old) > 0
        assert old.ids == new[new.returns < 100].ids


def test_filtering_and_splitting_commute(dataset):
    parts = dataset[dataset.returns > 250][::-1].split(0.6, 0.4)
    assert ids(parts) == ids(part[part.returns > 250][::-1] for part in dataset.split(0.6, 0.4))


def test_a_part_samples_only_its_own_episodes(dataset):
    for part in dataset.split(0.9, 0.1):
        assert set(next(part.transitions(20_000))["rewards"]) == set(part.returns)


@pytest.mark.parametrize("shares", [(), (0.5, 0.4), (1.2, -0.2), (80, 20), (np.nan, 1.0)])
def test_bad_shares_are_refused(dataset, shares):
    with pytest.raises(ContractError, match="(?i)share"):
        dataset.split(*shares)
