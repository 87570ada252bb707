"""How long a robot's control loop waits for the recorder, sealing included."""

import time

import gymnasium as gym
import numpy as np

import recorder

from .harness import Options, Row, check, scratch

_HERTZ, _SHAPE = 30, (480, 640, 3)
_NOTE = (
    "Wall time of each `step` and `reset` of an env that only hands out ready frames. The frames "
    "are smooth scenes with sensor noise, which hardly compress. Episodes last 5 s. The "
    "peer writes the raw frames to one file, and never syncs it."
)


def camera_frames(count: int, shape: tuple[int, int, int] = _SHAPE) -> np.ndarray:
    """(count, H, W, 3) uint8: drifting shades, and noise of two grey levels."""
    rng, (rows, columns, colours) = np.random.default_rng(0), np.ogrid[tuple(map(slice, shape))]
    frames = np.empty((count, *shape), np.uint8)
    for t in range(count):
        scene = 128 + 90 * np.sin(rows / 70 + colours + t / 9) * np.cos(columns / 110 + t / 13)
        frames[t] = scene + rng.normal(0, 2, shape)
    return frames


class _Cameras(gym.Env):
    def __init__(self) -> None:
        camera, joints = gym.spaces.Box(0, 255, _SHAPE, np.uint8), gym.spaces.Box(-1, 1, (7,))
        self.observation_space = gym.spaces.Dict(top=camera, wrist=camera, joints=joints)
        self.action_space, self._frames, self._t = joints, camera_frames(16), 0

    def _observe(self) -> dict:
        top, wrist = self._frames[self._t % 16], self._frames[(self._t + 8) % 16]
        return {"top": top, "wrist": wrist, "joints": np.zeros(7, np.float32)}

    def reset(self, *, seed=None, options=None):
        self._t = 0
        return self._observe(), {}

    def step(self, action):
        self._t += 1
        return self._observe(), 0.0, False, self._t == 5 * _HERTZ, {}


def _waits(env: gym.Env, ticks: int) -> tuple[list[float], int]:
    """The milliseconds of each call, and how many of them were steps."""
    waits, action = [], np.zeros(7, np.float32)
    done, begin, steps = True, time.perf_counter(), 0
    for tick in range(ticks):
        time.sleep(max(begin + tick / _HERTZ - time.perf_counter(), 0))
        start, steps = time.perf_counter(), steps + (not done)
        done = not env.reset() if done else env.step(action)[3]
        waits.append((time.perf_counter() - start) * 1e3)
    return waits, steps


def _plain_waits(ticks: int) -> list[float]:
    with scratch() as folder, (folder / "frames").open("wb") as file:

        def write(observation: dict) -> dict:
            file.writelines(observation.values())
            return observation

        return _waits(gym.wrappers.TransformObservation(_Cameras(), write, None), ticks)[0]


def two_cameras(options: Options) -> list[Row]:
    ticks = options.scale(60 * _HERTZ)
    with scratch() as folder:
        with recorder.record(_Cameras(), folder) as env:
            waits, steps = _waits(env, ticks)
            check(options.quick or list(folder.glob("shards/*.h5")), "nothing was sealed meanwhile")
        check(recorder.load(folder).total_steps == steps, "steps are missing")
    plain = None if options.only_ours else _plain_waits(ticks)
    shares = {"p50": 50, "p99": 99, "maximum": 100}
    return [
        Row(
            f"Two 640x480 cameras at 30 Hz, {name}",
            "ms",
            np.percentile(waits, share),
            plain and np.percentile(plain, share),
            limit=15,
            note=_NOTE,
        )
        for name, share in shares.items()
    ]


CASES = {"two-cameras": two_cameras}
