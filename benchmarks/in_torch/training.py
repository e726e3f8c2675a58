"""From a loss to a training step, with a fused optimiser."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import count

import numpy as np
import torch

from ..contenders import COMPILED, GRAPHED
from ..models import BETA1, BETA2, Program, Rule, Weights

Parameters = dict[str, torch.Tensor]

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
IN_GRAPHS = os.environ.get("BENCHMARK_CONTENDER", "").startswith(GRAPHED.key)
if DEVICE != "cpu":
    torch.backends.cudnn.benchmark = True


def maybe_compiled(function: Callable) -> Callable:
    """The function itself, except in the process of the ``torch.compile`` contender."""
    if os.environ.get("BENCHMARK_CONTENDER") != COMPILED.key:
        return function
    # One process serves many sizes. Each gets its own code, and none falls back to running uncompiled.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    return torch.compile(function, dynamic=False)


def as_parameters(weights: Weights) -> Parameters:
    return {name: torch.tensor(value, device=DEVICE, requires_grad=True) for name, value in weights.items()}


def trainer(loss: Callable[..., torch.Tensor], parameters: Parameters, rule: Rule) -> Program:
    if rule.name == "adam":
        optimizer = torch.optim.Adam(parameters.values(), rule.rate, (BETA1, BETA2), fused=True, capturable=IN_GRAPHS)
    else:
        optimizer = torch.optim.SGD(parameters.values(), rule.rate, fused=True)
    times = count(1)

    def update(*batch: torch.Tensor) -> torch.Tensor:
        if rule.name == "adam":  # PyTorch adds ε to the corrected root. This makes it the same rule as the others'.
            optimizer.param_groups[0]["eps"] = rule.epsilon / (1 - BETA2 ** next(times)) ** 0.5
        for parameter in parameters.values():
            parameter.grad = None
        value = loss(parameters, *batch)
        value.backward()
        optimizer.step()
        return value

    def step(*batch: np.ndarray) -> float:
        tensors = map(torch.from_numpy, batch)
        return update(*(tensors if DEVICE == "cpu" else [x.to(DEVICE) for x in tensors])).item()

    def weights() -> Weights:
        return {name: parameter.detach().cpu().numpy() for name, parameter in parameters.items()}

    return Program(_graphed(update) if IN_GRAPHS else step, weights)


def _graphed(update: Callable[..., torch.Tensor]) -> Callable[..., float]:
    """The whole step as one CUDA graph, captured for the shapes of the first batch."""
    graph, inputs, results = torch.cuda.CUDAGraph(), [], []

    def step(*batch: np.ndarray) -> float:
        if not inputs:
            inputs.extend(torch.from_numpy(x).to(DEVICE) for x in batch)
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    update(*inputs)
            with torch.cuda.graph(graph):
                results.append(update(*inputs))
        for target, x in zip(inputs, batch, strict=True):
            target.copy_(torch.from_numpy(x), non_blocking=True)
        graph.replay()
        return results[0].item()

    return step
