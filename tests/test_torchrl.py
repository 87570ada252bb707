"""The TorchRL buffer, against stamped values and TorchRL's real samplers and losses."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl import data, modules, objectives
from trainer_data import TERMINAL, TRANSITIONS, column, frames, stamped

import recorder
from recorder.replay import gather
from recorder.trainers.torchrl import replay_buffer


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return stamped(tmp_path_factory.mktemp("torchrl") / "data")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_every_transition_in_ted_layout(dataset):
    stamps = column(np.array(TRANSITIONS)).astype(np.float32)
    want = {
        "observation": stamps,
        "action": stamps,
        "episode": np.array(TRANSITIONS) // 20,
        "is_init": stamps % 20 == 0,
        "next": {
            "observation": np.where(stamps == 81, stamps, stamps + 1),
            "reward": stamps + 0.5,
            "terminated": np.isin(stamps, TERMINAL),
            "truncated": np.isin(stamps, [22, 43, 62, 128]),
            "done": np.isin(stamps, [*TERMINAL, 22, 62, 128]),
        },
    }
    assert_same(replay_buffer(dataset)[:].to_dict(), want, dtypes=True)


def test_a_view_is_sampled_and_indexed(dataset):
    buffer = replay_buffer(dataset[[4, 1]], 100)
    batch = buffer.sample()
    assert_same(batch["observation"][:, 0], np.array([80, 81, 20, 21, 22])[batch["index"]])
    assert_same(batch["action"], batch["observation"])
    assert set(batch["index"].tolist()) == set(range(5))
    assert buffer[-1]["next", "observation"].tolist() == [23]
    assert_same(pickle.loads(pickle.dumps(buffer))[:].to_dict(), buffer[:].to_dict())
    with pytest.raises(IndexError):
        buffer[5]


@pytest.mark.parametrize("keys", [{}, {"traj_key": "episode"}, {"end_key": ("next", "done")}])
@pytest.mark.parametrize("episodes", [slice(None), [6], [6, 6], [3, 1]])
def test_slices_never_cross_episodes(dataset, episodes, keys):
    view, sampler = dataset[episodes], data.SliceSampler(slice_len=3, **keys)
    stamps = replay_buffer(view, 900, sampler=sampler).sample()["observation"].reshape(300, 3)
    assert (stamps.diff() == 1).all()
    own = {stamp for episode in view for stamp in episode.observations[:, 0]} & {*TRANSITIONS}
    assert set(stamps[:, 0].tolist()) == {stamp for stamp in own if stamp + 2 in own}


def test_short_episodes_are_padded_on_request(dataset):
    sampler = data.SliceSampler(slice_len=5, strict_length=False, output_layout="batch_time")
    batch = replay_buffer(dataset[[4, 6]], 100, sampler=sampler).sample()
    assert batch.shape == (20, 5)
    assert_same(batch["collector", "mask"].sum(1), np.where(batch["episode"][:, 0], 5, 2))
    assert_same(batch["action"], batch["observation"])


def test_an_epoch_has_each_transition_once(dataset):
    epoch = replay_buffer(dataset, 5, sampler=data.SamplerWithoutReplacement())
    assert sorted(torch.cat([batch["action"][:, 0] for batch in epoch]).tolist()) == TRANSITIONS


def test_priorities(dataset):
    reason = "TorchRL's compiled segment trees do not load with this torch"
    pytest.importorskip("torchrl._torchrl", reason=reason, exc_type=ImportError)
    sampler = data.PrioritizedSampler(len(TRANSITIONS), alpha=1.0, beta=1.0)
    buffer = replay_buffer(dataset, 500, sampler=sampler)
    assert set(buffer.sample()["action"][:, 0].tolist()) == set(TRANSITIONS)
    buffer.update_priority(torch.tensor([3]), torch.tensor([1e9]))
    assert buffer.sample()["action"].unique().tolist() == [20]


def test_nested_and_text_observations(tmp_path):
    def observe(stamps):
        return {"arm": (column(stamps), stamps), "mission": [f"go {s // 20}" for s in stamps]}

    dataset = stamped(tmp_path / "data", observe)
    for sampler in (None, data.SliceSampler(slice_len=2, output_layout="batch_time")):
        batch = replay_buffer(dataset, 40, sampler=sampler).sample().reshape(-1)
        assert_same(batch["observation", "arm", "0"], batch["action"])
        assert_same(batch["observation", "arm", "1"], batch["action"][:, 0])
        missions = [f"go {episode}" for episode in batch["episode"].tolist()]
        assert list(batch["observation", "mission"]) == missions
        assert list(batch["next", "observation", "mission"]) == missions
    chosen = replay_buffer(dataset, observations=["arm"])[0]
    assert list(chosen["observation"].keys()) == ["arm"]


def test_only_the_frames_drawn_are_decoded(tmp_path, monkeypatch):
    dataset, decoded, decompress = stamped(tmp_path / "data", frames), [], gather.decompress_into

    def counted(values, *places):
        decoded.extend(values)
        decompress(values, *places)

    monkeypatch.setattr(gather, "decompress_into", counted)
    batch = replay_buffer(dataset, 4, sampler=data.SliceSampler(slice_len=2)).sample()
    assert_same(batch["observation"], frames(batch["action"][:, 0].numpy()), dtypes=True)
    assert 0 < len(decoded) <= 8


def assert_learns(loss, batch):
    objectives.SoftUpdate(loss, eps=0.99)
    total = sum(value for key, value in loss(batch).items() if key.startswith("loss"))
    total.backward()
    assert total.isfinite()
    assert any(weights.grad is not None and weights.grad.any() for weights in loss.parameters())


@pytest.mark.parametrize("kind", ["IQLLoss", "CQLLoss"])
def test_continuous_losses(tmp_path, kind):
    dataset = stamped(tmp_path / "data", lambda s: column(s) / 200, lambda s: column(s) / 200)
    network = nn.Sequential(nn.Linear(1, 2), NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=data.Bounded(-1, 1, (1,)),
        distribution_class=modules.TanhNormal,
    )
    networks = [actor, modules.ValueOperator(modules.MLP(2, 1), ["observation", "action"])]
    if kind == "IQLLoss":
        networks.append(modules.ValueOperator(nn.Linear(1, 1), ["observation"]))
    assert_learns(getattr(objectives, kind)(*networks), replay_buffer(dataset, 16).sample())


def test_discrete_loss_with_actions_counted_from_zero(tmp_path):
    space = spaces.Discrete(3, start=-1)
    dataset = stamped(tmp_path / "data", act=lambda s: s % 3 - 1, action_space=space)
    batch = replay_buffer(dataset, 16).sample()
    assert_same(batch["action"], batch["observation"][:, 0].long() % 3, dtypes=True)
    actor = modules.QValueActor(nn.Linear(1, 3), spec=data.Categorical(3))
    assert_learns(objectives.DiscreteCQLLoss(actor, action_space="categorical"), batch)


def test_refusals(dataset):
    with pytest.raises(recorder.ContractError, match="no transition"):
        replay_buffer(dataset[:0])
    buffer = replay_buffer(dataset)
    with pytest.raises(recorder.ContractError, match="read-only"):
        buffer[0] = buffer[1]
