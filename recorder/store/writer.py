"""Writer: storing episodes that come from no env."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np

from recorder.core.buffer import EpisodeBuffer, Format
from recorder.core.episode import Episode, first_row
from recorder.core.errors import ContractError
from recorder.core.pieces import Piece, interruption
from recorder.core.spaces import Space, infer_space, space_from_json, space_to_json
from recorder.core.values import Tree
from recorder.store import catalog
from recorder.store.game_stream import end_if_unclosed
from recorder.store.game_writer import GameLanes, GameWriter
from recorder.store.lock import Lock
from recorder.store.recording import Recording
from recorder.store.rollout_check import check_rollout, rollout_spaces
from recorder.store.rollout_fields import read_rollout
from recorder.store.rollout_stream import RolloutStream


class Writer:
    """Appends episodes to the dataset at `path`, which it creates if need be.

    A space that is not given is the dataset's, or else is inferred from the first episode.
    For multi-agent games, give each as a plain dict of spaces by agent.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        observation_space: Space | dict[Any, Space] | None = None,
        action_space: Space | dict[Any, Space] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        given: Any = observation_space, action_space
        by_agent = [isinstance(space, dict) for space in given if space is not None]
        if any(by_agent) and not all(by_agent):
            raise ContractError(
                "A plain dict gives spaces by agent, so both must be one. For a single agent, use "
                "gymnasium.spaces.Dict."
            )
        self._given: tuple[Any, Any] = (None, None) if any(by_agent) else given
        self._format: Format | None = None
        self._lock = Lock()
        spaces: Any = None
        if all(space is not None for space in self._given):
            spaces = self._given
            self._format = Format(*spaces)
        self._recording = Recording(self, path, spaces, metadata)
        self._rollouts = RolloutStream(self._recording)
        self._games: GameLanes | None = None
        if any(by_agent):
            self._open_games(*(space or {} for space in given))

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
        with self._free_lock():
            layout = self._format or self._choose_format(lambda: _episode_spaces(episode))
            pieces = self._pieces(episode, layout)
            self._adopt(layout)
            self._recording.spill(*self._rollouts.on_free_lane(pieces))

    def add_rollout(
        self,
        rollout: Tree = None,
        last_observations: Tree = None,
        *,
        autoreset: Literal["same_step", "next_step"] | None = None,
        continues: bool | None = None,
        ignore: str | Iterable[str] = (),
        **fields: Any,
    ) -> None:
        """Store T steps of N envs that reset themselves, as `jax.lax.scan` stacks them.

        Episodes that are still running go on in the next call.

        Args:
            rollout: A pytree of (T, N, ...) leaves, whose fields are found by their usual names.
                Row t has the observation on which action t was chosen. Other fields become extras.
            last_observations: (N, ...), the observations after the last step.
            autoreset: Needed only if the data cannot show whether the row after an ending is a
                step ("same_step") or only a reset ("next_step").
            continues: Whether this rollout follows the one before. By default it does if it begins
                with the observations at which that one ended.
            ignore: Fields to leave out, as paths such as "info/discount".
            fields: A value, or a path into `rollout`, for any of `observations`, `actions`,
                `rewards`, `terminations`, `truncations`, `dones`, `next_observations`,
                `final_observations`, `final_mask`, `infos` and `extras`.
        """
        self._recording.check()
        found = read_rollout(rollout, last_observations, fields, ignore)
        if found is None:
            return
        with self._free_lock():
            layout = self._format or self._choose_format(lambda: rollout_spaces(found))
            checked = check_rollout(found, layout)
            checked = self._rollouts.in_its_mode(checked, autoreset, continues)
            self._adopt(layout)
            self._rollouts.add(checked, continues)

    def start_game(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        *,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        state: Tree = None,
    ) -> GameWriter:
        """Begin a multi-agent game from its agents' first observations. Many may run at once."""
        if any(space is not None for space in self._given):
            raise ContractError(
                "This Writer has the spaces of a single agent. For games, give them as plain dicts "
                "by agent, or not at all."
            )
        with self._free_lock():
            games = self._games or self._open_games({}, {})
        return GameWriter(games.start(observations, infos or {}, seed, options, state), games, self)

    def _free_lock(self) -> Lock:
        """The lock is reentrant, but one write must not begin inside another."""
        if self._lock.is_mine():
            raise ContractError("A signal handler may flush or close a Writer, but not add to it.")
        return self._lock

    def _open_games(self, *spaces: Mapping[Any, Space]) -> GameLanes:
        self._games = GameLanes(self._recording, *spaces)
        end_if_unclosed(self, self._games.end_all)
        return self._games

    def _choose_format(self, infer: Callable[[], tuple[Space, Space]]) -> Format:
        stored = catalog.read_spaces(self._recording.root)
        if stored is None or stored == catalog.MULTI_AGENT:  # which `_adopt` then refuses
            found = infer()
        else:
            found = space_from_json(stored["observations"]), space_from_json(stored["actions"])
        return Format(*(f if g is None else g for g, f in zip(self._given, found, strict=True)))

    def _adopt(self, layout: Format) -> None:
        """Only data that fits may decide the dataset's spaces."""
        if self._format is None:
            self._recording.declare(*_spaces_of(layout))
            self._format = layout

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
        if self._games is not None:
            self._games.end_all()
        self._recording.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _episode_spaces(episode: Episode | EpisodeBuffer) -> tuple[Space, Space]:
    if isinstance(episode, EpisodeBuffer):
        return episode._spaces()
    return infer_space(first_row(episode.observations)), infer_space(first_row(episode.actions))


def _spaces_of(layout: Format) -> tuple[Space, Space]:
    observation_space, action_space = layout.spaces
    assert observation_space is not None and action_space is not None
    return observation_space, action_space
