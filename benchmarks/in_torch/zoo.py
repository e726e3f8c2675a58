"""Ordinary models, with the library's LSTM kernel, images stored channels-last, and ``inference_mode``."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .. import zoo_models as zoo
from ..convolutional_models import EPSILON
from ..models import Program, Rule, Weights
from .convolutional import _channels_last
from .training import Parameters, maybe_compiled, trainer

# The prediction and the loss, as functions of the parameters and a batch.
Functions = tuple[Callable[..., Tensor], Callable[..., Tensor]]


def _parameter(name: str, value: np.ndarray) -> Tensor:
    """Stored as its kernel reads it."""
    tensor = torch.tensor(value)
    if name.endswith(("W_state", "fork_inputs.W")):
        return tensor.T.contiguous().T.requires_grad_()
    return _channels_last(tensor).requires_grad_()


def _predictor(predict: Callable[..., Tensor], p: Parameters, mode: Callable = torch.inference_mode) -> Program:
    def step(*batch: np.ndarray) -> np.ndarray:
        with mode():
            return predict(p, *map(torch.from_numpy, batch)).numpy()

    return Program(step, dict)


def _program(write: Callable[[Any], Functions]) -> Callable[[zoo.Zoo, Weights, Rule], Program]:
    def build(model: zoo.Zoo, weights: Weights, rule: Rule) -> Program:
        predict, loss = map(maybe_compiled, write(model))
        p = {name: _parameter(name, value) for name, value in weights.items()}
        if not model.inference:
            return trainer(loss, p, rule)
        return _predictor(predict, p, torch.enable_grad if isinstance(model, zoo.Curvature) else torch.inference_mode)

    return build


def _classifier(logits: Callable[..., Tensor]) -> Functions:
    return lambda *a: logits(*a).softmax(1), lambda *a: F.cross_entropy(logits(*a[:-1]), a[-1])


def _linear(p: Parameters, path: str, x: Tensor) -> Tensor:
    if x.ndim == 2:
        return torch.addmm(p[f"{path}.b"], x, p[f"{path}.W"])
    return F.linear(x, p[f"{path}.W"].T, p[f"{path}.b"])


def _mlp(p: Parameters, h: Tensor) -> Tensor:
    for i in range(3):
        h = _linear(p, f"/mlp/linear_{i}", h.tanh_() if i else h)
    return h


def _lstm(p: Parameters, x: Tensor, *paths: str) -> Tensor:
    """What ``torch.nn.LSTM`` calls, with a path for each direction."""
    weights = []
    for path in paths:
        bias = p[f"{path}/fork/fork_inputs.b"]
        weights += [p[f"{path}/fork/fork_inputs.W"].T, p[f"{path}/lstm.W_state"].T, bias, torch.zeros_like(bias)]
    start = [
        torch.stack([p[f"{path}/lstm.initial_{name}"].expand(x.shape[1], -1) for path in paths])
        for name in ("state", "cells")
    ]
    return torch.lstm(x, start, weights, True, 1, 0.0, torch.is_grad_enabled(), len(paths) == 2, False)[0]


def embedding(model: zoo.Embedding, weights: Weights, rule: Rule) -> Program:
    """Only the rows in the batch are differentiated and updated, which is quicker than a sparse gradient."""
    p = {name: torch.tensor(value) for name, value in weights.items()}
    if model.inference:
        return _predictor(lambda p, words: (p["/words.W"][words] @ p["/neighbours.W"].T).argmax(1), p)

    def step(*batch: np.ndarray) -> float:
        indices = [torch.from_numpy(x).view(-1) for x in batch]
        rows = [table.index_select(0, i).requires_grad_() for table, i in zip(p.values(), indices, strict=True)]
        scores = (rows[1].view(len(rows[0]), -1, model.width) * rows[0][:, None]).sum(2)
        loss = (F.softplus(-scores[:, 0]) + F.softplus(scores[:, 1:]).sum(1)).mean()
        for table, i, gradient in zip(p.values(), indices, torch.autograd.grad(loss, rows), strict=True):
            table.index_add_(0, i, gradient.mul_(-rule.rate))
        return loss.item()

    return Program(step, lambda: {name: table.numpy() for name, table in p.items()})


@_program
def tagger(model: zoo.Tagger) -> Functions:
    def emissions(p: Parameters, words: Tensor) -> Tensor:
        states = _lstm(p, F.embedding(words, p["/words.W"]), "/bidirectional/forward", "/bidirectional/backward")
        return _linear(p, "/scores", states)

    def viterbi(p: Parameters, words: Tensor) -> Tensor:
        (best, *scores), pointers = emissions(p, words), []
        for score in scores:
            best, pointer = (best[:, :, None] + p["transitions"]).max(1)
            best += score
            pointers.append(pointer)
        tags = [best.argmax(1, keepdim=True)]
        for pointer in reversed(pointers):
            tags.append(pointer.gather(1, tags[-1]))
        return torch.stack(tags[::-1])[..., 0]

    def loss(p: Parameters, words: Tensor, tags: Tensor) -> Tensor:
        scores = emissions(p, words)
        total, *later = scores.unbind()
        for score in later:
            total = (total[:, :, None] + p["transitions"]).logsumexp(1) + score
        gold = scores.gather(2, tags[:, :, None]).sum() + p["transitions"][tags[:-1], tags[1:]].sum()
        return (total.logsumexp(1).sum() - gold) / tags.shape[1]

    return viterbi, loss


@_program
def autoencoder(model: zoo.Autoencoder) -> Functions:
    def rebuild(p: Parameters, frames: Tensor) -> Tensor:
        code = _lstm(p, frames, "/encoder")[-1]
        return _linear(p, "/frames", _lstm(p, code.expand(len(frames), -1, -1), "/decoder")).sigmoid()

    return rebuild, lambda p, frames: F.mse_loss(rebuild(p, frames), frames) * model.features


@_program
def separable(model: zoo.Separable) -> Functions:
    layers = model.layers()
    averages = {layer.path: (torch.zeros(layer.outputs), torch.ones(layer.outputs) - EPSILON) for layer in layers}

    def logits(p: Parameters, images: Tensor) -> Tensor:
        h = _channels_last(images)
        for path, _, _, size, step, groups in layers:
            scale, shift = (p[f"{path}/norm.batch_norm_{name}"].view(-1) for name in ("scale", "shift"))
            h = F.conv2d(h, p[f"{path}/conv.W"], None, step, size // 2, groups=groups)
            h = F.batch_norm(h, *averages[path], scale, shift, training=not model.inference, eps=EPSILON).relu_()
        return _linear(p, "/linear", F.avg_pool2d(h, h.shape[2:]).flatten(1))

    return _classifier(logits)


@_program
def unet(model: zoo.UNet) -> Functions:
    def pair(p: Parameters, path: str, x: Tensor) -> Tensor:
        for i in range(2):
            x = F.conv2d(x, p[f"{path}/conv_{i}.W"], p[f"{path}/conv_{i}.b"], padding=1).relu_()
        return x

    def stage(p: Parameters, x: Tensor, level: int) -> Tensor:
        x = pair(p, f"/down_{level}", x)
        if level == model.depth:
            return x
        filters, bias = p[f"/enlarge_{level}.W"].transpose(0, 1), p[f"/enlarge_{level}.b"]
        below = F.conv_transpose2d(stage(p, F.max_pool2d(x, 2), level + 1), filters, bias, stride=2)
        return pair(p, f"/up_{level}", torch.cat([x, below], 1))

    def logits(p: Parameters, images: Tensor) -> Tensor:
        return F.conv2d(stage(p, _channels_last(images), 0), p["/mask.W"], p["/mask.b"])

    return lambda p, x: logits(p, x).sigmoid_(), lambda p, x, y: F.binary_cross_entropy_with_logits(logits(p, x), y)


@_program
def graph_net(model: zoo.GraphNet) -> Functions:
    def logits(p: Parameters, nodes: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        h = _linear(p, "/embed", nodes)
        for i in range(model.rounds):
            ends = torch.cat([h.index_select(0, senders), h.index_select(0, receivers)], 1)
            received = torch.zeros_like(h).index_add_(0, receivers, _linear(p, f"/message_{i}", ends).relu_())
            h = h + _linear(p, f"/update_{i}", received).relu_()
        return _linear(p, "/classes", h)

    return _classifier(logits)


@_program
def mixture(model: zoo.Mixture) -> Functions:
    def components(p: Parameters, x: Tensor) -> tuple[Tensor, ...]:
        return _mlp(p, x).view(len(x), model.components, -1).split([1, model.dimensions, model.dimensions], 2)

    def variance(p: Parameters, x: Tensor) -> Tensor:
        logits, means, log_stds = components(p, x)
        shares = logits.softmax(1)
        return (shares * ((2 * log_stds).exp() + means.square())).sum(1) - (shares * means).sum(1).square()

    def loss(p: Parameters, x: Tensor, y: Tensor) -> Tensor:
        logits, means, log_stds = components(p, x)
        densities = -0.5 * ((y[:, None] - means) / log_stds.exp()).square() - log_stds - 0.5 * math.log(2 * math.pi)
        return -(logits.squeeze(2).log_softmax(1) + densities.sum(2)).logsumexp(1).mean()

    return variance, loss


@_program
def residual(model: zoo.Residual) -> Functions:
    def logits(p: Parameters, x: Tensor) -> Tensor:
        h = _linear(p, "/first", x)
        for i in range(model.blocks):
            h = _linear(p, f"/block_{i}/linear_1", _linear(p, f"/block_{i}/linear_0", h).relu_()).add_(h)
        return _linear(p, "/last", h)

    return _classifier(logits)


@_program
def curvature(model: zoo.Curvature) -> Functions:
    (_, plain), direction = _classifier(_mlp), [torch.tensor(part) for part in model.direction().values()]

    def squares(parts: tuple[Tensor, ...]) -> Tensor:
        return sum(part.square().sum() for part in parts)

    def product(p: Parameters, *batch: Tensor) -> Tensor:
        gradients = torch.autograd.grad(plain(p, *batch), list(p.values()), create_graph=True)
        return squares(torch.autograd.grad(gradients, list(p.values()), direction))

    def loss(p: Parameters, *batch: Tensor) -> Tensor:
        value = plain(p, *batch)
        return value + model.penalty * squares(torch.autograd.grad(value, list(p.values()), create_graph=True))

    return product, loss


@_program
def regression(model: zoo.Regression) -> Functions:
    return _mlp, lambda p, x, y: F.mse_loss(_mlp(p, x), y)
