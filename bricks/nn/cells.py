"""Recurrent cells. They take inputs that are projected already, and learn their initial states."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import (
    Brick,
    Identity,
    Initializable,
    Orthogonal,
    Sparse,
    application,
    lazy,
    shared_floatx_nans,
    shared_floatx_zeros,
)
from bricks.graph import INITIAL_STATE, WEIGHT, SharedVariable, Variable, add_role, has_roles

from .activations import Logistic, Tanh
from .masks import apply_mask, expect_shape
from .recurrence import BaseRecurrent, recurrent


class _Cell(BaseRecurrent, Initializable):
    """A cell of ``dim`` units, with one learned vector for each state."""

    dim: int
    #: The size of each argument, in multiples of ``dim``.
    widths: tuple[tuple[str, int], ...]

    def get_dim(self, name: str) -> Any:
        if (width := dict(self.widths, mask=0).get(name)) is None:
            return super().get_dim(name)
        self._require(["dim"])
        return width * self.dim

    def _weights(self, name: str, *shape: int) -> SharedVariable:
        self.parameters.append(weights := shared_floatx_nans(shape, name=name))
        add_role(weights, WEIGHT)
        return weights

    def _learned_state(self, name: str) -> SharedVariable:
        self.parameters.append(state := shared_floatx_zeros(self.dim, name=name))
        add_role(state, INITIAL_STATE)
        return state

    def _learned_states(self) -> list[SharedVariable]:
        return [x for x in self.parameters if has_roles(x, [INITIAL_STATE])]

    def _initialize(self) -> None:
        for state in self._learned_states():
            state.set_value(np.zeros(self.dim))

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        return [T.alloc(state, batch_size, self.dim) for state in self._learned_states()]

    @initial_states.property("outputs")
    def initial_states_outputs(self) -> list[str]:
        return self.apply.states  # type: ignore[attr-defined]

    def _checked(self, **arguments: Any) -> list[Variable]:
        """One step's arguments, checked to have the first one's batch size and their own widths."""
        remedy = "Sequences are (time, batch, features). RecurrentLayer projects inputs of any width for a cell."
        first = T.as_tensor_variable(next(iter(arguments.values())))
        batch = first.shape[0] if first.ndim else 1
        return [
            expect_shape(x, name, [batch, self.get_dim(name)], "(batch, features)", remedy, step=True)
            for name, x in arguments.items()
        ]


class SimpleRecurrent(_Cell):
    """``states = activation(inputs + states @ W)``."""

    widths = (("inputs", 1), ("states", 1))

    @lazy(allocation=["dim"])
    def __init__(self, dim: int, activation: Brick | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = dim
        self.children.insert(0, activation or Tanh())

    def _allocate(self) -> None:
        self.W = self._weights("W", self.dim, self.dim)
        self._learned_state("initial_state")

    def _initialize(self) -> None:
        super()._initialize()
        self.weights_init.initialize(self.W, self.rng)

    @recurrent(sequences=["inputs", "mask"], states=["states"], contexts=[], outputs=["states"])
    def apply(self, inputs: Variable, states: Variable, mask: Variable | None = None) -> Variable:
        """From ``inputs`` of shape (time, batch, dim) to states of the same shape."""
        inputs, states = self._checked(inputs=inputs, states=states)
        return apply_mask(mask, self.children[0].apply(inputs + T.dot(states, self.W)), states)


class _GatedCell(_Cell):
    @lazy(allocation=["dim"])
    def __init__(self, dim: int, activation: Any = None, gate_activation: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim, self.activation, self.gate_activation = dim, activation or Tanh(), gate_activation or Logistic()
        self.children[:0] = dict.fromkeys([self.activation, self.gate_activation])

    def _columns(self, x: Variable, count: int) -> list[Variable]:
        return [x[:, i * self.dim : (i + 1) * self.dim] for i in range(count)]


class LSTM(_GatedCell):
    """Long short-term memory. The inputs hold the input gate, forget gate, cell input and output gate, in this order.

    The gates also see the cells through diagonal weights, unless ``peepholes`` is off. ``weights_init`` fills those
    too, but they start at zero if it makes only matrices, as ``Orthogonal`` does.

    >>> lstm, x = LSTM(3), T.tensor3("x")
    >>> lstm.initialize()
    >>> states, cells = lstm.apply(x)
    >>> states.eval({x: np.ones((5, 2, 12))}).shape
    (5, 2, 3)
    """

    widths = (("inputs", 4), ("states", 1), ("cells", 1))

    @lazy(allocation=["dim"])
    def __init__(
        self, dim: int, activation: Any = None, gate_activation: Any = None, peepholes: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(dim, activation, gate_activation, **kwargs)
        self.peepholes = peepholes

    def _allocate(self) -> None:
        self.W_state = self._weights("W_state", self.dim, 4 * self.dim)
        self.W_cell_to_in, self.W_cell_to_forget, self.W_cell_to_out = (
            self._weights(f"W_cell_to_{gate}", self.dim) if self.peepholes else None for gate in ("in", "forget", "out")
        )
        self.initial_state_, self.initial_cells = map(self._learned_state, ("initial_state", "initial_cells"))

    def _initialize(self) -> None:
        super()._initialize()
        self.weights_init.initialize(self.W_state, self.rng)
        for peephole in filter(None, (self.W_cell_to_in, self.W_cell_to_forget, self.W_cell_to_out)):
            if isinstance(self.weights_init, Orthogonal | Identity | Sparse):
                peephole.set_value(np.zeros(self.dim))
            else:
                self.weights_init.initialize(peephole, self.rng)

    @recurrent(sequences=["inputs", "mask"], states=["states", "cells"], contexts=[], outputs=["states", "cells"])
    def apply(
        self, inputs: Variable, states: Variable, cells: Variable, mask: Variable | None = None
    ) -> tuple[Variable, Variable]:
        """From ``inputs`` of shape (time, batch, 4 × dim) to states and cells of shape (time, batch, dim)."""

        def gate(x: Variable, seen: Variable, peephole: Variable | None) -> Variable:
            return self.gate_activation.apply(x if peephole is None else x + seen * peephole)

        inputs, states, cells = self._checked(inputs=inputs, states=states, cells=cells)
        into, forget, candidate, out = self._columns(inputs + T.dot(states, self.W_state), 4)
        kept = gate(forget, cells, self.W_cell_to_forget) * cells
        new_cells = kept + gate(into, cells, self.W_cell_to_in) * self.activation.apply(candidate)
        new_states = gate(out, new_cells, self.W_cell_to_out) * self.activation.apply(new_cells)
        return apply_mask(mask, new_states, states), apply_mask(mask, new_cells, cells)


class GatedRecurrent(_GatedCell):
    """A gated recurrent unit. ``gate_inputs`` hold the update gate ``z`` and then the reset gate ``r``.

    ``states = z * activation(inputs + (r * states) @ state_to_state) + (1 - z) * states``.
    """

    widths = (("inputs", 1), ("gate_inputs", 2), ("states", 1))

    def _allocate(self) -> None:
        self.state_to_state = self._weights("state_to_state", self.dim, self.dim)
        self.state_to_gates = self._weights("state_to_gates", self.dim, 2 * self.dim)
        self._learned_state("initial_state")

    def _initialize(self) -> None:
        super()._initialize()
        self.weights_init.initialize(self.state_to_state, self.rng)
        # One square matrix for each gate, so that each is orthogonal or the identity if that is asked for.
        gates = [self.weights_init.generate(self.rng, (self.dim, self.dim)) for _ in range(2)]
        self.state_to_gates.set_value(np.hstack(gates))

    @recurrent(sequences=["inputs", "gate_inputs", "mask"], states=["states"], contexts=[], outputs=["states"])
    def apply(
        self, inputs: Variable, gate_inputs: Variable, states: Variable, mask: Variable | None = None
    ) -> Variable:
        """From ``inputs`` (time, batch, dim) and ``gate_inputs`` (time, batch, 2 × dim) to the states."""
        inputs, gate_inputs, states = self._checked(inputs=inputs, gate_inputs=gate_inputs, states=states)
        update, reset = self._columns(self.gate_activation.apply(gate_inputs + T.dot(states, self.state_to_gates)), 2)
        candidate = self.activation.apply(inputs + T.dot(states * reset, self.state_to_state))
        return apply_mask(mask, update * candidate + (1 - update) * states, states)
