"""What it takes to hand an episode's trees to JAX, without being the one to import it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from recorder.core.values import Array, Tree, to_json


class Masked(NamedTuple):
    """A masked array in a form that JAX takes. `mask` is True where `data` is absent."""

    data: Any
    mask: Any


class Static:
    """Text or other objects, which travel in a pytree's structure because JAX cannot hold them."""

    def __init__(self, array: Array) -> None:
        self.array, self._content = array, to_json(array.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)


def to_nodes(tree: Tree) -> Tree:
    """`tree` with a node in place of each array that JAX would refuse."""

    def wrap(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            return Static(leaf)
        if isinstance(leaf, np.ma.MaskedArray):
            return Masked(leaf.data, np.ma.getmaskarray(leaf))
        return leaf

    return sys.modules["jax"].tree.map(wrap, tree)


def from_nodes(tree: Tree) -> Tree:
    """The inverse of `to_nodes`. A Masked stays unless it still holds a NumPy array and mask."""

    def unwrap(node: Any) -> Any:
        if isinstance(node, Static):
            return node.array
        if isinstance(node, Masked) and all(type(part) is np.ndarray for part in node):
            fits = node.mask.dtype == bool and node.mask.shape == node.data.shape
            return np.ma.MaskedArray(*node) if fits else node
        return node

    jax = sys.modules["jax"]
    return jax.tree.map(unwrap, tree, is_leaf=lambda node: isinstance(node, Static | Masked))


def when_jax_is_imported(action: Callable[[Any], None]) -> None:
    """Call `action(jax)` now if JAX is loaded, and otherwise at the end of its import."""
    if jax := sys.modules.get("jax"):
        action(jax)
    else:
        sys.meta_path.insert(0, _ImportWatcher(action))


class _ImportWatcher:
    """JAX has no protocol that a class could follow: it must be told, after it has loaded."""

    def __init__(self, action: Callable[[Any], None]) -> None:
        self._action = action
        self._is_searching = self._is_done = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "jax" or self._is_searching or self._is_done:
            return None
        self._is_searching = True  # another watcher may ask all finders too
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "jax" and not self._is_done:
                self._is_done = True
                self._action(module)

        loader.exec_module = execute_then_act
