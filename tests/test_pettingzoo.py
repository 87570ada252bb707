"""Recording real PettingZoo envs, against what a plain loop sees of an unrecorded twin."""

import random
from functools import partial

import numpy as np
import pettingzoo
import pytest
from games import Relay, assert_games, assert_part, play_aec, play_parallel
from helpers import assert_same, run_child
from mpe2 import simple_spread_v4
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.utils import conversions, wrappers
from zoo import AEC, GENERATED, PARALLEL, Counting, leduc, rps, run_blind, tictactoe

import recorder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def check_against_a_twin(make, play, name, path):
    seeds = [1, 1] if name in GENERATED else [0] if name == "zombies" else [0, 1, 2]
    with recorder.record(make(), path) as env:
        logs = [play(env, seed) for seed in seeds]
    assert_games(recorder.load(path), logs)
    twin = make()
    for seed, log in zip(seeds, logs, strict=True):
        for agent, part in play(twin, seed).parts.items():
            assert (part.actions, part.paid) == (log.parts[agent].actions, log.parts[agent].paid)
    return logs


@pytest.mark.parametrize("name", AEC)
def test_aec_games_are_what_the_caller_saw(name, path):
    check_against_a_twin(AEC[name], play_aec, name, path)


@pytest.mark.parametrize("name", PARALLEL)
def test_parallel_games_are_what_the_caller_saw(name, path):
    play = partial(play_parallel, ticks=20 if name in GENERATED else 300)  # those never end
    logs = check_against_a_twin(PARALLEL[name], play, name, path)
    if name in ("zombies", "generated", "relay"):
        assert len({len(part.actions) for part in logs[0].parts.values()}) > 1


@pytest.mark.parametrize("name", ["tictactoe", "leduc", "rps", "speaker", "mask-in-info"])
def test_the_aec_api_and_seed_tests_pass(name, path):
    with recorder.record(AEC[name](), path / "api") as env:
        api_test(env, num_cycles=20)
    seed_test(lambda: recorder.record(AEC[name](), path / "seed"), num_cycles=10)
    assert len(recorder.load(path / "api")) >= 2
    one, other = recorder.load(path / "seed")
    assert one.turns == other.turns


@pytest.mark.parametrize("name", ["rps", "spread", "speaker", "relay", "generated"])
def test_the_parallel_api_and_seed_tests_pass(name, path):
    with recorder.record(PARALLEL[name](), path / "api") as env:
        parallel_api_test(env, num_cycles=20)
    parallel_seed_test(lambda: recorder.record(PARALLEL[name](), path / "seed"), num_cycles=10)
    assert len(recorder.load(path / "api")) == len(recorder.load(path / "seed")) == 2


def test_compressed_frames_are_exact(path):
    make = partial(PARALLEL["zombies"], obs_method="image", max_cycles=2)
    with recorder.record(make(), path) as env:
        log = play_parallel(env, 0)
    assert_games(recorder.load(path), [log])


def test_a_recorded_parallel_env_converts_to_aec(path):
    with recorder.record(Relay(has_idler=False), path) as env:
        seen = play_aec(conversions.parallel_to_aec(env), 0)
    [game] = recorder.load(path)
    assert game.ticks == 6
    for agent, part in seen.parts.items():
        part.ticks = game[agent].ticks.tolist()
        assert_part(game[agent], part)


def test_a_recorded_aec_env_converts_to_parallel(path):
    bare, counted = (Counting(simple_spread_v4.env(max_cycles=4)) for _ in range(2))
    play_parallel(conversions.aec_to_parallel(bare), 0)
    with recorder.record(counted, path) as env:
        seen = play_parallel(conversions.aec_to_parallel(env), 0)
    assert counted.observed == bare.observed
    [game] = recorder.load(path)
    for number, (agent, part) in enumerate(seen.parts.items()):
        part.ticks = list(range(number, 12, 3))
        assert_part(game[agent], part)


def test_a_turn_based_conversion_stores_only_the_actions_that_were_used(path):
    with recorder.record(conversions.turn_based_aec_to_parallel(tictactoe()), path) as env:
        env.reset()
        for action in (0, 3, 1, 4, 2):
            env.step(dict.fromkeys(env.agents, action))
    [game] = recorder.load(path)
    assert [episode.actions.tolist() for episode in game.values()] == [[0, 1, 2], [3, 4]]
    assert [episode.rewards.tolist() for episode in game.values()] == [[0, 0, 1], [0, -1]]


def test_late_joiners_and_agents_that_never_act_keep_their_rewards(path):
    with recorder.record(Relay(), path) as env:
        run_blind(env)
    [game] = recorder.load(path)
    assert (game["joiner"].initial_reward, game["joiner"].ticks.tolist()) == (202, [2, 3, 4, 5])
    assert (game["idler"].initial_reward, len(game["idler"])) == (306, 0)


def test_an_opponent_that_folds_at_once_pays_an_agent_with_no_action(path):
    with recorder.record(leduc(), path) as env:
        log = play_aec(env, 0, script=[2])
    assert_games(recorder.load(path), [log])
    [winner] = [episode for episode in recorder.load(path)[0].values() if not len(episode)]
    assert winner.initial_reward > 0


def test_an_illegal_move_ends_the_game_with_both_flags(path):
    with recorder.record(tictactoe(), path) as env:
        log = play_aec(env, 0, script=[4, 4])
    assert_games(recorder.load(path), [log])
    mover = recorder.load(path)[0]["player_2"]
    assert (mover.rewards[0], mover.terminations[0], mover.truncations[0]) == (-1, True, True)


@pytest.mark.parametrize("name", ["tictactoe", "rps", "leduc", "relay", "speaker"])
@pytest.mark.parametrize("caller", ["silent", "no-observation", "outer-wrapper"])
def test_callers_need_not_fetch_anything(name, caller, path):
    log = play_aec(AEC[name](), 1)
    actions = {agent: iter(part.actions) for agent, part in log.parts.items()}
    with recorder.record(AEC[name](), path) as recorded:
        env = wrappers.OrderEnforcingWrapper(recorded) if caller == "outer-wrapper" else recorded
        env.reset(seed=1)
        for agent in env.agent_iter():
            if caller != "silent":
                env.last(observe=caller == "outer-wrapper")
            env.step(next(actions[agent], None))
    assert_games(recorder.load(path), [log])


@pytest.mark.parametrize("outer", [lambda env: env, wrappers.BaseWrapper])
def test_a_fetched_observation_is_not_asked_for_again(outer, path):
    counted = Counting(tictactoe())
    with recorder.record(counted, path) as env:
        log = play_aec(outer(env), 0)
    assert counted.observed == len(log.turns) + 2


def test_what_the_caller_does_to_an_observation_is_not_stored(path):
    with recorder.record(tictactoe(), path) as env:
        env.reset()
        env.last()[0]["action_mask"][:] = 0
        env.step(0)
    assert recorder.load(path)[0]["player_1"].observations["action_mask"][0].all()


@pytest.mark.parametrize(("make", "play"), [(Relay, play_parallel), (AEC["relay"], play_aec)])
def test_action_masks_are_kept_without_infos(make, play, path):
    with recorder.record(make(), path, infos=False) as env:
        log = play(env, 0)
    for part in log.parts.values():
        part.infos = [{"action_mask": info["action_mask"]} for info in part.infos]
    assert_games(recorder.load(path), [log])


class Noisy(wrappers.BaseWrapper):
    """Its observations, its state and its moves all draw from the same four generators."""

    def reset(self, seed=None, options=None):
        self.rng, self.legacy = np.random.default_rng(seed), np.random.RandomState(seed)
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        self.draws = []
        super().reset(seed, options)

    def _draw(self):
        sources = self.rng, self.legacy, np.random, random
        return np.array([source.random() for source in sources])

    state = _draw

    def observe(self, agent):
        self._draw()
        return super().observe(agent)

    def step(self, action):
        self.draws.append(self._draw())
        super().step(action)


def test_our_own_questions_leave_the_random_numbers_alone(path):
    def draws(env):
        env.reset(seed=0)
        for agent in env.agent_iter():
            env.step(None if env.truncations[agent] else 0)
        return env.draws

    with recorder.record(Noisy(rps(max_cycles=50)), path) as env:
        assert_same(draws(env), draws(Noisy(rps(max_cycles=50))))
    assert recorder.load(path)[0].state.shape == (101, 4)


@pytest.mark.parametrize("name", ["generated", "mask-in-info"])
def test_sampled_observations_are_the_same_when_recorded(name, path):
    def every_third_observation(env):
        env.reset(seed=1)
        seen = []
        for turn, agent in enumerate(env.agent_iter(15)):
            seen += [] if turn % 3 else [env.observe(agent)]
            env.step(int(np.argmax(env.infos[agent].get("action_mask", 0))))
        return seen

    with recorder.record(AEC[name](), path) as env:
        assert_same(every_third_observation(env), every_third_observation(AEC[name]()))


def test_the_wrapper_passes_objects_and_attributes_through(path):
    relay = Relay()
    with recorder.record(relay, path) as env:
        assert isinstance(env, pettingzoo.ParallelEnv)
        observations, _ = env.reset()
        env.max_cycles = 7
        assert (relay.max_cycles, env.unwrapped, env.agents) == (7, relay, relay.agents)
        assert observations["stayer"] is relay._observations["stayer"]
    assert len(recorder.load(path)) == 0


def test_attach_takes_the_acting_agents_outputs(path):
    def attach(action):
        logits[:] = action
        recorder.attach(outer, logits=logits)
        recorder.attach(outer, value=-action)
        logits[:] = -1

    logits = np.zeros(9, np.float32)
    with recorder.record(tictactoe(), path) as env:
        outer = wrappers.BaseWrapper(env)
        play_aec(outer, 0, before_step=attach)
    for episode in recorder.load(path)[0].values():
        assert_same(episode.extras["logits"], np.repeat(episode.actions[:, None], 9, 1))
        assert_same(episode.extras["value"], -episode.actions)


def test_attach_takes_a_dict_by_agent(path):
    def attach(actions):
        recorder.attach(env, rnn={agent: (a, np.full(2, a)) for agent, a in actions.items()})
        recorder.attach(env, value={"leaver": 0.5})

    with recorder.record(Relay(), path) as env:
        play_parallel(env, 0, before_step=attach)
        env.reset()
        for outputs in (0.5, {"logits": 1}):
            with pytest.raises(recorder.ContractError, match="dict by agent"):
                recorder.attach(env, value=outputs)
    [game] = recorder.load(path)
    for agent in ("stayer", "leaver", "joiner"):
        actions = game[agent].actions
        assert_same(game[agent].extras["rnn"], (actions, np.stack([actions, actions], 1)))
    assert game["leaver"].extras["value"].tolist() == [0.5, 0.5]
    assert "value" not in game["stayer"].extras


def test_a_step_before_the_reset_is_refused(path):
    started = tictactoe()
    started.reset()
    with (
        recorder.record(started, path) as env,
        pytest.raises(recorder.ContractError, match="Call reset"),
    ):
        env.step(0)


def test_recorder_does_not_import_pettingzoo():
    assert run_child("import sys, recorder; print('pettingzoo' in sys.modules)") == (0, "False\n")
