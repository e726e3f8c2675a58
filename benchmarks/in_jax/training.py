"""From a loss to a training step: one ``jit``, with the state donated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..models import BETA1, BETA2, Program, Rule, Weights

Parameters = dict[str, jax.Array]
State = tuple[Any, ...]


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -(jax.nn.log_softmax(logits) * (labels[..., None] == jnp.arange(logits.shape[-1]))).sum(-1)


def _sgd(state: State, gradients: Parameters, rate: float) -> State:
    return (jax.tree.map(lambda p, g: p - rate * g, state[0], gradients),)


def _adam(state: State, gradients: Parameters) -> State:
    parameters, means, variances, scalars = state
    time, rate, epsilon = scalars
    means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, means, gradients)
    variances = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, variances, gradients)
    rate = rate * jnp.sqrt(1 - BETA2**time) / (1 - BETA1**time)
    parameters = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + epsilon), parameters, means, variances)
    return parameters, means, variances, scalars.at[0].add(1)


def jitted_step(loss: Callable[..., jax.Array], weights: Weights, rule: Rule) -> tuple[Callable, State]:
    """``update(state, *batch) -> (state, loss)``, and the first state, which begins with the parameters."""

    def update(state: State, *batch: jax.Array) -> tuple[State, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(state[0], *batch)
        return _adam(state, gradients) if rule.name == "adam" else _sgd(state, gradients, rule.rate), value

    state: State = (weights,)
    if rule.name == "adam":
        # The rate rides with the clock, so that the check and the timing share one compile at no cost to a call.
        scalars = np.float32([1, rule.rate, rule.epsilon])
        state += (jax.tree.map(np.zeros_like, weights), jax.tree.map(np.zeros_like, weights), scalars)
    return jax.jit(update, donate_argnums=0), jax.device_put(state, may_alias=False)


def trainer(loss: Callable[..., jax.Array], weights: Weights, rule: Rule) -> Program:
    update, state = jitted_step(loss, weights, rule)

    def step(*batch: np.ndarray) -> np.ndarray:
        nonlocal state
        state, value = update(state, *batch)
        return np.asarray(value)

    return Program(step, lambda: jax.tree.map(np.array, state[0]), "int32")
