"""Convolutional nets, with images and filters stored channels-last."""

from __future__ import annotations

import torch
from torch.nn.functional import batch_norm, conv2d, cross_entropy, max_pool2d

from ..convolutional_models import EPSILON, LeNet, ResNet, Unit
from ..models import Program, Rule, Weights
from .training import DEVICE, Parameters, maybe_compiled, trainer


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x


def _parameters(weights: Weights) -> Parameters:
    return {
        name: _channels_last(torch.tensor(value, device=DEVICE)).requires_grad_() for name, value in weights.items()
    }


def lenet(model: LeNet, weights: Weights, rule: Rule) -> Program:
    def loss(p: Parameters, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        h = _channels_last(images)
        for i in range(2):
            h = max_pool2d(conv2d(h, p[f"/features/conv_{i}.W"], p[f"/features/conv_{i}.b"]).relu_(), 2)
        h = torch.addmm(p["/mlp/linear_0.b"], h.flatten(1), p["/mlp/linear_0.W"]).relu_()
        return cross_entropy(torch.addmm(p["/mlp/linear_1.b"], h, p["/mlp/linear_1.W"]), labels)

    return trainer(maybe_compiled(loss), _parameters(weights), rule)


def resnet(model: ResNet, weights: Weights, rule: Rule) -> Program:
    averages = {
        unit.path: (torch.zeros(unit.outputs).to(DEVICE), torch.ones(unit.outputs).to(DEVICE)) for unit in model.units()
    }
    stem, blocks = model.stem(), model.blocks()

    def loss(p: Parameters, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        def apply(unit: Unit, x: torch.Tensor) -> torch.Tensor:
            scale, shift = (p[f"{unit.path}/norm.batch_norm_{name}"].view(-1) for name in ("scale", "shift"))
            x = conv2d(x, p[f"{unit.path}/conv.W"], None, unit.step, unit.filter_size // 2)
            return batch_norm(x, *averages[unit.path], scale, shift, training=True, eps=EPSILON)

        h = apply(stem, _channels_last(images)).relu_()
        for first, second, shortcut in blocks:
            h = apply(second, apply(first, h).relu_()).add_(apply(shortcut, h) if shortcut else h).relu_()
        # Unlike that of a mean, the gradient of this pooling is channels-last too.
        pooled = torch.nn.functional.avg_pool2d(h, h.shape[2:]).flatten(1)
        return cross_entropy(torch.addmm(p["/linear.b"], pooled, p["/linear.W"]), labels)

    return trainer(maybe_compiled(loss), _parameters(weights), rule)
