"""Which of a table's columns mean what."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import pyarrow as pa

from recorder.core.names import Position, child, root_of
from recorder.formats.arrow.arrays import is_number
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.source import FILE, natural
from recorder.formats.job import listed
from recorder.formats.usual import EPISODE_NAMES, FLAG_NAMES

# By the name of a leaf, its column, or the columns of numbers that make up a vector.
type Leaves = dict[str, str | list[str]]

_STATES = ("observation", "observations", "obs", "state", "states")
_NEXT = ("next_{}", "new_{}", "{}_next", "{}_tp1")
# Names that need no option, likeliest first. Case and punctuation do not count.
USUAL: Mapping[str, Sequence[str]] = {
    "episode": EPISODE_NAMES,
    "env": [
        f"{stem}{suffix}"
        for stem in ("run", "worker", "env", "agent")
        for suffix in ("", "_id", "_index", "_idx")
    ],
    "step": [
        *("step", "t", "timestep", "timesteps", "episode_step"),
        *("step_id", "step_index", "step_idx", "step_number", "step_count", "frame_index"),
    ],
    "time": ["timestamp", "time", "global_step"],
    "next_observation": [form.format(name) for name in _STATES for form in _NEXT],
    "observation": _STATES,
    "action": ["action", "actions", "act", "acts"],
    "reward": ["reward", "rewards", "rew", "rews", "next_reward"],
    **FLAG_NAMES,
    "interrupted": ["interrupted"],
}
LABELS = ("episode", "env", "step", "time")
_TREES = {"observation": "observations", "next_observation": "observations", "action": "actions"}
_NUMBERED = re.compile(r"(.+?)(?:[_ ]?\d+|\[\d+\])")


@dataclass
class Roles:
    """A table's columns, by what they mean.

    Attributes:
        columns: Those of each role in USUAL. An empty list if the table has none.
        leaves: The leaves of an episode, by their names in the store.
        successors: For observations and infos, the columns that hold them after the step.
    """

    columns: dict[str, list[str]]
    leaves: Leaves = field(default_factory=dict)
    successors: Leaves = field(default_factory=dict)

    def one(self, role: str) -> str | None:
        return next(iter(self.columns[role]), None)

    def keep(self, columns: Collection[str]) -> None:
        """Store these columns as extras, each under its own name."""
        taken = {name.split("/")[1] for name in self.leaves if root_of(name) == "extras"}
        paths: dict[str, str] = {}
        for column in columns:
            path = column.removeprefix("extras/")
            while path.partition("/")[0] in taken or path in paths.values():
                path = f"_{path}"
            paths[column] = path
        self.leaves |= _nested("extras", paths, "/")

    def summary(self) -> str:
        found = {role: names for role, names in self.columns.items() if names}
        return "; ".join(f"{role} from {listed(names, 4)}" for role, names in found.items())


def _choices(names: Collection[str]) -> str:
    return f"The columns are: {listed(list(names), 40)}"


def find_roles(
    types: Mapping[str, pa.DataType],
    given: Mapping[str, str | Sequence[str]],
    description: Description,
    usual: Mapping[str, Sequence[str]] = USUAL,
) -> Roles:
    """The roles that the user has `given`, and for the others the `usual` names."""
    for role in given.keys() - usual.keys():
        raise ValueError(f"--column has no role {role!r}. Choose among: {', '.join(usual)}")
    columns = {role: _chosen(role, given[role], types) for role in given}
    origins = {own: o.name for own, o in description.origins.items() if own in types}
    for role in USUAL:
        taken = {name for names in columns.values() for name in names}
        free = {name: kind for name, kind in types.items() if name not in taken}
        if role in columns:
            continue
        if role == "next_observation" and "observation" in given:
            columns[role] = _successors(columns["observation"], free)
        else:
            own = [name for name in free if root_of(origins.get(name, "")) == role]
            foreign = {name: kind for name, kind in free.items() if name not in origins}
            columns[role] = own or _guessed(role, usual.get(role, ()), foreign)
    if columns["step"] and "time" not in given:
        columns["time"] = []
    elif "step" not in given and columns["time"]:
        columns["step"] = []
    for role in ("observation", "action"):
        if not columns[role]:
            raise ValueError(
                f"no column looks like the {role}. Name it with --column {role}=NAME, where NAME "
                f"may be a list such as 'x,y,vel_*'. {_choices(types)}"
            )
    for role, names in columns.items():
        if len(names) > 1 and role not in (*_TREES, "episode", "env"):
            raise ValueError(f"the {role} must be one column, but there are: {listed(names)}")
        for name in names if role in LABELS else ():
            if pa.types.is_nested(types.get(name, pa.null())):
                raise ValueError(f"column {name} holds lists, but a row must be a single step")
    roles = Roles(columns)
    _find_leaves(roles, types, origins)
    return roles


def _chosen(role: str, patterns: str | Sequence[str], types: Collection[str]) -> list[str]:
    if isinstance(patterns, str):
        parts = [patterns] if patterns in types else patterns.split(",")
        patterns = [part if part in types else part.strip() for part in parts if part.strip()]
    chosen = []
    for pattern in patterns:
        if pattern in types or (pattern == FILE and role in ("episode", "env")):
            found = [pattern]
        else:
            found = _below(pattern, types) or [n for n in types if fnmatchcase(n, pattern)]
            found = sorted(found, key=natural) if _is_series(found) else found
        if not found:
            raise ValueError(f"it has no column {pattern!r} for the {role}. {_choices(types)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _below(parent: str, names: Collection[str]) -> list[str]:
    return [name for name in names if name.startswith((parent + "/", parent + "."))]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _stem(name: str) -> str | None:
    """What comes before the number in obs_3, obs3 or obs[3]."""
    return match[1] if (match := _NUMBERED.fullmatch(name)) else None


def _is_series(names: Collection[str]) -> bool:
    stems = set(map(_stem, names))
    return len(stems) == 1 and None not in stems


def _guessed(role: str, usual: Sequence[str], types: Mapping[str, pa.DataType]) -> list[str]:
    if role == "env":  # each of them may be needed to tell episodes apart
        labels = [n for n, t in types.items() if pa.types.is_integer(t) or t == pa.large_string()]
        return [name for name in labels if _key(name) in map(_key, usual)]
    for key in map(_key, usual):
        if exact := [name for name in types if _key(name) == key]:
            return exact[:1]
        if role in _TREES:
            series = [name for name in types if _key(_stem(name) or "") == key]
            if series and not any("/[" in name for name in series):
                return sorted(series, key=natural)
            if branch := [name for name in types if key in map(_key, _parents(name))]:
                return branch
    return []


def _parents(name: str) -> list[str]:
    return [name[: separator.start()] for separator in re.finditer(r"[/.]", name)]


def _successors(observations: Sequence[str], types: Mapping[str, pa.DataType]) -> list[str]:
    """The columns that are named like the observation's, with "next" somewhere in the name."""
    by_key = {_key(name).replace("next", "", 1): name for name in types if "next" in _key(name)}
    by_key |= {_key(name)[3:]: name for name in types if _key(name).startswith("new")}
    found = [by_key[_key(name)] for name in observations if _key(name) in by_key]
    return found if len(found) == len(observations) else []


def _find_leaves(
    roles: Roles, types: Mapping[str, pa.DataType], origins: Mapping[str, str]
) -> None:
    trees = {role: _tree(role, roles.columns[role], types, origins) for role in _TREES}
    own, after = trees["observation"], trees["next_observation"]
    if after and own.keys() != after.keys():
        if len(own) != len(after):
            raise ValueError(
                f"the observation has {listed(roles.columns['observation'])}, but the next one has "
                f"{listed(roles.columns['next_observation'])}. Match them with --column, or do "
                "without successors: --column next_observation="
            )
        after = dict(zip(own, after.values(), strict=True))
    for name in after:  # a lone column, such as s0, is a vector only if its successor is one too
        if isinstance(own[name], str) != isinstance(after[name], str):
            if len(columns_of({name: own[name]}, {name: after[name]})) > 2:
                raise ValueError("the observation and the next one differ in their columns")
            own[name], after[name] = columns_of({name: own[name]}, {name: after[name]})
    roles.leaves, roles.successors = own | trees["action"], after
    names = {origins.get(column, column): column for column in types}
    for name, column in names.items():
        path = name.removeprefix("info/")
        if path != name and (following := names.get(f"next_info/{path}")):
            (leaf,) = [f"infos/{path}"] if column in origins else _nested("infos", {"": path}, "/")
            roles.leaves[leaf], roles.successors[leaf] = column, following
        elif column in origins and root_of(name) == "extras":
            roles.leaves[name] = column
        elif column in origins and name in ("seed", "options"):
            roles.leaves[f"starts/{name}"] = column


def _tree(
    role: str, columns: list[str], types: Mapping[str, pa.DataType], origins: Mapping[str, str]
) -> Leaves:
    root = _TREES[role]
    if all(root_of(origins.get(name, "")) == role for name in columns):
        return {root + origins[name].removeprefix(role): name for name in columns}
    is_vector = all(is_number(types[name]) for name in columns)
    if is_vector and _is_series(columns) and "/[" not in columns[0]:
        return {root: columns if columns[1:] or re.search(r"\D0]?$", columns[0]) else columns[0]}
    parents = set.intersection(*(set(_parents(name)) for name in columns))
    if parent := min(parents, key=len, default=None):
        if _key(parent) == "next" and len(parents) > 1:
            parent = sorted(parents, key=len)[1]
        return _nested(root, {name: name[len(parent) + 1 :] for name in columns}, "[/.]")
    if len(columns) == 1:
        return {root: columns[0]}
    if is_vector:
        return {root: columns}
    return _nested(root, {name: name for name in columns}, "[/.]")


def _nested(root: str, paths: Mapping[str, str], separator: str) -> Leaves:
    """Leaves from each column's path, which stays one key if it would clash with another."""
    keys = {column: tuple(re.split(separator, path)) for column, path in paths.items()}
    branches = {own[:depth] for own in keys.values() for depth in range(1, len(own))}
    is_flat = len({*keys.values()} - branches) < len(keys)
    leaves: Leaves = {}
    for column, path in paths.items():
        name = root
        for key in (path,) if is_flat else keys[column]:
            is_position = name != "extras" and re.fullmatch(r"\[\d+\]", key)
            name = child(name, Position(int(key[1:-1])) if is_position else key)
        leaves[name] = column
    return leaves


def columns_of(*trees: Leaves) -> list[str]:
    parts = (part for tree in trees for part in tree.values())
    return [name for part in parts for name in ([part] if isinstance(part, str) else part)]
