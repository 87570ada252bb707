"""PettingZoo envs to record, and wrappers that watch or spoil them."""

from functools import partial

import pettingzoo
from games import Relay
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.test.example_envs import (
    generated_agents_env_action_mask_info_v0,
    generated_agents_env_cust_agentid_v0,
    generated_agents_env_v0,
    generated_agents_parallel_cust_agentid_v0,
    generated_agents_parallel_v0,
)
from pettingzoo.utils import conversions, wrappers


def _short(module):
    env = module.env()
    env.unwrapped.max_cycles = 3
    return env


ZOMBIES = "butterfly/knights_archers_zombies-v11"
tictactoe = partial(pettingzoo.make, "aec", "classic/tictactoe-v3")
leduc = partial(pettingzoo.make, "aec", "classic/leduc_holdem-v4")
rps = partial(pettingzoo.make, "aec", "classic/rps-v2", max_cycles=4)
AEC = {
    "tictactoe": tictactoe,
    "leduc": leduc,
    "rps": rps,
    "zombies": partial(pettingzoo.make, "aec", ZOMBIES, spawn_delay=2, max_zombies=40),
    "speaker": partial(simple_speaker_listener_v4.env, max_cycles=5),
    "relay": lambda: conversions.parallel_to_aec(Relay(has_idler=False)),
    "generated": partial(_short, generated_agents_env_v0),
    "mask-in-info": partial(_short, generated_agents_env_action_mask_info_v0),
    "tuple-ids": partial(_short, generated_agents_env_cust_agentid_v0),
}
PARALLEL = {
    "rps": partial(pettingzoo.make, "parallel", "classic/rps-v2"),
    "zombies": partial(pettingzoo.make, "parallel", ZOMBIES, spawn_delay=2, max_zombies=40),
    "spread": simple_spread_v4.parallel_env,
    "speaker": simple_speaker_listener_v4.parallel_env,
    "relay": Relay,
    "integer-ids": partial(Relay, range(4)),
    "generated": partial(generated_agents_parallel_v0.parallel_env, max_cycles=30),
    "tuple-ids": partial(generated_agents_parallel_cust_agentid_v0.parallel_env, max_cycles=30),
}
# These draw their spaces anew from each seed, and their state from no seed at all.
GENERATED = ("generated", "mask-in-info", "tuple-ids")


class Counting(wrappers.BaseWrapper):
    observed = 0

    def observe(self, agent):
        self.observed += 1
        return super().observe(agent)


class Edited(wrappers.BaseParallelWrapper):
    """Lets `edit(tick, *dicts)` change what a step of Relay returns."""

    def __init__(self, edit):
        super().__init__(Relay())
        self._edit = edit

    def step(self, actions):
        result = self.env.step(actions)
        self._edit(self.env.tick, *result)
        return result


def run_blind(env, seed=0):
    """Play Relay to its end, whatever the steps return."""
    env.reset(seed=seed)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))
