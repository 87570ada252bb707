"""LeRobot's own writer and reader, run as a script with LeRobot's packages on the path.

`python lerobot_peer.py OUTPUT INPUT...` records a dataset into OUTPUT, and saves what LeRobot
reads from it and from each INPUT beside that folder, as NAME.npz.
"""

import sys
from pathlib import Path

import numpy as np

LENGTHS = (5, 3, 6, 2)


def picture(stamp, height=64, width=80):
    """Smooth, so that it survives lossy coding, and clearly different from its neighbours."""
    ramp = np.add.outer(np.arange(height), np.arange(width)) // 4
    return np.stack([ramp + 12 * stamp, ramp + 20, 220 - 12 * stamp + 0 * ramp], -1).astype(
        np.uint8
    )


def record(dataset_class, root):
    camera = {"shape": (64, 80, 3), "names": ["height", "width", "channels"]}
    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["pan", "lift"]},
        "observation.images.top": {"dtype": "video", **camera},
        "observation.images.wrist": {"dtype": "image", **camera},
        "observation.touch": {"dtype": "int32", "shape": (2, 3), "names": None},
        "action": {"dtype": "float32", "shape": (2,), "names": {"motors": ["pan", "lift"]}},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    stamps = iter(range(sum(LENGTHS)))
    dataset = dataset_class.create("local/peer", 30, features, root, robot_type="arm")
    for number, length in enumerate(LENGTHS):
        if number == 3:  # a resumed recording begins new files
            dataset.finalize()
            dataset = dataset_class.resume("local/peer", root)
        for step, stamp in zip(range(length), stamps, strict=False):
            frame = {
                "observation.state": np.float32([number, step]),
                "observation.images.top": picture(stamp),
                "observation.images.wrist": picture(stamp)[::-1].copy(),
                "observation.touch": np.arange(6, dtype=np.int32).reshape(2, 3) + stamp,
                "action": np.float32([stamp, -stamp]),
                "next.reward": np.float32([stamp / 2]),
                "next.done": np.array([step >= length - 2]),  # on two frames, as in PushT
                "note": f"frame {stamp}",
                "task": "lift" if step else f"reach {number % 2}",
            }
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()


def read(dataset_class, root):
    from torch.utils.data import DataLoader

    dataset = dataset_class("local/peer", root, video_backend="pyav")
    (batch,) = DataLoader(dataset, batch_size=len(dataset))
    stats = {f"{n}:{key}": own for key, all in dataset.meta.stats.items() for n, own in all.items()}
    np.savez(
        root.with_suffix(".npz"), **{key: np.array(own) for key, own in batch.items()}, **stats
    )


if __name__ == "__main__":
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    folders = list(map(Path, sys.argv[1:]))
    record(LeRobotDataset, folders[0])
    for folder in folders:
        read(LeRobotDataset, folder)
