"""Transformers, with the library's kernels for attention and normalisation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy, embedding, gelu, layer_norm, scaled_dot_product_attention

from ..models import Program, Rule, Weights
from ..transformer_models import EPSILON, Decoder, Transformer
from .training import Parameters, as_parameters, maybe_compiled, trainer


def _affine(p: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    return torch.addmm(p[f"{name}.b"], x, p[f"{name}.W"])


def _features(
    model: Transformer, p: Parameters, tokens: torch.Tensor, start: int, activation: Callable, attend: Callable
) -> torch.Tensor:
    """A row for each time of each example in turn. ``attend(layer, queries, keys, values)`` mixes the times."""

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return layer_norm(x, (model.width,), p[f"{name}.scale"], p[f"{name}.shift"], EPSILON)

    length, batch = tokens.shape
    h = (embedding(tokens.T, p["tokens.W"]) + p["positions.W"][start : start + length]).flatten(0, 1)
    for i in range(model.layers):
        heads = _affine(p, f"{i}.qkv", norm(f"{i}.attention_norm", h)).view(batch, length, 3, model.heads, -1)
        mixed = attend(i, *(x.transpose(1, 2) for x in heads.unbind(2)))
        h = h + _affine(p, f"{i}.output", mixed.transpose(1, 2).reshape(-1, model.width))
        h = h + _affine(p, f"{i}.down", activation(_affine(p, f"{i}.up", norm(f"{i}.mlp_norm", h))))
    return norm("norm", h)


def transformer(model: Transformer, weights: Weights, rule: Rule) -> Program:
    def attend(layer: int, *heads: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(*heads, is_causal=True)

    def loss(p: Parameters, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = _affine(p, "readout", _features(model, p, tokens, 0, torch.relu_, attend))
        return cross_entropy(logits, targets.T.flatten())

    return trainer(maybe_compiled(loss), as_parameters(weights), rule)


def decoder(model: Decoder, weights: Weights, rule: Rule) -> Program:
    p = {name: torch.tensor(value) for name, value in weights.items()}
    cache = torch.zeros(model.layers, 2, model.batch, model.heads, model.length, model.width // model.heads)
    readout = p["tokens.W"].T.contiguous()  # A copy in this order is read faster than the table itself.
    cached = 0

    def attend(layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        end = cached + queries.shape[2]
        all_keys, all_values = cache[layer, :, :, :, :end]
        all_keys[:, :, cached:], all_values[:, :, cached:] = keys, values
        return scaled_dot_product_attention(queries, all_keys, all_values, is_causal=not cached)

    @torch.inference_mode()
    def feed(tokens: np.ndarray) -> np.ndarray:
        nonlocal cached
        h = _features(model, p, torch.from_numpy(tokens), cached, partial(gelu, approximate="tanh"), attend)
        cached += len(tokens)
        return (h.view(model.batch, -1, model.width)[:, -1] @ readout).numpy()

    feed(*model.prompt())

    def step(token: np.ndarray) -> np.ndarray:
        nonlocal cached
        cached = model.prompt_length
        return model.generate(feed, token)

    return Program(step, dict)
