"""Peak memory while recording, above the same loop on the bare env."""

import resource
from functools import partial
from pathlib import Path

import gymnasium as gym

from .harness import Options, Row, in_child, scratch
from .harness.envs import NoiseEnv, NoiseVectorEnv, box
from .harness.loops import Workload
from .harness.recorders import Bare, Ours, Recorder, check_stored, record
from .harness.tapes import PlaybackEnv, capture_atari

_NOTE = (
    "Peak resident memory through `close()`, less that of a second process which runs the same "
    "loop on the bare env. Importing recorder counts against it. No peer is run."
)


def million_episodes(options: Options) -> list[Row]:
    episodes = options.scale(1_000_000)
    make_env = partial(NoiseEnv, box(4), gym.spaces.Discrete(2), [1])
    return _excess(f"{episodes:,} episodes of one step", Workload(make_env, episodes))


def endless_episode(options: Options) -> list[Row]:
    frames = options.scale(100_000)
    return _excess(f"one episode of {frames:,} MsPacman frames", Workload(_endless_game, frames))


def many_envs(options: Options) -> list[Row]:
    length = options.scale(1_000)
    make_env = partial(NoiseVectorEnv, box(48), box(12), 4096, length)
    # Go on past the episodes' end, so that new rows arrive while the old ones are sealed.
    workload = Workload(make_env, length + length // 5)
    return _excess(f"4,096 envs, 48 and 12 float32, {length:,}-step episodes", workload)


def _endless_game() -> gym.Env:
    return PlaybackEnv(capture_atari("MsPacman", 500), endless=True)


def _excess(work: str, workload: Workload) -> list[Row]:
    with scratch() as folder:
        bare, _ = in_child(_record_and_weigh, Bare(), workload, folder)
        ours, steps = in_child(_record_and_weigh, Ours(), workload, folder)
        check_stored(Ours(), folder, steps)
    return [Row(f"Memory, {work}", "MB", (ours - bare) / 1e6, limit=300, note=_NOTE)]


def _record_and_weigh(recorder: Recorder, workload: Workload, folder: Path) -> tuple[int, int]:
    steps = record(recorder, workload, folder)
    return peak_bytes(), steps


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts at the parent's peak.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


CASES = {
    "million-episodes": million_episodes,
    "endless-episode": endless_episode,
    "many-envs": many_envs,
}
