"""Checking a rollout against its spaces, and against the usual ways of misaligning one."""

from typing import NamedTuple

import numpy as np

from recorder.core.buffer import Format
from recorder.core.codecs import Codec, Leaves
from recorder.core.errors import ContractError
from recorder.core.pieces import NO_FINAL, ending_flags, reward_array
from recorder.core.spaces import Space, infer_space
from recorder.core.values import Array, Tree
from recorder.store.rollout_fields import RolloutFields, for_space, map_arrays

_FINALS_REMEDY = (
    "If a wrapper or a cast changes them, pass final_observations= with the same change, or False "
    "to store them as unknown."
)


class Rollout(NamedTuple):
    """A rollout that fits its spaces. Row t * N + n of an array is step t of env n."""

    size: int
    observation: Codec
    action: Codec
    observations: Leaves
    last: Leaves  # (N, ...)
    finals: Leaves | None
    actions: Leaves
    rewards: Array
    flags: Array
    notes: dict[str, Tree]
    has_last: bool
    mode: str | None = None  # when its envs reset, if that is known
    resets: Array | None = None  # in next-step mode, the rows that only carry a reset


def rollout_spaces(fields: RolloutFields) -> tuple[Space, Space]:
    """The widest spaces of the rollout's observations and actions."""
    observation, action = map_arrays(lambda leaf: leaf[0, 0], (fields.observations, fields.actions))
    return infer_space(observation), infer_space(action)


def check_rollout(fields: RolloutFields, layout: Format) -> Rollout:
    observation, action = layout.observation, layout.action
    assert observation is not None and action is not None
    size, rows = fields.rewards.shape[1], fields.rewards.size
    observation_space, action_space = layout.spaces

    def split(codec: Codec, space: Space | None, tree: Tree) -> Leaves:
        return codec.split(for_space(_as_rows(tree), space), rows)

    def split_alike(tree: Tree) -> Leaves | None:
        return None if tree is None else split(observation, observation_space, tree)

    flags = np.zeros(rows, np.uint8)
    flags[fields.terminated.ravel()] = ending_flags(True, False)
    flags[fields.truncated.ravel()] |= ending_flags(False, True)
    flags[(flags != 0) & ~fields.final_known.ravel()] |= NO_FINAL
    observations = split(observation, observation_space, fields.observations)
    try:
        last = observation.split(for_space(fields.last_observations, observation_space), size)
        finals = split_alike(fields.final_observations)
        nexts = split_alike(fields.next_observations)
    except ContractError as error:
        raise ContractError(
            "The last, next and final observations must have the form of the observations. Pass "
            f"final_observations=False if a wrapper changes only the latter. {error}"
        ) from error
    actions = split(action, action_space, fields.actions)
    rewards = reward_array(fields.rewards.ravel(), rows)
    notes = _as_rows(fields.notes)
    rollout = Rollout(
        size,
        observation,
        action,
        observations,
        last,
        finals,
        actions,
        rewards,
        flags,
        notes,
        fields.has_last,
    )
    if nexts is not None:
        _check_successors(rollout, nexts, "next_observations", "Otherwise, name them in ignore=.")
    if finals is None:
        rollout = _with_finals_from(rollout, nexts)
    elif fields.finals_follow_every_step:
        _check_successors(rollout, finals, "info['final_observation']", _FINALS_REMEDY)
    else:
        _check_finals_are_no_resets(rollout)
    return rollout._replace(mode=_shown_mode(rollout, fields))


def _shown_mode(rollout: Rollout, fields: RolloutFields) -> str | None:
    if {"env_id", "elapsed_step"} <= rollout.notes.get("infos", {}).keys():  # EnvPool's
        return "next_step"
    known = (rollout.flags != 0) & (rollout.flags & NO_FINAL == 0)
    if fields.finals_follow_every_step or (
        rollout.finals is not None and _leaf_unlike_next_row(rollout, rollout.finals, known)
    ):
        return "same_step"
    return None


def _as_rows(tree: Tree) -> Tree:
    return map_arrays(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def _check_successors(rollout: Rollout, successors: Leaves, source: str, remedy: str) -> None:
    """Within an episode they are the next row, so a shifted or transposed rollout shows."""
    running = rollout.flags == 0
    # Such a fault is on every step, so the ends of the rollout tell as much as all of it.
    running[max(rollout.size, 256) : -rollout.size] = False
    if name := _leaf_unlike_next_row(rollout, successors, running):
        raise ContractError(
            f"{source} differs from the next row of {name} within an episode. The rollout must be "
            "(T, N, ...), its observations those that the actions were chosen on, and the last "
            f"ones those after it. {remedy}"
        )


def _leaf_unlike_next_row(rollout: Rollout, successors: Leaves, chosen: Array) -> str | None:
    size = rollout.size
    early, late = np.flatnonzero(chosen[:-size]), np.flatnonzero(chosen[-size:])
    for name, leaf in successors.items():
        if not (
            are_close(leaf[early], rollout.observations[name][early + size])
            and are_close(leaf[-size:][late], rollout.last[name][late])
        ):
            return name
    return None


def _with_finals_from(rollout: Rollout, nexts: Leaves | None) -> Rollout:
    """Next observations are the final ones if they are seen to differ from the reset's."""
    ended = rollout.flags != 0
    if nexts is not None and _leaf_unlike_next_row(rollout, nexts, ended):
        return rollout._replace(finals=nexts)
    return rollout._replace(flags=rollout.flags | ended * np.uint8(NO_FINAL))


def _check_finals_are_no_resets(rollout: Rollout) -> None:
    """An env that resets at once returns the next episode's start, which is easy to mistake."""
    assert rollout.finals is not None
    flags = rollout.flags[: -rollout.size]
    ended = np.flatnonzero((flags != 0) & (flags & NO_FINAL == 0))
    is_telling = False
    for name, leaf in rollout.observations.items():
        finals = rollout.finals[name][ended]
        if not np.array_equal(finals, leaf[ended + rollout.size]):
            return
        if finals.dtype.kind == "f":  # only values that are continuous and vary cannot coincide
            is_telling |= bool(
                ((finals != finals[:1]) & (finals != leaf[ended]) & (finals % 0.5 != 0)).any()
            )
    if is_telling:
        raise ContractError(
            "Every final observation equals the first of the next episode, so they were taken "
            "after the reset. Pass final_observations=False to store them as unknown."
        )


def are_close(first: Array, second: Array) -> bool:
    """Equal, but for the last bits, in which two compiled copies of one formula may differ."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    is_float = first.dtype.kind == second.dtype.kind == "f"
    return is_float and np.allclose(first, second, rtol=1e-6, atol=1e-7, equal_nan=True)
