"""The infos and attached outputs of a vector env are split among its episodes."""

import numpy as np
import pytest
from envs import MODES, Count, Stamp, stamp_policy, vector
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import vector as wrappers
from helpers import (
    assert_same,
    assert_vector_episodes,
    drive,
    record_vector,
)

import recorder

every_mode = pytest.mark.parametrize("mode", MODES)


@every_mode
def test_infos_are_split_by_their_masks(path, mode):
    def info(index, t):
        if (index + t) % 2:
            return {"_u": t, "name": f"env {index}", "deep": {"grid": np.full((2, 2), t)}}
        return {"flag": np.bool_(t % 3), "zero": 0, "deep": {"other": 0.5}}

    envs = vector(lambda index: Count(2 + index, info=lambda t: info(index, t)), 3, mode)
    assert_vector_episodes(*record_vector(envs, path, 10, mode=mode))


@every_mode
def test_infos_can_be_left_out(path, mode):
    dataset, played = record_vector(vector(Stamp, 2, mode), path, 9, mode=mode, infos=False)
    assert_vector_episodes(dataset, played, infos=False)
    assert all(episode.infos == {} for episode in dataset)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_episode_statistics_land_on_the_last_row_of_the_episode_they_describe(path, mode):
    source = wrappers.RecordEpisodeStatistics(vector(lambda index: Count(2 + index), 2, mode))
    dataset, _ = record_vector(source, path, 9)
    finished = [episode for episode in dataset if episode.end == "terminated"]
    assert len(finished) >= 5
    for episode in finished:
        assert np.ma.getmaskarray(episode.infos["episode"]["l"]).tolist() == [
            *[True] * len(episode),
            False,
        ]
        if episode.ordinal == 0:  # Gymnasium itself miscounts later same-step episodes.
            assert episode.infos["episode"]["r"][-1] == episode.rewards.sum()


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_infos_may_be_a_list_of_dicts(path, mode):
    source = wrappers.DictInfoToList(vector(Stamp, 3, mode))
    assert_vector_episodes(*record_vector(source, path, 12))


@every_mode
def test_attached_outputs_are_split_by_env(path, mode):
    envs = VectorWrapper(recorder.record(vector(Stamp, 3, mode), path))

    def policy(observations):
        recorder.attach(envs, seen=observations, state=(observations[:, 2] / 2,))
        return stamp_policy(observations)

    drive(envs, 12, policy, mode=mode)
    envs.close()
    dataset = recorder.load(path)
    assert len(dataset) > 6
    for episode in dataset:
        seen = episode.observations[:-1]
        assert_same(episode.extras, {"seen": seen, "state": (seen[:, 2] / 2,)})


def test_outputs_attached_before_a_full_reset_are_dropped(path):
    with recorder.record(vector(lambda _: Count(1), 2), path) as envs:
        envs.reset()
        recorder.attach(envs, value=np.ones(2))
        drive(envs, 1)
    assert [episode.extras for episode in recorder.load(path)] == [{}, {}]
