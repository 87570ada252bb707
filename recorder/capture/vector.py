"""Recording a `gymnasium.vector.VectorEnv`, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from recorder.capture.adapter import Adapter, Request
from recorder.capture.autoreset import FINAL_OBSERVATION_KEYS, layers, vector_mode
from recorder.capture.provenance import describe_env
from recorder.capture.sub_envs import FinalStepTap, OverwriteCheck, RandomStates, json_column
from recorder.capture.vector_infos import (
    entry,
    given_finals,
    info_columns,
    merge_columns,
    spread_samples,
)
from recorder.capture.wrapper_watch import watch_wrappers
from recorder.core import freeform
from recorder.core.codecs import Leaves
from recorder.core.columns import JSON, Column, Columns
from recorder.core.errors import ContractError
from recorder.core.pieces import flag_array
from recorder.core.values import Array, to_json
from recorder.store.batch_stream import BatchStream, Step

_FINAL_KEYS = frozenset(
    prefix + key for key in (*FINAL_OBSERVATION_KEYS, "final_info") for prefix in ("", "_")
)


class RecordedVectorEnv(Adapter, VectorWrapper):
    """Passes everything through unchanged, and keeps a copy."""

    def __init__(self, env: VectorEnv[Any, Any, Any], request: Request) -> None:
        VectorWrapper.__init__(self, env)
        base = env.unwrapped
        self._mode = vector_mode(env, request.autoreset)
        self._size, self._keeps_infos = env.num_envs, request.infos
        self._has_sub_envs = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        # Such a worker resets on the next step even if it was reset by hand in between.
        self._reset_stays_due = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        # These sit beside the next episode's reset info, but describe the episode that ended.
        statistics = (layer for layer in layers(env) if isinstance(layer, RecordEpisodeStatistics))
        self._statistics_keys = {p + layer._stats_key for layer in statistics for p in ("", "_")}
        self._due: Array | None = None  # the envs whose next row only carries a reset
        self._latest: Leaves = {}
        self._extras: Columns | None = None
        sub_envs = base.envs if isinstance(base, SyncVectorEnv) else []
        self._random_states = RandomStates(base, sub_envs)
        self._overwrites: OverwriteCheck | None = None
        spaces = env.single_observation_space, env.single_action_space
        description = {**describe_env(env), "num_envs": self._size, "autoreset": self._mode}
        self._recording = request.open(self, spaces, description)
        self._stream = BatchStream(self._recording, *spaces, self._size)
        if self._mode == "same_step" and isinstance(base, SyncVectorEnv):
            for lane, sub_env in enumerate(base.envs):
                FinalStepTap(sub_env, lane, self._random_states)
        elif self._mode == "same_step" and isinstance(base, AsyncVectorEnv):
            self._overwrites = OverwriteCheck()
        self._watch = watch_wrappers(env, base, given_finals) if self._mode == "same_step" else None
        self._misses_finals = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._recording.check()
        # Gymnasium takes the mask out of the caller's dict, so it is read first.
        asked = None if options is None else options.get("reset_mask")
        mask = np.ones(self._size, bool)
        if asked is not None:
            mask = flag_array("reset_mask", asked, self._size).copy()
        starts = self._start_columns(seed, options, mask)
        before = None
        if not (mask.all() or self._has_sub_envs):
            before = {name: leaf.copy() for name, leaf in self._latest.items()}
        if seed is None:
            self._random_states.note_unseeded(mask)
        try:
            result = self.env.reset(seed=seed, options=options)
            observations = self._observe(result[0])
            if before:  # some native envs ignore the mask
                mask |= _changed_rows(before, observations)
            self._stream.interrupt(mask)
            if mask.all():
                self._extras = None
            columns = {**self._infos(result[1], mask), **self._random_states.take_columns()}
            self._stream.start(mask, observations, {**columns, **starts})
            if self._due is not None and not self._reset_stays_due:
                self._due = self._due & ~mask if (self._due & ~mask).any() else None
            self._remember(observations)
        except BaseException:
            self._give_up()
            raise
        return result

    def _start_columns(self, seed: Any, options: dict[str, Any] | None, mask: Array) -> Columns:
        size, columns = self._size, {}
        others = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        if others:
            columns["starts/options"] = Column(JSON, [to_json(others)] * size)
        seeds = None if seed is None else self._seeds(seed, mask)
        if seeds is not None:
            columns["starts/seed"] = json_column([s if s is None else int(s) for s in seeds])
        elif seed is not None:
            columns["starts/vector_seed"] = Column(JSON, [to_json(seed)] * size)
        return columns

    def _seeds(self, seed: Any, mask: Array) -> list[int | None] | None:
        """Each env's seed. None for a native env, whose envs may share one generator."""
        if not self._has_sub_envs:
            return None
        return [seed + lane for lane in range(self._size)] if np.ndim(seed) == 0 else list(seed)

    def step(self, actions: Any) -> Any:
        stream, due = self._stream, self._due
        stream.check_running(due)
        kept_actions = stream.copy_actions(actions)
        if due is not None:
            if self._reset_stays_due:
                stream.interrupt(due)
            self._random_states.note_all(due)
        try:
            result = self.env.step(actions)
            extras, self._extras = self._extras or {}, None
            self._record(kept_actions, extras, result)
        except BaseException:
            self._give_up()
            raise
        return result

    def _record(self, actions: Columns, extras: Columns, result: tuple[Any, ...]) -> None:
        stream, observations, info = self._stream, self._observe(result[0]), result[4]
        terminated, truncated = stream.flags(result[2], result[3])
        step = Step(actions, observations, result[1], terminated, truncated)
        if self._watch is not None:
            self._misses_finals = self._watch.misses_finals(result)
        if self._mode == "same_step" and stream.has_ending(step):
            self._record_same_step(step, extras, info, terminated | truncated)
        else:
            columns = {**self._infos(info), **extras}
            if self._due is not None:
                columns.update(self._random_states.take_columns())
            self._record_step(step, columns, info)
        self._remember(observations)

    def _record_step(self, step: Step, columns: Columns, info: Any) -> None:
        if self._mode != "same_step" and _gives_finals(info) and self._stream.has_ending(step):
            raise ContractError(
                f"The env is taken to reset in {self._mode!r} mode, but its info has a final "
                'observation, as in same-step mode. Pass autoreset="same_step".'
            )
        done = self._stream.step(step, columns, self._due)
        self._due = done if self._mode == "next_step" else None

    def _record_same_step(self, step: Step, extras: Columns, info: Any, done: Array) -> None:
        finals, known = (None, done) if self._misses_finals else self._finals(step, info, done)
        final_info = entry(info, "final_info")
        if (
            finals
            and self._overwrites
            and not self._overwrites.are_true(finals, step.observations, known)
        ):
            finals = None
        columns, reset_columns = extras, self._random_states.take_columns()
        if self._keeps_infos and not _has_only_finals(info, final_info):
            skipped = _FINAL_KEYS | self._statistics_keys
            reset_columns.update(info_columns(info, self._size, done, skipped))
            ended = {} if final_info is None else info_columns(final_info, self._size, done)
            for key in self._statistics_keys:
                if not key.startswith("_") and (statistics := entry(info, key)) is not None:
                    ended.update(info_columns({key: statistics}, self._size, done))
            running = info_columns(info, self._size, ~done, skipped)
            columns = {**merge_columns(running, ended), **extras}
        self._stream.step_and_reset(step, columns, finals, known, reset_columns, self._due)
        self._due = None

    def _finals(self, step: Step, info: Any, done: Array) -> tuple[Leaves | None, Array]:
        """Full-width final observations, and the rows on which they are given."""
        for key in FINAL_OBSERVATION_KEYS:
            if (finals := entry(info, key)) is not None:
                break
        else:
            return None, done
        if freeform.is_mapping(info) and (mask := info.get("_" + key)) is not None:
            done = done & flag_array("_" + key, mask, self._size)
        if not (isinstance(finals, np.ndarray) and finals.dtype == object):
            return self._observe(finals), done
        return spread_samples(self._stream.observation, finals[done], done)

    def _observe(self, observations: Any) -> Leaves:
        return self._stream.observation.split(observations, self._size)

    def _remember(self, observations: Leaves) -> None:
        self._latest = observations
        if self._overwrites is not None:
            self._overwrites.remember(observations)

    def _infos(self, info: Any, rows: Array | None = None) -> Columns:
        if not (self._keeps_infos and len(info)):
            return {}
        return info_columns(info, self._size, rows, _FINAL_KEYS)

    def _give_up(self) -> None:
        """The envs may have moved on without us, so further steps would not follow the last."""
        self._extras = None
        if not self._reset_stays_due:
            self._due = None
        self._stream.interrupt()

    def _attach(self, outputs: dict[str, Any]) -> None:
        self._extras = {
            **(self._extras or {}),
            **freeform.from_batch("extras", outputs, self._size),
        }

    def retire(self, mask: Any) -> None:
        """Stop recording the envs of the (N,) `mask`. Their running episodes are interrupted."""
        self._stream.retire(flag_array("mask", mask, self._size))


def _gives_finals(info: Any) -> bool:
    return type(info) is dict and ("final_obs" in info or "final_observation" in info)


def _has_only_finals(info: Any, final_info: Any) -> bool:
    return (
        type(info) is dict
        and _FINAL_KEYS.issuperset(info)
        and type(final_info) is dict
        and not final_info
    )


def _changed_rows(before: Leaves, after: Leaves) -> Array:
    changes = [(leaf != after[name]).reshape(len(leaf), -1) for name, leaf in before.items()]
    return np.count_nonzero(np.concatenate(changes, axis=1), axis=1) > 0
