"""Spaces in their JSON form. Reading a dataset needs no more, and so need not import Gymnasium."""

from typing import Any

import numpy as np

from recorder.core import limits
from recorder.core.names import Position, child
from recorder.core.values import NUMERIC_KINDS, untagged

type Document = dict[str, Any]


def check_space(name: str, document: Document) -> None:
    """Refuse a space that is past the limits, without building it."""
    leaves = size = depth = 0
    level = [(name, document)]
    while level:
        limits.NESTING.check(depth := depth + 1, name)
        parents, level = level, []
        for path, part in parents:
            level += (below := _subspaces(path, part).items())
            if len(below) < len(part.get("spaces", ())):
                raise ValueError(f"{path:.80} has a key twice")
            limits.LEAVES.check(leaves := leaves + (not below), name)
            limits.NAME_LENGTH.check(len(path), path)
            if "shape" in part:
                limits.AXES.check(len(part["shape"]), path)
                dtype = limits.parse_dtype(part["dtype"], NUMERIC_KINDS)
                size += limits.check_array(path, dtype, part["shape"])
    limits.SAMPLE_BYTES.check(size, name)


def difference(name: str, stored: Document, given: Document) -> str | None:
    """The first way in which two spaces differ, in words. The order of keys does not count."""
    if stored["type"] != given["type"]:
        return f"{name} is {stored['type']} in the dataset but {given['type']} here"
    stored_parts, given_parts = _subspaces(name, stored), _subspaces(name, given)
    for part in {**stored_parts, **given_parts}:
        if part not in stored_parts:
            return f"{part} is not in the dataset"
        if part not in given_parts:
            return f"{part} is in the dataset but missing here"
        if found := difference(part, stored_parts[part], given_parts[part]):
            return found
    for key in ("shape", "dtype", *stored):
        was, now = stored.get(key), given.get(key)
        if key not in ("spaces", "feature", "node", "edge") and was != now:
            was, now = untagged(was), untagged(now)
            return f"{name} has {key} {was!r:.80} in the dataset but {now!r:.80} here"
    return None


def _subspaces(name: str, document: Document) -> dict[str, Document]:
    if document["type"] == "Dict":
        return {child(name, untagged(key)): item for key, item in document["spaces"]}
    if document["type"] in ("Tuple", "OneOf"):
        return {child(name, Position(n)): item for n, item in enumerate(document["spaces"])}
    roles = ("feature", "node", "edge")
    return {f"{name} ({role})": document[role] for role in roles if document.get(role)}


def outline_space(document: Document) -> Document:
    """A space for people to read: its type, dtype, shape, extreme values and children."""
    low, high = _extremes(document)
    if document["type"] == "Dict":
        children = [(untagged(key), item) for key, item in document["spaces"]]
    else:
        roles = {"items": "feature", "nodes": "node", "edges": "edge"}
        children = [(name, document[role]) for name, role in roles.items() if document.get(role)]
        children += enumerate(document.get("spaces", ()))
    return {
        "type": document.get("name", document["type"]),
        "dtype": document.get("dtype"),
        "shape": document.get("shape"),
        "low": low,
        "high": high,
        "children": [{"name": str(name), "space": outline_space(own)} for name, own in children],
    }


def _extremes(document: Document) -> tuple[Any, Any]:
    """The least and the greatest value that any element may take."""
    if 0 in document.get("shape", ()):
        return None, None
    match document["type"]:
        case "Box":
            low, high = (np.array(untagged(document[side]), float) for side in ("low", "high"))
            return low.min(), high.max()
        case "Discrete" | "MultiDiscrete":
            start = np.array(document["start"])
            return start.min(), (
                start + (np.array(document.get("n") or document["nvec"]) - 1)
            ).max()
    return None, None
