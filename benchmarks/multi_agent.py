"""Recording PettingZoo envs, against our own single-env path on the same data per agent."""

import statistics
from functools import cache, partial
from pathlib import Path
from typing import Any

from .harness import Options, Row, check, interleave, scratch
from .harness.cost import added_seconds
from .harness.envs import NoiseEnv, box
from .harness.loops import Workload
from .harness.recorders import Ours

_SPACES = box(18), box(5)


@cache
def _env_classes() -> dict[str, type]:
    from pettingzoo import AECEnv, ParallelEnv

    class Team:
        """Agents that each see and earn what a NoiseEnv gives. There is no global state."""

        def __init__(self, agents: int, length: int) -> None:
            self.metadata, self.possible_agents = {}, [f"agent_{n}" for n in range(agents)]
            self._noise, self._length = NoiseEnv(*_SPACES, [-1]), length
            self._noise.reset()

        def observation_space(self, agent: str) -> Any:
            return _SPACES[0]

        def action_space(self, agent: str) -> Any:
            return _SPACES[1]

        def observe(self, agent: str) -> Any:
            return self._noise.step(None)[0]

        def reset(self, seed: int | None = None, options: Any = None) -> Any:
            self.agents, self._moves = list(self.possible_agents), 0
            self.infos = {agent: {} for agent in self.agents}
            self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
                dict.fromkeys(self.agents, value) for value in (0.0, 0.0, False, False)
            )
            self.agent_selection = self.agents[0]
            return {agent: self.observe(agent) for agent in self.agents}, self.infos

    class Parallel(Team, ParallelEnv):
        def step(self, actions: dict) -> tuple:
            self._moves += 1
            observations, rewards = {}, {}
            for agent in self.agents:
                observations[agent], rewards[agent], *_ = self._noise.step(None)
            terminations = dict.fromkeys(self.agents, self._moves == self._length)
            if self._moves == self._length:
                self.agents = []
            return observations, rewards, terminations, self.truncations, self.infos

    class Turns(Team, AECEnv):
        def step(self, action: Any) -> None:
            agent, agents = self.agent_selection, self.agents
            if self.terminations[agent]:
                self._was_dead_step(action)
                return
            self._moves += 1
            self._clear_rewards()
            self.rewards[agent] = self._cumulative_rewards[agent] = self._noise.step(None)[1]
            self.agent_selection = agents[self._moves % len(agents)]
            if self._moves == self._length * len(agents):
                self.terminations = dict.fromkeys(agents, True)

    return {"Parallel": Parallel, "AEC": Turns}


class Rounds:
    """The usual loop of either API, as a single env whose `step` lets every agent act once."""

    action_space = _SPACES[1]

    def __init__(self, api: str, agents: int, length: int) -> None:
        self.env = _env_classes()[api](agents, length)
        self._agents, self._length, self._rounds = self.env.possible_agents, length, 0
        self._is_parallel = api == "Parallel"

    def reset(self, seed: int | None = None) -> None:
        self._rounds = 0
        self.env.reset(seed=seed)

    def step(self, action: Any) -> tuple:
        env = self.env
        self._rounds += 1
        has_ended = self._rounds == self._length
        if self._is_parallel:
            env.step(dict.fromkeys(self._agents, action))
        else:
            for _ in range(len(self._agents) * (1 + has_ended)):
                _, _, terminated, _, _ = env.last()
                env.step(None if terminated else action)
        return None, 0.0, has_ended, False, None

    def close(self) -> None:
        self.env.close()


class OursOnGames(Ours):
    def wrap(self, env: Rounds, folder: Path) -> Rounds:
        env.env = super().wrap(env.env, folder)
        return env

    def stored_steps(self, folder: Path) -> int:
        games = self.load(folder)
        return games.agent(games.agents).total_steps


def _micros(recorder: Ours, workload: Workload, agents: int) -> float:
    with scratch() as folder:
        seconds, rounds = added_seconds(recorder, workload, folder)
        stored = recorder.stored_steps(folder)
    check(stored == rounds * agents, f"{stored} of {rounds * agents} agent steps were stored")
    return seconds / stored * 1e6


def against_one_env(api: str, agents: int, length: int, options: Options) -> list[Row]:
    steps = options.scale(120_000)
    games = Workload(partial(Rounds, api, agents, length), steps // agents)
    single = Workload(partial(NoiseEnv, *_SPACES, [length]), steps)
    _micros(OursOnGames(), Workload(games.make_env, 3), agents)  # Imports stay off the clock.
    jobs = {
        "games": partial(_micros, OursOnGames(), games, agents),
        "single": partial(_micros, Ours(), single, 1),
    }
    ours, peer = map(statistics.median, interleave(jobs, options.repeats(3)).values())
    work = f"{api}, {agents} agents, {length} steps each: CPU"
    note = "Per agent step, of 18 and 5 float32. The peer is our own recorder on a single env."
    return [Row(work, "µs/step", ours, peer, target=0.5, note=note)]


CASES = {
    f"{api.lower()}-{agents}x{length}": partial(against_one_env, api, agents, length)
    for api in ("Parallel", "AEC")
    for agents, length in ((3, 25), (8, 200))
}
