"""The recurrent models. Sequences are time-major, initial states are learned, and a mask of 0 keeps the state.

A loss is the mean cross-entropy of the unmasked steps.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .models import Batch, Model, Rule, Shapes, Weights, generator

NORM_EPSILON = 1e-5


def _sequences(label: str, symbols: int, length: int, batch: int) -> tuple[np.ndarray, np.ndarray]:
    """Symbols and their mask. The first sequence is the longest, and the last is half of that."""
    lengths = np.linspace(length, length / 2, batch)
    mask = np.arange(length)[:, None] < lengths
    return generator(label).integers(symbols, size=(length, batch)), mask.astype("float32")


def _gru_shapes(prefix: str, width: int) -> Shapes:
    """The gates are update and reset. The candidate is ``tanh((h * reset) @ state_to_state + input)``."""
    shapes = {"state_to_state": (width, width), "state_to_gates": (width, 2 * width), "initial_state": (width,)}
    return {prefix + name: shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Recurrent(Model):
    """There is a batch for each of ``lengths``."""

    family, rule = "recurrent", "adam"

    width: int
    batch: int
    lengths: tuple[int, ...] = (100,)
    symbols: int = 65

    def multiplied(self) -> list[str]:
        """The matrices that take part in products, as opposed to being looked up."""
        return [name for name, shape in self.shapes().items() if len(shape) == 2 and not name.endswith("table")]

    def flop(self) -> float:
        shapes = self.shapes()
        return 6 * self.batch * np.mean(self.lengths) * sum(np.prod(shapes[name]) for name in self.multiplied())

    def weights(self) -> Weights:
        """A looked-up row is a whole input, so it starts near 1 in size whatever the number of rows."""
        return {
            name: value * len(value) ** 0.5 if name.endswith("table") else value
            for name, value in super().weights().items()
        }


class LanguageModel(Recurrent):
    """A cell and a linear readout of its states. Batches are ``(symbols, mask, labels)``."""

    def readout_shapes(self) -> Shapes:
        return {"readout.W": (self.width, self.symbols), "readout.b": (self.symbols,)}

    def batches(self) -> list[Batch]:
        sizes = [(self.symbols, length, self.batch) for length in self.lengths]
        return [(*_sequences("symbols", *size), _sequences("labels", *size)[0]) for size in sizes]


class LSTM(LanguageModel):
    """Symbols are looked up into the gates: in, forget, cell, out. The output gate peeks at the new cell."""

    builder = "lstm"

    def shapes(self) -> Shapes:
        n = self.width
        vectors = ("W_cell_to_in", "W_cell_to_forget", "W_cell_to_out", "initial_state", "initial_cells")
        matrices = {"table": (self.symbols, 4 * n), "W_state": (n, 4 * n)}
        return matrices | dict.fromkeys(vectors, (n,)) | self.readout_shapes()


class NormalizedGRU(LanguageModel):
    """A GRU with looked-up inputs. Both products with the state are layer-normalised, with gains of ``1 + gain``."""

    builder = "normalized_gru"

    def shapes(self) -> Shapes:
        n = self.width
        tables = {"input_table": (self.symbols, n), "gate_table": (self.symbols, 2 * n)}
        return tables | _gru_shapes("", n) | {"gain": (n,), "gate_gain": (2 * n,)} | self.readout_shapes()


class GatedLinear(LanguageModel):
    """``h = h + z * (x @ W_input - h)``, where ``z = sigmoid(x @ W_gate + b_gate)`` and ``x`` is looked up."""

    builder = "gated_linear"

    def shapes(self) -> Shapes:
        n = self.width
        matrices = {"table": (self.symbols, n), "W_input": (n, n), "W_gate": (n, n)}
        return matrices | {"b_gate": (n,), "initial_state": (n,)} | self.readout_shapes()


class Sampler(LSTM):
    """The LSTM fed with its own samples. A batch is the symbols to start from, and a step returns those drawn."""

    builder = "sampler"

    def batches(self) -> list[Batch]:
        return [(np.zeros(self.batch, "int64"),)]

    def flop(self) -> float:
        return super().flop() / 3

    def check_start(self) -> tuple[Weights, Rule]:
        """Frameworks draw different random numbers, so the readout is made too sharp for them to matter."""
        weights, rule = super().check_start()
        return weights | {name: weights[name] * 1e6 for name in self.readout_shapes()}, rule


class Attention(Recurrent):
    """A GRU encoder with looked-up inputs, and a GRU decoder as in a sequence generator with content attention.

    At each step the decoder's previous state gives energies ``tanh(preprocessed + state @ transform) @ energy``, whose
    masked softmax over time weighs the encoder's states into a glimpse. The label is read out from the previous state
    and the glimpse. The label's forked feedback and the distributed glimpse then make the GRU's inputs and gate inputs.
    Batches are ``(source, source_mask, labels, mask)``.
    """

    builder = "attention"

    def shapes(self) -> Shapes:
        n, symbols = self.width, self.symbols
        return {
            "encoder.input_table": (symbols, n),
            "encoder.gate_table": (symbols, 2 * n),
            **_gru_shapes("encoder.", n),
            "feedback_table": (symbols, n),
            "fork_inputs.W": (n, n),
            "fork_inputs.b": (n,),
            "fork_gate_inputs.W": (n, 2 * n),
            "fork_gate_inputs.b": (2 * n,),
            "preprocess.W": (n, n),
            "preprocess.b": (n,),
            "transform": (n, n),
            "energy": (n,),
            "distribute_inputs": (n, n),
            "distribute_gate_inputs": (n, 2 * n),
            **_gru_shapes("decoder.", n),
            "readout.states": (n, symbols),
            "readout.glimpses": (n, symbols),
            "readout.b": (symbols,),
        }

    def batches(self) -> list[Batch]:
        sizes = [(self.symbols, length, self.batch) for length in self.lengths]
        return [(*_sequences("source", *size), *_sequences("labels", *size)) for size in sizes]
