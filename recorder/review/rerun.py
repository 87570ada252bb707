"""Running stored actions again in the env, to see whether it gives the stored episodes."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

from recorder.core.documents import Document
from recorder.core.errors import ContractError, ReplayError
from recorder.replay.dataset import Dataset, load
from recorder.replay.rebuild import rebuild
from recorder.review.rerun_lanes import Env, Lane, Verdict, lanes_of
from recorder.review.rerun_steps import Comparison, Difference, Outcome, first_difference, run

_WITH_SUB_ENVS = ("SyncVectorEnv", "AsyncVectorEnv")


def replay_dataset(
    source: str | os.PathLike[str] | Dataset,
    *,
    make_env: Callable[[], gym.Env[Any, Any]] | None = None,
    trust: bool = False,
    tolerance: float = 0.0,
    progress: Callable[[int, int], object] | None = None,
) -> Document:
    """Run each episode's actions again, and compare the observations, rewards and endings.

    Args:
        source: A dataset's path, or a Dataset or a view of one.
        make_env: Returns a new env, in place of the one that the dataset describes.
        trust: As for `Dataset.make_env`.
        tolerance: The largest absolute difference between two numbers that still match.
        progress: Called with the episodes done, and their total.

    Returns:
        Plain data, as schemas/replay.schema.json describes. `ok` says that all episodes matched.
    """
    if not tolerance >= 0:
        raise ContractError(f"tolerance must be 0 or more, not {tolerance}.")
    dataset = source if isinstance(source, Dataset) else load(source)
    envs, done = _Envs(dataset, make_env, trust), count(1)

    def tick() -> None:
        if progress is not None:
            progress(next(done), len(dataset))

    verdicts: list[Verdict] = [None] * len(dataset)
    try:
        for lane, indices, numbers in lanes_of(dataset):
            wanted = np.unique(numbers).tolist()
            try:
                found = lane.replay(envs.maker(lane), wanted, tolerance, tick)
            except ReplayError as error:
                found = dict.fromkeys(wanted, str(error))
            for index, number in zip(indices.tolist(), numbers.tolist(), strict=True):
                verdicts[index] = found[number]
    except ReplayError as error:
        verdicts = [str(error)] * len(dataset)
    return _report(dataset, verdicts, list(envs.missing))


def _report(dataset: Dataset, verdicts: list[Verdict], missing: list[str]) -> Document:
    differences, skipped, ids = [], defaultdict(list), dataset.ids
    for index, verdict in enumerate(verdicts):
        if isinstance(verdict, Difference):
            differences.append({"episode": index, "id": ids[index], **verdict._asdict()})
        elif verdict is not None:
            skipped[verdict].append(index)
    return {
        "path": str(dataset.path),
        "env_id": dataset.env_id,
        "episodes": len(dataset),
        "ok": not (differences or skipped),
        "matched": verdicts.count(None),
        "differences": differences,
        "skipped": [{"reason": reason, "episodes": own} for reason, own in skipped.items()],
        "missing": missing,
    }


class _Envs:
    """Makes each lane's env, and notes what the envs had to do without."""

    def __init__(self, dataset: Dataset, given: Callable[[], Env] | None, trust: bool) -> None:
        self._descriptions = {record["id"]: record["env"] for record in dataset.recordings}
        self._given, self._trust = given, trust
        self.missing: dict[str, None] = {}

    def maker(self, lane: Lane) -> Callable[[], Env]:
        description = self._descriptions[lane.recording]
        _refuse_native(description)

        def make() -> Env:
            if self._given is None:
                env, missing = rebuild(description, lane.env, self._trust, {})
                self.missing.update(dict.fromkeys(missing))
                return env
            if not isinstance(env := self._given(), gym.Env):
                raise ContractError(f"make_env must return a gymnasium.Env, not {env!r:.80}.")
            return env

        return make


def _refuse_native(description: Document | None) -> None:
    name = str((description or {}).get("class"))
    if name.endswith("VectorEnv") and name not in _WITH_SUB_ENVS:
        raise ReplayError(
            f"{name} steps its envs as one batch, so none can be replayed alone. "
            "Gymnasium's sync and async vector envs can be."
        )


def rerun_episode(dataset: Dataset, index: int, env: Env) -> Iterator[Outcome]:
    """Put `env` through an episode of T steps, and yield after its reset and after each step.

    Raises:
        ReplayError: If the episode's start is unknown, or in place of an outcome that differs.
    """
    ((lane, _, numbers),) = lanes_of(dataset[[index]])
    number = int(numbers[0])
    _refuse_native(next(r["env"] for r in dataset.recordings if r["id"] == lane.recording))
    if reason := lane.why_no_start(number):
        raise ReplayError(f"Episode {index} cannot be replayed. {reason}")
    episode = lane.episode(number)
    ways = [(start, dtype) for dtype in lane.action_dtypes for start in lane.starts(number)]

    def works(start: int, action_dtype: Any) -> bool:
        lane.run_silently(env, range(start, number), action_dtype)
        return first_difference(env, episode, 0, action_dtype) is None

    start, action_dtype = next((way for way in ways if len(ways) == 1 or works(*way)), ways[0])
    lane.run_silently(env, range(start, number), action_dtype)
    comparison = Comparison(episode, 0)
    for outcome in run(env, episode, action_dtype):
        if found := comparison.difference(outcome):
            raise ReplayError(f"The env does not repeat episode {index}: {found}.")
        yield outcome
