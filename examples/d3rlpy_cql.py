"""Record a noisy CartPole policy, and learn a better one from it with d3rlpy's DiscreteCQL.

Usage: python examples/d3rlpy_cql.py [SEED]    (needs the d3rlpy extra)
"""

import sys
import tempfile
from pathlib import Path

import d3rlpy
import torch
from cartpole_data import evaluate, record_cartpole

import recorder
from recorder.trainers.d3rlpy import ReplayBuffer


def train(dataset: recorder.Dataset, updates: int, seed: int) -> d3rlpy.algos.DiscreteCQL:
    d3rlpy.seed(seed)
    cql = d3rlpy.algos.DiscreteCQLConfig(
        batch_size=256,
        learning_rate=1e-3,
        target_update_interval=200,
        alpha=4.0,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    ).create()
    cql.fit(
        ReplayBuffer(dataset),
        n_steps=updates,
        n_steps_per_epoch=updates,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),  # The default writes d3rlpy_logs/.
        show_progress=False,
    )
    return cql


def main(seed: int = 0, episodes: int = 100, updates: int = 3000, trials: int = 10) -> float:
    with tempfile.TemporaryDirectory() as folder:
        dataset = record_cartpole(Path(folder) / "cartpole", episodes, seed)
        cql = train(dataset, updates, seed)
    score = evaluate(lambda observation: cql.predict(observation[None])[0], trials)
    print(f"Mean return: {dataset.returns.mean():.0f} in the data, {score:.0f} after training")
    return score


if __name__ == "__main__":
    torch.set_num_threads(1)  # The network is too small to gain from more.
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
