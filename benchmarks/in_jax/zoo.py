"""Ordinary models. Images are NHWC and filters HWIO, and no running averages are kept."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import scan
from jax.nn import logsumexp, relu, sigmoid, softplus

from .. import zoo_models as zoo
from ..convolutional_models import EPSILON
from ..models import Program, Rule, Weights
from .convolutional import _convolve, _pool
from .recurrent import _recomputed, _rows
from .training import Parameters, cross_entropy, trainer

# The prediction and the loss, as functions of the parameters and a batch.
Functions = tuple[Callable[..., Array], Callable[..., Array]]


def _predictor(predict: Callable[..., Array], weights: Any) -> Program:
    run, parameters = jax.jit(predict), jax.device_put(weights)
    return Program(lambda *batch: np.asarray(run(parameters, *batch)), dict, "int32")


def _build(functions: Functions, model: zoo.Zoo, weights: Weights, rule: Rule) -> Program:
    def reordered(values: Weights, order: tuple[int, ...]) -> Weights:
        return {name: value.transpose(order).copy() if value.ndim == 4 else value for name, value in values.items()}

    (predict, loss), weights = functions, reordered(weights, (2, 3, 1, 0))
    program = _predictor(predict, weights) if model.inference else trainer(loss, weights, rule)
    return program._replace(weights=lambda: reordered(program.weights(), (3, 2, 0, 1)))


def _program(write: Callable[[Any], Functions]) -> Callable[[zoo.Zoo, Weights, Rule], Program]:
    return lambda model, weights, rule: _build(write(model), model, weights, rule)


def _classifier(logits: Callable[..., Array]) -> Functions:
    return lambda *a: jax.nn.softmax(logits(*a)), lambda *a: cross_entropy(logits(*a[:-1]), a[-1]).mean()


def _linear(p: Parameters, path: str, x: Array) -> Array:
    return x @ p[f"{path}.W"] + p[f"{path}.b"]


def _mlp(p: Parameters, h: Array) -> Array:
    for i in range(3):
        h = _linear(p, f"/mlp/linear_{i}", jnp.tanh(h) if i else h)
    return h


def _lstm(p: Parameters, path: str, x: Array, repeats: int | None = None, reverse: bool = False) -> Array:
    """The states for a sequence, or for so many repeats of one input, which is projected once."""
    x = _linear(p, f"{path}/fork/fork_inputs", x)

    @_recomputed
    def step(state: tuple[Array, Array], now: Array | None) -> tuple[tuple[Array, Array], Array]:
        h, c = state
        into, forget, cell, out = jnp.split((x if repeats else now) + h @ p[f"{path}/lstm.W_state"], 4, axis=1)
        c = sigmoid(forget) * c + sigmoid(into) * jnp.tanh(cell)
        h = sigmoid(out) * jnp.tanh(c)
        return (h, c), h

    start = tuple(_rows(p[f"{path}/lstm.initial_{name}"], x.shape[-2]) for name in ("state", "cells"))
    return scan(step, start, None if repeats else x, repeats, reverse)[1]


def embedding(model: zoo.Embedding, weights: Weights, rule: Rule) -> Program:
    """Only the rows in the batch are differentiated and updated, in place."""
    if model.inference:
        return _predictor(lambda p, words: (p["/words.W"][words] @ p["/neighbours.W"].T).argmax(1), weights)

    def loss(rows: Parameters) -> Array:
        scores = (rows["/neighbours.W"] * rows["/words.W"][:, None]).sum(2)
        return (softplus(-scores[:, 0]) + softplus(scores[:, 1:]).sum(1)).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(p: Parameters, words: Array, candidates: Array) -> tuple[Parameters, Array]:
        indices = {"/words.W": words, "/neighbours.W": candidates}
        value, gradients = jax.value_and_grad(loss)({name: p[name][indices[name]] for name in p})
        return {name: p[name].at[indices[name]].add(-rule.rate * gradients[name]) for name in p}, value

    tables = jax.device_put(weights, may_alias=False)

    def step(*batch: np.ndarray) -> np.ndarray:
        nonlocal tables
        tables, value = update(tables, *batch)
        return np.asarray(value)

    return Program(step, lambda: jax.tree.map(np.array, tables), "int32")


@_program
def tagger(model: zoo.Tagger) -> Functions:
    def emissions(p: Parameters, words: Array) -> Array:
        x = p["/words.W"][words]
        states = _lstm(p, "/bidirectional/forward", x), _lstm(p, "/bidirectional/backward", x, reverse=True)
        return _linear(p, "/scores", jnp.concatenate(states, 2))

    def viterbi(p: Parameters, words: Array) -> Array:
        def forward(best: Array, score: Array) -> tuple[Array, Array]:
            paths = best[:, :, None] + p["transitions"]
            return paths.max(1) + score, paths.argmax(1)

        scores = emissions(p, words)
        best, pointers = scan(forward, scores[0], scores[1:])
        rows = jnp.arange(len(best))
        first, later = scan(lambda tag, pointer: (pointer[rows, tag], tag), best.argmax(1), pointers, reverse=True)
        return jnp.concatenate([first[None], later])

    def loss(p: Parameters, words: Array, tags: Array) -> Array:
        def forward(total: Array, score: Array) -> tuple[Array, None]:
            return logsumexp(total[:, :, None] + p["transitions"], 1) + score, None

        scores = emissions(p, words)
        gold = jnp.take_along_axis(scores, tags[:, :, None], 2).sum() + p["transitions"][tags[:-1], tags[1:]].sum()
        return (logsumexp(scan(forward, scores[0], scores[1:])[0], 1).sum() - gold) / tags.shape[1]

    return viterbi, loss


@_program
def autoencoder(model: zoo.Autoencoder) -> Functions:
    def rebuild(p: Parameters, frames: Array) -> Array:
        return sigmoid(_linear(p, "/frames", _lstm(p, "/decoder", _lstm(p, "/encoder", frames)[-1], len(frames))))

    return rebuild, lambda p, frames: jnp.square(rebuild(p, frames) - frames).sum(2).mean()


def _depthwise(x: Array, filters: Array, step: int) -> Array:
    """Nine shifted products, which on a CPU are much faster than a convolution with groups."""
    side, padded = x.shape[1], jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = product(range(3), repeat=2)
    return sum(padded[:, i : i + side : step, j : j + side : step] * filters[i, j, 0] for i, j in taps)


@_program
def separable(model: zoo.Separable) -> Functions:
    def logits(p: Parameters, images: Array) -> Array:
        h = images.transpose(0, 2, 3, 1)
        for path, _, _, size, step, groups in model.layers():
            filters = p[f"{path}/conv.W"]
            scale, shift = (p[f"{path}/norm.batch_norm_{name}"].ravel() for name in ("scale", "shift"))
            h = _depthwise(h, filters, step) if groups > 1 else _convolve(h, filters, step, size // 2)
            # For inference, the statistics count as folded into the scale and the shift.
            h = relu((h if model.inference else jax.nn.standardize(h, (0, 1, 2), epsilon=EPSILON)) * scale + shift)
        return _linear(p, "/linear", h.mean((1, 2)))

    return _classifier(logits)


@_program
def unet(model: zoo.UNet) -> Functions:
    def pair(p: Parameters, path: str, x: Array) -> Array:
        for i in range(2):
            x = relu(_convolve(x, p[f"{path}/conv_{i}.W"], border=1) + p[f"{path}/conv_{i}.b"])
        return x

    def stage(p: Parameters, x: Array, level: int) -> Array:
        x = pair(p, f"/down_{level}", x)
        if level == model.depth:
            return x
        below = jnp.einsum("nhwc,ijcf->nhiwjf", stage(p, _pool(x), level + 1), p[f"/enlarge_{level}.W"])
        return pair(p, f"/up_{level}", jnp.concatenate([x, below.reshape(x.shape) + p[f"/enlarge_{level}.b"]], 3))

    def logits(p: Parameters, images: Array) -> Array:
        return (stage(p, images.transpose(0, 2, 3, 1), 0) @ p["/mask.W"].ravel() + p["/mask.b"])[:, None]

    def loss(p: Parameters, images: Array, masks: Array) -> Array:
        z = logits(p, images)
        return (softplus(z) - masks * z).mean()

    return lambda p, images: sigmoid(logits(p, images)), loss


@_program
def graph_net(model: zoo.GraphNet) -> Functions:
    def logits(p: Parameters, nodes: Array, senders: Array, receivers: Array) -> Array:
        h = _linear(p, "/embed", nodes)
        for i in range(model.rounds):
            messages = relu(_linear(p, f"/message_{i}", jnp.concatenate([h[senders], h[receivers]], 1)))
            h = h + relu(_linear(p, f"/update_{i}", jax.ops.segment_sum(messages, receivers, len(h))))
        return _linear(p, "/classes", h)

    return _classifier(logits)


@_program
def mixture(model: zoo.Mixture) -> Functions:
    def components(p: Parameters, x: Array) -> list[Array]:
        return jnp.split(_mlp(p, x).reshape(len(x), model.components, -1), [1, 1 + model.dimensions], 2)

    def variance(p: Parameters, x: Array) -> Array:
        logits, means, log_stds = components(p, x)
        shares = jax.nn.softmax(logits, 1)
        return (shares * (jnp.exp(2 * log_stds) + means**2)).sum(1) - (shares * means).sum(1) ** 2

    def loss(p: Parameters, x: Array, y: Array) -> Array:
        logits, means, log_stds = components(p, x)
        densities = -0.5 * ((y[:, None] - means) * jnp.exp(-log_stds)) ** 2 - log_stds - 0.5 * math.log(2 * math.pi)
        return -logsumexp(jax.nn.log_softmax(logits[..., 0]) + densities.sum(2), 1).mean()

    return variance, loss


def residual(model: zoo.Residual, weights: Weights, rule: Rule) -> Program:
    """The blocks' weights are stacked for ``lax.scan``, so that a call passes a few arrays and not a thousand."""
    names, blocks = [f"/linear_{i}.{kind}" for i in range(2) for kind in "Wb"], range(model.blocks)

    def logits(p: Parameters, x: Array) -> Array:
        def block(h: Array, layers: Parameters) -> tuple[Array, None]:
            return h + _linear(layers, "/linear_1", relu(_linear(layers, "/linear_0", h))), None

        return _linear(p, "/last", scan(block, _linear(p, "/first", x), {name: p[name] for name in names})[0])

    def unstacked() -> Weights:
        values = program.weights()
        parts = {f"/block_{i}{name}": w for name in names for i, w in enumerate(values.pop(name, ()))}
        return values | parts

    ends = {name: value for name, value in weights.items() if not name.startswith("/block")}
    stacks = {name: np.stack([weights[f"/block_{i}{name}"] for i in blocks]) for name in names}
    program = _build(_classifier(logits), model, ends | stacks, rule)
    return program._replace(weights=unstacked)


@_program
def curvature(model: zoo.Curvature) -> Functions:
    _, plain = _classifier(_mlp)

    def squares(parts: Parameters) -> Array:
        return sum(jnp.square(part).sum() for part in parts.values())

    def product(p: Parameters, *batch: Array) -> Array:
        return squares(jax.jvp(lambda p: jax.grad(plain)(p, *batch), (p,), (model.direction(),))[1])

    def loss(p: Parameters, *batch: Array) -> Array:
        value, gradients = jax.value_and_grad(plain)(p, *batch)
        return value + model.penalty * squares(gradients)

    return product, loss


def regression(model: zoo.Regression, weights: Weights, rule: Rule) -> Program:
    """The process serves other cases too, so float64 is on only while this one runs."""
    in_float64 = jax.enable_x64(True)
    with in_float64:
        program = _build((_mlp, lambda p, x, y: jnp.square(_mlp(p, x) - y).mean()), model, weights, rule)

    def step(*batch: np.ndarray) -> np.ndarray:
        with in_float64:
            return program.step(*batch)

    return program._replace(step=step)
