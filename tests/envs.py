"""Small envs whose every value says where it came from, so that a wrong splice shows."""

from copy import deepcopy
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

MODES = {
    "next_step": AutoresetMode.NEXT_STEP,
    "same_step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}


class Count(gym.Env):
    """The observation and the reward at step t are t. It terminates at `length`."""

    def __init__(self, length=3, *, reuse=False, info=lambda t: {}):
        self.metadata = {"render_modes": []}  # Vector envs write their mode into this dict.
        self.observation_space = spaces.Box(0, 1e6, (1,), np.float32)
        self.action_space = spaces.Box(-1e6, 1e6, (1,), np.float32)
        self.length, self.reuse, self.info = length, reuse, info
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.t
        return self.array if self.reuse else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info(0)

    def step(self, action):
        self.t += 1
        return self.observe(), float(self.t), self.t == self.length, False, self.info(self.t)


class Stamp(gym.Env):
    """Observes (env, episode, t). Episodes vary in length and end by either flag or by both."""

    def __init__(self, index=0, *, lengths=(3, 1, 5, 2), reuse=False):
        self.metadata = {"render_modes": []}
        self.observation_space = spaces.Box(0, 2**40, (3,), np.int64)
        self.action_space = spaces.Discrete(7)
        self.index, self.lengths, self.reuse = index, lengths, reuse
        self.array = np.zeros(3, np.int64)
        self.episode = -1

    def observe(self):
        self.array[:] = self.index, self.episode, self.t
        return self.array if self.reuse else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.t = 0
        return self.observe(), {"t": 0, "born": self.episode}

    def step(self, action):
        self.t += 1
        turn = self.index + self.episode
        done = self.t >= self.lengths[turn % len(self.lengths)]
        reward = 1000.0 * self.index + 10 * self.episode + self.t + int(action) / 8
        info = {"t": self.t, "echo": {"action": int(action)}}
        return self.observe(), reward, done and turn % 3 != 1, done and turn % 3 != 0, info


def stamp_policy(observation):
    """The action for one stamp, or for a batch of them."""
    return (np.asarray(observation) @ [1, 2, 3]) % 7


class Scripted(gym.Env):
    """Plays the given observations, infos and rewards back, then terminates."""

    def __init__(self, space, observations, *, infos=None, rewards=None, action_space=None):
        self.metadata = {"render_modes": []}
        self.observation_space = space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observations = observations
        self.infos = infos or [{} for _ in observations]
        self.rewards = rewards or [1.0] * (len(observations) - 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observations[0], self.infos[0]

    def step(self, action):
        self.t += 1
        done = self.t == len(self.observations) - 1
        return self.observations[self.t], self.rewards[self.t - 1], done, False, self.infos[self.t]


class Sampled(gym.Env):
    """Observes seeded samples of any space."""

    def __init__(self, space, action_space=None, *, length=3, seed=0):
        self.metadata = {"render_modes": []}
        self.observation_space = deepcopy(space)
        self.action_space = deepcopy(space if action_space is None else action_space)
        self.observation_space.seed(seed)
        self.action_space.seed(seed + 1)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), 0.5, self.t == self.length, False, {}


@dataclass
class Played:
    """An episode as plain lists, exactly as the env saw it."""

    observations: list
    infos: list
    seed: int | None = None
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    terminations: list = field(default_factory=list)
    truncations: list = field(default_factory=list)

    @property
    def finished(self):
        return self.terminations[-1] or self.truncations[-1]


class Tap(gym.Wrapper):
    """The independent answer: lists what one env really did, beneath any autoreset."""

    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def played(self):
        return [episode for episode in self.log if episode.actions]

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        self.log.append(Played([deepcopy(observation)], [deepcopy(info)], seed))
        return observation, info

    def step(self, action):
        kept = deepcopy(action)
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = deepcopy(result)
        episode = self.log[-1]
        episode.actions.append(kept)
        episode.observations.append(observation)
        episode.rewards.append(reward)
        episode.terminations.append(bool(terminated))
        episode.truncations.append(bool(truncated))
        episode.infos.append(info)
        return result


class Bomb(gym.Wrapper):
    """Raises `error` in place of its `at`-th step."""

    def __init__(self, env, at, error=RuntimeError):
        super().__init__(env)
        self.fuse, self.error = at, error

    def step(self, action):
        self.fuse -= 1
        if self.fuse == 0:
            raise self.error("the simulator broke")
        return self.env.step(action)


def vector(make, count, mode="next_step", kind=SyncVectorEnv, **options):
    """A vector env of `make(0)`, `make(1)`, ..., each under a Tap."""
    makers = [lambda index=index: Tap(make(index)) for index in range(count)]
    return kind(makers, autoreset_mode=MODES[mode], **options)


class Native(VectorEnv):
    """Batched same-step stamps that live in reused buffers. Env i's episodes last i + 2 steps.

    `final` names the info key of the dense, unmasked final observations; None withholds them.
    """

    def __init__(self, count=3, *, final=None, declared=AutoresetMode.SAME_STEP):
        self.metadata = {} if declared is None else {"autoreset_mode": declared}
        self.num_envs, self.final = count, final
        self.single_observation_space = Stamp().observation_space
        self.single_action_space = Stamp().action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self.stamps = np.zeros((count, 3), np.int64)
        self.stamps[:, 0] = np.arange(count)
        self.rewards = np.zeros(count, np.float32)
        self.done = np.zeros(count, bool)

    def reset(self, *, seed=None, options=None):
        self.stamps[:, 1:] = 0
        return self.stamps, {"t": self.stamps[:, 2]}

    def step(self, actions):
        self.stamps[:, 2] += 1
        self.rewards[:] = self.stamps[:, 2]
        self.done[:] = self.stamps[:, 2] == self.stamps[:, 0] + 2
        info = {"t": self.stamps[:, 2]}
        if self.final:
            info[self.final] = np.where(self.done[:, None], self.stamps, 999)
        self.stamps[self.done, 1] += 1
        self.stamps[self.done, 2] = 0
        return self.stamps, self.rewards, self.done, np.zeros(self.num_envs, bool), info
