"""From a loss to a training step, with a fused optimiser."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import count

import numpy as np
import torch

from ..contenders import COMPILED
from ..models import BETA1, BETA2, Program, Rule, Weights

Parameters = dict[str, torch.Tensor]


def maybe_compiled(function: Callable) -> Callable:
    """The function itself, except in the process of the ``torch.compile`` contender."""
    if os.environ.get("BENCHMARK_CONTENDER") != COMPILED.key:
        return function
    # One process serves many sizes. Each gets its own code, and none falls back to running uncompiled.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    return torch.compile(function, dynamic=False)


def as_parameters(weights: Weights) -> Parameters:
    return {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}


def trainer(loss: Callable[..., torch.Tensor], parameters: Parameters, rule: Rule) -> Program:
    if rule.name == "adam":
        optimizer = torch.optim.Adam(parameters.values(), rule.rate, (BETA1, BETA2), fused=True)
    else:
        optimizer = torch.optim.SGD(parameters.values(), rule.rate, fused=True)
    times = count(1)

    def step(*batch: np.ndarray) -> float:
        if rule.name == "adam":  # PyTorch adds ε to the corrected root. This makes it the same rule as the others'.
            optimizer.param_groups[0]["eps"] = rule.epsilon / (1 - BETA2 ** next(times)) ** 0.5
        for parameter in parameters.values():
            parameter.grad = None
        value = loss(parameters, *map(torch.from_numpy, batch))
        value.backward()
        optimizer.step()
        return value.item()

    return Program(step, lambda: {name: parameter.detach().numpy() for name, parameter in parameters.items()})
