"""Sharing runs among processes or a cluster, so that each joins the dataset whole and once."""

import os
import secrets
import shutil
import tempfile
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from recorder.capture.run import Collected, Progress, Run
from recorder.core.errors import DatasetError, RecorderError
from recorder.core.extras import require
from recorder.store import catalog
from recorder.store.cache import cache_folder
from recorder.store.tasks import deliver
from recorder.store.urls import Location, locate

_ATTEMPTS = 4


class Workers(ExitStack):
    """Local processes, a Dask cluster or the caller's executor, `count` of them at work."""

    def __init__(self, count: int | None, scheduler: str | None, executor: Executor | None) -> None:
        super().__init__()
        if scheduler is not None and executor is not None:
            raise ValueError("give a scheduler or an executor, not both")
        if scheduler is not None:
            dask = require("distributed", "dask")
            client = self.enter_context(dask.Client(scheduler, set_as_default=False))
            count, executor = (
                count or sum(client.nthreads().values()),
                client.get_executor(pure=False),
            )
            if not count:
                self.close()
                raise RecorderError(
                    f"The scheduler at {scheduler} has no workers. Start some, or give --workers "
                    "to wait for them."
                )
        self.count, self._given = count or os.cpu_count() or 1, executor

    def run(self, runs: list[Run], path: str | os.PathLike[str], report: Progress) -> Collected:
        root, job = locate(path), secrets.token_hex(8)
        # Envs and policies of the caller's own script travel by value.
        spec = gym.registry.get(runs[0].env_id)
        try:
            waiting = {f"{job}-{n}": cloudpickle.dumps((run, spec)) for n, run in enumerate(runs)}
        except Exception as error:  # objects refuse with any exception they like
            raise RecorderError(f"The policy or env cannot be sent to workers: {error}") from error
        catalog.create_dataset(root)
        self.callback(shutil.rmtree, _scratch(root, job), ignore_errors=True)
        done = Collected(0, 0)
        for attempt in range(_ATTEMPTS, 0, -1):
            try:
                with ExitStack() as stack:
                    executor = self._given or self._local_pool(stack, len(waiting))
                    futures = {
                        executor.submit(_do, t, root, job, key): key for key, t in waiting.items()
                    }
                    for future in futures:
                        stack.callback(future.cancel)
                    for future in as_completed(futures):
                        added = future.result()
                        done = Collected(done.episodes + added.episodes, done.steps + added.steps)
                        del waiting[futures[future]]
                        report(done.steps if runs[0].goal.counts_steps else done.episodes)
                break
            except BrokenExecutor as error:
                if attempt == 1 or self._given is not None:
                    raise RecorderError(
                        f"Workers keep dying ({error}). The tasks that they finished are kept."
                    ) from error
        return done

    def _local_pool(self, stack: ExitStack, tasks: int) -> Any:
        import loky  # unlike multiprocessing, it neither forks threads nor runs the script again

        pool = loky.ProcessPoolExecutor(min(self.count, tasks))
        stack.callback(pool.shutdown, kill_workers=True)
        return pool


def _scratch(root: Location, job: str) -> Path:
    return (root / "journal" if isinstance(root, Path) else cache_folder()) / f".job-{job}"


def _do(task: bytes, root: Location, job: str, key: str) -> Collected:
    run, spec = cloudpickle.loads(task)
    if not catalog.is_dataset(root):
        raise DatasetError(f"A worker cannot see {root}. Use a shared file system or a URL.")
    if spec is not None:
        gym.registry.setdefault(spec.id, spec)
    _scratch(root, job).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_scratch(root, job)) as folder:
        run.record_to(folder)
        lengths = deliver(Path(folder), root, key)["length"]
    return Collected(len(lengths), int(lengths.sum()))
