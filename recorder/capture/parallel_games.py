"""Following a PettingZoo Parallel env, in which all agents act at once."""

from collections.abc import Mapping
from typing import Any

from recorder.capture.autoreset import layers
from recorder.capture.game_follower import GameFollower
from recorder.core.errors import ContractError
from recorder.core.freeform import AlreadyFrozen, freeze
from recorder.store.recording import Recording

_TURN_BASED = "turn_based_aec_to_parallel_wrapper"


class ParallelFollower(GameFollower):
    """The env's dicts are read with `get`: one may be a defaultdict, which a lookup would grow."""

    def __init__(self, env: Any, recording: Recording, infos: bool) -> None:
        super().__init__(env, recording, infos)
        # This conversion takes an action for every agent, and uses only that of the selected one.
        converted = (layer for layer in layers(env) if type(layer).__name__ == _TURN_BASED)
        self._turn_based = next((layer.aec_env for layer in converted), None)

    def reset(self, seed: int | None, options: Any) -> Any:
        self.end()
        self.recording.check()
        result = self.env.reset(seed=seed, options=options)
        observations, infos = result
        self.begin(seed, options)
        try:
            for agent in self.env.agents:
                if agent in observations:
                    self.join(agent, observations[agent], (infos or {}).get(agent))
        except BaseException:
            self.abandon()
            raise
        return result

    def step(self, actions: Any) -> Any:
        game, playing, extras = self.game, self.playing, self.extras
        if game is None:
            if actions:
                raise self.refuse_step()
            return self.env.step(actions)
        taken = actions if self._turn_based is None else self._of_selected_agent(actions)
        try:
            for agent, action in taken.items():
                name = playing.get(agent)
                if name is None:
                    self._check_is_idle(agent, action)
                elif action is not None:
                    game.act(name, action, extras and extras.get(agent))
            self.extras = None
            result = self.env.step(actions)
            game.tick(self.state() if self.has_state else None)
            self._take(*result)
        except BaseException:
            self.abandon()
            raise
        return result

    def _of_selected_agent(self, actions: Any) -> dict[Any, Any]:
        agent = self._turn_based.agent_selection  # type: ignore[union-attr]
        return {agent: actions.get(agent)}

    def _check_is_idle(self, agent: Any, action: Any) -> None:
        """Loops often pass actions for agents that are not in the game, and envs ignore them."""
        if action is not None and agent not in self.ended and agent in self.env.agents:
            raise ContractError(f"Agent {agent} acts, but the env has given it no observation.")

    def _take(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> None:
        playing, observe, keeps_infos = self.playing, self.game.observe, self.keeps_infos
        if not playing.keys() == observations.keys() >= rewards.keys():
            self._take_irregular(observations, rewards, terminations, truncations, infos)
        else:
            for agent, name in playing.items():
                info = infos.get(agent)
                info = info if keeps_infos else self.kept(info)
                observe(name, observations[agent], info, rewards.get(agent, 0.0))
        if any(terminations.values()) or any(truncations.values()):
            for agent in list(playing):
                flags = terminations.get(agent, False), truncations.get(agent, False)
                if any(flags):
                    self.leave(agent, *flags)
        self.game.settle()
        agents = self.env.agents
        if not len(agents) or (not playing and all(agent in self.ended for agent in agents)):
            self.end()

    def _take_irregular(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> None:
        """Agents have joined or lack an observation, or the dicts have keys that are no agents."""
        present = set(self.env.agents)
        for agent, reward in rewards.items():
            if reward and (agent in present or agent in terminations or self._is_agent(agent)):
                self.game.pay(self.name(agent), reward)
        for agent, observation in observations.items():
            has_flag = terminations.get(agent) or truncations.get(agent)
            if (name := self.playing.get(agent)) is not None:
                self.game.observe(name, observation, self.kept(infos.get(agent)))
            elif agent in self.ended:
                if agent in present and not has_flag:
                    self.join(agent, observation, None)
            elif agent in present or has_flag or (rewards.get(agent) and self._is_agent(agent)):
                self.join(agent, observation, infos.get(agent))

    def attach(self, outputs: dict[str, Any]) -> None:
        by_agent: dict[Any, dict[str, Any]] = {}
        for key, values in outputs.items():
            if not isinstance(values, Mapping):
                raise ContractError(
                    f"Under the Parallel API each output is a dict by agent, but {key} is a "
                    f"{type(values).__name__}."
                )
            for agent, value in values.items():
                if not self._is_agent(agent):
                    raise ContractError(
                        f"{key} must be a dict by agent, but {agent!r} is none of "
                        f"{list(self.playing)}."
                    )
                by_agent.setdefault(agent, {})[key] = value
        extras = dict(self.extras or {})
        for agent, own in by_agent.items():
            extras[agent] = AlreadyFrozen({**extras.get(agent, {}), **freeze(own, "extras")})
        self.extras = extras or None

    def _is_agent(self, agent: Any) -> bool:
        has_joined = agent in self.playing or agent in self.ended
        return has_joined or agent in getattr(self.env, "possible_agents", ())
