"""Games that a user's own loop pushes to a Writer, many at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from recorder.core.errors import ContractError
from recorder.core.spaces import Space
from recorder.store.game_steps import Move, read_move
from recorder.store.game_stream import GameStream
from recorder.store.lock import Lock
from recorder.store.recording import Recording
from recorder.store.running_game import RunningGame
from recorder.store.step_fields import ignored_keys


class GameLanes:
    """A Writer's running games. Each has the lowest lane that was free when it began."""

    def __init__(
        self,
        recording: Recording,
        observation_spaces: Mapping[Any, Space],
        action_spaces: Mapping[Any, Space],
    ) -> None:
        self.lock = Lock()
        self._stream = GameStream(
            recording, lambda agent: (observation_spaces.get(agent), action_spaces.get(agent))
        )
        for agent in observation_spaces:
            self._stream.declare(agent)

    def start(self, observations: Any, infos: Any, *starts: Any) -> RunningGame:
        for name, given in (("observations", observations), ("infos", infos)):
            if not isinstance(given, Mapping):
                raise ContractError(f"{name} must be a dict by agent, not {type(given).__name__}.")
        if not observations:
            raise ContractError("A game begins with the observation of at least one agent.")
        with self.lock:
            games = self._stream.games
            lane = next((lane for lane, game in games.items() if game.is_over), len(games))
            game = self._stream.begin(lane, *starts)
            try:
                for agent, observation in observations.items():
                    game.observe(agent, observation, infos.get(agent))
            except BaseException:
                game.abandon()  # frees the lane
                raise
        return game

    def end_all(self) -> None:
        if not self.lock.is_mine():  # by a step that a signal handler has broken into
            with self.lock:
                for game in self._stream.games.values():
                    game.abandon()


class GameWriter:
    """One running game, from `Writer.start_game`."""

    def __init__(self, game: RunningGame, lanes: GameLanes, writer: object) -> None:
        self._game, self._lock = game, lanes.lock
        self._writer = writer  # whose recording closes once it is gone

    @property
    def agents(self) -> list[Any]:
        """Those that have joined and not ended."""
        return list(self._game.playing)

    @property
    def is_over(self) -> bool:
        return self._game.is_over

    def add_step(
        self,
        step: Mapping[Any, Any] | None = None,
        /,
        *,
        ignore: str | Iterable[Any] = (),
        **fields: Any,
    ) -> None:
        """Store one move of the env. The game is over, and safe, once every agent has a flag.

        Args:
            step: `{agent: {field: value}}` or `{field: {agent: value}}`. The fields are `actions`,
                `next_observations`, `rewards` and two of `terminations`, `truncations` and
                `dones`; perhaps `infos`, `extras`, `final_observations`, and the global `state`.
                Any other field is stored in the acting agents' extras.
            ignore: Fields and agents to leave out.
            fields: Further fields, each a dict by agent.
        """
        game = self._game
        with self._lock:
            game.check_running()
            try:
                _play(game, read_move(step or {}, fields, ignored_keys(ignore), game.playing))
            except BaseException:
                game.abandon()  # a further step would not follow the last one stored
                raise

    def end(self) -> None:
        """Break the game off. Agents that have not ended are stored as interrupted."""
        with self._lock:
            self._game.end()


def _play(game: RunningGame, move: Move) -> None:
    for agent, action in move.actions.items():
        if action is not None and agent not in game.gone:
            game.act(agent, action, move.extras.get(agent) or None)
    game.tick(move.state)
    for agent, reward in move.rewards.items():
        game.pay(agent, reward)
    has_flags = any(any(flags.values()) for flags in move.flags.values())
    for agent in {**move.observations, **move.final_observations}:
        observation, info = move.observations.get(agent), move.infos.get(agent)
        if has_flags and any(move.ending(agent)):
            if agent in game.gone:
                continue  # some envs keep a finished agent's place in their dicts
            observation = move.final_observations.get(agent, observation)
        if observation is not None:
            game.observe(agent, observation, info)
    if has_flags:
        for agent in list(game.playing):
            if any(ending := move.ending(agent)):
                game.finish(agent, *ending)
    game.settle()
    if not game.playing:
        game.end()
