"""Building RSL-RL's observation groups from an env's observations and infos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from recorder.core.errors import ContractError
from recorder.core.freeform import is_mapping
from recorder.core.values import Tree, numeric_array

Tensors = dict[str, torch.Tensor]


def copy_tensor(value: Any, device: Any, dtype: torch.dtype, name: str) -> torch.Tensor:
    """A tensor that shares no memory with the env."""
    if isinstance(value, torch.Tensor):
        return value.detach().to(device, dtype, copy=True)
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    array = numeric_array([0 if x is None else x for x in value] if is_objects else value)
    if array is None:
        raise ContractError(f"{name} must be an array of numbers, but is {value!r:.80}.")
    return torch.from_numpy(array.copy()).to(device, dtype)


class Groups:
    """Says which observation keys or which info key each group is made of, and builds it."""

    def __init__(
        self,
        observations: Tree,
        groups: Mapping[str, str | Sequence[str]] | None,
        info_groups: Mapping[str, str] | Sequence[str],
        size: int,
        device: torch.device,
    ) -> None:
        keys = list(_keyed(observations))
        chosen = _default_groups(keys) if groups is None else groups
        self.observed = {n: [k] if isinstance(k, str) else list(k) for n, k in chosen.items()}
        if not isinstance(info_groups, Mapping):
            names = [info_groups] if isinstance(info_groups, str) else info_groups
            info_groups = {name: name for name in names}
        self._from_info, self._size, self._device = dict(info_groups), size, device
        for name in self.observed.keys() & self._from_info.keys():
            if groups is not None:
                raise ContractError(f"The group {name!r} is in both groups and info_groups.")
            del self.observed[name]
        for name, parts in self.observed.items():
            if not parts or not set(parts) <= set(keys):
                raise ContractError(
                    f"The group {name!r} is made of {parts}, but the observation has {keys}."
                )

    def build(self, observations: Tree, info: Any, rows: torch.Tensor | None = None) -> Tensors:
        """Every group, (N, ...) float32. It has to be there on `rows`, by default on all."""
        groups = self.of_observations(observations)
        values, present = self.of_info(info)
        for name, key in self._from_info.items():
            if name not in values or not present[name][... if rows is None else rows].all():
                raise ContractError(
                    f"The group {name!r} is made of info[{key!r}], which every env must give on "
                    "every reset and step."
                )
        return groups | values

    def of_observations(self, observations: Tree) -> Tensors:
        keyed, groups = _keyed(observations), {}
        for name, keys in self.observed.items():
            for key in keys:
                if key not in keyed:
                    raise ContractError(f"An observation or final observation lacks {key!r}.")
            parts = [self._rows(keyed[key], f"The observation {key!r}") for key in keys]
            groups[name] = (
                parts[0] if len(parts) == 1 else torch.cat([p.flatten(1) for p in parts], 1)
            )
        return groups

    def of_info(self, info: Any) -> tuple[Tensors, Tensors]:
        """The groups that `info` has, and for each the (N,) rows on which it is given."""
        values, present = {}, {}
        for name, key in self._from_info.items():
            value, mask = _look_up(info, key)
            if value is not None:
                values[name] = self._rows(value, f"info[{key!r}]")
                mask = np.ones(self._size, bool) if mask is None else mask
                present[name] = copy_tensor(mask, self._device, torch.bool, f"The mask of {key}")
        return values, present

    def _rows(self, value: Any, name: str) -> torch.Tensor:
        tensor = copy_tensor(value, self._device, torch.float32, name)
        if tensor.shape[:1] != (self._size,):
            raise ContractError(
                f"{name} must have {self._size} rows, but has shape {tuple(tensor.shape)}."
            )
        return tensor[:, None] if tensor.ndim == 1 else tensor


def _keyed(observations: Tree) -> dict[str, Any]:
    """The leaves by key, such as "arm/angles". A lone array is "obs"."""
    if isinstance(observations, tuple):
        observations = dict(enumerate(observations))
    if not is_mapping(observations):
        return {"obs": observations}
    keyed = {}
    for key, value in observations.items():
        if is_mapping(value) or isinstance(value, tuple):
            keyed.update({f"{key}/{below}": leaf for below, leaf in _keyed(value).items()})
        else:
            keyed[str(key)] = value
    return keyed


def _default_groups(keys: list[str]) -> dict[str, Sequence[str]]:
    named = ["policy"] if "policy" in keys else [key for key in keys if key == "obs"]
    policy = named or [key for key in keys if key != "critic"]
    return {"policy": policy, "critic": policy, **{key: [key] for key in keys if key not in named}}


def _look_up(info: Any, key: str) -> tuple[Any, Any]:
    """The value at `key` or at a path such as "robot/mass", and its Gymnasium mask, or Nones."""
    if not is_mapping(info):
        return None, None
    if key in info:
        return info[key], info.get("_" + key)
    head, _, rest = key.partition("/")
    return _look_up(info.get(head), rest) if rest else (None, None)


def log_of(*infos: Any) -> Tensors:
    """Copies of the numbers under each info's "log", less the rows that Gymnasium masks."""
    parts: dict[str, list[torch.Tensor]] = {}
    for info in infos:
        log: Any = info.get("log") if is_mapping(info) else None
        for key, value in log.items() if is_mapping(log) else ():
            if str(key).startswith("_") and key[1:] in log:
                continue
            if (mask := log.get(f"_{key}")) is not None:
                value = value[mask]
            if isinstance(value, torch.Tensor) or numeric_array(value) is not None:
                device = value.device if isinstance(value, torch.Tensor) else "cpu"
                parts.setdefault(key, []).append(copy_tensor(value, device, torch.float32, key))
    return {
        k: v[0] if len(v) == 1 else torch.cat([x.reshape(-1) for x in v]) for k, v in parts.items()
    }
