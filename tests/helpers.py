"""Plain loops that drive envs, and comparisons by value against what they played."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from envs import Stamp, Tap, stamp_policy

import recorder


def play(env, episodes=1, policy=None, seed=None):
    """Run whole episodes of a single env, seeding only the first reset."""
    if seed is not None:
        env.action_space.seed(seed)
    for number in range(episodes):
        observation, _ = env.reset(seed=None if number else seed)
        done = False
        while not done:
            action = policy(observation) if policy else env.action_space.sample()
            observation, _, terminated, truncated, _ = env.step(action)
            done = terminated or truncated


def drive(envs, steps, policy=None, *, mode="next_step", seed=None):
    """Reset a vector env and step it, resetting finished envs where it does not do so itself."""
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=seed)
    for _ in range(steps):
        actions = policy(observations) if policy else envs.action_space.sample()
        observations, _, terminated, truncated, _ = envs.step(actions)
        done = terminated | truncated
        if mode == "disabled" and done.any():
            observations, _ = envs.reset(options={"reset_mask": done})


def record_single(env, path, episodes=1, policy=None, seed=None, **options):
    """Record `env` and return the loaded dataset with the episodes that the env played."""
    tap = Tap(env)
    with recorder.record(tap, path, **options) as recording:
        play(recording, episodes, policy, seed)
    return recorder.load(path), tap.played()


def record_stamps(path, episodes, index=0, **options):
    return record_single(Stamp(index, **options), path, episodes, stamp_policy)


def record_vector(envs, path, steps, policy=None, *, mode="next_step", seed=None, **options):
    """Record a vector env of Taps and return the dataset with each env's played episodes."""
    with closing_record(envs, path, **options) as recording:
        drive(recording, steps, policy, mode=mode, seed=seed)
        played = envs.unwrapped.call("played")
    return recorder.load(path), played


@contextmanager
def closing_record(envs, path, **options):
    """Record, and close the env even where `record` refuses it."""
    try:
        with recorder.record(envs, path, **options) as recording:
            yield recording
    finally:
        envs.close()


def played_stamps(episodes, index=0, **options):
    """What a lone, unrecorded Stamp plays."""
    tap = Tap(Stamp(index, **options))
    play(tap, episodes, stamp_policy)
    return tap.played()


def counting(length, start=0, **changes):
    """The arguments of a terminated Episode whose observations count up from `start`."""
    steps = np.arange(length)
    return {
        "observations": np.arange(start, start + length + 1, dtype=np.float32)[:, None],
        "actions": start + steps,
        "rewards": start + steps + 0.5,
        "terminations": steps == length - 1,
        "truncations": np.zeros(length, bool),
    } | changes


def write(path, episodes, **options):
    """Store Episodes or buffers through a Writer, and load them."""
    with recorder.Writer(path, **options) as writer:
        for episode in episodes:
            writer.add(episode)
    return recorder.load(path)


def row(tree, index):
    if isinstance(tree, dict):
        return {key: row(value, index) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(row(value, index) for value in tree)
    return tree[index]


def leaves(tree):
    if isinstance(tree, dict | tuple):
        children = tree.values() if isinstance(tree, dict) else tree
        return [leaf for child in children for leaf in leaves(child)]
    return [tree]


def info_row(infos, index):
    """One step's info as the env gave it: without the keys that are masked there."""
    info = {}
    for key, column in infos.items():
        if isinstance(column, dict):
            if inner := info_row(column, index):
                info[key] = inner
        elif not np.ma.getmaskarray(column)[index].any():
            info[key] = np.ma.getdata(column)[index]
    return info


def assert_same(got, want, where="value", *, dtypes=False):
    """Same structure, shapes and values; NaN equals NaN."""
    if isinstance(want, dict):
        assert isinstance(got, dict), where
        assert set(got) == set(want), where
        for key in want:
            assert_same(got[key], want[key], f"{where}/{key}", dtypes=dtypes)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), where
        for index, (one, other) in enumerate(zip(got, want, strict=True)):
            assert_same(one, other, f"{where}[{index}]", dtypes=dtypes)
    elif want is None or isinstance(want, str):
        assert got == want, where
    else:
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape, where
        assert not dtypes or got.dtype == want.dtype, where
        if got.dtype == want.dtype != object and got.tobytes() == want.tobytes():
            return
        if got.tolist() != want.tolist():  # Python numbers compare exactly across types.
            assert want.dtype.kind in "fc", f"{where}: {got!r} is not {want!r}"
            np.testing.assert_array_equal(got, want, err_msg=where)


def assert_episode(episode, played, *, infos=True, dtypes=False):
    """A loaded episode holds exactly what the env played."""
    steps = len(played.actions)
    assert len(episode) == steps
    assert {len(leaf) for leaf in leaves(episode.observations)} == {steps + 1}
    assert {len(leaf) for leaf in leaves(episode.actions)} == {steps}
    for name in ("observations", "actions"):
        for t, want in enumerate(getattr(played, name)):
            assert_same(row(getattr(episode, name), t), want, f"{name}[{t}]", dtypes=dtypes)
    assert episode.rewards.tolist() == [float(reward) for reward in played.rewards]
    assert episode.terminations.tolist() == played.terminations
    last = played.truncations[-1] or not played.finished
    assert episode.truncations.tolist() == [*played.truncations[:-1], last]
    ending = "terminated" if played.terminations[-1] else "truncated"
    assert episode.end == (ending if played.finished else "interrupted")
    assert episode.has_final_observation
    if infos:
        assert all(len(leaf) == steps + 1 for leaf in leaves(episode.infos))
        for t, want in enumerate(played.infos):
            assert_same(info_row(episode.infos, t), want, f"infos[{t}]")


def assert_episodes(episodes, played, **options):
    assert len(episodes) == len(played) > 0
    for episode, want in zip(episodes, played, strict=True):
        assert_episode(episode, want, **options)


def of_env(dataset, index):
    return [episode for episode in dataset if episode.env_index == index]


def assert_vector_episodes(dataset, played, **options):
    assert len(dataset) == sum(map(len, played))
    for index, episodes in enumerate(played):
        assert_episodes(of_env(dataset, index), episodes, **options)


def assert_true_stamps(episode, **options):
    """An episode of Stamp under `stamp_policy`, perhaps cut short, is what that env gives."""
    index, number, _ = episode.observations[0].tolist()
    twin = Tap(Stamp(index, **options))
    twin.unwrapped.episode = number - 1
    observation, _ = twin.reset()
    for _ in range(len(episode)):
        observation, *_ = twin.step(stamp_policy(observation))
    assert_episode(episode, twin.played()[0])


def files(folder):
    """Every file's bytes, by its path inside `folder`."""
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    }


@contextmanager
def child(script, *arguments):
    """Run `script` in a new Python that can import the test envs. It is killed on the way out."""
    folders = [Path(__file__).parent, Path(recorder.__file__).parents[1]]
    with subprocess.Popen(
        [sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_child(script, *arguments):
    """Run `script` to its end and return its exit status and output."""
    with child(script, *arguments) as process:
        output, _ = process.communicate(timeout=120)
        return process.returncode, output
