"""A hand-written loop over an epoch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from ..data_jobs import Epoch
from ..models import MLP, Rule
from ..timing import median_time
from .mlp import loss
from .training import jitted_step


def training_time(epoch: Epoch, features: np.ndarray, targets: np.ndarray, seconds: float) -> float:
    """The quicker of gathering bytes to scale in the step, and gathering floats that were scaled beforehand."""
    model, features, targets = epoch.model, features.reshape(len(features), -1), targets[:, 0].astype("int32")
    return min(
        _epoch_time(model, lambda p, x, y: loss(model, p, x / np.float32(255), y), features, targets, seconds),
        _epoch_time(model, partial(loss, model), features / np.float32(255), targets, seconds),
    )


def _epoch_time(model: MLP, cost: Callable, features: np.ndarray, targets: np.ndarray, seconds: float) -> float:
    """No loss is read back, so JAX may run a step while Python gathers the next batch."""
    update, state = jitted_step(cost, model.weights(), Rule(model.rule))
    random = np.random.default_rng(0)

    def epoch() -> None:
        nonlocal state
        order = random.permutation(len(features))
        for start in range(0, len(order), model.batch):
            rows = order[start : start + model.batch]
            state, _ = update(state, features[rows], targets[rows])
        jax.block_until_ready(state)

    return median_time(epoch, seconds)
