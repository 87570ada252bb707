"""Recording a pool: a vector env whose results name their envs in `info["env_id"]`.

A call may return any of the envs, in any order. So each action waits for its env's result.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import optree

from recorder.capture.in_flight import InFlight
from recorder.capture.vector import RecordedVectorEnv
from recorder.capture.vector_infos import entry
from recorder.core import freeform
from recorder.core.columns import Columns
from recorder.core.errors import ContractError
from recorder.core.values import Array, count_rows, to_numpy


class RecordedPool(RecordedVectorEnv):
    """What is inherited sees only the rows of one result, which are the envs in `_lanes`."""

    env: Any

    def __init__(self, env: Any, *arguments: Any, batch_size: int) -> None:
        super().__init__(env, *arguments)
        size = self._size
        self._is_async = batch_size < size
        self._has_strays = False  # results that were on their way when an error came
        self._lanes = self._every_lane = np.arange(size)
        self._ready = np.zeros(size, bool)  # has given a result, and may be sent an action
        self._busy = np.zeros(size, bool)  # owes a result
        self._owes_reset = np.zeros(size, bool)  # its next result only carries a reset
        self._in_flight = InFlight(size)
        self._extras_rows = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def xla(self) -> NoReturn:
        raise ContractError(
            "Steps made inside XLA would pass the recorder by. Call `step` instead."
        )

    def recv(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(self.env.recv, *arguments, **keywords)

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call the env, and record the result if it gives one."""
        try:
            result = method(*arguments, **keywords)
            if result is not None:
                self._receive(result)
        except BaseException:
            self._give_up()
            raise
        return result

    def _expect_resets(self, mask: Array, seed: Any = None) -> None:
        self._recording.check()
        if self._has_strays or self._busy.any():
            raise ContractError(
                "Some envs still owe a result, which could be taken for the reset's. Receive every "
                "result before a reset, or make a new env."
            )
        self._select(self._every_lane)
        starts = self._start_columns(seed, None, mask)
        self._stream.running[:] = self._ready
        self._stream.interrupt(mask)
        self._ready &= ~mask
        self._busy |= mask
        self._owes_reset |= mask
        self._in_flight.put(self._every_lane, starts)
        if mask.all():
            self._extras = None

    def _expect_steps(self, actions: Any, lanes: Array) -> None:
        """Call this before the env sees `actions`, whose row i goes to env `lanes[i]`."""
        ready = self._ready
        if b"\0" in ready[lanes].tobytes():
            self._recording.check()
            raise ContractError(
                f"Env {lanes[ready[lanes].argmin()]} cannot take an action: it was not reset, "
                "still owes a result, or raised an error. Call reset, or recv, first."
            )
        codec = self._stream.action
        columns = codec.pack(codec.split(codec.as_tree(actions), len(lanes)))
        if self._extras:
            extras, self._extras = self._extras, None
            if self._extras_rows != len(lanes):
                raise ContractError(
                    f"The attached outputs have {self._extras_rows} rows, but there are "
                    f"{len(lanes)} actions. Attach a row for each action."
                )
            columns.update(extras)
        self._in_flight.put(lanes, columns)
        ready[lanes], self._busy[lanes] = False, True

    def _receive(self, result: tuple[Any, ...]) -> None:
        named = entry(result[-1], "env_id")
        if named is None:
            raise ContractError(
                'The info has no "env_id" to tell whose rows these are. Record the env beneath '
                "the wrapper that removes it."
            )
        lanes = to_numpy(named).astype(np.intp)
        if lanes.tobytes() != self._lanes.tobytes():
            self._select(lanes)
        busy, due = self._busy[lanes], self._owes_reset[lanes]
        sent = self._in_flight.take(lanes)
        if len(result) == 2:
            self._record_reset(busy, due, sent, *result)
        else:
            if b"\0" in busy.tobytes():
                raise ContractError(
                    f"Env {lanes[busy.argmin()]} gave a result whose action is unknown: it was "
                    "sent past the recorder, or before an error. Reset the env, or make a new one."
                )
            self._due = due if b"\1" in due.tobytes() else None
            was_due = self._due is not None
            self._record(sent, {}, result)
            if was_due or self._due is not None:
                self._owes_reset[lanes] = False if self._due is None else self._due
        self._ready[lanes], self._busy[lanes] = True, False

    def _record_reset(
        self, busy: Array, due: Array, starts: Columns, observations: Any, info: Any
    ) -> None:
        """Rows that are not `busy` belong to envs that a partial reset left alone."""
        if (busy & ~due).any():
            raise ContractError("A step came back with no reward or flags. Call recv() plainly.")
        self._stream.start(busy, self._observe(observations), {**self._infos(info, busy), **starts})
        self._owes_reset[self._lanes[busy]] = False

    def _select(self, lanes: Array) -> None:
        self._lanes, self._size = lanes, len(lanes)
        self._stream.select(lanes)

    def _give_up(self) -> None:
        super()._give_up()
        self._in_flight = InFlight(self.num_envs)
        self._has_strays |= self._is_async and bool(self._busy.any())
        self._ready[:] = self._busy[:] = False

    def _attach(self, outputs: dict[str, Any]) -> None:
        tree: Any = outputs
        leaves = optree.tree_leaves(tree, is_leaf=lambda node: isinstance(node, list))
        if leaves and not self._extras:
            self._extras_rows = count_rows(leaves[0]) or self._size
        columns = freeform.from_batch("extras", outputs, self._extras_rows)
        self._extras = {**(self._extras or {}), **columns}

    def retire(self, mask: Any) -> None:
        lanes = self._lanes
        self._select(self._every_lane)
        self._stream.running[:] = True
        super().retire(mask)
        self._select(lanes)
