"""Real processes that are killed, interrupted, forgetful or writing side by side."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

import h5py
import pytest
from helpers import (
    assert_episodes,
    assert_true_stamps,
    child,
    files,
    played_stamps,
    record_stamps,
    run_child,
)

import recorder

# Prints an env's index each time a step that ends one of its episodes has returned.
ENDLESS = """
    import os, signal, sys
    import numpy as np
    import recorder, recorder.store.journal
    from envs import Stamp, stamp_policy, vector

    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    path, mode, first = sys.argv[1], sys.argv[2], int(sys.argv[3])
    recorder.store.journal.SEGMENT_BYTES = 4096
    source = Stamp(first) if mode == "single" else vector(lambda n: Stamp(first + n), 3, mode)
    with recorder.record(source, path) as env:
        observation, _ = env.reset()
        while True:
            observation, _, terminated, truncated, _ = env.step(stamp_policy(observation))
            for index in np.flatnonzero(terminated | truncated):
                os.write(1, b"%d\\n" % (first + index))
                if mode == "single":
                    observation, _ = env.reset()
"""


def stop_at_a_random_moment(path, mode, first, rng, how):
    """Return how many episodes each env is known to have finished."""
    with child(ENDLESS, path, mode, first) as process:
        lines = [process.stdout.readline() for _ in range(rng.randint(1, 150))]
        time.sleep(rng.uniform(0, 0.03))
        process.send_signal(how)
        lines += process.stdout.readlines()
        assert process.wait() == -how
    return Counter(map(int, lines))


def assert_nothing_lost(episodes, finished):
    """Each env has its episodes 0, 1, 2, ..., whole and once, and at least `finished` of them."""
    seen, whole = Counter(), Counter()
    for episode in episodes:
        index, number, _ = episode.observations[0].tolist()
        assert number == seen[index] == whole[index]
        assert_true_stamps(episode)
        seen[index] += 1
        whole[index] += episode.end != "interrupted"
    assert whole >= finished


@pytest.mark.parametrize("mode", ["single", "next_step", "same_step"])
def test_every_finished_episode_survives_kill_9(path, mode):
    rng, finished, ids = random.Random(mode), Counter(), []
    for attempt in range(4):
        finished += stop_at_a_random_moment(path, mode, 3 * attempt, rng, signal.SIGKILL)
        before = files(path)
        dataset = recorder.load(path)
        assert_nothing_lost(dataset, finished)
        assert files(path) == before
        assert list(dataset.ids[: len(ids)]) == ids
        ids = list(dataset.ids)


@pytest.mark.parametrize("mode", ["single", "next_step"])
def test_ctrl_c_at_a_random_moment_loses_no_finished_episode(path, mode):
    finished = stop_at_a_random_moment(path, mode, 0, random.Random(mode), signal.SIGINT)
    assert_nothing_lost(recorder.load(path), finished)


def test_a_running_episode_survives_kill_9_as_interrupted(path):
    script = """
        import sys, time
        import recorder
        from envs import Stamp, stamp_policy

        env = recorder.record(Stamp(lengths=(1000,)), sys.argv[1])
        observation, _ = env.reset()
        for _ in range(40):
            observation, *_ = env.step(stamp_policy(observation))
            time.sleep(0.05)
        print("running")
        input()
    """
    with child(script, path) as process:
        assert process.stdout.readline() == "running\n"
        assert len(recorder.load(path)) == 0
    (episode,) = recorder.load(path)
    assert episode.end == "interrupted"
    assert len(episode) >= 10
    assert_true_stamps(episode, lengths=(1000,))


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("del env; gc.collect()", 0), ("raise SystemExit(3)", 3), ("os._exit(4)", 4)],
)
def test_a_forgotten_close_loses_no_finished_episode(path, ending, status):
    script = f"""
        import gc, os, sys
        import recorder
        from envs import Stamp, stamp_policy
        from helpers import play

        env = recorder.record(Stamp(), sys.argv[1])
        play(env, 20, stamp_policy)
        {ending}
    """
    assert run_child(script, path)[0] == status
    assert_episodes(recorder.load(path), played_stamps(20))


def test_a_kill_at_each_stage_of_sealing_harms_nothing(tmp_path):
    script = """
        import itertools, os, signal, sys
        import recorder
        from envs import Stamp, stamp_policy
        from helpers import play

        def die_at(stage):
            calls = itertools.count()
            def hook(event, _):
                changes = event in ("open", "os.rename", "os.link", "os.remove")
                if changes and next(calls) == stage:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.addaudithook(hook)

        for stage in range(200):
            if os.fork() == 0:
                env = recorder.record(Stamp(), f"{sys.argv[1]}/{stage}")
                play(env, 5, stamp_policy)
                die_at(stage)
                env.close()
                os._exit(0)
            if os.wait()[1] == 0:
                break
        print(stage)
    """
    status, output = run_child(script, tmp_path)
    assert status == 0
    assert 2 < int(output) < 199
    for path in tmp_path.iterdir():
        assert_episodes(recorder.load(path), played_stamps(5))
        dataset, more = record_stamps(path, 1, index=1)
        assert_episodes(dataset, played_stamps(5) + more)


def test_a_forked_child_that_exits_leaves_its_parents_recording_alone(path):
    script = """
        import os, sys
        import recorder
        from envs import Stamp, stamp_policy
        from helpers import play

        with recorder.record(Stamp(), sys.argv[1]) as env:
            play(env, 2, stamp_policy)
            if os.fork() == 0:
                sys.exit()
            os.wait()
            play(env, 2, stamp_policy)
    """
    assert run_child(script, path)[0] == 0
    assert_episodes(recorder.load(path), played_stamps(4))


def test_several_processes_append_while_another_reads(path):
    script = """
        import sys, time
        import recorder, recorder.store.journal
        from envs import Stamp, stamp_policy
        from helpers import play

        recorder.store.journal.SEGMENT_BYTES = 2048
        print("ready")
        input()
        with recorder.record(Stamp(int(sys.argv[2])), sys.argv[1]) as env:
            print("recording")
            for _ in range(100):
                play(env, 1, stamp_policy)
                time.sleep(0.005)
    """
    with ExitStack() as stack:
        writers = [stack.enter_context(child(script, path, index)) for index in range(3)]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 3
        for writer in writers:  # All at once, so that they race to create the dataset.
            print(file=writer.stdin, flush=True)
        assert [writer.stdout.readline() for writer in writers] == ["recording\n"] * 3
        snapshots = [recorder.load(path)]
        while any(writer.poll() is None for writer in writers):
            snapshots.append(recorder.load(path))
            assert set(snapshots[-2].ids) <= set(snapshots[-1].ids)
        assert [writer.returncode for writer in writers] == [0] * 3
    for snapshot in snapshots[:: len(snapshots) // 4 + 1]:
        assert_nothing_lost(snapshot, Counter())
        assert all(episode.end != "interrupted" for episode in snapshot)
    dataset = recorder.load(path)
    assert len(dataset) == 300
    assert_nothing_lost(dataset, Counter({0: 100, 1: 100, 2: 100}))


@pytest.mark.parametrize("call", ["env.close()", "recorder.flush(env)"])
def test_a_signal_handler_may_close_or_flush_in_the_middle_of_a_write(path, call):
    script = f"""
        import os, signal, sys
        import recorder, recorder.store.recording
        from envs import Stamp, stamp_policy
        from helpers import play

        def handle(*_):
            {call}
            sys.exit()

        def signalled_write(*arguments):
            os.pwritev = write
            signal.raise_signal(signal.SIGTERM)

        signal.alarm(20)  # ends a deadlock
        signal.signal(signal.SIGTERM, handle)
        recorder.store.recording._SPILL_SECONDS = 60  # so that only this thread writes
        env = recorder.record(Stamp(), sys.argv[1])
        play(env, 2, stamp_policy)
        write, os.pwritev = os.pwritev, signalled_write
        play(env, 1, stamp_policy)
    """
    assert run_child(script, path) == (0, "")
    assert_episodes(recorder.load(path), played_stamps(3))


# Holds the sealing thread up while it has a shard open, and calls `meanwhile` in the main thread.
WHILE_SEALING = """
    import os, signal, sys, threading, time
    import recorder, recorder.store.journal
    from recorder.store.shard_writer import _ShardFile
    from envs import Stamp, stamp_policy
    from helpers import play

    is_open, add = threading.Event(), _ShardFile.add

    def slow_add(*arguments):
        entry = add(*arguments)
        if not is_open.is_set():
            is_open.set()
            meanwhile()
            time.sleep(0.3)
        return entry

    _ShardFile.add = slow_add
    env = recorder.record(Stamp(), sys.argv[1])
    play(env, 2, stamp_policy)
"""


def test_a_child_forked_while_a_shard_is_open_does_not_write_into_it(path):
    script = """
    meanwhile = lambda: None
    recorder.store.journal.SEGMENT_BYTES = 1
    play(env, 1, stamp_policy)
    is_open.wait()
    wait, go = os.pipe()
    if not os.fork():
        os.read(wait, 1)
        sys.exit()
    env.close()
    os.write(go, b"!")
    os.wait()
    """
    assert run_child(WHILE_SEALING + script, path) == (0, "")
    assert_episodes(recorder.load(path), played_stamps(3))
    for shard in path.glob("shards/*.h5"):
        with h5py.File(shard) as file:
            assert len(file["rewards"]) == file["episodes"]["length"].sum()


def test_closing_again_after_ctrl_c_waits_for_the_shards(path):
    script = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    meanwhile = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    try:
        env.close()
    except KeyboardInterrupt:
        env.close()
        print(os.listdir(sys.argv[1] + "/journal"))
    """
    assert run_child(WHILE_SEALING + script, path) == (0, "[]\n")
    assert_episodes(recorder.load(path), played_stamps(2))
