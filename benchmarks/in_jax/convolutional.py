"""Convolutional nets, in XLA's own layout: images as NHWC, and filters as HWIO. No running averages are kept."""

from __future__ import annotations

from collections.abc import Callable

import jax

from ..convolutional_models import EPSILON, LeNet, ResNet, Unit
from ..models import Program, Rule, Weights
from .training import Parameters, cross_entropy, trainer


def _convolve(x: jax.Array, filters: jax.Array, step: int = 1, border: int = 0) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, filters, (step, step), [(border, border)] * 2, dimension_numbers=layout)


def _pool(x: jax.Array) -> jax.Array:
    """On a CPU, the gradient of a reduction is much faster than that of ``reduce_window``."""
    side = x.shape[1] // 2
    return x[:, : 2 * side, : 2 * side].reshape(len(x), side, 2, side, 2, -1).max((2, 4))


def _classifier(logits: Callable[[Parameters, jax.Array], jax.Array], weights: Weights, rule: Rule) -> Program:
    def loss(p: Parameters, images: jax.Array, labels: jax.Array) -> jax.Array:
        return cross_entropy(logits(p, images.transpose(0, 2, 3, 1)), labels).mean()

    def reordered(values: Weights, order: tuple[int, ...]) -> Weights:
        return {name: value.transpose(order).copy() if value.ndim == 4 else value for name, value in values.items()}

    program = trainer(loss, reordered(weights, (2, 3, 1, 0)), rule)
    return program._replace(weights=lambda: reordered(program.weights(), (3, 2, 0, 1)))


def lenet(model: LeNet, weights: Weights, rule: Rule) -> Program:
    def logits(p: Parameters, h: jax.Array) -> jax.Array:
        for i in range(2):
            h = _pool(jax.nn.relu(_convolve(h, p[f"/features/conv_{i}.W"]) + p[f"/features/conv_{i}.b"]))
        h = jax.nn.relu(h.transpose(0, 3, 1, 2).reshape(len(h), -1) @ p["/mlp/linear_0.W"] + p["/mlp/linear_0.b"])
        return h @ p["/mlp/linear_1.W"] + p["/mlp/linear_1.b"]

    return _classifier(logits, weights, rule)


def resnet(model: ResNet, weights: Weights, rule: Rule) -> Program:
    def logits(p: Parameters, images: jax.Array) -> jax.Array:
        def apply(unit: Unit, x: jax.Array) -> jax.Array:
            scale, shift = (p[f"{unit.path}/norm.batch_norm_{name}"].ravel() for name in ("scale", "shift"))
            x = _convolve(x, p[f"{unit.path}/conv.W"], unit.step, unit.filter_size // 2)
            return jax.nn.standardize(x, (0, 1, 2), epsilon=EPSILON) * scale + shift

        h = jax.nn.relu(apply(model.stem(), images))
        for first, second, shortcut in model.blocks():
            h = jax.nn.relu(apply(second, jax.nn.relu(apply(first, h))) + (apply(shortcut, h) if shortcut else h))
        return h.mean((1, 2)) @ p["/linear.W"] + p["/linear.b"]

    return _classifier(logits, weights, rule)
