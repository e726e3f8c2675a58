"""Multilayer perceptrons."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp

from ..models import MLP, Program, Rule, Weights
from .training import Parameters, cross_entropy, trainer


def loss(model: MLP, p: Parameters, h: jax.Array, labels: jax.Array) -> jax.Array:
    activation = {"tanh": jnp.tanh, "relu": jax.nn.relu}[model.activation]
    for i, (matrix, bias) in enumerate(model.layers()):
        h = (activation(h) if i else h) @ p[matrix] + p[bias]
    return cross_entropy(h, labels).mean()


def mlp(model: MLP, weights: Weights, rule: Rule) -> Program:
    return trainer(partial(loss, model), weights, rule)
