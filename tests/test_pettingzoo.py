"""Recording real PettingZoo envs, against what a plain loop sees of an unrecorded twin."""

import gc
import random
from functools import partial

import numpy as np
import pettingzoo
import pytest
from games import Relay, assert_game, assert_games, assert_part, play_aec, play_parallel
from helpers import assert_same, row, run_child
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.test.example_envs import (
    generated_agents_env_action_mask_info_v0,
    generated_agents_env_cust_agentid_v0,
    generated_agents_env_v0,
    generated_agents_parallel_cust_agentid_v0,
    generated_agents_parallel_v0,
)
from pettingzoo.utils import conversions, wrappers

import recorder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ZOMBIES = "butterfly/knights_archers_zombies-v11"
tictactoe = partial(pettingzoo.make, "aec", "classic/tictactoe-v3")
leduc = partial(pettingzoo.make, "aec", "classic/leduc_holdem-v4")
rps = partial(pettingzoo.make, "aec", "classic/rps-v2", max_cycles=4)
AEC = {
    "tictactoe": tictactoe,
    "chess": partial(pettingzoo.make, "aec", "classic/chess-v6"),
    "leduc": leduc,
    "rps": rps,
    "zombies": partial(pettingzoo.make, "aec", ZOMBIES, spawn_delay=2, max_zombies=40),
    "speaker": partial(simple_speaker_listener_v4.env, max_cycles=5),
    "relay": lambda: conversions.parallel_to_aec(Relay()),
    "generated": partial(generated_agents_env_v0.env, max_cycles=12),
    "mask-in-info": partial(generated_agents_env_action_mask_info_v0.env, max_cycles=12),
    "tuple-ids": partial(generated_agents_env_cust_agentid_v0.env, max_cycles=12),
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


def check_against_a_twin(make, play, name, path):
    seeds = [1, 1] if name in GENERATED else [0] if name in ("chess", "zombies") else [0, 1, 2]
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
    logs = check_against_a_twin(PARALLEL[name], play_parallel, name, path)
    if name in ("zombies", "generated", "relay"):
        assert len({len(part.actions) for part in logs[0].parts.values()}) > 1


@pytest.mark.parametrize("name", [name for name in AEC if name not in ("chess", "relay")])
def test_the_aec_api_and_seed_tests_pass(name, path):
    with recorder.record(AEC[name](), path / "api") as env:
        api_test(env, num_cycles=20)
    seed_test(lambda: recorder.record(AEC[name](), path / "seed"), num_cycles=10)
    assert len(recorder.load(path / "api")) >= 2
    one, other = recorder.load(path / "seed")
    assert one.turns == other.turns


@pytest.mark.parametrize("name", PARALLEL)
def test_the_parallel_api_and_seed_tests_pass(name, path):
    with recorder.record(PARALLEL[name](), path / "api") as env:
        parallel_api_test(env, num_cycles=20)
    parallel_seed_test(lambda: recorder.record(PARALLEL[name](), path / "seed"), num_cycles=10)
    assert len(recorder.load(path / "api")) == len(recorder.load(path / "seed")) == 2


def test_a_recorded_parallel_env_converts_to_aec(path):
    with recorder.record(Relay(), path) as env:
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


BREAK_OFF = """
    import sys, pettingzoo, recorder
    env = recorder.record(pettingzoo.make("aec", "classic/tictactoe-v3"), sys.argv[1])
    env.reset(seed=0)
    for action in (0, 3, 1, 4, 2):
        env.step(action)
"""


@pytest.mark.parametrize("then", ["reset", "close", "forget", "exit"])
def test_breaking_off_before_the_dead_steps_loses_nothing(then, path):
    if then == "exit":
        assert run_child(BREAK_OFF, path)[0] == 0
    else:
        env = recorder.record(tictactoe(), path)
        env.reset(seed=0)
        for action in (0, 3, 1, 4, 2):
            env.step(action)
        getattr(env, then, gc.collect)()
        closed = env._recording._closed
        del env
        assert closed.wait(60)
    [game] = recorder.load(path)
    log = play_aec(tictactoe(), 0, script=[0, 3, 1, 4, 2])
    for agent, part in log.parts.items():
        episode = game[agent]
        assert (episode.end, episode.rewards.tolist()) == ("terminated", part.paid[1:])
        final = row(episode.observations, -1)["observation"]
        assert_same(final, part.observations[-1]["observation"])


@pytest.mark.parametrize("then", ["reset", "close"])
def test_a_parallel_game_cut_short_is_interrupted(then, path):
    with recorder.record(Relay(), path) as env:
        log = play_parallel(env, 0, ticks=2)
        getattr(env, then)()
    assert_games(recorder.load(path), [log])
    ends = [episode.end for episode in recorder.load(path)[0].values()]
    assert ends == ["interrupted", "terminated", "interrupted"]


def test_an_aec_game_cut_short_invents_no_successor(path):
    with recorder.record(rps(), path) as env:
        env.reset()
        for action in (0, 1):
            env.step(action)
        env.reset()
        env.step(2)
    first, second = recorder.load(path)
    assert [episode.rewards.tolist() for episode in first.values()] == [[-1], [1]]
    assert [episode.has_final_observation for episode in first.values()] == [True, False]
    assert first["player_0"].observations.tolist() == [3, 1]
    assert [len(episode) for episode in second.values()] == [1, 0]
    assert (first.end, second.end) == ("interrupted", "interrupted")


def test_every_reward_counts_wherever_an_aec_game_is_cut(path):
    paid = []
    with recorder.record(generated_agents_env_v0.env(), path) as env:
        for moves in range(1, 80, 6):
            env.reset(seed=1)
            paid.append(dict.fromkeys(env.agents, 0))
            for agent in env.agent_iter(moves):
                env.step(None if env.terminations[agent] else 0)
                for other, reward in env.rewards.items():
                    paid[-1][other] = paid[-1].get(other, 0) + reward
    for game, want in zip(recorder.load(path), paid, strict=True):
        assert {a: ep.initial_reward + ep.rewards.sum() for a, ep in game.items()} == want


def test_an_aec_env_that_raises_keeps_the_earlier_steps(path):
    with recorder.record(rps(), path) as env:
        env.reset()
        for action in (0, 1):
            env.step(action)
        with pytest.raises(AssertionError, match="not in action space"):
            env.step(7)
        with pytest.raises(recorder.ContractError, match="no running game"):
            env.step(0)
        log = play_aec(env, 0)
    broken, whole = recorder.load(path)
    assert [episode.actions.tolist() for episode in broken.values()] == [[0], [1]]
    assert [episode.rewards.tolist() for episode in broken.values()] == [[-1], [1]]
    assert broken.end == "interrupted"
    assert_game(whole, log)


def test_a_parallel_env_that_raises_keeps_the_earlier_steps(path):
    with recorder.record(Edited(lambda tick, *_: 1 / (tick - 4)), path) as env:
        with pytest.raises(ZeroDivisionError):
            play_parallel(env, 0)
        with pytest.raises(recorder.ContractError, match="no running game"):
            env.step({"stayer": 0})
    assert_games(recorder.load(path), [play_parallel(Relay(), 0, ticks=3)])


def test_a_refused_dead_step_can_be_repeated(path):
    with recorder.record(tictactoe(), path) as env:
        env.reset(seed=0)
        for action in (0, 3, 1, 4, 2):
            env.step(action)
        with pytest.raises(ValueError, match="only valid action is None"):
            env.step(5)
        for _ in range(3):  # the third is one too many, and only warned of
            env.step(None)
    assert_games(recorder.load(path), [play_aec(tictactoe(), 0, script=[0, 3, 1, 4, 2])])


def test_a_wrong_observation_names_the_agent(path):
    def edit(tick, observations, *_):
        if tick == 3:
            observations["joiner"] = np.zeros(4, np.float32)

    with recorder.record(Edited(edit), path) as env:
        with pytest.raises(recorder.ContractError, match="joiner.*shape"):
            run_blind(env)
        assert recorder.load(path)[0].end == "interrupted"


def test_keys_that_are_no_running_agents_are_left_out(path):
    def edit(tick, observations, rewards, terminations, truncations, infos):
        observations["common"] = infos["common"] = {"weather": "fine"}
        if tick > 2:
            observations["leaver"], rewards["leaver"], terminations["leaver"] = None, 0, True

    log = play_parallel(Relay(), 0)
    actions = {agent: iter(part.actions) for agent, part in log.parts.items()}
    with recorder.record(Edited(edit), path) as env:
        env.reset(seed=0)
        while env.agents:
            ignored = dict.fromkeys(env.possible_agents, 0)
            env.step(ignored | {agent: next(actions[agent]) for agent in env.agents})
    assert_games(recorder.load(path), [log])


def test_a_withheld_final_observation_is_unknown(path):
    def edit(tick, observations, rewards, *_):
        observations.pop("leaver" if tick == 2 else None, None)
        del rewards["stayer"]
        returned.append(rewards)

    returned = []
    with recorder.record(Edited(edit), path) as env:
        run_blind(env)
    leaver = recorder.load(path)[0]["leaver"]
    assert (leaver.end, leaver.has_final_observation) == ("terminated", False)
    assert leaver.rewards.tolist() == [101, 102]
    assert not any("stayer" in rewards for rewards in returned)


def test_a_reward_after_the_end_is_refused(path):
    def edit(tick, observations, rewards, *_):
        if tick == 4:
            rewards["leaver"] = 5

    with (
        recorder.record(Edited(edit), path) as env,
        pytest.raises(recorder.ContractError, match="leaver.*paid 5"),
    ):
        run_blind(env)


def test_an_aec_env_that_resets_itself_gives_separate_games(path):
    with recorder.record(wrappers.MultiEpisodeEnv(rps(), 3), path) as env:
        play_aec(env, 0)
    ds = recorder.load(path)
    assert (ds.lengths.tolist(), set(ds.ends)) == ([8, 8, 8], {"truncated"})


def test_an_agent_whose_spaces_change_gets_another_name(path):
    with recorder.record(PARALLEL["generated"](), path) as env:
        play_parallel(env, 1, ticks=2)
        with pytest.warns(UserWarning, match="now stored as 'type._.#2'"):
            log = play_parallel(env, 2, ticks=2)
    game = recorder.load(path)[1]
    assert len(game) == len(log.parts)
    for name, episode in game.items():
        assert_part(episode, log.parts[name.partition("#")[0]])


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
