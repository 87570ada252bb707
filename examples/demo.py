"""Replay a dataset as padded batches of whole episodes.

Usage: python examples/demo.py [DATASET]    (sample_data/cartpole by default)
"""

import sys
from pathlib import Path

import numpy as np

import recorder

SAMPLE = Path(__file__).resolve().parents[1] / "sample_data" / "cartpole"


def main(path: str | Path) -> None:
    ds = recorder.load(path)
    print(f"Replaying {len(ds)} episodes, padded to (episodes, longest) in each batch")
    steps = 0
    for index, batch in enumerate(ds.trajectories(batch_size=32)):
        mask = batch["mask"]  # True on real steps, False on padding.
        returns = np.sum(batch["rewards"], axis=1, where=mask)
        steps += mask.sum()
        print(
            f"batch {index}: shape {mask.shape}, {mask.mean():.0%} real steps, "
            f"mean return {returns.mean():.1f}"
        )
    print(f"Replayed {steps} of {ds.total_steps} steps")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else SAMPLE)
