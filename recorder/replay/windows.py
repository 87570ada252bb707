"""Windows: steps around an anchor, never from beyond its episode."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.names import child
from recorder.core.values import Array
from recorder.replay.arguments import fraction, one_of, whole_number
from recorder.replay.draws import Draws, Picker
from recorder.replay.fields import (
    SEQUENCE_FIELDS,
    STEP_FIELDS,
    Batch,
    Field,
    Fields,
    as_names,
    available_fields,
    choose_fields,
    default_fields,
    match_fields,
)
from recorder.replay.steps import Steps
from recorder.replay.view import View


class WindowPlan:
    """See `Dataset.windows`."""

    def __init__(
        self,
        view: View,
        batch_size: int,
        length: int,
        *,
        padding: str = "right",
        fill: str = "zero",
        full: bool = False,
        offsets: Mapping[str, Any] | None = None,
        gamma: float = 0.99,
        weights: Any = None,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
    ) -> None:
        self._view, self._size = view, whole_number("batch_size", batch_size)
        length = whole_number("length", length)
        pads_left = one_of("padding", padding, ("right", "left")) == "left"
        self._edge = one_of("fill", fill, ("zero", "edge")) == "edge"
        self._gamma = fraction("gamma", gamma)
        self._offsets = {"": np.arange(length) - (length - 1) * pads_left}
        available, masks = available_fields(view, **SEQUENCE_FIELDS), {}
        asked = [*as_names(fields, default_fields(view, STEP_FIELDS)), "mask"]
        if not isinstance(offsets, Mapping | None):
            raise ContractError("offsets must be a dict from fields to their offsets.")
        # A leaf's own offsets win over those of a prefix.
        for prefix in sorted(offsets or (), key=lambda name: len(str(name))):
            assert offsets is not None
            self._offsets[prefix] = _offset_array(prefix, offsets[prefix])
            for name in match_fields(prefix, available):
                available[name] = field = available[name]._replace(group=prefix)
            has_own_times = field.attribute in ("observation", "next_observation", "next_step")
            masks[prefix] = Field(
                f"{field.attribute}_mask" if has_own_times else "mask", group=prefix
            )
        chosen = choose_fields(view, available, [*asked, *masks])
        # A prefix is one key of `masks`, slashes and all.
        chosen.update({child("masks", prefix): mask for prefix, mask in masks.items()})
        self.fields = Fields(view, chosen, dtype)
        self.rows_per_batch = self._size * max(item.size for item in self._offsets.values())
        counts = np.maximum(view.lengths - length + 1, view.lengths > 0) if full else view.lengths
        self._first_anchors = view.lengths - counts if pads_left else np.zeros_like(counts)
        self._picker = Picker(counts, weights)

    def build(self, leaves: list[Array]) -> Batch:
        return self.fields.build(leaves)

    def locate(self, draws: Draws) -> Callable[[int], list[Array]]:
        episodes, times = self._picker.pick(draws, self._size)
        anchors = times + self._first_anchors[episodes]
        groups = {
            name: Steps(
                self._view,
                episodes,
                anchors,
                offsets,
                gamma=self._gamma,
                edge=self._edge,
                free=bool(name),
            )
            for name, offsets in self._offsets.items()
        }
        return self.fields.locate(groups)


def _offset_array(field: str, offsets: Any) -> Array:
    array = np.array(offsets)
    if array.dtype.kind not in "iu" or array.ndim > 1 or not array.size:
        raise ContractError(
            f"The offsets of {field} must be a whole number or a list of them, not {offsets!r}."
        )
    return array.astype(np.int64)
