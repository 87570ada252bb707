"""Run a policy in a registered environment and record a set amount of experience."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from itertools import islice
from typing import Any

import numpy as np

from recorder.capture.run import Collected, Goal, Policy, Progress, Run
from recorder.capture.workers import Workers

_TASKS_A_WORKER = 4  # so that a lost task costs little, and no worker waits long for the last
_LEAST_STEPS_A_TASK = 10_000  # since each task cuts its last episodes short


def collect(
    env_id: str,
    path: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int = 1,
    seed: int | None = None,
    policy: Policy | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    infos: bool = True,
    metadata: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
) -> Collected:
    """Add exactly `episodes` episodes, or exactly `steps` steps, to the dataset at `path`.

    Each env gets its share of the amount beforehand. Keeping the first episodes to finish
    would favour short ones.

    Args:
        env_id: A Gymnasium id, or `module:Env-v0` to import the module that registers it.
        path: The dataset's folder. An existing dataset is appended to.
        episodes: How many whole episodes to record.
        steps: How many steps to record. Episodes cut short by it are stored as interrupted.
        num_envs: How many copies of the env to step side by side.
        seed: Decides every env's seed and the random policy. None draws a fresh one.
        policy: Maps one env's observation to its action, whatever `num_envs` is.
            None samples the action space.
        env_kwargs: Passed to `gymnasium.make`.
        infos: Whether to store the env's infos.
        metadata: Stored with the recording.
        progress: Called with the number of episodes, or steps, recorded so far.
        workers: How many processes share the work, each with `num_envs` envs. The work is cut
            into tasks, each of which joins the dataset whole and once, even if it is retried.
        scheduler: The address of a Dask scheduler, to use its workers. They must reach `path`.
        executor: Any other `concurrent.futures` executor, which is left running.

    Raises:
        ValueError: Unless exactly one of `episodes` and `steps` is given, and is positive.
        RecorderError: If the env cannot be made, or cannot be recorded at `path`.
    """
    goal = _goal(episodes, steps)
    for name, count in (("num_envs", num_envs), ("workers", workers)):
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
    seeds, report = _distinct_seeds(seed), progress or (lambda _: None)

    def plan(amount: int) -> Run:
        own = list(islice(seeds, 1 + min(num_envs, amount)))
        share = goal._replace(amount=amount)
        return Run(env_id, share, own, policy, env_kwargs or {}, infos, metadata)

    if workers in (None, 1) and scheduler is None and executor is None:
        return plan(goal.amount).record_to(path, report)
    with Workers(workers, scheduler, executor) as pool:
        least = num_envs * (_LEAST_STEPS_A_TASK if goal.counts_steps else 1)
        rounds = min(max(goal.amount // (least * pool.count), 1), _TASKS_A_WORKER)
        amounts = goal.quotas(min(rounds * pool.count, goal.amount)).tolist()
        return pool.run(list(map(plan, amounts)), path, report)


def _goal(episodes: int | None, steps: int | None) -> Goal:
    amounts = [amount for amount in (episodes, steps) if amount is not None]
    if len(amounts) != 1:
        raise ValueError("give exactly one of episodes and steps")
    if amounts[0] < 1:
        name = "episodes" if steps is None else "steps"
        raise ValueError(f"{name} must be at least 1, got {amounts[0]}")
    return Goal(amounts[0], counts_steps=steps is not None)


def _distinct_seeds(seed: int | None) -> Iterator[int]:
    """Independent seeds. With `seed + i`, runs seeded 0 and 1 would share most of their envs."""
    parent, given = np.random.SeedSequence(seed), set()
    while True:
        child = int(parent.spawn(1)[0].generate_state(1)[0])  # many envs take only 32 bits
        if child not in given:
            given.add(child)
            yield child
