"""The methods by which a Dataset gives batches. docs/sampling.md lists the fields."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recorder.replay.fields import Batch
from recorder.replay.goals import Goals
from recorder.replay.sampler import Sampler
from recorder.replay.trajectories import Trajectories
from recorder.replay.transitions import ALL, TransitionPlan
from recorder.replay.view import View
from recorder.replay.windows import WindowPlan


class Batches:
    """These arguments mean the same wherever they stand.

    Args:
        fields: The keys to fill, such as "observations/arm", "next_actions" or "returns_to_go".
            No other column is read.
        dtype: Cast floating leaves to this. Without it, values come back as they were recorded.
        gamma: The discount of one step, for `discounts`, `discounted_returns` and n-step rewards.
        weights: (E,). An episode is drawn in proportion to its weight, and then a step in it.
        seed: With the snapshot, it decides every batch. None takes a fresh one.
        start: How many of this rank's batches to skip, in order to resume a run.
        rank: With `world_size`, this process's share of the batches. torch's are detected.
    """

    _view: View

    def transitions(
        self,
        batch_size: int,
        *,
        seed: int | None = 0,
        n_step: int = 1,
        gamma: float = 0.99,
        weights: Any = None,
        goals: Goals | Mapping[str, Goals] | None = None,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Sampler:
        """Endless (B, ...) batches, uniform over steps: target = rewards + discounts * V(next).

        A last step whose successor is unknown is left out, unless it terminated or the batch has
        no `next_observations`.

        Args:
            n_step: Sum the rewards of up to this many steps. The flags and every `next_` field
                are then those of the last of them.
            goals: Adds an observation under `goals`, and (B,) `goals_reached`. A dict adds such a
                pair for each of its names.
        """
        plan = TransitionPlan(
            self._view,
            batch_size,
            n_step=n_step,
            gamma=gamma,
            weights=weights,
            goals=goals,
            fields=fields,
            dtype=dtype,
        )
        return Sampler(plan, seed=seed, start=start, rank=rank, world_size=world_size)

    def arrays(
        self,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
    ) -> Batch:
        """Everything that `transitions` draws from, in order, as one batch of writable arrays."""
        plan = TransitionPlan(
            self._view, ALL, n_step=n_step, gamma=gamma, fields=fields, dtype=dtype
        )
        return plan.everything()

    def windows(
        self,
        batch_size: int,
        length: int,
        *,
        seed: int | None = 0,
        padding: str = "right",
        fill: str = "zero",
        full: bool = False,
        offsets: Mapping[str, int | Sequence[int]] | None = None,
        gamma: float = 0.99,
        weights: Any = None,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Sampler:
        """Endless (B, length, ...) batches around uniformly drawn anchor steps, with a `mask`.

        Args:
            padding: "right" if the window begins at its anchor, "left" if it ends there.
            fill: Outside the episode, "zero", or "edge" to repeat its nearest row.
            full: Draw only windows that fit. An episode that is too short still has one, padded.
            offsets: For a field, the steps to take, counted from the anchor. A single number
                drops the time axis. The field's own mask is `batch["masks"][field]`.
        """
        plan = WindowPlan(
            self._view,
            batch_size,
            length,
            padding=padding,
            fill=fill,
            full=full,
            offsets=offsets,
            gamma=gamma,
            weights=weights,
            fields=fields,
            dtype=dtype,
        )
        return Sampler(plan, seed=seed, start=start, rank=rank, world_size=world_size)

    def trajectories(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = 0,
        batch_first: bool = True,
        group_by_length: bool = False,
        drop_last: bool = False,
        pad_last: bool = False,
        length: int | Sequence[int] | None = None,
        gamma: float = 0.99,
        fields: Iterable[str] | None = None,
        dtype: Any = None,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Trajectories:
        """One pass over whole episodes, zero-padded to (B, L, ...).

        `mask` is True on real steps, `next_mask` where `next_observations` is known too, and
        `lengths` is (B,).

        Args:
            shuffle: Take the episodes in an order drawn from `seed`. Give each epoch its own.
            batch_first: If False, leaves are (L, B, ...).
            group_by_length: Batch episodes of like length together, which cuts padding.
            drop_last: Leave out the episodes that would make a smaller batch.
            pad_last: Fill a smaller batch with rows of length 0 instead.
            length: L, or a list from which each batch takes the first that is enough. By default
                L is the length of the batch's longest episode.
        """
        return Trajectories(
            self._view,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            batch_first=batch_first,
            group_by_length=group_by_length,
            drop_last=drop_last,
            pad_last=pad_last,
            length=length,
            gamma=gamma,
            fields=fields,
            dtype=dtype,
            start=start,
            rank=rank,
            world_size=world_size,
        )
