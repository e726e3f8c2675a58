"""Connectionist temporal classification: the cost of a label sequence whose alignment to the frames is unknown."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import application
from bricks.graph import ShapeError, Variable, scan
from bricks.graph.dtypes import FLOATS, INTEGERS
from bricks.graph.losses import check_labels, check_probabilities

from .costs import Cost
from .masks import expect_mask, expect_shape


class CTC(Cost):
    """Minus the log-probability of the labels, summed over all alignments with repeats and blanks.

    ``y`` holds integer labels (length, batch), and ``y_hat`` probabilities (time, batch, classes), in which class
    ``blank`` stands for no label. For each, a mask or a vector of lengths says how much of it is padding. Labels that
    do not fit in their frames cost infinity, or zero with ``zero_infinity``; either way their gradient is zero.

    >>> y_hat = T.constant([[[0.5, 0.5]], [[0.5, 0.5]]])  # Three of the four paths spell "1".
    >>> round(float(T.exp(-CTC().apply([[1]], y_hat)).eval()), 4)
    0.75
    """

    def __init__(self, blank: int = 0, zero_infinity: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(blank, int | np.integer):
            raise TypeError(f"blank is the number of a class, such as 0 or -1 for the last, not {blank!r}.")
        self.blank, self.zero_infinity = int(blank), zero_infinity

    @application(outputs=["cost"])
    def apply(self, y: Any, y_hat: Any, y_mask: Any = None, y_hat_mask: Any = None, **lengths: Any) -> Variable:
        """The mean of ``costs`` over the batch."""
        return self.costs(y, y_hat, y_mask, y_hat_mask, **lengths).mean()

    @application(outputs=["costs"])
    def costs(
        self,
        y: Any,
        y_hat: Any,
        y_mask: Any = None,
        y_hat_mask: Any = None,
        *,
        y_lengths: Any = None,
        y_hat_lengths: Any = None,
    ) -> Variable:
        """The cost of each sequence in the batch."""
        y, y_hat = T.as_tensor_variable(y), T.as_tensor_variable(y_hat)
        if y.dtype not in INTEGERS or y_hat.dtype not in FLOATS:
            problem = f"Expected integer labels and then probabilities, but got {y.dtype} and {y_hat.dtype}."
            raise TypeError(self.explain(problem, "Declare the labels with tensor.lmatrix, and pass them first."))
        if (y.ndim, y_hat.ndim) != (2, 3):
            problem = f"'y' has {y.ndim} axes and 'y_hat' has {y_hat.ndim}."
            raise ShapeError(self.explain(problem, "They must be (length, batch) and (time, batch, classes)."))
        y = T.unbroadcast(expect_shape(y, "y", [y.shape[0], y_hat.shape[1]], "(length, batch)"), 0, 1)
        y_hat = T.unbroadcast(y_hat, 0, 1, 2)
        is_label = self._present("y", y, y_mask, y_lengths)
        is_frame = self._present("y_hat", y_hat, y_hat_mask, y_hat_lengths)

        classes = y_hat.shape[2]
        blank = check_labels(T.as_tensor_variable(classes + self.blank if self.blank < 0 else self.blank), classes)
        labels = check_labels(T.switch(is_label, y, blank), classes)
        counts = is_label.sum(0)
        counts += _forbid(
            is_label & T.eq(labels, blank), "'y' holds the blank, which is no label.", "Mask the padding."
        )
        counts += _forbid(is_label[1:] & ~is_label[:-1], "'y_mask' has a gap.", "Put the padding after the labels.")

        # Column u stands for having spelt u labels. Column 0 has no last label, and serves to look up the blank.
        columns = T.concatenate([T.alloc(blank, y.shape[1], 1), labels.T], axis=1)
        emissions = T.take_along_axis(T.log(check_probabilities(y_hat, "prediction")), columns[None], 2)
        spelt = _forward(emissions, is_frame, T.eq(columns[:, :-1], columns[:, 1:]))
        costs = -T.take_along_axis(spelt, counts[:, None], 1)[:, 0]
        return T.switch(T.eq(costs, np.inf), 0, costs) if self.zero_infinity else costs

    def _present(self, name: str, sequence: Variable, mask: Any, lengths: Any) -> Variable:
        """Where a sequence is not padding, as booleans (time, batch)."""
        steps, batch = sequence.shape[:2]
        if lengths is None:
            return (
                T.ones((steps, batch), "bool")
                if mask is None
                else T.neq(expect_mask(mask, f"{name}_mask", sequence), 0)
            )
        if mask is not None:
            raise TypeError(self.explain(f"Give {name}_mask or {name}_lengths, not both."))
        lengths = expect_shape(lengths, f"{name}_lengths", [batch], "(batch,)")
        if lengths.dtype not in INTEGERS:
            raise TypeError(self.explain(f"'{name}_lengths' is {lengths.dtype}, but must hold integers."))
        problem = f"'{name}_lengths' holds {{value}}, but '{name}' has {{high}} steps."
        return T.arange(steps)[:, None] < T.unbroadcast(T.check_range(lengths, 0, steps, problem), 0)


def _forbid(mistakes: Variable, problem: str, remedy: str) -> Variable:
    """Zero, or an error if there is any mistake."""
    return T.check_range(mistakes.sum(), 0, 0, problem, remedy)


def _log_add(a: Variable, b: Variable) -> Variable:
    """``log(exp(a) + exp(b))``. Where both are impossible so is the result, with gradient zero."""
    top = T.stop_gradient(T.maximum(a, b))
    top = T.switch(T.isfinite(top), top, 0)
    total = T.exp(a - top) + T.exp(b - top)
    return T.switch(T.eq(total, 0), -np.inf, T.log(total) + top)


def _forward(emissions: Variable, is_frame: Variable, repeats: Variable) -> Variable:
    """The log-probability (batch, length + 1) that the frames spell each prefix of the labels."""
    never = T.full(emissions.shape[1:], -np.inf, emissions.dtype)

    def step(emission: Variable, is_frame: Variable, in_blank: Variable, in_label: Variable) -> list[Variable]:
        either = _log_add(in_blank, in_label)
        # A label that equals the one before it can only follow a blank.
        entering = T.concatenate([never[:, :1], T.switch(repeats, in_blank[:, :-1], either[:, :-1])], axis=1)
        moved = [either + emission[:, 0, None], _log_add(in_label, entering) + emission]
        return [T.switch(is_frame[:, None], new, old) for new, old in zip(moved, (in_blank, in_label), strict=True)]

    initial = [T.switch(T.eq(T.arange(never.shape[1]), 0), 0, never), never]
    states, _ = scan(step, [emissions, is_frame], initial)
    # With no frames there is no last state, and the initial one is the answer.
    return _log_add(*(T.concatenate([first[None], x[-1:]])[-1] for first, x in zip(initial, states, strict=True)))
