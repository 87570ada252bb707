"""Recording on local processes and on a Dask cluster, where each task counts once."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import pytest
from distributed import LocalCluster
from envs import Stamp, stamp_policy
from helpers import assert_true_stamps, counting, write
from test_curate import run

import recorder
from recorder.store.tasks import deliver


def by_seed(dataset):
    """Each env's episodes, under the seed of its first."""
    seeds = {(e.id[:16], e.env_index): e.seed for e in dataset if e.ordinal == 0}
    return {(seeds[e.id[:16], e.env_index], e.ordinal): e.observations.tobytes() for e in dataset}


def dying_policy(marker):
    """Kills its process in the middle of a task, once."""
    calls = iter(range(10**9))

    def act(observation):
        if next(calls) == 25 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return int(observation[2] > 0)

    return act


def test_workers_record_the_same_episodes_as_any_executor_with_no_seed_twice(tmp_path):
    options = {"episodes": 37, "num_envs": 2, "seed": 5, "workers": 2}
    reports = []
    added = recorder.collect("CartPole-v1", tmp_path / "a", progress=reports.append, **options)
    with ThreadPoolExecutor(1) as executor:
        recorder.collect("CartPole-v1", tmp_path / "b", executor=executor, **options)
    dataset = recorder.load(tmp_path / "a")
    assert added == (37, dataset.total_steps) == (reports[-1], dataset.total_steps)
    assert len(set(by_seed(dataset).values())) == 37
    assert by_seed(dataset) == by_seed(recorder.load(tmp_path / "b"))
    assert not list(tmp_path.glob("a/journal/*"))


def test_an_env_that_only_the_caller_registered_reaches_the_workers(path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Own-v0", lambda: Stamp(0), disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert recorder.collect(spec.id, path, steps=101, workers=2, policy=stamp_policy).steps == 101
    assert recorder.load(path).total_steps == 101
    for episode in recorder.load(path):
        assert_true_stamps(episode)


def test_a_killed_local_worker_costs_nothing(path, tmp_path):
    policy = dying_policy(tmp_path / "died")
    recorder.collect("CartPole-v1", path, episodes=24, workers=2, seed=0, policy=policy)
    assert (tmp_path / "died").exists()
    dataset = recorder.load(path)
    assert len(dataset) == len(set(by_seed(dataset).values())) == 24


def test_dask_survives_a_killed_worker_and_gives_the_same_episodes(tmp_path):
    collect = partial(
        recorder.collect, "CartPole-v1", episodes=24, seed=0, policy=dying_policy(tmp_path / "died")
    )
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        address = cluster.scheduler_address
        assert collect(tmp_path / "a", scheduler=address).episodes == 24
        assert (tmp_path / "died").exists()
        result = run("record", "Taxi-v4", tmp_path / "c", "--steps", 9, "--scheduler", address)
    assert "(9 steps)" in result.stdout
    with ThreadPoolExecutor(1) as executor:
        collect(tmp_path / "b", workers=2, executor=executor)
    dataset = recorder.load(tmp_path / "a")
    assert len(dataset) == 24
    assert by_seed(dataset) == by_seed(recorder.load(tmp_path / "b"))


def test_a_retry_adds_nothing_even_after_compaction(path, tmp_path):
    write(path, [recorder.Episode(**counting(2))])
    for length in (3, 4, 5):
        attempt = write(tmp_path / str(length), [recorder.Episode(**counting(length))])
        deliver(attempt.path, path, "task")
        assert [n for n in recorder.load(path).lengths if n > 2] == [3]
        write(path, [recorder.Episode(**counting(1))])
        assert recorder.compact(path).shards_after == len(list(path.glob("shards/*.h5"))) == 1


def test_a_workers_error_reaches_the_caller(path):
    with pytest.raises(recorder.RecorderError, match="cannot make Absent-v0"):
        recorder.collect("Absent-v0", path, episodes=4, workers=2)
