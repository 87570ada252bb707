"""Sampling from several datasets in given proportions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from recorder.core.errors import ContractError
from recorder.core.values import Array
from recorder.replay.arguments import weight_array, whole_number
from recorder.replay.dataset import Dataset
from recorder.replay.draws import Draws
from recorder.replay.fields import Fields
from recorder.replay.sampler import Plan, Sampler
from recorder.replay.transitions import TransitionPlan
from recorder.replay.windows import WindowPlan

_STREAM_OPTIONS = ("seed", "start", "rank", "world_size")


def mix(datasets: Sequence[Dataset], shares: Sequence[float] | None = None) -> "Mix":
    """Several datasets, of which every batch holds these shares. By default they are equal."""
    datasets = list(datasets)
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise ContractError("mix needs a list of datasets, as `load` gives them.")
    shares = [1] * len(datasets) if shares is None else shares
    weights = weight_array("shares", shares, len(datasets), "datasets")
    return Mix(datasets, weights / weights.sum())


class Mix:
    """Its samplers take the arguments of a Dataset's, but `weights` is a list, one a dataset.

    A batch has each dataset's rows in turn, and `sources`, (B,), gives the dataset's number.
    """

    def __init__(self, datasets: list[Dataset], shares: Array) -> None:
        self.datasets, self.shares = datasets, shares

    def transitions(self, batch_size: int, **options: Any) -> Sampler:
        return self._sampler(TransitionPlan, batch_size, options)

    def windows(self, batch_size: int, length: int, **options: Any) -> Sampler:
        return self._sampler(partial(WindowPlan, length=length), batch_size, options)

    def _sampler(self, make: Callable[..., Plan], size: int, options: dict[str, Any]) -> Sampler:
        size = whole_number("batch_size", size)
        stream = {name: options.pop(name) for name in _STREAM_OPTIONS if name in options}
        weights = options.pop("weights", None) or [None] * len(self.datasets)
        if len(weights) != len(self.datasets):
            raise ContractError("The weights of a mix must be a list with one entry a dataset.")
        plans = {
            number: make(dataset._view, int(np.ceil(share * size)), weights=own, **options)
            for number, (dataset, share, own) in enumerate(
                zip(self.datasets, self.shares, weights, strict=True)
            )
            if share
        }
        return Sampler(_MixPlan(plans, self.shares[list(plans)], size), **stream)


class _MixPlan:
    def __init__(self, plans: dict[int, Plan], shares: Array, size: int) -> None:
        self._plans, self._size = plans, size
        self._ends = np.cumsum(shares) * size
        self.rows_per_batch = sum(plan.rows_per_batch for plan in plans.values())
        _make_alike(plans)
        self.fields = next(iter(plans.values())).fields

    def build(self, leaves: list[Array]) -> Any:
        return {**self.fields.build(leaves[:-1]), "sources": leaves[-1]}

    def locate(self, draws: Draws) -> Callable[[int], list[Array]]:
        gathers = [plan.locate(draws.child(number)) for number, plan in self._plans.items()]
        # One random shift rounds all shares, so they add up and even a tiny one gets its turn.
        ends = np.floor(self._ends.round(9) + draws.uniform("shares", 1)).astype(np.int64)
        all_counts = np.diff(ends.clip(max=self._size), prepend=0)
        sources = np.array(list(self._plans))

        def gather(number: int) -> list[Array]:
            counts = all_counts[number]
            parts = [
                [leaf[:count] for leaf in part(number)]
                for part, count in zip(gathers, counts.tolist(), strict=True)
            ]
            return [*map(np.concatenate, zip(*parts, strict=True)), sources.repeat(counts)]

        return gather


def _make_alike(plans: dict[int, Plan]) -> None:
    """Give every plan the same presence masks, and refuse plans whose leaves differ otherwise."""
    masks = {
        n: f for plan in plans.values() for n, f in plan.fields.chosen.items() if f.is_presence
    }
    forms = {}
    for number, plan in plans.items():
        view, chosen, dtype = plan.fields.view, plan.fields.chosen, plan.fields.dtype
        own = {n: f for n, f in masks.items() if n.removeprefix("present/") in chosen}
        plan.fields = Fields(view, {**chosen, **own}, dtype)
        specs = {
            n: view.source(f.source).reader.gatherer(f.column).spec
            for n, f in chosen.items()
            if f.column and not f.is_presence
        }
        forms[number] = {
            name: spec.shape if spec.is_array else "objects" for name, spec in specs.items()
        }
    (first, expected), *others = forms.items()
    for number, found in others:
        for name in {**expected, **found}:
            if expected.get(name) != found.get(name):
                raise ContractError(
                    f"The datasets cannot share a batch: {name} is {expected.get(name, 'absent')} "
                    f"in dataset {first} but {found.get(name, 'absent')} in dataset {number}. "
                    "Choose fields that they have in common."
                )
