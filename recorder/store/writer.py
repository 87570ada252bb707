"""Writer: storing episodes that come from no env."""

import os
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from recorder.core.buffer import EpisodeBuffer, Format
from recorder.core.episode import Episode, first_row
from recorder.core.errors import ContractError
from recorder.core.pieces import Piece, interruption
from recorder.core.spaces import Space, infer_space, space_from_json, space_to_json
from recorder.store import catalog
from recorder.store.recording import Recording


class Writer:
    """Appends episodes to the dataset at `path`, which it creates if need be.

    A space that is not given is the dataset's, or else is inferred from the first episode.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        observation_space: Space | None = None,
        action_space: Space | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._given = observation_space, action_space
        self._format: Format | None = None
        self._lock = threading.Lock()
        spaces = None
        if observation_space is not None and action_space is not None:
            spaces = observation_space, action_space
            self._format = Format(*spaces)
        self._recording = Recording(self, path, spaces, metadata)

    def add(self, episode: Episode | EpisodeBuffer) -> None:
        """Store an episode. Once this returns, it survives a kill.

        A buffer that has not ended is stored as interrupted, and one with no step is skipped.
        """
        if not isinstance(episode, Episode | EpisodeBuffer):
            raise ContractError(
                f"Writer.add takes an Episode or an EpisodeBuffer, not {type(episode).__name__}."
            )
        self._recording.check()
        if not len(episode):
            return
        with self._lock:
            layout = self._format or self._choose_format(episode)
            pieces = self._pieces(episode, layout)
            if self._format is None:  # only an episode that fits may decide the dataset's spaces
                self._recording.declare(*_spaces_of(layout))
                self._format = layout
        self._recording.spill(*pieces)

    def _choose_format(self, episode: Episode | EpisodeBuffer) -> Format:
        stored = catalog.read_spaces(self._recording.root)
        if stored is not None:
            found = space_from_json(stored["observations"]), space_from_json(stored["actions"])
        elif isinstance(episode, EpisodeBuffer):
            found = episode._spaces()
        else:
            samples = first_row(episode.observations), first_row(episode.actions)
            found = infer_space(samples[0]), infer_space(samples[1])
        return Format(*(f if g is None else g for g, f in zip(self._given, found, strict=True)))

    def _pieces(self, episode: Episode | EpisodeBuffer, layout: Format) -> list[Piece]:
        assert layout.observation is not None and layout.action is not None
        if isinstance(episode, Episode):
            return [episode.piece(layout.observation, layout.action)]
        names = ("observations", "actions")
        for name, own, ours in zip(names, episode._format.spaces, _spaces_of(layout), strict=True):
            if own is not None and own is not ours:
                stored, given = {name: space_to_json(ours)}, {name: space_to_json(own)}
                catalog.check_same_spaces(self._recording.root, stored, given)
        pieces = episode._in_format(layout)._pieces(None)
        return pieces if episode._ending else [*pieces, interruption(np.zeros(1))]

    def flush(self) -> None:
        """Make every episode so far survive a power cut too."""
        self._recording.flush()

    def close(self) -> None:
        """Move everything into shards. Closing twice is harmless."""
        self._recording.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _spaces_of(layout: Format) -> tuple[Space, Space]:
    observation_space, action_space = layout.spaces
    assert observation_space is not None and action_space is not None
    return observation_space, action_space
