"""Reading one move of a game, as a user's loop keys it: by agent first, or by field first."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder.core.errors import ContractError
from recorder.store.step_fields import FLAGS, NAMES, check_flags_given, key_of, split_flags

EVERYONE = "__all__"
_FIELD_OF = {key: field for field, keys in NAMES.items() for key in keys}


class Move(NamedTuple):
    """All but `state` are dicts by agent. `flags` has one for each of FLAGS that was given."""

    actions: Mapping[Any, Any]
    extras: Mapping[Any, Any]
    observations: Mapping[Any, Any]
    final_observations: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    flags: dict[str, Mapping[Any, Any]]
    state: Any

    def ending(self, agent: Any) -> tuple[bool, bool]:
        """Terminated and truncated. The flags for everyone fill in for the agent's own."""
        for key in (agent, EVERYONE):
            found = {n: own.get(key, own.get(EVERYONE, False)) for n, own in self.flags.items()}
            if any(found.values()):
                given = (np.bool_(bool(found[n])) if n in found else None for n in FLAGS)
                terminated, truncated = split_flags(*given)
                return bool(terminated), bool(truncated)
        return False, False


def read_move(
    step: Any, fields: dict[str, Any], ignore: frozenset[Any], playing: Container[Any]
) -> Move:
    """`step` is keyed by agent if it names one that is `playing`."""
    if not isinstance(step, Mapping):
        raise ContractError(f"A step must be a dict, not {type(step).__name__}.")
    tree = _without(step, ignore)
    state = fields.pop("state", tree.pop("state", None))
    if any(key in playing for key in tree):
        tree = _transposed(tree)
    tree = _without({**tree, **fields}, ignore)
    found: dict[str, Any] = {}
    outputs = {}
    for key, values in tree.items():
        field = _FIELD_OF.get(key)
        if field in found:
            key_of(field, tree)  # raises, and names both
        if isinstance(values, Mapping):
            by_agent = _without(values, ignore)
        elif field in FLAGS:
            by_agent = {EVERYONE: values}
        else:
            raise ContractError(
                f"{key!r} must be a dict by agent, not {type(values).__name__}. To leave it out, "
                "name it in ignore=."
            )
        if field is None:
            outputs[key] = by_agent
        else:
            found[field] = by_agent
    _check_given(found, tree)
    extras, more = found.get("extras", {}), _transposed(outputs)
    return Move(
        found["actions"],
        {agent: {**extras.get(agent, {}), **more.get(agent, {})} for agent in {*extras, *more}},
        found.get("next_observations", {}),
        found.get("final_observations", {}),
        found["rewards"],
        found.get("infos", {}),
        {name: found[name] for name in FLAGS if name in found},
        state,
    )


def _without(tree: Mapping[Any, Any], ignore: frozenset[Any]) -> dict[Any, Any]:
    return {key: tree[key] for key in tree if key not in ignore} if ignore else dict(tree)


def _transposed(tree: Mapping[Any, Any]) -> dict[Any, dict[Any, Any]]:
    transposed: dict[Any, dict[Any, Any]] = {}
    for outer, own in tree.items():
        if not isinstance(own, Mapping):
            raise ContractError(
                f"This step is keyed by agent, so {outer!r} must be a dict of fields, not "
                f"{type(own).__name__}. To leave it out, name it in ignore=."
            )
        for inner, value in own.items():
            transposed.setdefault(inner, {})[outer] = value
    return transposed


def _check_given(found: Mapping[str, Any], tree: Mapping[Any, Any]) -> None:
    if "observations" in found:
        raise ContractError(
            f"{key_of('observations', tree)!r} could be from before the step or after it. Pass "
            "those from after it as next_observations. Those from before it are stored already: "
            "name them in ignore=."
        )
    missing = [name for name in ("actions", "rewards") if name not in found]
    if not found.keys() & {"next_observations", "final_observations"}:
        missing.append("next_observations")
    if missing:
        raise ContractError(f"The step has no {' and no '.join(missing)}, only {list(tree)}.")
    check_flags_given(found)
