"""Clone a noisy CartPole policy in JAX, with all sampling and training in one compiled scan.

Half of the recorded actions are random. Taking the likeliest action drops that noise.
"""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from cartpole_data import evaluate, record_cartpole

from recorder.trainers.jax import to_device

HIDDEN = 32
LEARNING_RATE = 0.1


def main(episodes: int = 100, updates: int = 3000, test_episodes: int = 10) -> float:
    with tempfile.TemporaryDirectory() as folder:
        dataset = record_cartpole(Path(folder) / "cartpole", episodes=episodes, seed=0)
        stats = dataset.stats()["observations"]
        sampler = to_device(dataset.transitions(256, fields=["observations", "actions"]))
    print(f"Recorded {dataset.total_steps} steps, mean return {dataset.returns.mean():.0f}")

    def logit(weights, observations):
        """The log odds of pushing right."""
        scaled = (observations - stats["mean"]) / stats["std"]
        return jnp.tanh(scaled @ weights["hidden"] + weights["bias"]) @ weights["output"]

    def loss(weights, batch):
        signs = 2 * batch["actions"] - 1
        return -jax.nn.log_sigmoid(signs * logit(weights, batch["observations"])).mean()

    @jax.jit
    def train(weights, sampler, keys):
        def update(weights, key):
            slopes = jax.grad(loss)(weights, sampler.sample(key))
            return jax.tree.map(lambda w, slope: w - LEARNING_RATE * slope, weights, slopes), None

        return jax.lax.scan(update, weights, keys)[0]

    start_key, batch_key = jax.random.split(jax.random.key(0))
    weights = {
        "hidden": jax.random.normal(start_key, (4, HIDDEN)) / 2,
        "bias": jnp.zeros(HIDDEN),
        "output": jnp.zeros(HIDDEN),
    }
    weights = train(weights, sampler, jax.random.split(batch_key, updates))
    score = evaluate(jax.jit(lambda seen: logit(weights, seen) > 0), episodes=test_episodes)
    print(f"Mean return of the clone: {score:.0f}")
    return score


if __name__ == "__main__":
    main()
