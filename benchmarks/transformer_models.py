"""Causal transformers with learned positions, and normalisation before each part and at the end.

Tokens are time-major. Each layer's queries, keys and values come from one matrix, as suits the peers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .models import Batch, Model, Shapes, Weights, generator

EPSILON = 1e-5


@dataclass(frozen=True)
class Transformer(Model):
    """Batches are ``(tokens, targets)``. The activation is ReLU."""

    family, builder, rule = "transformer", "transformer", "adam"

    batch: int
    width: int = 128
    heads: int = 4
    hidden: int = 512
    layers: int = 2
    symbols: int = 65
    length: int = 64

    def body_shapes(self) -> Shapes:
        width = self.width
        shapes: Shapes = {"tokens.W": (self.symbols, width), "positions.W": (self.length, width)}
        matrices = {"qkv": (width, 3 * width), "output": (width, width), "up": (width, self.hidden)}
        for layer in range(self.layers):
            for name, shape in (matrices | {"down": (self.hidden, width)}).items():
                shapes |= {f"{layer}.{name}.W": shape, f"{layer}.{name}.b": shape[1:]}
        norms = [
            *(f"{layer}.{name}" for layer in range(self.layers) for name in ("attention_norm", "mlp_norm")),
            "norm",
        ]
        return shapes | {f"{norm}.{name}": (width,) for norm in norms for name in ("scale", "shift")}

    def shapes(self) -> Shapes:
        return self.body_shapes() | {"readout.W": (self.width, self.symbols), "readout.b": (self.symbols,)}

    def weights(self) -> Weights:
        return {name: value + 1 if name.endswith("scale") else value for name, value in super().weights().items()}

    def batches(self) -> list[Batch]:
        return [tuple(generator("tokens").integers(self.symbols, size=(2, self.length, self.batch)))]

    def token_flop(self, seen: float) -> float:
        """The forward pass of a token that attends to so many."""
        return 2 * self.width * (self.layers * (4 * self.width + 2 * self.hidden + 2 * seen) + self.symbols)

    def flop(self) -> float:
        return 3 * self.batch * self.length * self.token_flop(self.length)


@dataclass(frozen=True)
class Decoder(Transformer):
    """GPT-2, with its tanh GELU and tied readout, and by default the sizes of distilgpt2.

    The prompt is cached beforehand. A step goes on from it with ``(token,)``, and then with the likeliest token, one
    call for each. It returns the largest logit of each of those calls.
    """

    builder = "decoder"

    width: int = 768
    heads: int = 12
    hidden: int = 3072
    layers: int = 6
    symbols: int = 50257
    length: int = 1024
    prompt_length: int = 64
    generated: int = 4

    def shapes(self) -> Shapes:
        return self.body_shapes()

    def prompt(self) -> Batch:
        return (generator("prompt").integers(self.symbols, size=(self.prompt_length, self.batch)),)

    def batches(self) -> list[Batch]:
        return [(generator("tokens").integers(self.symbols, size=(1, self.batch)),)]

    def generate(self, feed: Callable[[np.ndarray], np.ndarray], token: np.ndarray) -> np.ndarray:
        largest = []
        for _ in range(self.generated):
            logits = feed(token)
            token = logits.argmax(-1)[None]
            largest.append(np.take_along_axis(logits, token.T, -1))
        return np.array(largest)

    def flop(self) -> float:
        return self.batch * self.generated * self.token_flop(self.prompt_length + (self.generated + 1) / 2)
