"""Multi-agent envs, plain loops that log what they see, and comparisons against those logs."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from helpers import assert_same, info_row, leaves, row
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """Observations are (seed, agent number, tick), and a reward is 100 * agent number + tick.

    A game has 6 + seed % 3 ticks. The leaver terminates on tick 2, when the joiner appears with a
    reward. The idler appears and terminates on the last tick, when the others are truncated.
    Every array and dict that it returns is overwritten by the next step.
    """

    metadata: ClassVar = {"name": "relay"}
    render_mode = None

    def __init__(self, names=("stayer", "leaver", "joiner", "idler"), has_idler=True):
        self._has_idler = has_idler
        self.possible_agents = list(names)
        self._spaces = spaces.Box(0, np.inf, (3,)), spaces.Discrete(5)
        self._observations = {name: np.zeros(3, np.float32) for name in names}
        self._infos = {name: {"action_mask": np.ones(5, np.int8)} for name in names}
        self._state = np.zeros(2)

    def observation_space(self, agent):
        return self._spaces[0]

    def action_space(self, agent):
        return self._spaces[1]

    def state(self):
        self._state[:] = self.seed, self.tick
        return self._state

    def reset(self, seed=None, options=None):
        self.seed, self.tick, self.agents = seed or 0, 0, self.possible_agents[:2]
        return self._look()

    def _look(self):
        for agent in self.agents:
            self._observations[agent][:] = self.seed, self.possible_agents.index(agent), self.tick
            self._infos[agent]["action_mask"][:] = np.arange(5) != self.tick % 5
            self._infos[agent]["tick"] = self.tick
        return tuple({a: own[a] for a in self.agents} for own in (self._observations, self._infos))

    def step(self, actions):
        _, leaver, joiner, idler = self.possible_agents
        self.tick += 1
        is_last = self.tick == 6 + self.seed % 3
        self.agents += [joiner] * (self.tick == 2) + [idler] * (is_last and self._has_idler)
        observations, infos = self._look()
        rewards = {a: 100.0 * self.possible_agents.index(a) + self.tick for a in self.agents}
        terminations = {a: a == idler or (a == leaver and self.tick == 2) for a in self.agents}
        truncations = {a: is_last and a != idler for a in self.agents}
        self.agents[:] = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return observations, defaultdict(float, rewards), terminations, truncations, infos


@dataclass
class Part:
    """What one agent saw and did in a game. `paid` has an entry for each observation."""

    observations: list = field(default_factory=list)
    infos: list = field(default_factory=list)
    paid: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    ticks: list = field(default_factory=list)
    flags: tuple = (False, False)

    def see(self, observation, reward, terminated, truncated, info):
        self.observations.append(deepcopy(observation))
        self.infos.append(deepcopy(info))
        self.paid.append(float(reward))
        self.flags = bool(terminated), bool(truncated)


@dataclass
class Log:
    seed: int
    parts: dict = field(default_factory=lambda: defaultdict(Part))
    states: list = field(default_factory=list)
    turns: list = field(default_factory=list)

    def move(self, actions):
        for agent, action in actions.items():
            self.parts[agent].actions.append(deepcopy(action))
            self.parts[agent].ticks.append(len(self.turns))
        self.turns.append(tuple(actions))

    def note_state(self, env):
        try:
            self.states = [*(self.states or []), deepcopy(env.state())]
        except (NotImplementedError, TypeError):
            self.states = None


def legal_action(env, agent, part, rng):
    observation = part.observations[-1]
    holder = observation if isinstance(observation, dict) else part.infos[-1]
    mask = holder.get("action_mask", np.ones(env.action_space(agent).n))
    return int(rng.choice(np.flatnonzero(mask)))


def play_parallel(env, seed, ticks=300, before_step=None):
    log, rng = Log(seed), np.random.default_rng(seed)
    observations, infos = env.reset(seed=seed)
    for agent in env.agents:
        log.parts[agent].see(observations[agent], 0, False, False, infos[agent])
    log.note_state(env)
    while env.agents and len(log.turns) < ticks:
        actions = {a: legal_action(env, a, log.parts[a], rng) for a in env.agents}
        log.move(actions)
        if before_step:
            before_step(actions)
        result = env.step(actions)
        for agent in result[0]:
            log.parts[agent].see(*(part[agent] for part in result))
        log.note_state(env)
    return log


def play_aec(env, seed, script=(), before_step=None, turns=2000):
    """The usual loop over `last`. The first actions come from `script`."""
    log, rng, script = Log(seed), np.random.default_rng(seed), list(script)
    env.reset(seed=seed)
    log.note_state(env)
    for agent in env.agent_iter(turns):
        part = log.parts[agent]
        part.see(*env.last())
        if any(part.flags):
            env.step(None)
            continue
        action = script.pop(0) if script else legal_action(env, agent, part, rng)
        log.move({agent: action})
        if before_step:
            before_step(action)
        env.step(action)
        log.note_state(env)
    return log


def assert_part(episode, part, infos=True):
    steps = len(part.actions)
    assert len(episode) == steps
    assert {len(leaf) for leaf in leaves(episode.observations)} == {steps + 1}
    for t in range(steps + 1):
        assert_same(row(episode.observations, t), part.observations[t], f"observations[{t}]")
        if infos:
            assert_same(info_row(episode.infos, t), part.infos[t], f"infos[{t}]")
    assert episode.actions.tolist() == part.actions
    assert episode.ticks.tolist() == part.ticks
    assert [episode.initial_reward, *episode.rewards.tolist()] == part.paid
    terminated, truncated = part.flags
    end = "terminated" if terminated else "truncated" if truncated else "interrupted"
    assert (episode.end, episode.has_final_observation) == (end, True)
    before = [False] * (steps - 1)
    assert episode.terminations.tolist() == [*before, terminated][:steps]
    assert episode.truncations.tolist() == [*before, truncated or not terminated][:steps]


def assert_game(game, log, infos=True):
    assert set(game) == set(log.parts)
    assert (game.seed, game.ticks) == (log.seed, len(log.turns))
    assert list(map(set, game.turns)) == list(map(set, log.turns))
    assert_same(game.state, log.states and np.array(log.states), "state")
    for agent, part in log.parts.items():
        assert (game[agent].agent, game[agent].id) == (agent, game.id)
        assert_part(game[agent], part, infos)


def assert_games(dataset, logs, infos=True):
    assert len(dataset) == len(logs) > 0
    for game, log in zip(dataset, logs, strict=True):
        assert_game(game, log, infos)
    for agent in dataset.agents:
        paid = [sum(log.parts[agent].paid) for log in logs if agent in log.parts]
        np.testing.assert_allclose(dataset.agent(agent).returns, paid, atol=1e-9)
    totals = [sum(sum(part.paid) for part in log.parts.values()) for log in logs]
    np.testing.assert_allclose(dataset.returns, totals, atol=1e-9)
