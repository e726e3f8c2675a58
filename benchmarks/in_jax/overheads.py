"""What surrounds the step: the call, and a hand-written loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ..models import MLP, Rule
from ..timing import median_time
from .mlp import loss
from .training import jitted_step


def product(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    multiply, operands = jax.jit(jnp.dot), jax.device_put((a, b))
    return lambda: multiply(*operands).block_until_ready()


def identity(value: np.ndarray) -> Callable[[], object]:
    return partial(jax.jit(lambda x: x), jax.device_put(value))


def epoch_time(model: MLP, features: np.ndarray, targets: np.ndarray, seconds: float) -> float:
    """No loss is read back, so JAX may run a step while Python gathers the next batch."""
    update, state = jitted_step(partial(loss, model), model.weights(), Rule(model.rule))
    random, targets = np.random.default_rng(0), targets.astype("int32")

    def epoch() -> None:
        nonlocal state
        order = random.permutation(len(features))
        for start in range(0, len(order), model.batch):
            rows = order[start : start + model.batch]
            state, _ = update(state, features[rows], targets[rows])
        jax.block_until_ready(state)

    return median_time(epoch, seconds)
