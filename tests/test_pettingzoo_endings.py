"""PettingZoo games that are broken off, raise errors or bend the API."""

import gc

import numpy as np
import pytest
from games import Relay, assert_game, assert_games, assert_part, play_aec, play_parallel
from helpers import assert_same, row, run_child
from pettingzoo.test.example_envs import (
    generated_agents_env_v0,
)
from pettingzoo.utils import wrappers
from zoo import PARALLEL, Edited, rps, run_blind, tictactoe

import recorder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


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


def test_an_aec_game_that_is_over_before_any_move_stores_nothing(path):
    with recorder.record(rps(), path) as env:
        env.reset()
        env.unwrapped.terminations = dict.fromkeys(env.agents, True)
        env.step(None)
        recorder.flush(env)
        env.step(None)
        log = play_aec(env, 0)
    assert_games(recorder.load(path), [log])
