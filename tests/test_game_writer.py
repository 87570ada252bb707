"""Games that a loop pushes to a Writer, and the store's promises for whole games."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from games import Relay, assert_game, assert_games, play_aec, play_parallel
from gymnasium import spaces
from helpers import child, counting, run_child, write
from pettingzoo.utils import conversions

import recorder

KEYS = "next_obs", "reward", "terminated", "truncated", "info"


def push(writer, seed, keyed="field", ticks=99):
    """Play the game of `play_parallel` on an env of its own, and yield after each step."""
    env, log = Relay(), play_parallel(Relay(), seed)
    game = writer.start_game(*env.reset(seed=seed), seed=seed, state=env.state())
    planned = {agent: iter(part.actions) for agent, part in log.parts.items()}
    while env.agents and env.tick < ticks:
        assert game.agents == env.agents
        actions = {agent: next(planned[agent]) for agent in env.agents}
        step = dict(zip(KEYS, env.step(actions), strict=True))
        step |= {"action": actions, "value": {a: -actions[a] for a in actions}, "junk": actions}
        if keyed == "agent":
            step = {a: {k: own[a] for k, own in step.items() if a in own} for a in step["next_obs"]}
        game.add_step(step | {"clock": 5}, state=env.state(), ignore=["junk", "clock"])
        yield
    assert game.is_over == (not env.agents)


def move(**changes):
    return {
        "actions": {"a": 1, "b": 2},
        "next_observations": {"a": 11.0, "b": 12.0},
        "rewards": {"a": 0.5, "b": -0.5},
        "terminations": False,
        "truncations": False,
    } | changes


def one_game(path, *moves):
    with recorder.Writer(path) as writer:
        game = writer.start_game({"a": 1.0, "b": 2.0})
        for step in moves:
            game.add_step({key: value for key, value in step.items() if value is not None})
    return recorder.load(path)[0]


@pytest.mark.parametrize("keyed", ["agent", "field"])
def test_many_games_at_once(keyed, path, monkeypatch):
    monkeypatch.setattr("recorder.store.journal.SEGMENT_BYTES", 1 << 13)
    with recorder.Writer(path) as writer:
        waiting, running = [push(writer, seed, keyed) for seed in range(7)], []
        while waiting or running:
            running += [waiting.pop() for _ in range(min(len(waiting), 3 - len(running)))]
            running = [loop for loop in running if next(loop, "over") != "over"]
    ds = recorder.load(path)
    ds = ds[np.argsort([game.seed for game in ds])]
    assert_games(ds, [play_parallel(Relay(), seed) for seed in range(7)])
    assert {game.env_index for game in ds} == {0, 1, 2}
    for episode in ds.agent("stayer", "joiner"):
        assert list(episode.extras) == ["value"]
        assert episode.extras["value"].tolist() == (-episode.actions).tolist()


def test_threads_share_a_writer(path):
    with recorder.Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: list(push(writer, seed)), range(20)))
    games = sorted(recorder.load(path), key=lambda game: game.seed)
    for seed, game in zip(range(20), games, strict=True):
        assert_game(game, play_parallel(Relay(), seed))


def test_spaces_by_agent_are_stored_and_later_writers_take_them(path):
    env = Relay()
    seen = {agent: env.observation_space(agent) for agent in env.possible_agents}
    with recorder.Writer(path, seen, dict.fromkeys(seen, spaces.Discrete(5))) as writer:
        list(push(writer, 0))
    with recorder.Writer(path) as writer:
        list(push(writer, 1))
    ds = recorder.load(path)
    assert (dict(ds.observation_space), ds.agent("idler").action_space) == (
        seen,
        spaces.Discrete(5),
    )
    assert_games(ds, [play_parallel(Relay(), seed) for seed in (0, 1)])


def test_games_and_lone_episodes_do_not_share_a_dataset(tmp_path):
    write(tmp_path / "lone", [recorder.Episode(**counting(2))])
    one_game(tmp_path / "games", move())
    with pytest.raises(recorder.DatasetError, match="agent"):
        one_game(tmp_path / "lone", move())
    with pytest.raises(recorder.DatasetError, match="agent"):
        write(tmp_path / "games", [recorder.Episode(**counting(2))])


@pytest.mark.parametrize(
    ("flags", "ends"),
    [
        ({"truncations": True}, ["truncated", "truncated"]),
        ({"terminations": {"a": False, "__all__": True}}, ["terminated", "terminated"]),
        ({"terminations": {"a": True, "__all__": False}}, ["terminated", "interrupted"]),
        (
            {"terminations": None, "dones": {"__all__": True}, "truncations": {"b": np.int8(1)}},
            ["terminated", "truncated"],
        ),
    ],
)
def test_flags(flags, ends, path):
    assert [episode.end for episode in one_game(path, move(**flags)).values()] == ends


def test_final_observations_replace_those_of_an_automatic_reset(path):
    game = one_game(path, move(truncations=True, final_obs={"a": 7.0, "b": None}))
    assert [episode.observations.tolist() for episode in game.values()] == [[1, 7], [2, 2]]
    assert [episode.has_final_observation for episode in game.values()] == [True, False]


def test_a_finished_agent_may_keep_its_place_in_the_dicts(path):
    first = move(terminations={"a": True})
    game = one_game(path, first, first | {"rewards": {"a": 0, "b": 3}, "truncations": {"b": True}})
    assert [episode.rewards.tolist() for episode in game.values()] == [[0.5], [-0.5, 3]]


def test_turns_gather_the_rewards_between_them(path):
    game = one_game(
        path,
        move(actions={"a": 1}, next_observations={"b": 3.0}, rewards={"a": 1, "b": 2, "c": 4}),
        move(actions={"b": 2}, next_observations={"a": 4.0, "c": 0.0}, rewards={"a": 8, "b": 16}),
        move(actions={"a": 3}, terminations=True),
    )
    assert game.turns == [("a",), ("b",), ("a",)]
    assert [ep.observations.tolist() for ep in game.values()] == [[1, 4, 11], [3, 12], [0]]
    assert [[ep.initial_reward, *ep.rewards] for ep in game.values()] == [
        [0, 9, 0.5],
        [2, 15.5],
        [4],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": {"a": 0.0}}, "'obs' could be from before the step or after"),
        ({"rewards": None}, "has no rewards"),
        ({"rewards": 1.0}, "'rewards' must be a dict by agent"),
        ({"rewards": {"a": 1, "b": [1, 2]}}, "agent 'b'.*one real number"),
        ({"truncations": None}, "Two of terminations"),
        ({"reward": {}}, "Both 'rewards' and 'reward'"),
        ({"actions": {"c": 0}}, "'c' acted with no observation"),
        ({"next_observations": {"a": np.zeros(2), "b": np.zeros(2)}}, "agent 'a'.*shape"),
    ],
)
def test_a_refused_step_ends_the_game_and_keeps_what_came_before(changes, message, path):
    with pytest.raises(recorder.ContractError, match=message):
        one_game(path, move(), move(**changes))
    [game] = recorder.load(path)
    assert game.end == "interrupted"
    assert [episode.observations.tolist() for episode in game.values()] == [[1, 11], [2, 12]]
    assert [episode.rewards.tolist() for episode in game.values()] == [[0.5], [-0.5]]


def test_a_step_after_the_end_is_refused(path):
    with pytest.raises(recorder.ContractError, match="game is over"):
        one_game(path, move(terminations=True), move())
    assert recorder.load(path).ends.tolist() == ["terminated"]


def test_a_writer_that_is_never_closed_loses_no_step(path):
    script = """
        import sys, recorder
        game = recorder.Writer(sys.argv[1]).start_game({"a": 0})
        game.add_step(act={"a": 1}, next_obs={"a": 2}, rew={"a": 3}, done=False, truncated=False)
    """
    assert run_child(script, path)[0] == 0
    episode = recorder.load(path)[0]["a"]
    assert (episode.observations.tolist(), episode.rewards.tolist()) == ([0, 2], [3])


KILLED = """
    import itertools, sys, recorder, recorder.store.journal
    from games import Relay, play_aec, play_parallel
    from pettingzoo.utils import conversions
    recorder.store.journal.SEGMENT_BYTES = 1 << 15
    is_aec = sys.argv[2] == "aec"
    env = conversions.parallel_to_aec(Relay(has_idler=False)) if is_aec else Relay()
    env = recorder.record(env, sys.argv[1])
    for seed in itertools.count():
        (play_aec if is_aec else play_parallel)(env, seed)
        print(seed)
        if seed == int(sys.argv[3]):
            play_parallel(env, seed + 1, ticks=5)
            print("waiting")
            input()
"""


@pytest.mark.parametrize("api", ["parallel", "aec"])
def test_every_finished_game_survives_a_kill_whole(api, path):
    with child(KILLED, path, api, -1) as process:
        while int(process.stdout.readline()) < 25:
            pass
        process.send_signal(signal.SIGKILL)
        finished = 26 + len(process.stdout.read().split())
        process.wait()
    twin = conversions.parallel_to_aec(Relay(has_idler=False)) if api == "aec" else Relay()
    logs = [(play_aec if api == "aec" else play_parallel)(twin, seed) for seed in range(finished)]
    assert_games(recorder.load(path)[:finished], logs)


def test_a_running_game_survives_a_kill_less_each_agents_latest_step(path):
    with child(KILLED, path, "parallel", 0) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["0\n", "waiting\n"]
        assert len(recorder.load(path)) == 1  # a live writer's running game is not shown
        [segment] = path.glob("journal/*/*.open")
        last_observation = np.float32([1, 0, 4]).tobytes()
        for _ in range(600):
            if last_observation in segment.read_bytes():
                break
            time.sleep(0.1)
    log = play_parallel(Relay(), 1, ticks=4)
    log.turns.append(())
    log.states.append(np.array([1, 5]))
    logs = [play_parallel(Relay(), 0), log]
    assert_games(recorder.load(path), logs)
    with recorder.record(Relay(), path) as env:  # which seals the dead writer's journal
        logs.append(play_parallel(env, 2))
    assert_games(recorder.load(path), logs)
    assert not list(path.glob("journal/*/*"))


def test_the_timer_may_write_at_any_moment(path):
    def write_as_the_timer_does(*_):
        if not recording._lock.is_mine():
            with recording._lock:
                recording._journal.append(recording.buffer, ())

    with recorder.record(Relay(), path) as env:
        recording = env._recording
        sys.setprofile(write_as_the_timer_does)  # on every call and return
        try:
            logs = [play_parallel(env, 0), play_parallel(env, 1, ticks=3), play_parallel(env, 2)]
        finally:
            sys.setprofile(None)
    assert_games(recorder.load(path), logs)
