"""Bricks around one cell: with its input projection, or run in both directions."""

from __future__ import annotations

from typing import Any

from bricks import tensor as T
from bricks.core import Brick, Initializable, application, lazy, replicate
from bricks.graph import Variable
from bricks.graph.dtypes import FLOATS

from .parallel import Fork
from .recurrence import BaseRecurrent, Names, recurrent, require_cell


class RecurrentLayer(BaseRecurrent, Initializable):
    """A cell with the projections that make its inputs from one sequence of ``input_dim`` features.

    The projections are copies of ``prototype``, by default ``Linear``. With ``LookupTable()`` the layer reads tokens,
    and ``input_dim`` is their number. The keywords and outputs of ``apply`` are those of the cell.

    >>> from bricks.nn import GatedRecurrent
    >>> RecurrentLayer(GatedRecurrent(8), input_dim=3).apply(T.tensor3("x"), mask=T.matrix("mask"))
    recurrentlayer_apply_states
    """

    inferred_from_input = "input_dim"

    @lazy(allocation=["input_dim"])
    def __init__(self, cell: Brick, input_dim: int, prototype: Brick | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell, self.input_dim = require_cell(cell), input_dim
        self.fork = Fork(Names.of(self.cell.apply).inputs, prototype=prototype)
        self.children[:0] = [self.fork, self.cell]

    def _infer_input_dim(self, input_: Variable) -> Any:
        return super()._infer_input_dim(input_) if input_.dtype in FLOATS else None

    def _push_allocation_config(self) -> None:
        self.fork.input_dim, self.fork.output_dims = self.input_dim, self.cell.get_dims(self.fork.output_names)
        self.push_use_bias(self.fork)

    def get_dim(self, name: str) -> Any:
        return self.input_dim if name == "inputs" else self.cell.get_dim(name)

    @application
    def apply(self, inputs: Variable, mask: Variable | None = None, **kwargs: Any) -> list[Variable]:
        masks = {} if mask is None else {"mask": mask}
        if kwargs.get("checkpoint_every") is not None and not isinstance(self.cell, Bidirectional):
            return self.low_memory_apply(inputs, as_list=True, **masks, **kwargs)
        return self._through_cell(inputs, masks | kwargs)

    @recurrent
    def low_memory_apply(self, inputs: Variable, **kwargs: Any) -> list[Variable]:
        """``apply`` with the projections in the step, so that checkpoints spare their memory too."""
        return self._through_cell(inputs, kwargs | {"iterate": False})

    @low_memory_apply.delegate
    def low_memory_apply_delegate(self) -> Any:
        return self.apply

    def _through_cell(self, inputs: Variable, arguments: dict[str, Any]) -> list[Variable]:
        return self.cell.apply(as_list=True, **self.fork.apply(inputs, as_dict=True), **arguments)

    @apply.delegate
    def apply_delegate(self) -> Any:
        return self.cell.apply

    @apply.property("sequences")
    def apply_sequences(self) -> list[str]:
        return ["inputs", *(name for name in self.cell.apply.sequences if name not in self.fork.output_names)]

    @application
    def initial_states(self, batch_size: Any, *args: Any, **kwargs: Any) -> list[Variable]:
        return self.cell.initial_states(batch_size, *args, as_list=True, **kwargs)

    @initial_states.delegate
    def initial_states_delegate(self) -> Any:
        return self.cell.initial_states


class Bidirectional(Initializable):
    """Runs one copy of ``prototype`` forwards and another backwards, and joins their outputs along the features.

    Both halves are in the order of the input. Both copies get the same arguments, so wrap a ``RecurrentLayer`` to
    give each direction a projection of its own.
    """

    def __init__(self, prototype: Brick, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prototype = require_cell(prototype)
        self.children[:0] = [replicate(prototype, name) for name in ("forward", "backward")]

    def get_dim(self, name: str) -> Any:
        dim = self.children[0].get_dim(name)
        return 2 * dim if name in self.apply.outputs else dim

    @application
    def apply(self, *args: Any, **kwargs: Any) -> list[Variable]:
        if "reverse" in kwargs or not kwargs.get("iterate", True):
            raise TypeError(self.explain("It reads whole sequences in both directions, so it has no single step."))
        forward = self.children[0].apply(*args, as_list=True, **kwargs)
        backward = self.children[1].apply(*args, as_list=True, reverse=True, **kwargs)
        return [T.concatenate([ahead, back[::-1]], axis=2) for ahead, back in zip(forward, backward, strict=True)]

    @apply.delegate
    def apply_delegate(self) -> Any:
        return self.children[0].apply
