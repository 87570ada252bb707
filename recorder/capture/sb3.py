"""Recording a Stable-Baselines3 `VecEnv`, which resets in the same step."""

import sys
from typing import Any

import numpy as np

from recorder.capture.adapter import Request, StandIn
from recorder.capture.autoreset import choose_mode, layers
from recorder.capture.provenance import describe_env
from recorder.capture.sub_envs import FinalStepTap, OverwriteCheck, RandomStates, json_column
from recorder.capture.vector_infos import info_columns, spread_samples
from recorder.capture.wrapper_watch import WrapperWatch, watch_wrappers
from recorder.core import freeform
from recorder.core.codecs import make_codec
from recorder.core.columns import Columns
from recorder.core.errors import ContractError
from recorder.core.pieces import flag_array
from recorder.core.values import Array
from recorder.store.batch_stream import BatchStream, Step

_MODULE = "stable_baselines3.common.vec_env"
_FINAL, _TIME_OUT = "terminal_observation", "TimeLimit.truncated"
_BOUNDARY_KEYS = frozenset({_FINAL, _TIME_OUT})
_NO_KEYS: frozenset[Any] = frozenset()


def is_sb3(env: Any) -> bool:
    return _MODULE in sys.modules and isinstance(env, sys.modules[_MODULE].VecEnv)


def _finals_of(infos: Any) -> list[Any]:
    return [info.get(_FINAL) for info in infos]


class RecordedSB3Env(StandIn):
    """It is no `VecEnvWrapper`, because `EvalCallback` wants the same wrappers on both its envs."""

    _feed: "_Feed"

    def __init__(self, env: Any, request: Request) -> None:
        mode = choose_mode(request.autoreset, "same_step", None)
        *wrappers, base = filter(is_sb3, layers(env))
        sub_envs = base.envs if isinstance(base, sys.modules[_MODULE].DummyVecEnv) else []
        named = describe_env(sub_envs[0] if sub_envs else base)
        description = {**named, "class": type(base).__name__, "num_envs": env.num_envs}
        description["autoreset"] = mode
        description["vector_wrappers"] = [type(wrapper).__name__ for wrapper in wrappers[::-1]]
        spaces = env.observation_space, env.action_space
        recording = request.open(self, spaces, description)
        feed = _Feed(BatchStream(recording, *spaces, env.num_envs), base, sub_envs, request.infos)
        feed.wrappers = watch_wrappers(env, base, _finals_of, "step_wait")
        self._keep(env=env, _recording=recording, _feed=feed)

    def reset(self) -> Any:
        self._recording.check()
        feed = self._feed
        try:
            starts = feed.begin_reset()
            observations = self.env.reset()
            feed.start(observations, starts)
        except BaseException:
            feed.give_up()
            raise
        return observations

    def step(self, actions: Any) -> Any:
        self._feed.copy_actions(actions)
        return self._feed.record(self.env.step, actions)

    def step_async(self, actions: Any) -> None:
        self._feed.copy_actions(actions)
        try:
            self.env.step_async(actions)
        except BaseException:
            self._feed.give_up()
            raise

    def step_wait(self) -> Any:
        return self._feed.record(self.env.step_wait)

    def env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> Any:
        if method_name in ("reset", "step"):  # the next step would not follow the last
            self._feed.give_up()
        return self.env.env_method(method_name, *arguments, **keywords)

    def _attach(self, outputs: dict[str, Any]) -> None:
        self._feed.extras.update(freeform.from_batch("extras", outputs, self._feed.size))


class _Feed:
    """The recording's state. `base` is the innermost VecEnv, which has the resets' infos."""

    def __init__(self, stream: BatchStream, base: Any, sub_envs: list[Any], infos: bool) -> None:
        self.size = stream.size
        self.extras: Columns = {}
        self.wrappers: WrapperWatch | None = None
        self._stream, self._base, self._keeps_infos = stream, base, infos
        self._sent: Columns | None = None  # the coming step's actions and extras
        self._no_flags = np.zeros(self.size, bool)
        self._random_states = RandomStates(base, sub_envs)
        for lane, sub_env in enumerate(sub_envs):
            FinalStepTap(sub_env, lane, self._random_states)
        self._watch = None if sub_envs else _FinalsWatch(base)

    def begin_reset(self) -> Columns:
        """The seeds and options that `seed` and `set_options` have left for the coming reset."""
        everyone, base, module = ~self._no_flags, self._base, sys.modules[_MODULE]
        self.extras, self._sent = {}, None
        self._stream.interrupt(everyone)
        if not isinstance(base, module.DummyVecEnv | module.SubprocVecEnv):
            return {}  # others need not use them
        self._random_states.note_all(np.equal(base._seeds, None))
        return {
            "starts/seed": json_column([s if s is None else int(s) for s in base._seeds]),
            "starts/options": json_column([options or None for options in base._options]),
        }

    def start(self, observations: Any, starts: Columns) -> None:
        everyone = ~self._no_flags
        leaves = self._stream.observation.split(observations, self.size)
        self._stream.start(everyone, leaves, {**self._reset_columns(everyone), **starts})

    def _reset_columns(self, rows: Array) -> Columns:
        columns = self._random_states.take_columns()
        if self._keeps_infos and any(infos := getattr(self._base, "reset_infos", ())):
            columns.update(info_columns(infos, self.size, rows, _BOUNDARY_KEYS))
        return columns

    def copy_actions(self, actions: Any) -> None:
        """Call this before the env sees `actions`."""
        self._stream.check_running()
        if self._sent is not None:
            raise ContractError("A step is under way. Call step_wait before the next one.")
        self._sent, self.extras = {**self._stream.copy_actions(actions), **self.extras}, {}

    def record(self, step: Any, *arguments: Any) -> Any:
        sent, self._sent = self._sent, None
        if sent is None:
            raise ContractError("No step is under way. Call step_async before step_wait.")
        try:
            result = step(*arguments)
            self._add(sent, *result)
        except BaseException:
            self.give_up()
            raise
        return result

    def _add(self, sent: Columns, observations: Any, rewards: Any, dones: Any, infos: Any) -> None:
        stream, size, none = self._stream, self.size, self._no_flags
        leaves = stream.observation.split(observations, size)
        done = flag_array("dones", dones, size)
        is_missed = self.wrappers is not None and self.wrappers.misses_finals((observations, infos))
        columns = {}
        if self._keeps_infos and not _BOUNDARY_KEYS.issuperset(_NO_KEYS.union(*infos)):
            columns = info_columns(infos, size, None, _BOUNDARY_KEYS)
        if b"\1" not in done.tobytes():
            stream.step(Step(sent, leaves, rewards, none, none), columns)
            return
        ended = [infos[lane] for lane in done.nonzero()[0].tolist()]
        truncated = none.copy()
        truncated[done] = [info.get(_TIME_OUT, False) for info in ended]
        finals, known = None, None
        if not is_missed and (self._watch is None or self._watch.finals_are_true):
            finals, known = spread_samples(stream.observation, [i.get(_FINAL) for i in ended], done)
        step = Step(sent, leaves, rewards, done ^ truncated, truncated)
        stream.step_and_reset(step, columns, finals, known, self._reset_columns(done))

    def give_up(self) -> None:
        """The envs may have moved on without us, so further steps would not follow the last."""
        self.extras, self._sent = {}, None
        self._stream.interrupt()


class _FinalsWatch:
    """Checks the final observations of a VecEnv whose sub-envs are out of reach.

    It stands in for two methods of the innermost VecEnv, because a wrapper that stacks frames
    would hide that a final observation is the reset's.
    """

    def __init__(self, base: Any) -> None:
        self.finals_are_true = True
        self._check = OverwriteCheck()
        self._codec, self._size = make_codec("observations", base.observation_space), base.num_envs
        self._reset, self._step_wait = base.reset, base.step_wait
        base.reset, base.step_wait = self.reset, self.step_wait

    def reset(self) -> Any:
        observations = self._reset()
        self._check.remember(self._codec.split(observations, self._size))
        return observations

    def step_wait(self) -> Any:
        observations, _, dones, infos = result = self._step_wait()
        if self._check.is_settled:
            return result
        leaves = self._codec.split(observations, self._size)
        done = flag_array("dones", dones, self._size)
        samples = [infos[lane].get(_FINAL) for lane in done.nonzero()[0].tolist()]
        finals, known = spread_samples(self._codec, samples, done)
        if finals is not None:
            self.finals_are_true = self._check.are_true(finals, leaves, known)
        self._check.remember(leaves)
        return result
