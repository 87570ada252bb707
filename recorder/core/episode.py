"""Episode: one whole episode as read-only arrays."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from recorder.core import freeform, jax_nodes
from recorder.core.columns import Columns, array_column, decode
from recorder.core.errors import ContractError
from recorder.core.names import root_of
from recorder.core.pieces import (
    FIRST,
    NO_FINAL,
    Piece,
    ending_flags,
    flag_array,
    lane_flags,
    reward_array,
    sections_of,
    start_columns,
)
from recorder.core.trees import snapshot
from recorder.core.values import Array, Tree, is_array, numeric_array, object_array, read_only

if TYPE_CHECKING:
    from recorder.core.codecs import Codec

End = Literal["terminated", "truncated", "interrupted"]

_TREES = ("observations", "actions", "rewards", "terminations", "truncations", "infos", "extras")


def end_of(terminated: Any, truncated: Any) -> End:
    """Termination wins over a time-out on the same step."""
    return "terminated" if terminated else "truncated" if truncated else "interrupted"


class Episode:
    """T steps of one env. It copies what it is given and cannot be changed.

    It is a JAX pytree of its arrays. An episode that JAX rebuilds has no id, seed or options.

    Attributes:
        observations: Pytree of (T+1, ...). Text and samples of varying size are object arrays.
        actions: Pytree of (T, ...).
        rewards: (T,). `rewards[t]` was paid for `actions[t]`, which led to `observations[t+1]`.
        terminations: (T,) bool. Only the last may be set.
        truncations: (T,) bool. Only the last may be set; it is if the episode was interrupted.
        infos: Dict of (T+1, ...). A key that is missing on some steps is a masked array.
        extras: Dict of (T, ...), the policy's outputs.
        end: "terminated", "truncated", or "interrupted" if neither flag was given.
        has_final_observation: If False, the last observation only repeats the one before.
        seed: The seed that reset was given, or None.
        options: The options that reset was given, or None.
        id: Names a stored episode in every dataset that holds it. None until it is stored.
        env_index: The number of the env, within its vector env.
        ordinal: How many episodes that env had begun before this one, in the same recording.
        agent: In multi-agent data, the agent's name. Its episode has the game's id, and T may be 0.
        ticks: (T,) the game's tick at each of an agent's actions. None for a single agent.
        initial_reward: What an agent was paid before its first action. It counts in its return.
    """

    has_final_observation: bool
    terminations: Array
    truncations: Array
    id: str | None = None
    env_index: int = 0
    ordinal: int = 0
    agent: Any = None
    _columns: Columns  # empty in an episode that JAX rebuilt
    _is_interrupted: bool
    _terminated: bool

    def __init__(
        self,
        observations: Tree,
        actions: Tree,
        rewards: Any,
        terminations: Any,
        truncations: Any,
        infos: Any = None,
        extras: Any = None,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        has_final_observation: bool = True,
    ) -> None:
        steps = len(rewards) if np.ndim(rewards) else 0
        if not steps:
            raise ContractError("An episode needs at least one step, but rewards has no rows.")
        columns = {
            "rewards": array_column(reward_array(rewards, steps)),
            **start_columns(seed, options),
            **_free_columns("infos", infos, steps + 1),
            **_free_columns("extras", extras, steps),
        }
        flags = (
            _last_flag("terminations", terminations, steps),
            _last_flag("truncations", truncations, steps),
        )
        self._fill(columns, steps, *flags, bool(has_final_observation))
        self.__dict__.update(
            observations=_copy_rows("observations", observations, steps + 1, has_final_observation),
            actions=_copy_rows("actions", actions, steps),
        )

    @classmethod
    def from_columns(
        cls, columns: Columns, steps: int, ending: tuple[bool, bool, bool], **identity: Any
    ) -> "Episode":
        """An episode that takes over `columns`, and decodes each tree when it is first used.

        `ending` is whether it terminated, was truncated, and has its final observation.
        """
        episode = cls.__new__(cls)
        episode._fill(columns, steps, *ending)
        episode.__dict__.update(identity)
        return episode

    def _fill(
        self, columns: Columns, steps: int, terminated: bool, truncated: bool, has_final: bool
    ) -> None:
        running = bytes(steps)
        self.__dict__.update(
            _columns=columns,
            _is_interrupted=not (terminated or truncated),
            _terminated=terminated,
            has_final_observation=has_final,
            terminations=np.frombuffer(running + bytes([terminated]), bool)[1:],
            truncations=np.frombuffer(running + bytes([truncated or not terminated]), bool)[1:],
        )

    def _under(self, root: str) -> Columns:
        return {name: column for name, column in self._columns.items() if root_of(name) == root}

    def _tree(self, root: str) -> Tree:
        return freeform.to_tree(self._under(root), root)

    def _start(self, name: str) -> Any:
        column = self._columns.get(name)
        return None if column is None else decode(column.spec, column.values)[0]

    @cached_property
    def observations(self) -> Tree:
        return self._tree("observations")

    @cached_property
    def actions(self) -> Tree:
        return self._tree("actions") if self._under("actions") else read_only(np.empty(0))

    @cached_property
    def rewards(self) -> Array:
        return self._tree("rewards") if "rewards" in self._columns else read_only(np.empty(0))

    @cached_property
    def infos(self) -> Tree:
        return self._tree("infos")

    @cached_property
    def extras(self) -> Tree:
        return self._tree("extras")

    @property
    def end(self) -> End:
        terminated = self.terminations[-1] if len(self) else self._terminated
        return "interrupted" if self._is_interrupted else end_of(terminated, True)

    @cached_property
    def ticks(self) -> Array | None:
        return self._tree("ticks")[:-1] if "ticks" in self._columns else None

    @property
    def initial_reward(self) -> float:
        return float(self._start("starts/reward") or 0)

    @property
    def began_midway(self) -> bool:
        """Whether the recorder may have missed the first steps, so that the return is partial."""
        return bool(self._start("starts/midway"))

    @property
    def seed(self) -> int | None:
        return self._start("starts/seed")  # type: ignore[no-any-return]

    @property
    def options(self) -> Any:
        return self._start("starts/options")

    def __len__(self) -> int:
        return len(self.terminations)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"An Episode cannot be changed. Build a new one to replace {name}.")

    def __repr__(self) -> str:
        if not self._columns:
            return f"Episode(rewards={self.rewards!r}, ...)"
        total = self.rewards.sum(dtype=np.float64) + self.initial_reward
        return f"Episode(id={self.id!r}, steps={len(self)}, return={total:.6g}, end={self.end!r})"

    def piece(self, observation: "Codec", action: "Codec") -> Piece:
        """The episode as rows for the journal, checked against the codecs' spaces."""
        if not self._columns:
            return _checked(self).piece(observation, action)
        if self.initial_reward:
            raise ContractError("A Writer cannot keep an agent's initial reward. Use start_game.")
        steps = len(self)
        last = ending_flags(
            self.terminations[-1], self.end != "interrupted" and self.truncations[-1]
        )
        flags = lane_flags(steps + 1, FIRST, last | (0 if self.has_final_observation else NO_FINAL))
        from_first_row = {
            **observation.pack(observation.split(self.observations, steps + 1)),
            **self._under("infos"),
            **self._under("starts"),
        }
        from_second_row = {
            **action.pack(action.split(self.actions, steps)),
            **self._under("rewards"),
            **self._under("extras"),
        }
        sections = [flags, *sections_of(from_first_row), *sections_of(from_second_row, 1)]
        return steps + 1, 1, sections


def _register(jax: Any) -> None:
    keys = [jax.tree_util.GetAttrKey(name) for name in _TREES]

    # The structure leaves out what names one episode, or jit would compile for each anew.
    def flatten(episode: Episode) -> tuple[Any, tuple[bool, bool]]:
        trees = jax_nodes.to_nodes([getattr(episode, name) for name in _TREES])
        ending = episode._is_interrupted, bool(episode.has_final_observation)
        return list(zip(keys, trees, strict=True)), ending

    def unflatten(ending: tuple[bool, bool], trees: Any) -> Episode:
        episode = Episode.__new__(Episode)
        vars(episode).update(zip(_TREES, jax_nodes.from_nodes(list(trees)), strict=True))
        vars(episode).update(
            _columns={}, _is_interrupted=ending[0], has_final_observation=ending[1]
        )
        return episode

    jax.tree_util.register_static(jax_nodes.Static)
    jax.tree_util.register_pytree_with_keys(Episode, flatten, unflatten)


jax_nodes.when_jax_is_imported(_register)


def _checked(rebuilt: Episode) -> Episode:
    """An episode that JAX rebuilt from any leaves at all, put through the constructor."""
    on_host = sys.modules["jax"].device_get(rebuilt)
    trees = {name: getattr(on_host, name) for name in _TREES}
    if rebuilt._is_interrupted:
        trees["truncations"] = np.zeros_like(trees["truncations"])
    return Episode(**trees, has_final_observation=rebuilt.has_final_observation)


def _last_flag(name: str, flags: Any, steps: int) -> bool:
    array = flag_array(f"Like rewards, {name}", flags, steps)
    if array[:-1].any():
        raise ContractError(
            f"{name} is set at step {array.argmax()} of {steps}, but only the last step of an "
            "episode may have a flag. Split the data into one Episode each."
        )
    return bool(array[-1])


def _free_columns(root: str, tree: Any, rows: int) -> Columns:
    if tree is None:
        return {}
    if isinstance(tree, list) and len(tree) == rows:
        return freeform.stack(
            root, [freeform.freeze({} if row is None else row, root) for row in tree]
        )
    if not isinstance(tree, Mapping):
        raise ContractError(f"{root} must be a dict of arrays, or a list of {rows} dicts.")
    return freeform.from_batch(root, tree, rows)


def _copy_rows(name: str, tree: Tree, rows: int, has_last: bool = True) -> Tree:
    """A read-only copy of a batched tree. Unless `has_last`, its last row repeats the previous."""
    if isinstance(tree, Mapping):
        return {k: _copy_rows(f"{name}/{k}", item, rows, has_last) for k, item in tree.items()}
    if isinstance(tree, tuple) and not any(np.isscalar(item) for item in tree):
        return tuple(_copy_rows(f"{name}/[{n}]", v, rows, has_last) for n, v in enumerate(tree))
    leaf = _leaf_rows(tree)
    found = len(leaf) if leaf.ndim else 0
    if found != rows and (has_last or found != rows - 1):
        remedy = ""
        if name.startswith("observations") and found == rows - 1:
            remedy = " Add the final observation, or pass has_final_observation=False."
        raise ContractError(f"{name} must have {rows} rows, but has {found}.{remedy}")
    if has_last:
        return read_only(leaf.copy())
    return read_only(np.concatenate([leaf[: rows - 1], leaf[rows - 2 : rows - 1]]))


def _leaf_rows(leaf: Any) -> Array:
    # A tuple in a list is one sample of a Tuple or Sequence space, not a row of numbers.
    lists_tuples = isinstance(leaf, list) and any(isinstance(item, tuple) for item in leaf)
    if not lists_tuples and (array := numeric_array(leaf)) is not None:
        return array
    if isinstance(leaf, list | tuple) or (is_array(leaf) and leaf.ndim):
        return object_array(map(snapshot, leaf.tolist() if is_array(leaf) else leaf))
    return np.empty(())


def first_row(tree: Tree) -> Any:
    """The first sample of an episode's observations or actions."""
    if isinstance(tree, dict):
        return {key: first_row(item) for key, item in tree.items()}
    return tuple(map(first_row, tree)) if isinstance(tree, tuple) else tree[0]
