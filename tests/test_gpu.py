"""Recording from a GPU, and sampling onto one. Skipped where there is none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_same, of_env
from simulators import Core, IsaacEnv, RslEnv, UniLabEnv, run, train, with_finals
from tensordict import TensorDict
from test_jax import HISTORY, MORE, assert_draws_the_same_rows, view  # noqa: F401
from test_rsl_rl import robots
from torch.utils.data import DataLoader

import recorder
from recorder.trainers.jax import to_device
from recorder.trainers.rsl_rl import RslRlEnv

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
needs_jax_gpu = pytest.mark.skipif("jax.default_backend() != 'gpu'", reason="JAX has no GPU")


def cuda(array):
    return torch.tensor(array, device="cuda")


class CudaCore(Core):
    """Keeps one buffer on the device for each result, and overwrites it on every step."""

    def __init__(self, names=("policy", "critic")):
        super().__init__(names=names, convert=cuda)

    def restart(self, rows=None):
        super().restart(rows)
        arrays = *self.arrays.values(), *self.results, self.stamps[:, 1:]
        results = self.rewards, self.terminated, self.truncated, self.privileged
        for buffer, array in zip((*self.groups.values(), *results), arrays, strict=True):
            buffer.copy_(torch.from_numpy(array))


def unilab():
    env = UniLabEnv(cuda)
    env.core, env.device = CudaCore(("obs", "critic")), "cuda"
    return env


@pytest.mark.parametrize("kind", ["isaac", "rsl_rl", "unilab"])
def test_a_simulator_on_the_gpu_is_stored_by_value(path, kind):
    inner = {
        "isaac": lambda: IsaacEnv(CudaCore()),
        "rsl_rl": lambda: RslEnv(with_finals, CudaCore()),
        "unilab": unilab,
    }[kind]()
    with recorder.record(inner, path) as env:
        if kind == "isaac":
            env.reset()
        run(env, 2, cuda)
        recorder.attach(env, value=torch.arange(5.0, device="cuda", requires_grad=True).bfloat16())
        run(env, 30, cuda)
    dataset = recorder.load(path)
    inner.core.ledger.check(dataset, both_flags=kind != "rsl_rl")
    values = [episode.extras["value"] for episode in of_env(dataset, 3) if episode.extras]
    assert np.concatenate(values).sum() == 3


def test_ppo_trains_on_the_gpu_while_it_is_recorded(path):
    inner = unilab()
    with recorder.record(inner, path) as recorded:
        env = RslRlEnv(recorded, info_groups=["privileged"])
        train(env)
        observations, rewards, dones, extras = run(env, 1, cuda)
    results = observations["policy"], rewards, dones, extras["time_outs"], env.episode_returns
    assert {result.device.type for result in results} == {"cuda"}
    inner.core.ledger.check(recorder.load(path))


def test_a_cpu_env_feeds_a_gpu_trainer():
    envs = [RslRlEnv(robots("next_step"), device=device) for device in ("cpu", "cuda")]
    for _ in range(12):
        want, got = run(envs[0], 1), run(envs[1], 1, cuda)
        assert got[0]["policy"].is_cuda
        assert (got[0].cpu() == want[0]).all()
        assert (got[3]["time_out_bootstrap_obs"].cpu() == want[3]["time_out_bootstrap_obs"]).all()
    train(envs[1])


def test_a_rollout_is_padded_on_the_gpu_and_gradients_flow():
    from rsl_rl.utils import split_and_pad_trajectories

    torch.manual_seed(0)
    values = torch.randn(24, 64, 3, device="cuda", requires_grad=True)
    dones = torch.rand(24, 64, device="cuda") < 0.1
    rollout = TensorDict({"policy": values}, [24, 64], device="cuda")
    padded, layout = recorder.transitions_to_trajectories(
        rollout, dones, time_major=True, length=24
    )
    want, mask = split_and_pad_trajectories(values, dones[..., None])
    assert padded["policy"].equal(want)
    assert layout.mask.equal(mask)
    back = recorder.trajectories_to_transitions(padded, layout)
    assert back["policy"].equal(values)
    (2 * back["policy"]).sum().backward()
    assert (values.grad == 2).all()


def test_batches_are_pinned_and_copied_to_the_gpu(view):  # noqa: F811
    loader = DataLoader(view.windows(8, 3, seed=1), batch_size=None, pin_memory=True)
    batch, want = next(iter(loader)), next(view.windows(8, 3, seed=1))
    assert batch["actions"].is_pinned()
    assert_same(batch["observations"]["x"].cuda().cpu().numpy(), want["observations"]["x"])


@needs_jax_gpu
def test_jax_samples_on_the_gpu_what_the_host_samples(view):  # noqa: F811
    assert_draws_the_same_rows(view.transitions(4000, n_step=3, gamma=0.5, fields=MORE, seed=0))
    assert_draws_the_same_rows(view.transitions(9000, goals=recorder.Goals(), seed=0))
    assert_draws_the_same_rows(view.windows(4000, 3, seed=0))
    assert_draws_the_same_rows(view.windows(4000, 4, offsets=HISTORY, seed=0))
    sampler, keys = to_device(view.windows(8, 3)), jax.random.split(jax.random.key(0), 4)
    with jax.transfer_guard("disallow"):
        batches = jax.jit(lambda own, keys: jax.lax.map(own.sample, keys))(sampler, keys)
    assert {leaf.device.platform for leaf in jax.tree.leaves(batches)} == {"gpu"}


@needs_jax_gpu
@pytest.mark.parametrize("convert", [cuda, jnp.asarray])
def test_a_rollout_on_the_gpu_is_written(path, convert):
    observations = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    dones = np.array([[0, 0], [1, 0], [0, 0], [1, 1]], bool)
    rollout = {
        "observations": observations,
        "next_observations": np.where(dones[..., None], -observations, observations + 6),
        "actions": np.arange(8, dtype=np.int32).reshape(4, 2),
        "rewards": observations[..., 0],
        "terminations": dones,
        "truncations": np.zeros_like(dones),
    }
    with recorder.Writer(path) as writer:
        writer.add_rollout({name: convert(value) for name, value in rollout.items()})
    (episode,) = of_env(recorder.load(path), 1)
    assert episode.observations[:, 0].tolist() == [3, 9, 15, 21, -21]
    assert (episode.actions.tolist(), episode.end) == ([1, 3, 5, 7], "terminated")
