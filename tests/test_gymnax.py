"""JAX rollouts and gymnax. CartPole's equations, in NumPy, say what each successor must be."""

from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same, of_env

import recorder
from recorder import ContractError

jax = pytest.importorskip("jax")
gymnax = pytest.importorskip("gymnax")
struct = pytest.importorskip("flax.struct")
jnp = jax.numpy

ENVS, STEPS, LIMIT = 5, 16, 20
ENV, PARAMS = gymnax.make("CartPole-v1")
PARAMS = PARAMS.replace(max_steps_in_episode=LIMIT)


class Transition(NamedTuple):
    done: Any
    action: Any
    value: Any
    reward: Any
    obs: Any
    info: Any


@jax.jit
def play(carry):
    def step(carry, _):
        key, obs, state = carry
        key, action_key, step_key = jax.random.split(key, 3)
        action = jax.random.randint(action_key, (ENVS,), 0, 2)
        after, state, reward, terminated, truncated, info = jax.vmap(ENV.step, (0, 0, 0, None))(
            jax.random.split(step_key, ENVS), state, action, PARAMS
        )
        value = obs[:, 0].astype(jnp.bfloat16)
        return (key, after, state), Transition(
            terminated | truncated, action, value, reward, obs, info
        )

    return jax.lax.scan(step, carry, None, STEPS)


@cache
def first_carry():
    keys = jax.random.split(jax.random.key(0), ENVS)
    return jax.random.key(1), *jax.vmap(ENV.reset, (0, None))(keys, PARAMS)


def assert_obeys_cartpole(dataset, steps):
    assert dataset.total_steps == steps
    assert {"terminated", "truncated"} <= set(dataset.ends)
    twin = gym.make("CartPole-v1").unwrapped
    for episode in dataset:
        assert episode.has_final_observation
        assert np.abs(episode.observations[0]).max() <= 0.05
        twin.reset()
        for t, action in enumerate(episode.actions):
            twin.state = episode.observations[t].astype(float)
            after, _, fell, *_ = twin.step(int(action))
            np.testing.assert_allclose(episode.observations[t + 1], after, atol=1e-5)
            assert episode.terminations[t] == fell
        assert (episode.end == "truncated") == (len(episode) == LIMIT and not fell)


def test_scans_of_gymnax_join_into_true_episodes(path):
    carry = first_carry()
    with recorder.Writer(path) as writer:
        for _ in range(5):
            carry, rollout = play(carry)
            writer.add_rollout(rollout)
    dataset = recorder.load(path)
    assert_obeys_cartpole(dataset, 5 * STEPS * ENVS)
    assert list(dataset.ends).count("interrupted") <= ENVS
    for episode in dataset:
        rounded = episode.observations[:-1, 0].astype(jnp.bfloat16).astype(np.float32)
        assert_same(episode.extras["value"], rounded, dtypes=True)
        assert "final_observation" not in episode.infos


def test_from_inside_jit_through_a_callback(path):
    from jax.experimental import io_callback

    def update(carry, _):
        carry, rollout = play(carry)
        with pytest.raises(ContractError, match="io_callback"):
            writer.add_rollout(rollout)
        io_callback(writer.add_rollout, None, rollout, carry[1], ordered=True)
        return carry, None

    with recorder.Writer(path) as writer:
        jax.lax.scan(update, first_carry(), None, 4)
        jax.effects_barrier()
    assert_obeys_cartpole(recorder.load(path), 4 * STEPS * ENVS)


def test_observations_that_no_longer_match_gymnaxs_finals_are_refused(path):
    (_, last, _), rollout = play(first_carry())
    shifted = jnp.concatenate([rollout.obs[1:], last[None]])
    with recorder.Writer(path) as writer:
        for wrong in (shifted, 2 * rollout.obs):
            with pytest.raises(ContractError, match="chosen on"):
                writer.add_rollout(rollout._replace(obs=wrong), last)
        writer.add_rollout(rollout._replace(obs=wrong), 2 * last, final_observations=False)
    known = {(ep.end == "interrupted", ep.has_final_observation) for ep in recorder.load(path)}
    assert known == {(True, True), (False, False)}


@struct.dataclass
class Seen:
    position: Any
    joints: Any
    units: str = struct.field(pytree_node=False, default="m")


@jax.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, *parts):
        self.parts = parts

    def tree_flatten(self):
        return self.parts, None

    @classmethod
    def tree_unflatten(cls, _, parts):
        return cls(*parts)


@struct.dataclass
class Rollout:
    obs: Any
    action: Any
    reward: Any
    done: Any
    key: Any
    unused: Any = None


def test_any_registered_node_and_bfloat16(path):
    grid = np.arange(8).reshape(4, 2)
    seen = Seen(jnp.asarray(grid / 4, jnp.bfloat16), Pair(jnp.asarray(grid), -jnp.asarray(grid)))
    keys = jax.random.split(jax.random.key(0), (3, 2))
    head = jax.tree.map(lambda leaf: leaf[:3], seen)
    rollout = Rollout(head, head.joints, head.position, jnp.zeros((3, 2)), keys)
    with recorder.Writer(path) as writer:
        writer.add_rollout(rollout, jax.tree.map(lambda leaf: leaf[3], seen), truncations=False)
    dataset = recorder.load(path)
    for n, column in enumerate(grid.T):
        (episode,) = of_env(dataset, n)
        assert_same(episode.observations, {"position": column / 4, "joints": (column, -column)})
        assert episode.observations["position"].dtype == episode.rewards.dtype == np.float32
        assert_same(episode.actions, (column[:3], -column[:3]))
        assert_same(episode.extras, {"key": jax.random.key_data(keys)[:, n]})


def wrappers():
    return pytest.importorskip("gymnax.wrappers")


def test_the_gymnasium_vector_wrapper(path):
    rng = np.random.default_rng(0)
    with recorder.record(wrappers().GymnaxToVectorGymWrapper(ENV, ENVS, PARAMS), path) as envs:
        envs.reset(seed=0)
        for _ in range(60):
            assert "final_observation" in envs.step(rng.integers(2, size=ENVS))[4]
    dataset = recorder.load(path)
    assert_obeys_cartpole(dataset, 60 * ENVS)
    for episode in dataset:
        assert episode.infos["terminated"].tolist() == [None, *episode.terminations]


@pytest.mark.parametrize("resets", [False, True])
def test_the_gymnasium_wrapper_with_and_without_resets_by_hand(path, resets):
    rng = np.random.default_rng(0)
    with recorder.record(wrappers().GymnaxToGymWrapper(ENV, PARAMS), path) as env:
        env.reset(seed=0)
        for _ in range(150):
            _, _, terminated, truncated, info = env.step(rng.integers(2))
            assert "final_observation" in info
            if resets and (terminated or truncated):
                env.reset()
    assert_obeys_cartpole(recorder.load(path), 150)


def test_a_final_observation_that_a_wrapper_missed_is_unknown(path):
    source = wrappers().GymnaxToGymWrapper(ENV, PARAMS)
    with recorder.record(
        gym.wrappers.TransformObservation(source, lambda x: -x, None), path
    ) as env:
        env.reset(seed=0)
        for _ in range(25):
            env.step(1)
    assert [episode.has_final_observation for episode in recorder.load(path)] == [
        False,
        False,
        True,
    ]


def test_an_env_of_no_known_kind_is_told_every_kind(path):
    with pytest.raises(ContractError) as refusal:
        recorder.record(ENV, path)
    kinds = "gymnasium.Env VectorEnv ALE EnvPool Stable-Baselines3 UniLab RSL-RL Isaac PettingZoo"
    for kind in (*kinds.split(), "gymnax", "add_rollout"):
        assert kind in str(refusal.value)
    assert not path.exists()
