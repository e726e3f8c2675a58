"""From tokens to vectors."""

from __future__ import annotations

from typing import Any

from bricks import tensor as T
from bricks.core import Feedforward, Initializable, application, lazy, shared_floatx_nans
from bricks.graph import WEIGHT, SharedVariable, Variable, add_role
from bricks.graph.dtypes import FLOATS


class LookupTable(Initializable, Feedforward):
    """A row of ``dim`` weights for each of ``length`` tokens. Any other token, a negative one too, is an error.

    >>> from bricks.core import Identity
    >>> table, tokens = LookupTable(3, 2, weights_init=Identity()), T.lvector("tokens")
    >>> table.initialize()
    >>> table.apply(tokens).eval({tokens: [1, 2]})
    array([[0., 1.],
           [0., 0.]], dtype=float32)
    """

    has_bias = False

    @lazy(allocation=["length", "dim"])
    def __init__(self, length: int, dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.length, self.dim = length, dim

    input_dim = property(lambda self: self.length, lambda self, size: setattr(self, "length", size))
    output_dim = property(lambda self: self.dim, lambda self, size: setattr(self, "dim", size))

    @property
    def W(self) -> SharedVariable:
        if not self.parameters:
            raise AttributeError(f"{self.path} has not made this parameter. Call allocate() or initialize() first.")
        return self.parameters[0]

    def _allocate(self) -> None:
        self.parameters.append(shared_floatx_nans((self.length, self.dim), name="W"))
        add_role(self.W, WEIGHT)

    def _initialize(self) -> None:
        self.weights_init.initialize(self.W, self.rng)

    def get_dim(self, name: str) -> Any:
        return 0 if name == "indices" else super().get_dim(name)

    @application(inputs=["indices"], outputs=["output"])
    def apply(self, indices: Variable) -> Variable:
        """The rows for integers of any shape, in a new last axis."""
        indices = T.as_tensor_variable(indices)
        if indices.dtype in FLOATS:
            problem = f"The tokens are {indices.dtype}, not integers."
            raise TypeError(self.explain(problem, "Declare them with tensor.lvector or tensor.lmatrix."))
        problem = "The token {value} is not in the table, which has the tokens {low} to {high}."
        remedy = "Make the table longer, or map unknown tokens and padding to one that it has."
        return self.W[T.check_range(indices.astype("int64"), 0, self.length - 1, problem, remedy)]
