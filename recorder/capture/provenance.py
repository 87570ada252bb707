"""Describing an env well enough to build it again."""

import dataclasses
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from recorder.capture.autoreset import layers
from recorder.core.documents import Document
from recorder.core.errors import ContractError
from recorder.core.values import tagged, to_json

_TIME_LIMIT = "gymnasium.wrappers.common:TimeLimit"


def describe_env(env: Any) -> Document:
    """The env's class and, if it was made by id, its arguments and wrappers.

    A sync or async vector env is described by its first sub-env. If the others differ,
    `sub_envs` has them all.
    """
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        name, own = "SyncVectorEnv", [_describe_layers(sub_env) for sub_env in base.envs]
    elif isinstance(base, AsyncVectorEnv):
        specs = base.call("get_wrapper_attr", _SpecThatCanBeSent())
        name, own = "AsyncVectorEnv", [_describe_spec(spec) for spec in specs]
    else:
        return {"class": type(base).__name__, **_describe_layers(env)}
    description = {"class": name, **own[0]}
    if len(set(map(to_json, own))) > 1:
        description["sub_envs"] = own
    if outer := [type(one).__name__ for one in layers(env) if isinstance(one, VectorWrapper)]:
        description["vector_wrappers"] = outer[::-1]
    return description


def _describe_layers(env: Any) -> Document:
    spec = getattr(env, "spec", None) or getattr(env.unwrapped, "spec", None)
    description = _describe_spec(spec)
    # A spec has only the outermost time limit, and not its place among the wrappers.
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit) and (own := layer.spec) and description["id"]:
            limit = {"max_episode_steps": own.max_episode_steps}
            inner = layer.env.spec.max_episode_steps if layer.env.spec else None
            if not own.additional_wrappers and inner is None:
                description.update(limit)
            else:
                wrapper = {"name": "TimeLimit", "entry_point": _TIME_LIMIT, "kwargs": limit}
                description["wrappers"].insert(len(own.additional_wrappers), wrapper)
                description["max_episode_steps"] = None
    return description


def _describe_spec(spec: Any) -> Document:
    if not isinstance(spec, EnvSpec):
        return {"id": None}
    description: Document = {
        "id": spec.id,
        "entry_point": _import_name(spec.entry_point),
        "kwargs": spec.kwargs,
        "max_episode_steps": spec.max_episode_steps,
        "wrappers": [_describe_wrapper(wrapper) for wrapper in spec.additional_wrappers],
    }
    if live := [key for key, value in spec.kwargs.items() if _is_live(value)]:
        description["live_kwargs"] = live
    return description


def _describe_wrapper(wrapper: WrapperSpec) -> Document:
    kwargs = None if _is_live(wrapper.kwargs) else wrapper.kwargs
    return {"name": wrapper.name, "entry_point": wrapper.entry_point, "kwargs": kwargs}


def _import_name(creator: Any) -> str | None:
    """`module:name`, unless another process could not find it by that."""
    if isinstance(creator, str):
        return creator
    module, name = getattr(creator, "__module__", "__main__"), getattr(creator, "__qualname__", "")
    return f"{module}:{name}" if module != "__main__" and name.isidentifier() else None


def _is_live(value: Any) -> bool:
    """Whether only its repr can be stored."""
    try:
        tagged(value, "value")
    except ContractError:
        return True
    return False


class _SpecThatCanBeSent:
    """Arrives in an async worker as the name "spec", having made specs safe to send back.

    A worker dies if its answer cannot be pickled, as when a wrapper was given a lambda.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _make_specs_sendable, ()


def _make_specs_sendable() -> str:
    ForkingPickler.register(EnvSpec, _reduce_spec)
    return "spec"


def _reduce_spec(spec: EnvSpec) -> tuple[Any, ...]:
    try:
        return pickle.loads, (pickle.dumps(spec),)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        plain = dataclasses.replace(
            spec,
            entry_point=_import_name(spec.entry_point),
            vector_entry_point=None,
            kwargs={
                key: _Live(repr(value)) if _is_live(value) else value
                for key, value in spec.kwargs.items()
            },
            additional_wrappers=tuple(
                WrapperSpec(**_describe_wrapper(wrapper)) for wrapper in spec.additional_wrappers
            ),
        )
        return pickle.loads, (pickle.dumps(plain),)


@dataclasses.dataclass(repr=False)
class _Live:
    """Stands in for a live object that stayed in its worker."""

    text: str

    def __repr__(self) -> str:
        return self.text
