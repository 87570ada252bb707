"""Ctrl-C while a game is being ended must not join it to the next one."""

import pytest
from faults import truth
from faults.interrupts import ctrl_c_at, distinct_points
from games import Relay, assert_game, play_aec, play_parallel
from zoo import tictactoe

import recorder

_ENDING = "end", "_leave", "settle", "abandon", "begin", "_catch_up"


def break_off_parallel(path, point):
    with recorder.record(Relay(), path) as env:
        play_parallel(env, 1, ticks=3)
        with ctrl_c_at(point) as places:
            env.reset(seed=2)
        log = play_parallel(env, 3)
    return places, log


def break_off_aec(path, point):
    with recorder.record(tictactoe(), path) as env:
        play_aec(env, 1, turns=3)
        with ctrl_c_at(point) as places:
            env.reset(seed=2)
        log = play_aec(env, 3)
    return places, log


def break_off_written(path, point):
    flags = {"terminations": False, "truncations": False}
    with recorder.Writer(path) as writer:
        for seed, moves in ((1, 3), (3, 2)):
            game = writer.start_game({"a": 0.0}, seed=seed)
            for _ in range(moves):
                game.add_step(actions={"a": 1}, next_obs={"a": 1.0}, rewards={"a": seed}, **flags)
            if seed == 1:
                writer.flush()
                with ctrl_c_at(point) as places:
                    game.end()
    return places, None


@pytest.mark.parametrize("break_off", [break_off_parallel, break_off_aec, break_off_written])
def test_both_games_are_stored_apart(break_off, tmp_path):
    with truth.without_syncs():
        places, _ = break_off(tmp_path / "whole", None)
        points = [point for point in distinct_points(places) if places[point][0].co_name in _ENDING]
        assert len(points) > 5
        for point in points:
            _, log = break_off(tmp_path / str(point), point)
            first, second = sorted(recorder.load(tmp_path / str(point)), key=lambda game: game.seed)
            assert (first.ticks, first.end) == (3, "interrupted")
            assert sum(map(len, first.values())) == (6 if break_off is break_off_parallel else 3)
            if log is None:
                assert second["a"].rewards.tolist() == [3, 3]
            else:
                assert_game(second, log)
