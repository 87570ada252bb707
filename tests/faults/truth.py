"""Recordings in which every value says where it belongs, and the check that it is there."""

import pickle
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
from envs import Stamp, Tap, stamp_policy, vector
from games import Relay, assert_game, play_parallel
from helpers import assert_episode

import recorder

KINDS = "single", "next_step", "same_step", "games"
WIDTH = 3  # sources that one recording may use
_GAMES_A_SOURCE = 10_000
_verified = {}


class Rich(Stamp):
    """Some steps also have a compressed frame, text and JSON."""

    def step(self, action):
        *result, info = super().step(action)
        if self.t == 2:
            frame = np.full((64, 64), self.episode % 251, np.uint8)
            info |= {"frame": frame, "word": f"é{self.index}", "odd": [None, self.episode]}
        return *result, info


class Player:
    """Records one env. `finished[source]` counts the episodes whose last step has returned."""

    def __init__(self, kind, path, source, finished):
        self._kind, self._source, self._finished = kind, source, finished
        if kind == "games":
            env = Relay()
        else:
            env = Rich(source) if kind == "single" else vector(self._make, WIDTH, kind)
        self.env = recorder.record(env, path)
        self._observation, self._games = None, 0

    def _make(self, lane):
        return Rich(self._source + lane)

    def reset(self):
        self._observation = None

    def play(self, moves=1):
        """A move is a step, or a whole game."""
        for _ in range(moves):
            if self._kind == "games":
                self._games += 1
                play_parallel(self.env, self._source * _GAMES_A_SOURCE + self._games - 1)
                self._finished[self._source] += 1
                continue
            if self._observation is None:
                self._observation, _ = self.env.reset()
            self._observation, _, *flags, _ = self.env.step(stamp_policy(self._observation))
            for lane in np.flatnonzero(flags[0] | flags[1]).tolist():
                self._finished[self._source + lane] += 1
                if self._kind == "single":
                    self.reset()


def record(kind, path, source, moves):
    finished = Counter()
    player = Player(kind, path, source, finished)
    player.play(moves)
    player.env.close()
    return finished


def moves_for(kind, episodes):
    return {"single": 3 * episodes, "games": episodes}.get(kind, episodes + 1)


def small_segments(size=2048):
    return mock.patch("recorder.store.journal.SEGMENT_BYTES", size)


@contextmanager
def without_syncs():
    """For setting up and looking, where nothing cuts the power."""
    with mock.patch("os.fsync"):
        yield


def identify(episode):
    """The source and number of an episode or game, once all its values have been found true."""
    is_game = isinstance(episode, recorder.Game)
    parts = episode.values() if is_game else [episode]
    # Comparing is slow, and the same episodes come by thousands of times.
    key = pickle.dumps(
        [
            (sorted(own._columns.items()), own.agent, own.end, own.truncations[-1:].tolist())
            for own in parts
        ]
        + [episode.end, is_game and (episode.seed, episode.ticks, episode.state)]
        + [own.has_final_observation for own in parts]
    )
    if key not in _verified:
        if len(_verified) > 20_000:
            _verified.clear()
        _verified[key] = _identify_game(episode) if is_game else _identify_episode(episode)
    return _verified[key]


def _identify_episode(episode):
    source, number, _ = episode.observations[0].tolist()
    twin = Tap(Rich(source))
    twin.unwrapped.episode = number - 1
    observation, _ = twin.reset()
    for _ in range(len(episode)):
        observation, *_ = twin.step(stamp_policy(observation))
    assert_episode(episode, twin.played()[0])
    return source, number


def _identify_game(game):
    log = play_parallel(Relay(), game.seed)
    if game.end != "interrupted":
        assert_game(game, log)
    assert game.state.tolist() == [state.tolist() for state in log.states[: game.ticks + 1]]
    for agent, episode in game.items():
        part, steps = log.parts[agent], len(episode)
        known = steps + episode.has_final_observation
        assert np.array_equal(episode.observations[:known], part.observations[:known])
        assert episode.actions.tolist() == part.actions[:steps]
        assert episode.rewards.tolist() == part.paid[1 : steps + 1]
    return divmod(game.seed, _GAMES_A_SOURCE)


def verify(dataset, finished, *, gaps=False):
    """No episode is wrong, none stands twice, and at least `finished` of each source are whole.

    Unless `gaps`, each source's numbers run 0, 1, 2, ..., and only its last may be interrupted.
    Returns each episode's source, number, length and ending, by id.
    """
    found, following, whole = {}, Counter(), Counter()
    for episode, total in zip(dataset, dataset.returns.tolist(), strict=True):
        source, number = identify(episode)
        assert number >= following[source], f"episode {number} of {source} stands twice"
        assert gaps or number == whole[source], f"episode {whole[source]} of {source} is lost"
        assert episode.id not in found, f"{episode.id} stands twice"
        is_game = isinstance(episode, recorder.Game)
        parts = episode.values() if is_game else [episode]
        assert total == sum(own.rewards.sum() + own.initial_reward for own in parts)
        following[source] = number + 1
        whole[source] += episode.end != "interrupted"
        found[episode.id] = source, number, episode.ticks if is_game else len(episode), episode.end
    assert whole >= +Counter(finished), f"finished episodes are lost: {Counter(finished) - whole}"
    return found


def recover(path):
    """Do what the next writer does, which must leave no journal."""
    recorder.Writer(path).close()
    assert not [*path.glob("journal/[!.]*")]
