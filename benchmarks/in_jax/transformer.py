"""A transformer's training step."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from ..models import Program, Rule, Weights
from ..transformer_models import EPSILON, Transformer
from .training import Parameters, cross_entropy, trainer


def transformer(model: Transformer, weights: Weights, rule: Rule) -> Program:
    def loss(p: Parameters, tokens: jax.Array, targets: jax.Array) -> jax.Array:
        def affine(name: str, x: jax.Array) -> jax.Array:
            return x @ p[f"{name}.W"] + p[f"{name}.b"]

        def norm(name: str, x: jax.Array) -> jax.Array:
            return jax.nn.standardize(x, epsilon=EPSILON) * p[f"{name}.scale"] + p[f"{name}.shift"]

        length, batch = tokens.shape
        h = (p["tokens.W"][tokens.T] + p["positions.W"]).reshape(-1, model.width)
        for i in range(model.layers):
            heads = affine(f"{i}.qkv", norm(f"{i}.attention_norm", h)).reshape(batch, length, 3, model.heads, -1)
            queries, keys, values = heads.transpose(2, 0, 3, 1, 4)
            scores = queries @ keys.mT * queries.shape[-1] ** -0.5
            mixed = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)) @ values
            h += affine(f"{i}.output", mixed.swapaxes(1, 2).reshape(-1, model.width))
            h += affine(f"{i}.down", jax.nn.relu(affine(f"{i}.up", norm(f"{i}.mlp_norm", h))))
        return cross_entropy(affine("readout", norm("norm", h)), targets.T.ravel()).mean()

    return trainer(loss, weights, rule)
