"""Transformers from ``TransformerBlock``, with the batch and the length left open."""

from __future__ import annotations

import numpy as np

from bricks import function, nn, tensor as T
from bricks.core import Brick
from bricks.graph import SharedVariable, Variable

from ..models import Program, Rule, Weights
from ..transformer_models import Decoder, Transformer
from .training import trainer


class Network:
    """``layers`` has the bricks under each of the model's names: several where the model has their weights joined."""

    def __init__(self, model: Transformer, activation: Brick) -> None:
        self.tokens, self.positions = (
            nn.LookupTable(model.symbols, model.width),
            nn.LookupTable(model.length, model.width),
        )
        self.norm = nn.LayerNormalization(model.width)
        self.layers = {"tokens": [self.tokens], "positions": [self.positions], "norm": [self.norm]}
        self.blocks = []
        for i in range(model.layers):
            block = nn.TransformerBlock(
                model.width, model.heads, model.hidden, activation, causal=True, name=f"block_{i}"
            )
            attention, (up, down) = block.attention, block.mlp.linear_transformations
            self.layers |= {f"{i}.{norm.name}": [norm] for norm in block.norms.values()}
            self.layers |= {f"{i}.qkv": [attention.query, attention.key, attention.value]}
            self.layers |= {f"{i}.output": [attention.output], f"{i}.up": [up], f"{i}.down": [down]}
            self.blocks.append(block)

    def features(self, tokens: Variable, cache: nn.KeyValueCache | None = None) -> Variable:
        times = T.arange(tokens.shape[0]) + (0 if cache is None else cache.length)
        h = self.tokens.apply(tokens) + self.positions.apply(times)[:, None]
        for block in self.blocks:
            h = block.apply(h, cache=cache)
        return self.norm.apply(h)

    def load(self, weights: Weights) -> dict[str, list[SharedVariable]]:
        pieces = {}
        for name, value in weights.items():
            layer, _, own = name.rpartition(".")
            pieces[name] = [p for brick in self.layers[layer] for p in brick.parameters if p.name == own]
            for parameter, part in zip(pieces[name], np.split(value, len(pieces[name]), -1), strict=True):
                parameter.set_value(part)
        return pieces


def transformer(model: Transformer, weights: Weights, rule: Rule) -> Program:
    tokens, targets = T.lmatrix("tokens"), T.lmatrix("targets")
    network, readout = Network(model, nn.Rectifier()), nn.Linear(model.width, model.symbols)
    network.layers["readout"] = [readout]
    loss = nn.Softmax().categorical_cross_entropy(targets, readout.apply(network.features(tokens))).mean()
    pieces = network.load(weights)
    parameters = {f"{name}/{i}": p for name, parts in pieces.items() for i, p in enumerate(parts)}
    return trainer([tokens, targets], loss, parameters, rule)._replace(
        weights=lambda: {name: np.concatenate([p.get_value() for p in parts], -1) for name, parts in pieces.items()}
    )


def decoder(model: Decoder, weights: Weights, rule: Rule) -> Program:
    tokens, cache = T.lmatrix("tokens"), nn.KeyValueCache(model.length, model.batch)
    network = Network(model, nn.GELU(approximate=True))
    logits = network.features(tokens, cache)[-1] @ network.tokens.W.T
    network.load(weights)
    feed = function([tokens], logits)
    feed(*model.prompt())

    def step(token: np.ndarray) -> np.ndarray:
        cache.reset(keep=model.prompt_length)
        return model.generate(feed, token)

    return Program(step, dict)
