"""The d3rlpy buffer, against stamped values, d3rlpy's own buffer and its real algorithms."""

import d3rlpy
import gymnasium as gym
import numpy as np
import pytest
from d3rlpy import algos, metrics, preprocessing
from gymnasium import spaces
from helpers import assert_same, counting, row, write
from trainer_data import STEPS, TERMINAL, TRANSITIONS, column, frames, stamped

import recorder
from recorder.trainers.d3rlpy import ReplayBuffer

QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
SMALL_TRANSFORMER = {"context_size": 4, "num_layers": 1, "max_timestep": 20}


@pytest.fixture(scope="module")
def continuous(tmp_path_factory):
    return stamped(tmp_path_factory.mktemp("continuous") / "data")


@pytest.fixture(scope="module")
def discrete(tmp_path_factory):
    path = tmp_path_factory.mktemp("discrete") / "data"
    return stamped(path, act=lambda s: s % 3 - 1, action_space=spaces.Discrete(4, start=-1))


def fit(config, buffer, **options):
    algo = config.create()
    history = algo.fit(buffer, n_steps=2, n_steps_per_epoch=2, **QUIET, **options)
    assert algo.grad_step == 2
    assert all(weights.isfinite().all() for weights in torch_parameters(algo))
    return algo, history and history[0][1]


def torch_parameters(algo):
    modules = algo.impl.modules.get_torch_modules().values()
    return [weights for module in modules for weights in module.parameters()]


def test_batches_hold_every_transition_with_its_own_values(continuous):
    buffer = ReplayBuffer(continuous, seed=0)
    batch = buffer.sample_transition_batch(1000)
    stamps = batch.observations
    assert set(stamps[:, 0]) == set(TRANSITIONS)
    assert buffer.transition_count == len(TRANSITIONS)
    assert_same(batch.actions, stamps)
    assert_same(batch.rewards, stamps + 0.5)
    assert_same(batch.next_observations, np.where(stamps == 81, 81, stamps + 1))
    assert_same(batch.next_actions, np.where(np.isin(stamps + 1, STEPS), stamps + 1, 0))
    assert_same(batch.terminals, np.isin(stamps, TERMINAL))
    assert_same(batch.intervals, np.ones_like(stamps))


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_episodes_give_the_same_transitions_as_batches(request, kind, n_step):
    buffer = ReplayBuffer(request.getfixturevalue(kind), seed=0, n_step=n_step, gamma=0.5)
    picked = [
        buffer.transition_picker(episode, index)
        for episode in buffer.episodes
        for index in range(episode.transition_count)
    ]
    assert [one.observation[0] for one in picked] == TRANSITIONS
    for one in buffer.sample_transition_batch(200).transitions:
        assert_same(vars(one), vars(picked[TRANSITIONS.index(one.observation[0])]))


def test_n_step_transitions_equal_d3rlpys(continuous):
    view = continuous[[2]]
    picker = d3rlpy.dataset.MultiStepTransitionPicker(n_steps=3, gamma=0.5)
    stamps = column(40 + np.arange(4))
    own = d3rlpy.dataset.Episode(stamps, stamps, stamps + 0.5, terminated=True)
    for one in ReplayBuffer(view, n_step=3, gamma=0.5).sample_transition_batch(40).transitions:
        got, want = dict(vars(one)), dict(vars(picker(own, int(one.observation[0]) - 40)))
        if one.terminal:  # d3rlpy blanks the final observation.
            del got["next_observation"], want["next_observation"]
        assert_same(got, want)


@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_windows_equal_d3rlpys(request, kind):
    dataset = request.getfixturevalue(kind)
    buffer = ReplayBuffer(dataset, seed=0)
    batch = dict(vars(buffer.sample_trajectory_batch(400, 5)))
    del batch["length"]
    ends = batch["observations"][:, -1, 0].astype(int)
    assert set(ends) == set(STEPS)
    for index, stamp in enumerate(ends):
        episode = dataset[stamp // 20]
        actions = episode.actions if kind == "continuous" else column(episode.actions + 1)
        own = d3rlpy.dataset.Episode(
            episode.observations[:-1], actions, column(episode.rewards), episode.terminations[-1]
        )
        want = d3rlpy.dataset.BasicTrajectorySlicer()(own, stamp % 20, 5)
        assert_same(row(batch, index), {name: getattr(want, name) for name in batch})
    assert buffer.sample_trajectory(5).observations.shape == (5, 1)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("continuous", algos.BCConfig()),
        ("continuous", algos.CQLConfig()),
        ("continuous", algos.IQLConfig()),
        ("continuous", algos.ReBRACConfig()),
        ("continuous", algos.CalQLConfig()),
        ("continuous", algos.PRDCConfig()),
        ("continuous", algos.DecisionTransformerConfig(**SMALL_TRANSFORMER)),
        ("discrete", algos.DiscreteBCConfig()),
        ("discrete", algos.DiscreteCQLConfig()),
        ("discrete", algos.DiscreteDecisionTransformerConfig(**SMALL_TRANSFORMER)),
    ],
    ids=lambda value: value if isinstance(value, str) else value.get_type(),
)
def test_algorithms_fit(request, kind, config):
    config.batch_size = 8
    config.observation_scaler = preprocessing.StandardObservationScaler()
    algo, _ = fit(config, ReplayBuffer(request.getfixturevalue(kind), seed=0))
    assert algo.action_size == (4 if kind == "discrete" else 1)


def test_scalers_and_evaluators_see_every_transition(continuous):
    config = algos.IQLConfig(
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    )
    evaluators = {
        "td": metrics.TDErrorEvaluator(),
        "difference": metrics.ContinuousActionDiffEvaluator(ReplayBuffer(continuous[:2]).episodes),
    }
    algo, scores = fit(config, ReplayBuffer(continuous), evaluators=evaluators)
    assert config.observation_scaler.mean == pytest.approx(np.mean(TRANSITIONS))
    assert config.observation_scaler.std == pytest.approx(np.std(TRANSITIONS))
    assert config.action_scaler.maximum == 128
    assert config.reward_scaler.mean == pytest.approx(np.mean(TRANSITIONS) + 0.5)
    held_out = column(np.array([0, 1, 2, 20, 21, 22]))
    difference = np.mean((algo.predict(held_out) - held_out) ** 2)
    assert scores["difference"] == pytest.approx(difference, rel=1e-4)
    assert np.isfinite(scores["td"])


def nested(stamps):
    return {"z": column(stamps), "a": (stamps % 3 + 5, np.stack([stamps % 2, stamps % 3], 1))}


NESTED = spaces.Dict(
    [
        ("z", spaces.Box(0, 200, (1,), np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 3])])),
    ]
)


def test_nested_observations_flatten_as_gymnasium_does(tmp_path):
    buffer = ReplayBuffer(stamped(tmp_path / "data", nested, observation_space=NESTED))
    batch = buffer.sample_transition_batch(50)
    samples = nested(batch.actions[:, 0].astype(int))
    for index, got in enumerate(batch.observations):
        assert_same(got, spaces.flatten(NESTED, row(samples, index)))
        assert_same(buffer.encode_observation(row(samples, index)), got)
    fit(algos.BCConfig(), buffer)


def test_leaves_stay_apart_for_a_custom_encoder(tmp_path):
    dataset = stamped(tmp_path / "data", nested, observation_space=NESTED)
    buffer = ReplayBuffer(dataset, flatten=False, observations=["z", "a/0"])
    batch = buffer.sample_transition_batch(50)
    assert_same(batch.observations, [batch.actions, np.eye(3)[batch.actions[:, 0].astype(int) % 3]])
    scalers = [preprocessing.MinMaxObservationScaler() for _ in range(2)]
    scaler = preprocessing.TupleObservationScaler(scalers)
    scaler.fit_with_transition_picker(buffer.episodes, buffer.transition_picker)
    assert_same(scalers[1].maximum, np.ones(3))


def test_discrete_observations_train_and_evaluate(tmp_path):
    recorder.collect("FrozenLake-v1", tmp_path / "data", episodes=5, seed=0)
    buffer = ReplayBuffer(dataset := recorder.load(tmp_path / "data"))
    assert_same(buffer.episodes[0].observations, np.eye(16)[dataset[0].observations])
    evaluator = metrics.EnvironmentEvaluator(buffer.wrap_env(gym.make("FrozenLake-v1")), 1)
    _, scores = fit(algos.DiscreteCQLConfig(), buffer, evaluators={"env": evaluator})
    assert scores["env"] in (0, 1)
    windows = buffer.sample_trajectory_batch(20, 30)
    assert_same(windows.observations.sum(axis=-1), windows.masks)


def test_frames_become_channel_first(tmp_path):
    dataset = stamped(tmp_path / "data", frames)
    with pytest.raises(recorder.ContractError, match="channels_last=True"):
        ReplayBuffer(dataset)
    buffer = ReplayBuffer(dataset, channels_last=True)
    batch = buffer.sample_transition_batch(8)
    assert_same(batch.observations, frames(batch.actions[:, 0]).transpose(0, 3, 1, 2))
    scaler = preprocessing.PixelObservationScaler()
    fit(algos.BCConfig(batch_size=4, observation_scaler=scaler), buffer)


@pytest.mark.parametrize("shape", [(48, 40), (4, 48, 40)])
def test_grey_and_stacked_frames(tmp_path, shape):
    buffer = ReplayBuffer(stamped(tmp_path / "data", lambda stamps: frames(stamps, shape)))
    batch = buffer.sample_transition_batch(4)
    assert_same(batch.observations, frames(batch.actions[:, 0], shape).reshape(4, -1, 48, 40))


def test_discrete_actions_count_from_zero(discrete):
    buffer = ReplayBuffer(discrete)
    batch = buffer.sample_transition_batch(50)
    assert_same(batch.actions, batch.observations % 3)
    assert [buffer.decode_action(index) for index in range(4)] == [-1, 0, 1, 2]


def test_inferred_integer_actions_are_discrete(tmp_path):
    dataset = write(tmp_path / "data", [recorder.Episode(**counting(5))])
    info = ReplayBuffer(dataset).dataset_info
    assert (info.action_space, info.action_size) == (d3rlpy.ActionSpace.DISCRETE, 5)
    assert ReplayBuffer(dataset, action_size=7).dataset_info.action_size == 7
    with pytest.raises(recorder.ContractError, match="need 5"):
        ReplayBuffer(dataset, action_size=4)


def test_d3rlpys_seed_decides_the_batches(continuous):
    def draw(seed):
        d3rlpy.seed(seed)
        return ReplayBuffer(continuous).sample_transition_batch(20).rewards.tolist()

    assert draw(1) == draw(1) != draw(2)


def test_what_d3rlpy_cannot_take_is_refused(tmp_path, continuous):
    texts = stamped(tmp_path / "a", lambda s: {"x": column(s), "mission": ["go"] * len(s)})
    with pytest.raises(recorder.ContractError, match="observations/mission"):
        ReplayBuffer(texts)
    with pytest.raises(recorder.ContractError, match="Choose among: .*x"):
        ReplayBuffer(texts, observations=["y"])
    assert ReplayBuffer(texts, observations=["x"]).sample_transition().observation.shape == (1,)
    with pytest.raises(recorder.ContractError, match="one integer or some floats"):
        ReplayBuffer(stamped(tmp_path / "b", act=lambda s: np.stack([s, s], 1)))
    with pytest.raises(recorder.ContractError, match="no transition"):
        ReplayBuffer(continuous[[5]])
