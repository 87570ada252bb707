"""Sampling on the JAX device, against Flashbax."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .harness import Options, Row, check, median_seconds

TRANSITIONS, WINDOWS, LENGTH = 256, 64, 32


def _jitted(sampler: Any) -> Callable[[], Any]:
    """One jitted call a batch, with the key made inside it, as for Flashbax."""
    import jax

    key = jax.random.PRNGKey(0)

    @jax.jit
    def sample(sampler: Any, key: Any) -> tuple[Any, Any]:
        key, used = jax.random.split(key)
        return key, sampler.sample(used)

    def draw() -> Any:
        nonlocal key
        key, batch = sample(sampler, key)
        key.block_until_ready()  # The outputs of one call become ready together.
        return batch

    return draw


def _repeat(draw: Callable[[], Any], count: int) -> None:
    for _ in range(count):
        draw()


def on_device(options: Options) -> list[Row]:
    import numpy as np

    from recorder.trainers.jax import to_device

    from . import sampling_peers as peers
    from .datasets import million_steps

    with million_steps(options.scale(1_000_000)) as dataset:
        columns = peers.columns_of(dataset)
        draws = {
            "transitions": _jitted(to_device(dataset.transitions(TRANSITIONS))),
            "windows": _jitted(to_device(dataset.windows(WINDOWS, LENGTH))),
        }
    if not options.only_ours:
        draws["peer"] = peers.flashbax_windows(columns, WINDOWS, LENGTH)
    # A reward and the first number of its observation tell a step from all others.
    stored = columns["rewards"].ravel() + 1j * columns["observations"][:, 0]
    for name, draw in draws.items():
        batch = {key: np.asarray(leaf) for key, leaf in draw().items()}
        drawn = batch["rewards"] + 1j * batch["observations"][..., 0]
        check(np.isin(drawn[batch.get("mask", ...)], stored).all(), f"{name} gave wrong steps")
    count = options.scale(1_000)
    jobs = {name: partial(_repeat, draw, count) for name, draw in draws.items()}
    micros = {n: s / count * 1e6 for n, s in median_seconds(jobs, options.repeats(7)).items()}
    note = "One jitted call a batch. The peer is Flashbax, whose windows cross episode ends."
    return [
        Row(f"{TRANSITIONS} transitions under jit", "µs", micros["transitions"]),
        Row(
            f"{WINDOWS} windows of {LENGTH} under jit",
            "µs",
            micros["windows"],
            micros.get("peer"),
            note=note,
        ),
    ]


CASES = {"on_device": on_device}
