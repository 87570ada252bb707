"""What the trainers' replay buffers need to know about a dataset's spaces and steps."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gymnasium import spaces

from recorder.core.errors import ContractError
from recorder.core.names import Position, child, is_under
from recorder.core.spaces import Space
from recorder.core.values import Array, Tree
from recorder.replay.dataset import Dataset


class SpaceLeaf(NamedTuple):
    """One leaf of a space: its column's name, and the keys that lead to it from the root."""

    name: str
    path: tuple[Any, ...]
    space: Space

    def of(self, tree: Tree) -> Any:
        for key in self.path:
            tree = tree[key]
        return tree


def space_leaves(space: Space | None, name: str, path: tuple[Any, ...] = ()) -> Iterator[SpaceLeaf]:
    """The leaves in the space's own order, which is that of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from space_leaves(part, child(name, key), (*path, key))
    elif isinstance(space, spaces.Tuple):
        for number, part in enumerate(space):
            yield from space_leaves(part, child(name, Position(number)), (*path, number))
    elif space is not None:
        yield SpaceLeaf(name, path, space)


def observation_leaves(dataset: Dataset, wanted: Iterable[str] | str | None) -> list[SpaceLeaf]:
    """The leaves under the `wanted` keys, such as "arm" or "arm/0". None stands for all."""
    leaves = list(space_leaves(dataset.observation_space, "observations"))
    if wanted is None:
        return leaves
    keys = [wanted] if isinstance(wanted, str) else list(wanted)
    by_key = {"/".join(map(str, leaf.path)): leaf for leaf in leaves}
    if not keys or not all(any(is_under(own, key) for own in by_key) for key in keys):
        choices = ", ".join(by_key) or "nothing, for the observation is a single array"
        raise ContractError(f"Cannot pick observations={keys!r}. Choose among: {choices}.")
    return [leaf for own, leaf in by_key.items() if any(is_under(own, key) for key in keys)]


def transition_counts(dataset: Dataset) -> Array:
    """(E,) steps of each episode, less a last one that would bootstrap from an unknown state."""
    if dataset._view.reader.has_games:
        raise ContractError(
            f"This trainer learns from one agent's episodes, but {dataset!r} holds games. Pass "
            "ds.agent(name), or ds.agent(*names) for a shared policy."
        )
    unknown = ~dataset.has_final_observation & (dataset.ends != "terminated")
    counts: Array = (dataset.lengths.astype("int64") - unknown).clip(min=0)
    if not counts.any():
        raise ContractError(f"{dataset!r} has no transition to train on.")
    return counts
