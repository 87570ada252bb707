"""Clone a noisy CartPole policy with a GRU, trained on padded batches of whole episodes.

Usage: python examples/torch_recurrent.py [SEED]    (needs the torch extra)
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from cartpole_data import evaluate, record_cartpole
from torch import nn
from torch.utils.data import DataLoader

import recorder


class RecurrentPolicy(nn.Module):
    def __init__(self, scale: np.ndarray, width: int = 32) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.gru = nn.GRU(len(scale), width, batch_first=True)
        self.head = nn.Linear(width, 2)
        self.memory: torch.Tensor | None = None

    def forward(
        self, observations: torch.Tensor, memory: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From (B, L, 4) observations to (B, L, 2) logits and the memory after them."""
        features, memory = self.gru(observations / self.scale, memory)
        return self.head(features), memory

    def forget(self) -> None:
        self.memory = None

    @torch.no_grad()
    def act(self, observation: np.ndarray) -> int:
        logits, self.memory = self(torch.tensor(observation)[None, None], self.memory)
        return int(logits.argmax())


def train(dataset: recorder.Dataset, epochs: int, seed: int) -> RecurrentPolicy:
    torch.manual_seed(seed)
    policy = RecurrentPolicy(dataset.arrays(fields=["observations"])["observations"].std(axis=0))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(epochs):
        episodes = dataset.trajectories(
            16,
            shuffle=True,
            seed=seed * epochs + epoch,
            group_by_length=True,
            fields=["observations", "actions"],
        )
        for batch in DataLoader(episodes, batch_size=None):
            logits, _ = policy(batch["observations"])
            real = batch["mask"]  # Padding comes after the real steps, so it cannot affect them.
            loss = nn.functional.cross_entropy(logits[real], batch["actions"][real])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
    return policy


def main(seed: int = 0, episodes: int = 100, epochs: int = 15, trials: int = 10) -> float:
    with tempfile.TemporaryDirectory() as folder:
        dataset = record_cartpole(Path(folder) / "cartpole", episodes, seed)
        policy = train(dataset, epochs, seed)
    score = evaluate(policy.act, trials, on_reset=policy.forget)
    print(f"Mean return: {dataset.returns.mean():.0f} in the data, {score:.0f} after training")
    return score


if __name__ == "__main__":
    torch.set_num_threads(1)  # The network is too small to gain from more.
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
