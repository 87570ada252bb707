"""Following a PettingZoo AEC env, in which agents take turns."""

from contextlib import suppress
from functools import partial
from typing import Any

from recorder.capture.game_follower import GameFollower
from recorder.capture.undisturbed import ask_undisturbed
from recorder.core.freeform import AlreadyFrozen, freeze
from recorder.store.recording import Recording


class AECFollower(GameFollower):
    """An agent's step is completed at its next turn, by what it observes there.

    Rewards are taken from `env.rewards` after each move. The sum that `last` gives would miss
    those of an agent whose turn never comes.
    """

    def __init__(self, env: Any, recording: Recording, infos: bool) -> None:
        super().__init__(env, recording, infos)
        # Once the selected agent's observation is stored: the agent and its two flags.
        self._turn: tuple[Any, Any, Any] | None = None
        self._seen_finished: set[Any] = set()  # observed off their turn, since the last move

    def reset(self, seed: int | None, options: Any) -> None:
        self.end()
        self.recording.check()
        self.env.reset(seed=seed, options=options)
        self.begin(seed, options)

    def begin(self, seed: int | None, options: Any) -> None:
        super().begin(seed, options)
        self._turn, self._seen_finished = None, set()
        self._pay_out(getattr(self.env, "_cumulative_rewards", {}))

    def last(self, observe: bool = True) -> Any:
        result = self.env.last(observe)
        if observe and self.game is not None:
            agent = self.env.agent_selection
            observation, _, terminated, truncated, info = result
            if agent in self.playing and self.keeps_infos and observation is not None:
                self.game.observe(self.playing[agent], observation, info)
            else:
                self._store(agent, observation, info)
            self._turn = agent, terminated, truncated
        return result

    def observe(self, agent: Any) -> Any:
        env = self.env
        observation = env.observe(agent)
        if self.game is not None and agent in env.terminations:
            flags = self._flags(agent)
            if agent == env.agent_selection:
                self._store(agent, observation, env.infos.get(agent))
                self._turn = agent, *flags
            elif any(flags) and observation is not None:
                self._store(agent, observation, env.infos.get(agent))
                self._seen_finished.add(agent)
        return observation

    def _flags(self, agent: Any) -> tuple[Any, Any]:
        return self.env.terminations.get(agent, False), self.env.truncations.get(agent, False)

    def _store(self, agent: Any, observation: Any, info: Any) -> None:
        if observation is None and any(self._flags(agent)):
            return  # its final observation stays unknown
        self.join(agent, observation, info)

    def _look(self, agent: Any) -> None:
        """Store an observation that the caller has not fetched."""
        if agent not in self._seen_finished:
            env = self.env
            ask = partial(env.observe, agent)
            observation, _ = ask_undisturbed(env, ask, env.observation_space(agent))
            self._store(agent, observation, env.infos.get(agent))

    def step(self, action: Any) -> None:
        game, env, turn = self.game, self.env, self._turn
        if game is None:
            if getattr(env, "agents", None):
                raise self.refuse_step()
            env.step(action)  # for the env's own error or warning
            return
        if turn is None:
            agent = env.agent_selection
            self._look(agent)
            turn = self._turn = agent, *self._flags(agent)
        agent, terminated, truncated = turn
        if terminated or truncated:
            self._dead_step(action, *turn)
            return
        game.act(self.playing[agent], action, self.extras)
        self._turn = self.extras = None
        try:
            env.step(action)
            game.tick(self.state() if self.has_state else None)
            if self._seen_finished:
                self._seen_finished.clear()
            game.pay_each(env.rewards, self.playing, self.name)
            game.settle()
        except BaseException:
            self.abandon()
            raise

    def _pay_out(self, rewards: Any) -> None:
        self.game.pay_each(rewards, self.playing, self.name)

    def _dead_step(self, action: Any, agent: Any, terminated: Any, truncated: Any) -> None:
        env = self.env
        was_the_last = len(env.agents) == 1
        env.step(action)
        self._turn = self.extras = None
        try:
            if agent in self.playing:
                self.leave(agent, terminated, truncated)
            if was_the_last and agent in env.agents and not any(self._flags(agent)):
                super().end()  # the env has reset itself, as under MultiEpisodeEnv
                self.begin(None, None)
            elif len(env.agents):
                self._pay_out(env.rewards)
                self.game.settle()
            else:
                super().end()
        except BaseException:
            self.abandon()
            raise

    def end(self) -> None:
        """Store the running game, with what the caller has broken off before fetching."""
        try:
            if self.game is not None:
                self._catch_up(selected=True)
        finally:
            super().end()

    def abandon(self) -> None:
        try:
            if self.game is not None:
                with suppress(Exception):  # the first error is the one to report
                    self._catch_up(selected=False)
        finally:
            super().abandon()

    def _catch_up(self, selected: bool) -> None:
        """Observe those that have finished or never had a turn, and perhaps the selected agent.

        The others' last steps keep an unknown successor: a view off one's turn is not the next
        observation, and its action mask is often empty.
        """
        env = self.env
        for agent in list(env.agents):
            if agent in self.ended or (not selected and agent in self.playing):
                continue
            flags = self._flags(agent)
            is_due = any(flags) or agent not in self.playing or agent == env.agent_selection
            if is_due and (self._turn is None or self._turn[0] != agent):
                with suppress(Exception):  # the caller has not asked, so must not fail by it
                    self._look(agent)
            if any(flags) and agent in self.playing:
                self.leave(agent, *flags)

    def attach(self, outputs: dict[str, Any]) -> None:
        self.extras = AlreadyFrozen({**(self.extras or {}), **freeze(outputs, "extras")})
