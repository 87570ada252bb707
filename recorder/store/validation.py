"""What must hold of records and columns. Writers and readers run the same checks."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from recorder.core import limits
from recorder.core.columns import Spec
from recorder.core.documents import Document, check_space
from recorder.core.errors import ContractError
from recorder.core.names import path_of, root_of
from recorder.core.values import Array, from_json

MULTI_AGENT: Document = {"multi_agent": True}
"""The spaces record of a dataset in which each agent has a record of its own."""
KEY = re.compile(r"[0-9a-f]{16}")

_TREES = "observations", "actions", "infos", "extras", "state", "starts"
# The columns that have one number a row, with the dtypes that it may have.
_NUMBERS = {
    "rewards": "efd",
    "starts/reward": "efd",
    "starts/midway": "?",
    "ticks": "bhilqBHI",
    "flags": "B",
    "lanes": "I",
    "agents": "LQ",
}


def check_record(name: str, document: Document, text: bytes) -> None:
    """`text` is the document's JSON. A commit's content is checked as its shards are read."""
    if name.startswith("commit"):
        return
    if text.count(b"[") + text.count(b"{") > limits.JSON_NESTING.most:
        limits.JSON_NESTING.check(_depth(document), name)
    values = from_json(text) if b"$" in text or b"\\u0024" in text else document
    if name.startswith("recording"):
        _check_types(values, id=str, began=str, env=dict | None, metadata=dict, versions=dict)
        _check_types({"id": None} | (values["env"] or {}), id=str | None)
        if not KEY.fullmatch(values["id"]) or name != f"recording-{values['id']}":
            raise ValueError("its id is not the one in its name")
    elif name.startswith("metadata"):
        _check_types(values, set=dict, removed=list)
    elif name.startswith("agent"):
        _check_types(values, name=str | int | tuple, number=int, spaces=dict)
        hash(values["name"])
        if not KEY.fullmatch(name.removeprefix("agent-")):
            raise ValueError("its name has no key")
        for root, space in document["spaces"].items():
            check_space(root, space)
    elif document != MULTI_AGENT:
        for root in ("observations", "actions"):
            check_space(root, document[root])


def _check_types(document: Document, **kinds: Any) -> None:
    for key, kind in kinds.items():
        if not isinstance(document[key], kind):
            raise ContractError(f"A record's {key} cannot be a {type(document[key]).__name__}.")


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level:
        items = (own.values() if type(own) is dict else own for own in level)
        level = [item for own in items for item in own if type(item) in (dict, list)]
        depth += 1
    return depth


def check_columns(columns: Collection[tuple[str, Spec]], what: str) -> None:
    limits.LEAVES.check(len(columns), what)
    for name, spec in columns:
        check_column(name, spec)


@lru_cache(maxsize=4096)  # most shards of a dataset have the same columns
def check_column(name: str, spec: Spec) -> None:
    limits.NAME_LENGTH.check(len(name), name)
    limits.NESTING.check(name.count("/"), name)
    hash(path_of(name))
    if spec.is_array:
        limits.AXES.check(len(spec.shape), name)
        limits.check_array(name, spec.dtype, spec.shape)
    if name in _NUMBERS:
        if spec.encoding != "plain" or spec.shape or spec.dtype.char not in _NUMBERS[name]:
            raise ContractError(f"{name} cannot be stored as {spec.to_json()}.")
    elif root_of(name) not in _TREES:
        raise ContractError(f"{name:.80} is not the name of a column.")


def frames_fit(spec: Spec, count: Any, stored_bytes: Any) -> bool:
    """Whether so few bytes can hold `count` compressed rows."""
    return spec.encoding != "zstd" or count * spec.row_bytes <= stored_bytes * limits.ZSTD_RATIO


def check_episodes(episodes: Array) -> None:
    """`episodes` is of EPISODE_DTYPE. Seen as unsigned, a negative number is too large."""
    limits.EPISODES.check(int(episodes["counter"].view("<u8").max()) + 1, "A recording")
    limits.ENVS.check(int(episodes["env"].max()) + 1, "A recording")
