"""The recording of a batched simulator, whatever the API that its arrays came through."""

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from recorder.capture.vector_infos import info_columns
from recorder.core import freeform
from recorder.core.columns import JSON, Column, Columns, array_column
from recorder.core.errors import ContractError
from recorder.core.spaces import Space
from recorder.core.values import Array, Tree, to_json, to_numpy
from recorder.store.batch_stream import BatchStream, Step
from recorder.store.recording import Recording

# For a trainer's logger. They describe the whole batch, and every env would store a copy.
DIAGNOSTIC_KEYS = frozenset({"log", "images", "timing", "update_state_timing", "completion"})


def to_host(tree: Tree) -> Tree:
    """Plain dicts of NumPy arrays, at one transfer a tensor. They may share memory with `tree`."""
    kind = type(tree)
    if kind is np.ndarray or tree is None:
        return tree
    if kind is not dict and (torch := sys.modules.get("torch")):
        if kind is torch.Tensor and tree.is_cpu:
            try:
                return tree.numpy()  # which skips the checks and the detaching of `to_numpy`
            except (RuntimeError, TypeError):
                pass
        if isinstance(tree, torch.Tensor):
            return to_numpy(tree)
    if kind is dict or freeform.is_mapping(tree):
        return {key: to_host(value) for key, value in tree.items()}
    return tuple(map(to_host, tree)) if kind is tuple else tree


class SimulatorFeed:
    """Brings a simulator's values to the host, each once, and feeds them to a BatchStream.

    Attributes:
        stream: Exists once the spaces are declared.
        has_begun: Whether an episode was ever started.
        extras: The policy's outputs for the coming step.
    """

    stream: BatchStream

    def __init__(
        self, recording: Recording, size: int, infos: bool, skipped: Collection[str]
    ) -> None:
        """The info keys in `skipped` are not stored."""
        self.recording, self.size = recording, size
        self.is_declared = self.has_begun = False
        self.extras: Columns = {}
        self._keeps_infos, self._skipped = infos, DIAGNOSTIC_KEYS.union(skipped)

    def declare(self, observation_space: Space, action_space: Space) -> None:
        self.recording.declare(observation_space, action_space)
        self.stream = BatchStream(self.recording, observation_space, action_space, self.size)
        self.is_declared = True

    def start(
        self,
        observations: Tree,
        info: Any,
        rows: Any = None,
        arguments: Any = None,
        midway: Any = None,
    ) -> None:
        """Begin episodes in the envs numbered `rows`, by default all, interrupting any that run.

        `observations` and `info` are full-width. `arguments` are the reset's, by name. `midway`
        is (N,), and marks the episodes whose first steps were missed.
        """
        mask = np.full(self.size, rows is None)
        if rows is not None:
            mask[rows] = True
        leaves = self.stream.observation.split(to_host(observations), self.size)
        columns = self._columns(self.kept_info(info), mask)
        for argument, name in ("seed", "starts/vector_seed"), ("options", "starts/options"):
            if arguments and arguments.get(argument) is not None:
                columns[name] = Column(JSON, [to_json(arguments[argument])] * self.size)
        if midway is not None and midway.any():
            columns["starts/midway"] = array_column(midway[midway], midway)
        self.stream.interrupt(mask)
        self.stream.start(mask, leaves, columns)
        self.has_begun = True

    def copy_actions(self, actions: Any) -> Columns:
        """Call this before the env sees `actions`."""
        self.stream.check_running()
        return self.stream.copy_actions(to_host(actions))

    def read(
        self, actions: Columns, observations: Tree, rewards: Any, terminated: Any, truncated: Any
    ) -> Step:
        stream = self.stream
        leaves = stream.observation.split(to_host(observations), self.size)
        flags = stream.flags(to_host(terminated), to_host(truncated))
        return Step(actions, leaves, to_host(rewards), *flags)

    def step(self, step: Step, info: Any) -> None:
        """A step after which no env was reset."""
        columns, self.extras = self.extras, {}
        if info := self.kept_info(info):
            columns.update(info_columns(info, self.size))
        self.stream.step(step, columns)

    def step_and_reset(
        self,
        step: Step,
        info: Any,
        finals: Tree,
        final_mask: Any = None,
        final_keys: Collection[str] = (),
    ) -> None:
        """A step after which the envs that ended were reset at once.

        Args:
            finals: Full-width final observations, or None if the env gave none.
            final_mask: (N,) flags for the valid rows of `finals`. By default all are.
            final_keys: The keys of `info` that describe the step. In an env that was reset, the
                others belong to the new observation.
        """
        columns, self.extras = self.extras, {}
        firsts: Columns = {}
        if info := self.kept_info(info):
            done = step.terminated | step.truncated
            ended = {key: info.pop(key) for key in final_keys if key in info}
            firsts = self._columns(info, done)
            columns.update({**self._columns(info, ~done), **self._columns(ended)})
        if finals is not None:
            try:
                finals = self.stream.observation.split(to_host(finals), self.size)
            except ContractError as error:
                raise ContractError(f"In the final observation: {error}") from None
        self.stream.step_and_reset(step, columns, finals, to_host(final_mask), firsts)

    def give_up(self) -> None:
        """The envs may have moved on without us, so further steps would not follow the last."""
        self.extras = {}
        if self.is_declared:
            self.stream.interrupt()

    def kept_info(self, info: Any) -> dict[Any, Any]:
        """What is stored of `info`, on the host."""
        if not self._keeps_infos or info is None:
            return {}
        if type(info) is not dict and not freeform.is_mapping(info):
            raise ContractError(f"infos must be a dict, not {type(info).__name__}.")
        return {key: to_host(value) for key, value in info.items() if key not in self._skipped}

    def _columns(self, info: dict[Any, Any], rows: Array | None = None) -> Columns:
        return info_columns(info, self.size, rows) if info else {}
