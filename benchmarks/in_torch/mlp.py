"""Multilayer perceptrons."""

from __future__ import annotations

import torch
from torch.nn.functional import cross_entropy

from ..models import MLP, Program, Rule, Weights
from .training import Parameters, as_parameters, maybe_compiled, trainer


def mlp(model: MLP, weights: Weights, rule: Rule) -> Program:
    activation, layers = {"tanh": torch.tanh_, "relu": torch.relu_}[model.activation], model.layers()

    def loss(p: Parameters, h: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        for i, (matrix, bias) in enumerate(layers):
            h = torch.addmm(p[bias], activation(h) if i else h, p[matrix])
        return cross_entropy(h, labels)

    return trainer(maybe_compiled(loss), as_parameters(weights), rule)
