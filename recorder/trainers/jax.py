"""Sampling inside `jit` and `scan`, from a copy of the data on a JAX device."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.extras import require
from recorder.core.indexing import ranges, starts_of
from recorder.core.names import axis_of, build, outline
from recorder.core.values import Array
from recorder.replay.fields import Batch, Field
from recorder.replay.goals import Goals
from recorder.replay.joined import PADDING
from recorder.replay.sampler import Sampler
from recorder.replay.transitions import TransitionPlan
from recorder.replay.view import View
from recorder.replay.windows import WindowPlan

require("jax", "jax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

from recorder.trainers import jax_steps  # noqa: E402
from recorder.trainers.jax_steps import DevicePicker, DeviceSteps, DeviceView  # noqa: E402

_IN_REWARD_DTYPE = ("rewards", "discounts", "returns_to_go", "discounted_returns")
_ENABLE_64_BITS = "call jax.config.update('jax_enable_x64', True) first"


class _Recipe(NamedTuple):
    """All that a batch's program depends on. Samplers with equal recipes share a compilation."""

    size: int
    gamma: float
    fields: tuple[tuple[str, Field], ...]
    dtype: Any
    reward_dtype: Any
    n_step: int = 1
    goals: tuple[tuple[str, Goals], ...] = ()
    offsets: tuple[tuple[str, Any], ...] = (("", 0),)
    edge: bool = False


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class DeviceSampler:
    """A pytree that holds the data, from `to_device`.

    Pass it to a jitted function as an argument. One that is closed over is compiled in.
    """

    _view: DeviceView
    _picker: DevicePicker
    _first_anchors: Any
    _counts: Any
    _anywhere: DevicePicker | None
    _recipe: _Recipe = field(metadata={"static": True})

    @jax.jit
    def sample(self, key: jax.Array) -> Batch:
        """A batch of JAX arrays that depends on `key` alone, with the host sampler's keys."""
        groups = self._groups(key)
        leaves = {name: self._leaf(groups, leaf) for name, leaf in self._recipe.fields}
        return build(outline(leaves), leaves)  # type: ignore[no-any-return]

    def _groups(self, key: jax.Array) -> dict[str, Any]:
        recipe, view = self._recipe, self._view
        key, *goal_keys = jax.random.split(key, 1 + len(recipe.goals)) if recipe.goals else [key]
        episodes, times = self._picker.pick(key, recipe.size)
        if self._first_anchors is not None:
            times += self._first_anchors[episodes]

        def steps(anchors: Any, offsets: Any = 0, free: bool = False) -> DeviceSteps:
            own: Any = view
            return DeviceSteps(
                own, episodes, anchors, offsets, gamma=recipe.gamma, edge=recipe.edge, free=free
            )

        groups: dict[str, Any] = {name: steps(times, at, bool(name)) for name, at in recipe.offsets}
        if self._counts is not None:
            spans = jnp.minimum(self._counts[episodes] - times, recipe.n_step)
            powers = recipe.gamma ** np.arange(recipe.n_step + 1)
            groups["last"] = steps(times + spans - 1)
            groups["sum"] = jax_steps.Sums.of(view, groups[""], groups["last"], spans, powers)
        for (name, goals), goal_key in zip(recipe.goals, goal_keys, strict=True):
            groups[f"goal {name}"] = jax_steps.pick_goals(
                goal_key, goals, view, self._anywhere, episodes, times
            )
        return groups

    def _leaf(self, groups: dict[str, Any], leaf: Field) -> Any:
        values = getattr(groups[leaf.group], leaf.attribute)
        if leaf.column is not None and leaf.is_presence:
            presence = self._view.presence.get(leaf.column)
            return values != PADDING if presence is None else jax_steps.take(presence, values)
        if leaf.column is not None:
            values = jax_steps.take(self._view.columns[leaf.column], values)
        elif leaf.attribute in _IN_REWARD_DTYPE:
            values = values.astype(self._recipe.reward_dtype)
        return _cast(values, self._recipe.dtype)


def to_device(sampler: Sampler, device: Any = None) -> DeviceSampler:
    """Copy what `ds.transitions(...)` or `ds.windows(...)` draws from to a device or sharding.

    Only the view's episodes and the chosen fields are copied, each column once. The key given to
    `sample` takes the place of the sampler's seed, start and rank. Unless JAX has 64 bits enabled,
    floats are rounded to float32 and integers narrowed; a value out of range is refused.
    """
    plan = getattr(sampler, "_plan", None)
    if not isinstance(plan, TransitionPlan | WindowPlan):
        raise ContractError(
            "to_device takes ds.transitions(...) or ds.windows(...) of one dataset. "
            "Batches of trajectories and of a mix can go to a jitted function as they are."
        )
    for name, leaf in plan.fields.chosen.items():
        if leaf.source or leaf.attribute == "agent_numbers" or plan.fields.view.reader.has_games:
            raise ContractError(
                f"to_device takes the fields of one agent's own episodes, and {name} is none. "
                "Its host batches can go to a jitted function as they are."
            )
    view, recipe = plan.fields.view, _recipe_of(plan)
    needs_anywhere = any(goals.anywhere for _, goals in recipe.goals)
    on_host = DeviceSampler(
        _copy_view(view, recipe),
        DevicePicker.of(plan._picker._counts, plan._picker._weight_ends),
        plan._first_anchors if isinstance(plan, WindowPlan) and plan._first_anchors.any() else None,
        plan._counts if isinstance(plan, TransitionPlan) and plan._n_step > 1 else None,
        DevicePicker.of(view.known_observations) if needs_anywhere else None,
        recipe,
    )
    narrowed = jax.tree.map(lambda array: _narrow("The number of rows", array), on_host)
    return jax.device_put(narrowed, device)  # type: ignore[no-any-return]


def _recipe_of(plan: TransitionPlan | WindowPlan) -> _Recipe:
    view, dtype = plan.fields.view, plan.fields.dtype
    if dtype is not None and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ContractError(f"JAX has no {dtype} by default. For that dtype, {_ENABLE_64_BITS}.")
    reward_dtype = jax.dtypes.canonicalize_dtype(view.reader.gatherer("rewards").spec.dtype)
    fields = tuple(plan.fields.chosen.items())
    recipe = _Recipe(plan._size, plan._gamma, fields, dtype, reward_dtype)
    if isinstance(plan, TransitionPlan):
        goals = tuple((name, picker._goals) for name, picker in plan._goals.items())
        return recipe._replace(n_step=min(plan._n_step, int(view.lengths.max())), goals=goals)
    offsets = tuple(
        (name, tuple(at.tolist()) if at.ndim else int(at)) for name, at in plan._offsets.items()
    )
    return recipe._replace(offsets=offsets, edge=plan._edge)


def _copy_view(view: View, recipe: _Recipe) -> DeviceView:
    fields = [leaf for _, leaf in recipe.fields]
    names = [leaf.column or leaf.attribute for leaf in fields]
    columns, presence = {}, {}
    for name in filter(view.reader.names.__contains__, dict.fromkeys(names)):
        gatherer, axis = view.reader.gatherer(name), axis_of(name)
        if not gatherer.spec.is_array:
            raise ContractError(
                f"{name} holds text or other objects, which JAX cannot. Name the numeric leaves "
                "that you need in fields=."
            )
        counts = view.lengths + (axis == "observation")
        rows = np.append(ranges(view.reader.first_rows(view.places, axis), counts), PADDING)
        values = view.reader.taker(name, view.places)(rows)
        # Rewards keep their precision until they have been summed.
        columns[name] = _narrow(name, values if name == "rewards" else _cast(values, recipe.dtype))
        if not gatherer.is_dense:
            presence[name] = gatherer.presence(rows)
    gammas = {"returns_to_go": 1.0, "discounted_returns": recipe.gamma}
    returns = {
        g: _narrow(name, view.returns_to_go(g)) for name, g in gammas.items() if name in names
    }
    starts = view.own_starts, starts_of(view.lengths + 1)  # the total is checked for 32 bits too
    flags = view.terminated, view.truncated
    return DeviceView(
        view.lengths, view.known_observations, *flags, *starts, columns, presence, returns
    )


def _cast(values: Any, dtype: Any) -> Any:
    return values.astype(dtype) if dtype is not None and values.dtype.kind == "f" else values


def _narrow(name: str, values: Array) -> Array:
    """`values` in the dtype that JAX would give them, had it checked that they fit."""
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    if dtype == values.dtype:
        return values
    with np.errstate(over="ignore"):
        narrowed: Array = values.astype(dtype)
    lost = narrowed != values if dtype.kind in "iu" else np.isinf(narrowed) & ~np.isinf(values)
    if lost.any():
        raise ContractError(
            f"{name} reaches {values[lost][0]}, which does not fit JAX's {dtype}. "
            f"Leave it out, or {_ENABLE_64_BITS}."
        )
    return narrowed
