"""Masks, which hold 1 where a padded sequence has an item and 0 where it has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bricks import tensor as T
from bricks.graph import ShapeError, Variable
from bricks.graph.dtypes import FLOATS
from bricks.graph.origin import current_origin


def expect_shape(
    x: Any, name: str, shape: Sequence[Any], meaning: str, remedy: str = "", step: bool = False
) -> Variable:
    """The argument ``name``, or one ``step`` of it, checked to have all these sizes. ``meaning`` names the axes."""
    x, label = T.as_tensor_variable(x), "One step of " * step + repr(name)
    if x.ndim != len(shape):
        raise ShapeError(current_origin().explain(f"{label} has {x.ndim} axes, but must be {meaning}.", remedy))
    wanted = ", ".join(f"{{{axis + 1}}}" for axis in range(x.ndim)) + "," * (x.ndim == 1)
    label = label.replace("{", "{{").replace("}", "}}")
    return T.specify_shape(x, shape, f"{label} has shape {{0}}, but must be {meaning}, here ({wanted}).", remedy)


def expect_mask(mask: Any, name: str, sequence: Variable) -> Variable:
    """The argument ``name``, checked to be a mask for a time-major sequence."""
    remedy = "Masks are time-major, like sequences. Transpose one that has a row for each example."
    mask = expect_shape(mask, name, sequence.shape[:2], "(time, batch)", remedy)
    if mask.dtype == "bool":
        return mask
    return T.check_range(mask, 0, 1, f"{name!r} holds {{value}}.", "A mask is 1 for an item and 0 for padding.")


def apply_mask(mask: Variable | None, new: Variable, old: Variable) -> Variable:
    """For each example of one step, the ``new`` state where ``mask`` is 1 and the ``old`` one where it is 0.

    A value in between mixes the two, and no mask means ``new``. Nothing gets through a 0, not even NaN.

    >>> apply_mask(T.constant([1, 0]), T.constant([[5.0], [6.0]]), T.zeros((2, 1))).eval().tolist()
    [[5.0], [0.0]]
    """
    if mask is None:
        return new
    mask = T.shape_padright(expect_shape(mask, "mask", new.shape[:1], "(batch,)", step=True), new.ndim - 1)
    if mask.dtype not in FLOATS or new.dtype not in FLOATS:
        return T.switch(mask, new, old)
    mask = mask.astype(new.dtype)
    return T.scale(mask, new) + T.scale(1 - mask, old)
