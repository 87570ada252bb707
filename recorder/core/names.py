"""Column names. A leaf's name spells out its path, so a tree can be rebuilt from names alone.

`observations/arm/[0]` is position 0 of the tuple under key "arm". A key that is not a plain,
non-empty string is written as JSON in braces, and awkward characters are percent-encoded.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from recorder.core.values import Tree, from_json, to_json

# An episode of T steps has T+1 observation rows, T step rows and one episode row.
type Axis = Literal["observation", "step", "episode"]

_AXES: dict[str, Axis] = {
    **dict.fromkeys(("observations", "infos", "state", "ticks"), "observation"),
    **dict.fromkeys(("flags", "agents"), "observation"),  # only in a journal
    "starts": "episode",
}
_AWKWARD = re.compile(r"[%/\x00-\x1f\ud800-\udfff]|^[\[{.]")


class Position(NamedTuple):
    """A place in a tuple, as opposed to an integer key of a dict."""

    number: int


def root_of(name: str) -> str:
    return name.partition("/")[0]


def axis_of(name: str) -> Axis:
    return _AXES.get(root_of(name), "step")


def is_under(name: str, parent: str) -> bool:
    return name == parent or name.startswith(parent + "/")


@lru_cache(maxsize=65536, typed=True)
def child(parent: str, key: Any) -> str:
    """The name of `key`, a dict key or a Position, inside `parent`."""
    if type(key) is Position:
        return f"{parent}/[{key.number}]"
    if isinstance(key, str) and key:
        return f"{parent}/{_escape(key)}"
    return f"{parent}/{{{_escape(to_json(key).decode())}}}"


@lru_cache(maxsize=65536)
def path_of(name: str) -> tuple[Any, ...]:
    """The keys that `child` joined into `name`."""
    return tuple(_key(part) for part in name.split("/"))


def _escape(text: str) -> str:
    return _AWKWARD.sub(lambda hit: "%" + hit[0].encode(errors="surrogatepass").hex("%"), text)


def _key(part: str) -> Any:
    if part.startswith("["):
        return Position(int(part[1:-1]))
    if part.startswith("{"):
        return from_json(unquote(part[1:-1]))
    return unquote(part, errors="surrogatepass")


class Branch(dict[Any, Any]):
    """An inner node of an outline. Leaves of an outline are column names."""

    own: str | None = None  # an info key can hold a dict on some steps and a value on others


def outline(names: Iterable[str]) -> Branch:
    root = Branch()
    for name in names:
        *parents, last = path_of(name)
        node = root
        for key in parents:
            if not isinstance(below := node.get(key), Branch):
                node[key] = Branch()
                node[key].own = below
            node = node[key]
        if last in node:
            node[last].own = name
        else:
            node[last] = name
    return root


def is_tuple(branch: Branch) -> bool:
    return bool(branch) and all(Position(number) in branch for number in range(len(branch)))


def build(
    node: Branch | str,
    leaves: Mapping[str, Any],
    mixed: Callable[[Branch], Tree] | None = None,
) -> Tree:
    """Fill an outline with `leaves`.

    A node that is both a value and a dict is left to `mixed`; without it, the value goes under
    the key "%value". Positions that do not make up a whole tuple become integer keys.
    """
    if isinstance(node, str):
        return leaves[node]
    if node.own is not None and mixed is not None:
        return mixed(node)
    if node.own is None and is_tuple(node):
        return tuple(build(node[Position(number)], leaves, mixed) for number in range(len(node)))
    tree = {
        key.number if type(key) is Position else key: build(below, leaves, mixed)
        for key, below in node.items()
    }
    if node.own is not None:
        tree["%value"] = leaves[node.own]
    return tree
