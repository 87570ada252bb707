"""Gymnasium spaces as JSON and back, and spaces inferred from samples."""

from collections import OrderedDict
from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder.core.documents import Document, check_space
from recorder.core.errors import ContractError
from recorder.core.values import NUMERIC_KINDS, Array, numeric_array, tagged, untagged

type Space = spaces.Space[Any]


class CustomSpace(spaces.Space[Any]):
    """Stands in for a space that Gymnasium does not define, since a dataset never runs code."""

    def __init__(self, name: str, shape: tuple[int, ...] | None = None, dtype: Any = None) -> None:
        super().__init__(shape, dtype)
        self.name = name

    def contains(self, x: Any) -> bool:
        return self.shape is None or np.shape(x) == self.shape

    def __eq__(self, other: object) -> bool:
        return isinstance(other, spaces.Space) and space_to_json(self) == space_to_json(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name if self.shape is None else f"{self.name}({self.shape}, {self.dtype})"


def is_array_space(space: Space) -> bool:
    """Whether every sample is an array of one shape."""
    if space.shape is None or space.dtype is None:
        return False
    return np.dtype(space.dtype).kind in NUMERIC_KINDS


def space_to_json(space: Space) -> Document:
    match space:
        case spaces.Dict():
            items = [[tagged(key), space_to_json(item)] for key, item in space.spaces.items()]
            return {"type": "Dict", "spaces": items}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "spaces": [space_to_json(item) for item in space.spaces]}
        case spaces.Sequence():
            feature = space_to_json(space.feature_space)
            return {"type": "Sequence", "feature": feature, "stack": bool(space.stack)}
        case spaces.Graph():
            edge = None if space.edge_space is None else space_to_json(space.edge_space)
            return {"type": "Graph", "node": space_to_json(space.node_space), "edge": edge}
        case spaces.Text():
            lengths = {"min_length": int(space.min_length), "max_length": int(space.max_length)}
            return {"type": "Text", **lengths, "charset": space.characters}
        case spaces.Space() if is_array_space(space):
            assert space.shape is not None
            array = {"shape": [int(size) for size in space.shape], "dtype": str(space.dtype)}
            return {**_array_details(space), **array}
        case spaces.Space():
            return {"type": "Custom", "name": _custom_name(space)}
    raise ContractError(f"Expected a Gymnasium space, got {type(space).__name__}.")


def _array_details(space: Space) -> Document:
    match space:
        case spaces.Box():
            return {"type": "Box", "low": _compact(space.low), "high": _compact(space.high)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **counts}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {"type": "Custom", "name": _custom_name(space)}


def _custom_name(space: Space) -> str:
    return space.name if isinstance(space, CustomSpace) else type(space).__name__


def _compact(bound: Array) -> Any:
    uniform = bound.size and (bound == bound.flat[0]).all()
    return tagged(bound.flat[0].item() if uniform else bound.tolist())


def space_from_json(document: Document) -> Space:
    check_space("A space", document)
    return _built(document)


def _built(document: Document) -> Space:
    match document["type"]:
        case "Dict":
            items = [(untagged(key), _built(item)) for key, item in document["spaces"]]
            return spaces.Dict(OrderedDict(items))
        case "Tuple":
            return spaces.Tuple(map(_built, document["spaces"]))
        case "OneOf":
            return spaces.OneOf([_built(item) for item in document["spaces"]])
        case "Sequence":
            return spaces.Sequence(_built(document["feature"]), stack=document["stack"])
        case "Graph":
            node: Any = _built(document["node"])
            edge: Any = document["edge"] and _built(document["edge"])
            return spaces.Graph(node, edge)
        case "Text":
            shortest, longest = document["min_length"], document["max_length"]
            return spaces.Text(longest, min_length=shortest, charset=document["charset"])
        case "Box":
            shape, dtype = tuple(document["shape"]), document["dtype"]
            bounds = (np.array(untagged(document[side]), dtype) for side in ("low", "high"))
            low, high = (np.broadcast_to(b if b.size else 0, shape).astype(dtype) for b in bounds)
            return spaces.Box(low, high, shape, dtype)
        case "Discrete":
            return _discrete(document["n"], document["start"], np.dtype(document["dtype"]))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(
                document["nvec"], document["dtype"], start=document["start"]
            )
        case "MultiBinary":
            return spaces.MultiBinary(document["n"])
    custom_shape = tuple(document["shape"]) if "shape" in document else None
    return CustomSpace(document["name"], custom_shape, document.get("dtype"))


def _discrete(n: int, start: int, dtype: np.dtype[Any]) -> Space:
    if "dtype" in signature(spaces.Discrete).parameters:
        return spaces.Discrete(n, start=start, dtype=dtype.type)
    space = spaces.Discrete(n, start=start)  # An older Gymnasium, reading a newer one's dataset.
    space.dtype, space.n, space.start = dtype, dtype.type(n), dtype.type(start)
    return space


def infer_space(sample: Any) -> Space:
    """The widest space of `sample`'s structure, shapes and dtypes."""
    if isinstance(sample, Mapping):
        return spaces.Dict(OrderedDict((key, infer_space(item)) for key, item in sample.items()))
    if isinstance(sample, spaces.GraphInstance):
        return CustomSpace("Graph")
    if isinstance(sample, tuple):
        return spaces.Tuple(map(infer_space, sample))
    array = numeric_array(sample)
    if array is None:
        return CustomSpace("Text" if isinstance(sample, str) else "Any")
    dtype: Any = array.dtype
    if dtype.kind == "c":
        return CustomSpace("Complex", array.shape, dtype)
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, array.shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(
        np.full(array.shape, low, dtype), np.full(array.shape, high, dtype), dtype=dtype
    )
