"""What was sent to the envs of a pool, kept until their results come back in another order."""

import numpy as np

from recorder.core.columns import Column, Columns, Spec, decode, interleave, new_column
from recorder.core.values import Array, object_array


class InFlight:
    """Holds at most one row of columns for each of N envs."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._latest: tuple[Array, Columns] | None = None
        self._slots: dict[tuple[str, Spec], tuple[Array, Array]] = {}  # (N, ...) values, presence

    def put(self, lanes: Array, columns: Columns) -> None:
        """Row i of `columns` belongs to env `lanes[i]`, for which nothing is held."""
        if self._latest is not None:
            self._spread()
        self._latest = lanes, columns

    def take(self, lanes: Array) -> Columns:
        """Remove these envs' rows, and return them in that order."""
        if self._latest is not None:
            owners, columns = self._latest
            if owners is lanes or owners.tobytes() == lanes.tobytes():
                self._latest = None
                return columns
            self._spread()
        columns = {}
        for (name, spec), (values, is_held) in self._slots.items():
            present = is_held.take(lanes)
            is_whole = b"\0" not in present.tobytes()
            rows = values.take(lanes if is_whole else lanes[present], axis=0)
            if len(rows):
                is_held[lanes] = False
                taken = rows if spec.encoding == "plain" else rows.tolist()
                column = new_column((spec, taken, None if is_whole else present))
                columns[name] = interleave([columns[name], column]) if name in columns else column
        return columns

    def _spread(self) -> None:
        assert self._latest is not None
        (lanes, columns), self._latest = self._latest, None
        for name, column in columns.items():
            rows, size = _as_array(column), self._num_envs
            if (slot := self._slots.get((name, column.spec))) is None:
                slot = np.empty((size, *rows.shape[1:]), rows.dtype), np.zeros(size, bool)
                self._slots[name, column.spec] = slot
            owners = lanes if column.present is None else lanes[column.present]
            slot[0][owners], slot[1][owners] = rows, True


def _as_array(column: Column) -> Array:
    spec, values, _ = column
    return decode(spec, values) if spec.encoding == "plain" else object_array(values)
