"""Giving a lot's episodes to the sink, once it is known where they end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recorder.core.codecs import ArrayLeaf, make_codec
from recorder.core.indexing import stable_order
from recorder.core.names import build, outline, root_of
from recorder.core.spaces import Space, infer_space, space_from_json
from recorder.core.values import Array
from recorder.formats.arrow.columns import ColumnReader, trees, with_finals
from recorder.formats.arrow.cuts import Cut, place_of
from recorder.formats.arrow.description import Description
from recorder.formats.arrow.ordering import keys_of
from recorder.formats.arrow.roles import Roles
from recorder.formats.job import Job, counted, listed
from recorder.formats.resets import SAMPLED_ENDS, check_no_reset_rows, runs_on
from recorder.formats.sink import Sink
from recorder.formats.transitions import Cells


class Builder:
    """`choices` is the action space, if the actions were found to be choices."""

    def __init__(
        self,
        roles: Roles,
        reader: ColumnReader,
        description: Description,
        choices: Space | None,
        sink: Sink,
        job: Job,
    ) -> None:
        self._roles, self._reader, self._description = roles, reader, description
        self._choices, self._sink, self._job = choices, sink, job
        self._unknown = 0
        # Whether final observations are really resets. The first ends that can tell decide.
        self._is_shifted: bool | None = False if description.spaces else None

    def add(self, cut: Cut) -> None:
        starts, rewards = np.append(0, cut.ends[:-1]), self._rewards(cut)
        leaves, known = self._observations(cut)
        if not (self._sink.episodes or self._description.spaces) and self._roles.one("reward"):
            ended, following = self._neighbours(cut)
            is_flagged = (cut.terminated | cut.truncated)[ended]
            check_no_reset_rows(rewards, starts[following[is_flagged]])
        given: dict[str, Any] = {"starts/seed": (), "starts/options": ()}
        for name, columns in self._roles.leaves.items():
            root = root_of(name)
            if root == "observations":
                continue
            cells = self._reader.cells(cut.steps, columns)
            if root == "starts":
                first = cells.take(starts)
                given[name] = np.where(first.mask, first.values.astype(object), None).tolist()  # type: ignore[call-overload]
                continue
            if root == "actions":
                cells = self._dense(cut, columns, cells)
            elif root == "infos":
                cells = with_finals(cells, self._finals(cut, name), cut.ends)
            elif cut.after is not None and (final := self._finals(cut, name)).mask.any():
                # Extras have no row for the final observation, and infos do.
                only = with_finals(cells.where(np.zeros(len(cut.steps), bool)), final, cut.ends)
                leaves[name.replace(root, "infos/final", 1)] = self._reader.leaf(columns, only)
            if cells.mask.any():
                leaves[name] = self._reader.leaf(columns, cells)
        if not self._sink.episodes:
            spaces = [self._space(root, leaves) for root in ("observations", "actions")]
            self._sink.begin(
                spaces[0], spaces[1], self._description.env, self._description.metadata
            )
        self._sink.add(
            cut.ends - starts,
            **trees(leaves),
            rewards=rewards,
            terminated=cut.terminated,
            truncated=cut.truncated,
            has_final_observation=known,
            seeds=given["starts/seed"],
            options=given["starts/options"],
        )

    def _finals(self, cut: Cut, leaf: str) -> Cells:
        """(E, ...) a leaf after each episode's last step."""
        if leaf in cut.cells:
            return cut.cells[leaf][1].take(cut.ends - 1)
        if leaf in self._roles.successors:
            return self._reader.cells(cut.steps.take(cut.ends - 1), self._roles.successors[leaf])
        if cut.after is not None:
            return self._reader.cells(cut.after, self._roles.leaves[leaf])
        return Cells(np.zeros(len(cut.ends)), np.zeros(len(cut.ends), bool))

    def _observations(self, cut: Cut) -> tuple[dict[str, Any], Array]:
        """The leaves, of (N+E, ...), and (E,) which episodes have their final observation."""
        names = {n: own for n, own in self._roles.leaves.items() if root_of(n) == "observations"}
        finals = {name: self._finals(cut, name) for name in names}
        known = np.logical_and.reduce([final.mask for final in finals.values()])
        places, rows = cut.ends + np.arange(len(known)), {}
        for name, columns in names.items():
            own = cut.cells[name][0] if cut.cells else self._reader.cells(cut.steps, columns)
            own = self._dense(cut, columns, own)
            rows[name] = with_finals(own, finals[name].where(known), cut.ends).values
        if self._is_shifted is None and cut.cells:
            self._is_shifted = self._ends_in_resets(cut, rows, known)
        known &= not self._is_shifted
        self._unknown += int((~known).sum())
        for values in rows.values():
            values[places[~known]] = values[places[~known] - 1]
        return {name: self._reader.leaf(names[name], Cells(rows[name])) for name in names}, known

    def _neighbours(self, cut: Cut) -> tuple[Array, Array]:
        """The episodes that another of the same env follows, and those that follow them."""
        (lasts,) = cut.steps.take(cut.ends - 1).combine_chunks().to_batches()
        _, envs = keys_of(lasts, self._roles.columns["env"])
        order = stable_order(envs)
        is_same = np.diff(envs[order]) == 0
        return order[:-1][is_same], order[1:][is_same]

    def _ends_in_resets(self, cut: Cut, rows: Mapping[str, Array], known: Array) -> bool | None:
        """Whether each final observation is the next episode's first. None if nothing tells."""
        ended, following = self._neighbours(cut)
        ended, following = ended[known[ended]], following[known[ended]]
        if not len(ended):
            return None
        finals, firsts = cut.ends[ended] + ended, cut.ends[following - 1] + following
        for name, values in rows.items():
            if self._reader.differ(self._roles.leaves[name], values[finals], values[firsts]).any():
                return False
        is_long = np.diff(cut.ends, prepend=0)[ended] > 1
        around = finals[is_long][:SAMPLED_ENDS, None] + np.arange(-2, 1)
        return not runs_on(values[around] for values in rows.values())

    def _dense(self, cut: Cut, columns: str | list[str], cells: Cells) -> Cells:
        if cells.mask.all():
            return cells
        name = columns if isinstance(columns, str) else listed(columns, 4)
        if cells.values.ndim > 1 or cells.values.dtype.kind != "f":
            place = place_of(self._roles, cut.steps, int(cells.mask.argmin()))
            raise ValueError(f"column {name} is empty at {place}")
        self._job.note(f"Empty cells of {name} became NaN, which pandas writes as empty.")
        return Cells(np.where(cells.mask, cells.values, np.nan).astype(cells.values.dtype))

    def _rewards(self, cut: Cut) -> Array:
        if (name := self._roles.one("reward")) is None:
            self._job.note("No column holds rewards, so they are 0. See --column reward=NAME")
            return np.zeros(len(cut.steps), np.float32)
        cells = self._reader.cells(cut.steps, name)
        if not cells.mask.all():
            place = place_of(self._roles, cut.steps, int(cells.mask.argmin()))
            raise ValueError(f"column {name} is empty at {place}, but a step needs its reward")
        if cells.values.dtype == object or cells.values.size != len(cut.steps):
            raise ValueError(f"column {name} must hold one number a row, since it is the reward")
        if cut.after is not None:
            paid = self._reader.cells(cut.after, name).values
            if ((paid != 0) & (paid == paid)).any():
                raise ValueError(
                    f"column {name} pays on last rows that have no action. Move each reward to "
                    "the row of the action that earned it"
                )
        return cells.values

    def _space(self, root: str, leaves: Mapping[str, Any]) -> Space:
        """The exported one, unless the columns were changed since. Otherwise the widest."""
        own = {name: leaf for name, leaf in leaves.items() if root_of(name) == root}
        if root in self._description.spaces:
            space = space_from_json(self._description.spaces[root])
            codecs = make_codec(root, space).leaves
            if codecs.keys() == own.keys() and all(
                own[name].dtype == object or own[name].shape[1:] == codec.spec.shape
                for name, codec in codecs.items()
                if isinstance(codec, ArrayLeaf)
            ):
                return space
        self._job.note("The spaces were inferred from the columns.")
        if root == "actions" and self._choices is not None:
            self._job.note(f"Going by the largest action, the action space is {self._choices}.")
            return self._choices
        samples: dict[str, Any] = {}
        for name, leaf in own.items():
            if leaf.dtype != object:
                samples[name] = np.zeros(leaf.shape[1:], leaf.dtype)
            else:
                samples[name] = "" if isinstance(leaf[0], str) else None
                kind = "text" if isinstance(leaf[0], str) else "no array of one shape"
                self._job.note(f"{name} is {kind}, and was kept as it is.")
        return infer_space(build(outline(samples)[root], samples))

    def report(self) -> None:
        if self._unknown:
            self._job.note(
                f"The final observation of {counted(self._unknown, 'episode')} is unknown."
            )
        if self._is_shifted:
            self._job.note(
                "At every end, the next observation equals the next episode's first, so it was "
                "taken for a reset."
            )
