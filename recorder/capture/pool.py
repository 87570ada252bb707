"""Recording a pool: a vector env whose results name their envs in `info["env_id"]`.

A call may return any of the envs, in any order. So each action waits for its env's result.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import optree

from recorder.capture.adapter import Request
from recorder.capture.in_flight import InFlight
from recorder.capture.vector import RecordedVectorEnv
from recorder.capture.vector_infos import entry
from recorder.core import freeform
from recorder.core.columns import Columns
from recorder.core.errors import ContractError
from recorder.core.values import Array, count_rows, to_numpy

# Where an env stands. A call adds _BUSY, and its result takes that away.
_STOPPED, _RUNNING, _ENDED = 0, 1, 2  # the result that follows an ending only carries a reset
_BUSY = 4
_READY = bytes([_RUNNING, _ENDED])
_STEPPING, _RESETTING = _BUSY + _RUNNING, _BUSY + _ENDED
_OWING = bytes([_STEPPING, _RESETTING])


class RecordedPool(RecordedVectorEnv):
    """What is inherited sees only the rows of one result, which are the envs in `_lanes`."""

    env: Any

    def __init__(self, env: Any, request: Request, batch_size: int) -> None:
        super().__init__(env, request)
        size = self._size
        self._is_async = batch_size < size
        self._has_strays = False  # results that were on their way when an error came
        self._lanes = self._every_lane = np.arange(size)
        self._lanes_key = self._lanes.astype(np.int32).tobytes()
        self._states = np.full(size, _STOPPED, np.uint8)
        self._in_flight = InFlight(size)
        self._extras_rows = 0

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
        if self._has_strays or self._states.max() >= _BUSY:
            raise ContractError(
                "Some envs still owe a result, which could be taken for the reset's. Receive every "
                "result before a reset, or make a new env."
            )
        self._select(self._every_lane)
        starts = self._start_columns(seed, None, mask)
        self._stream.running[:] = self._states == _RUNNING
        self._stream.interrupt(mask)
        self._states[mask] = _RESETTING
        self._in_flight.put(self._every_lane, starts)
        if mask.all():
            self._extras = None

    def _expect_steps(self, actions: Any, lanes: Array) -> None:
        """Call this before the env sees `actions`, whose row i goes to env `lanes[i]`."""
        states = self._states.take(lanes)
        # On a few envs, methods of bytes take a fraction of the time of NumPy's comparisons.
        if unready := states.tobytes().lstrip(_READY):
            self._recording.check()
            raise ContractError(
                f"Env {lanes[-len(unready)]} cannot take an action: it was not reset, "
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
        self._states[lanes] = states + _BUSY

    def _receive(self, result: tuple[Any, ...]) -> None:
        named = entry(result[-1], "env_id")
        if named is None:
            raise ContractError(
                'The info has no "env_id" to tell whose rows these are. Record the env beneath '
                "the wrapper that removes it."
            )
        if not self._are_latest(named):
            self._select(to_numpy(named))
        lanes = self._lanes
        states, sent = self._states.take(lanes), self._in_flight.take(lanes)
        if len(result) == 2:
            return self._record_reset(states, sent, *result)
        codes = states.tobytes()
        if unasked := codes.lstrip(_OWING):
            raise ContractError(
                f"Env {lanes[-len(unasked)]} gave a result whose action is unknown: it was sent "
                "past the recorder, or before an error. Reset the env, or make a new one."
            )
        self._due = states == _RESETTING if _RESETTING in codes else None
        self._record(sent, {}, result)
        self._states[lanes] = _RUNNING
        if self._due is not None:
            self._states[lanes[self._due]] = _ENDED
        return None

    def _record_reset(self, states: Array, starts: Columns, observations: Any, info: Any) -> None:
        """A partial reset may also return the envs that it left alone."""
        if _STEPPING in states:
            raise ContractError("A step came back with no reward or flags. Call recv() plainly.")
        mask = states == _RESETTING
        self._stream.start(mask, self._observe(observations), {**self._infos(info, mask), **starts})
        self._states[self._lanes[mask]] = _RUNNING

    def _are_latest(self, env_id: Any) -> bool:
        """Whether these are the envs of the latest result, in the int32 that pools name them in."""
        is_plain = type(env_id) is np.ndarray and env_id.dtype.char == "i"
        return is_plain and env_id.tobytes() == self._lanes_key

    def _select(self, lanes: Array) -> None:
        self._lanes, self._size = lanes.astype(np.intp), len(lanes)
        self._lanes_key = lanes.astype(np.int32, copy=False).tobytes()
        self._stream.select(lanes)

    def _give_up(self) -> None:
        super()._give_up()
        self._in_flight = InFlight(self.num_envs)
        self._has_strays |= self._is_async and bool(self._states.max() >= _BUSY)
        self._states[:] = _STOPPED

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
