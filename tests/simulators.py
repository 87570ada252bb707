"""Batched simulators with live buffers, in each API's dress. They note what really happened."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from helpers import assert_same, of_env
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

torch.set_num_threads(1)  # On tensors this small, more threads only wait for each other.


class Ledger:
    """Each env's episodes, kept with plain loops. Arguments have a row an env."""

    def __init__(self, size):
        self.episodes = [[] for _ in range(size)]

    def start(self, groups, rows=None):
        for n in range(len(self.episodes)) if rows is None else rows:
            self.episodes[n].append(SimpleNamespace(observations=[_row(groups, n)], steps=[]))

    def step(self, actions, groups, rewards, terminated, truncated):
        for n, (*_, episode) in enumerate(self.episodes):
            episode.observations.append(_row(groups, n))
            episode.steps.append([x[n].tolist() for x in (actions, rewards, terminated, truncated)])

    def check(self, dataset, *, known=lambda end: True, names=None, both_flags=True):
        """`known` says for an ending whether its final observation was to be had."""
        played = [[e for e in episodes if e.steps] for episodes in self.episodes]
        assert len(dataset) == sum(map(len, played))
        assert {"terminated", "truncated"} <= {episode.end for episode in dataset}
        for n, episodes in enumerate(played):
            for got, want in zip(of_env(dataset, n), episodes, strict=True):
                actions, rewards, terminated, truncated = map(list, zip(*want.steps, strict=True))
                end = "terminated" if terminated[-1] else "truncated"
                end = end if terminated[-1] or truncated[-1] else "interrupted"
                truncated[-1] = end != "terminated" or (both_flags and truncated[-1])
                rows = list(want.observations)
                assert got.has_final_observation == (end == "interrupted" or known(end))
                if not got.has_final_observation:
                    rows[-1] = rows[-2]
                keys = names or {name: name for name in rows[0]}
                groups = {name: np.array([row[key] for row in rows]) for name, key in keys.items()}
                assert_same(got.observations, groups)
                assert (got.actions.tolist(), got.rewards.tolist()) == (actions, rewards)
                assert got.terminations.tolist() == terminated
                assert (got.truncations.tolist(), got.end) == (truncated, end)


def _row(groups, n):
    return {name: group[n].tolist() for name, group in groups.items()}


class Core:
    """Observes (env, episode, t). Episodes vary in length and end by either flag or by both."""

    def __init__(self, size=5, names=("policy", "critic"), convert=torch.from_numpy):
        self.size, self.ledger, self.lengths = size, Ledger(size), np.array([3, 1, 5, 2])
        self.stamps = np.zeros((size, 3), np.float32)
        self.stamps[:, 0] = range(size)
        self.arrays = {names[0]: self.stamps, names[1]: np.zeros((size, 2), np.float32)}
        self.results = np.zeros(size, np.float32), np.zeros(size, bool), np.zeros(size, bool)
        self.convert = convert
        self.groups = {name: convert(array) for name, array in self.arrays.items()}
        self.rewards, self.terminated, self.truncated = map(convert, self.results)
        self.privileged = convert(self.stamps[:, 1:])

    def restart(self, rows=None):
        rows = np.arange(self.size)[slice(None) if rows is None else rows]
        self.stamps[rows, 1] += 1
        self.stamps[rows, 2] = 0
        self._derive()
        self.ledger.start(self.arrays, rows)

    def advance(self, actions, *, resets=True):
        """Returns a copy of the groups from before the reset, or None if no episode ended."""
        actions = np.array(actions.tolist())
        self.stamps[:, 2] += 1
        self._derive()
        index, episode, t = self.stamps.T.astype(int)
        turn = index + episode
        done = t >= self.lengths[turn % 4]
        rewards, terminated, truncated = self.results
        rewards[:] = 100 * index + t + actions.reshape(self.size, -1)[:, 0]
        terminated[:], truncated[:] = done & (turn % 3 != 1), done & (turn % 3 != 0)
        self.ledger.step(actions, self.arrays, *self.results)
        finals = {name: self.convert(array.copy()) for name, array in self.arrays.items()}
        if resets:
            self.restart(done)
        return finals if done.any() else None

    def _derive(self):
        _, second = self.arrays.values()
        second[:] = -self.stamps[:, 1:]


class IsaacEnv(gym.Env):
    """Like Isaac Lab's, it keeps one dict of extras, in which `final_obs` goes stale."""

    def __init__(self, core=None, *, final_obs=lambda core, finals: finals):
        self.core = core = core or Core()
        self.final_obs, self.num_envs, self.device = final_obs, core.size, "cpu"
        self.single_action_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.episode_length_buf = torch.from_numpy(core.stamps[:, 2])
        self.reset_terminated, self.common_step_counter = core.terminated, 0
        self.obs_buf = {}
        self.extras = {"log": {"mean": 0.5}, "privileged": core.privileged}

    def reset(self, seed=None, env_ids=None, options=None):
        self.core.restart(None if env_ids is None else env_ids.numpy())
        self.obs_buf = self.core.groups
        return self.obs_buf, self.extras

    def step(self, actions):
        core = self.core
        self.common_step_counter += 1
        if (finals := core.advance(actions)) and self.final_obs:
            self.extras["final_obs"] = self.final_obs(core, finals)
        actions.zero_()  # as a noise model or a clamp in place would
        return core.groups, core.rewards, core.terminated, core.truncated, self.extras


class RslEnv(VecEnv):
    """It is mid-episode from the start. `ending` gives the extras of a step with an ending."""

    num_actions, max_episode_length, device, cfg = 2, 5, "cpu", None

    def __init__(self, ending, core=None):
        self.core, self.ending = core or Core(), ending
        self.num_envs, self.extras = self.core.size, {}
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int64)
        self.core.restart()
        self.core.advance(torch.zeros(self.num_envs, 2))
        self.core.ledger = Ledger(self.num_envs)
        self.core.ledger.start(self.core.arrays)

    def get_observations(self):
        return TensorDict(self.core.groups, [self.num_envs])

    def step(self, actions):
        core = self.core
        if finals := core.advance(actions):
            self.extras = self.ending(core, TensorDict(finals, [self.num_envs]))
        dones = (core.terminated | core.truncated).long()
        return self.get_observations(), core.rewards, dones, self.extras


def with_finals(core, finals):
    return {"time_outs": core.truncated & ~core.terminated, "final_obs": finals}


class UniLabEnv:
    """UniLab's convention, with privileged info, which no env that ships with it offline has.

    On NumPy arrays it is the oldest one: final observations are only in the info, and `reset`
    returns only the rows that it was asked for.
    """

    def __init__(self, convert=np.asarray, *, auto_reset=True):
        self.core = Core(names=("obs", "critic"), convert=convert)
        self.num_envs, self.obs_groups_spec = self.core.size, {"obs": 3, "critic": 2}
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.cfg = SimpleNamespace(auto_reset=auto_reset, max_episode_steps=5)
        self.is_numpy, self.state = convert is np.asarray, None

    def init_state(self):
        core = self.core
        core.restart()
        self.state = SimpleNamespace(
            obs=core.groups,
            reward=core.rewards,
            terminated=core.terminated,
            truncated=core.truncated,
            info={"privileged": core.privileged, "log": {"mean": 0.5}},
        )
        return self.state

    def reset(self, env_ids=None):
        rows = slice(None) if env_ids is None else env_ids.tolist()
        self.core.restart(rows)
        rows = rows if self.is_numpy else slice(None)
        groups = {name: group[rows] for name, group in self.core.groups.items()}
        return groups, {"privileged": self.core.privileged[rows]}

    def step(self, actions):
        state = self.state
        finals = self.core.advance(actions, resets=self.cfg.auto_reset)
        finals = finals if self.cfg.auto_reset else None
        if not self.is_numpy:
            state.final_observation = finals
        else:
            state.info["_final_observation"] = (state.terminated | state.truncated) & bool(finals)
            state.info["final_observation"] = finals or state.info.get("final_observation")
        return state

    def close(self):
        pass


def run(env, steps, convert=torch.from_numpy, shape=(5, 2)):
    """Step with seeded actions, and return the last result."""
    generator = np.random.default_rng(0)
    for _ in range(steps):
        result = env.step(convert(generator.standard_normal(shape, np.float32)))
    return result


def train(env, critic=("critic",), iterations=3, steps=8, log_dir=None):
    """Run RSL-RL's PPO, and check that it learned something."""
    torch.manual_seed(0)
    model = {"class_name": "MLPModel", "hidden_dims": [8]}
    cfg = {
        "num_steps_per_env": steps,
        "save_interval": 100,
        "obs_groups": {"actor": ["policy"], "critic": list(critic)},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1},
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
    }
    runner = OnPolicyRunner(env, cfg, log_dir and str(log_dir), str(env.device))
    before = torch.nn.utils.parameters_to_vector(runner.alg.actor.parameters())
    runner.learn(iterations, init_at_random_ep_len=True)
    after = torch.nn.utils.parameters_to_vector(runner.alg.actor.parameters())
    assert after.isfinite().all()
    assert not after.equal(before)
    return runner
