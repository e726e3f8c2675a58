"""Truncated backpropagation through time: each training batch starts where the one before it ended."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bricks import tensor as T
from bricks.graph import ShapeError, SharedVariable, Variable, shared, training_mode
from bricks.graph.origin import current_origin

from .masks import expect_shape

Updates = dict[Variable, Variable]


class CarriedState:
    """Given as ``carry=`` to a recurrent application, it keeps the final states for the next training batch.

    Row ``i`` of a batch must continue row ``i`` of the batch before. The gradient stops between batches. The usual
    initial states serve for the first batch, and for the rows where ``restart``, a symbolic scalar or vector, is not 0.

    Only a training step reads or writes the states. Validation and inference start from the initial states, at any
    batch size. Checkpoints hold the states, and weight files do not.

    >>> from bricks.algorithms import UpdatesAlgorithm
    >>> from bricks.core import Identity as Eye
    >>> from bricks.nn import Identity, SimpleRecurrent
    >>> adder, total = SimpleRecurrent(1, Identity(), weights_init=Eye()), shared(0.0)
    >>> adder.initialize()
    >>> states = adder.apply(T.tensor3("x"), carry=CarriedState(batch_size=1))
    >>> algorithm = UpdatesAlgorithm([(total, states[-1].sum())])
    >>> for _ in range(3):
    ...     algorithm.process_batch({"x": np.ones((2, 1, 1))})
    >>> float(total.get_value())
    6.0
    """

    def __init__(self, batch_size: int, restart: Variable | None = None) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size is the number of rows in every training batch, not {batch_size!r}.")
        self.batch_size, self.restart = int(batch_size), restart
        self._filled: list[SharedVariable] = []

    def reset(self) -> None:
        """Start the next batch from the initial states."""
        for flag in self._filled:
            flag.set_value(False)

    def hold(self, label: str, initial: Variable) -> tuple[Variable, Callable[[Variable], Updates]]:
        """Keep one state. Returns the value to start from, and a function from the final value to the updates."""
        sizes = [size for size in initial.dims[1:] if isinstance(size, int)]
        if len(sizes) != initial.ndim - 1:
            problem = f"The state {label} cannot be carried: it needs a batch axis and then axes of fixed sizes."
            raise ShapeError(current_origin().explain(problem, "Declare the sizes, as with tensor.specify_shape."))
        saved = shared(np.zeros((self.batch_size, *sizes), initial.dtype), f"{label}:carried")
        filled = shared(np.False_, f"{label}:filled")
        self._filled.append(filled)

        rows, continues = initial.shape[0], T.shape_padright(filled, initial.ndim)
        if self.restart is not None:
            restart = T.as_tensor_variable(self.restart)
            restart = expect_shape(restart, "restart", [rows], "a scalar or (batch,)") if restart.ndim else restart
            continues &= T.eq(T.shape_padright(restart, initial.ndim - restart.ndim), 0)
        # Indexing leaves the batch size open, so that the same graph serves for inference at another size.
        previous = saved[T.minimum(T.arange(rows), self.batch_size - 1)]
        start = T.switch(training_mode(), T.switch(continues, previous, initial), initial)

        def updates(final: Variable) -> Updates:
            problem = f"The carried state has {self.batch_size} rows, but this batch makes one of shape {{0}}."
            remedy = "Give every training batch the batch_size of the CarriedState."
            return {saved: T.specify_shape(final, saved.dims, problem, remedy), filled: T.constant(True)}

        return start, updates
