"""Printing values from inside a compiled function.

A print is only a mark in the graph: a tag whose second input is the value to show. So gradients, stable logarithms and
the compiler treat the graph as they would without it, and ``bricks.compile.prints`` does the printing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .identities import tag_p
from .leaves import as_tensor_variable
from .node import next_serial, step_start
from .origin import current_origin
from .variable import Variable


@dataclass(frozen=True)
class Print:
    """One call of ``printed``. Copies of its node share it."""

    serial: int
    label: str
    show: Callable[[Any], Any] | None
    in_step: bool

    def __call__(self, value: Any, turn: Any) -> Any:
        print(f"{self.label}:", self.show(value) if self.show else value, flush=True)
        return turn


def printed(x: Any, label: str | None = None, show: Callable[[Any], Any] | None = None) -> Variable:
    """``x``, printed by each call of a function that uses the result; inside ``scan``, at each step.

    Values appear in the order in which they were written. ``show`` maps the array to what is printed in its place.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> float(T.printed(2 * x, "doubled").sum().eval({x: [1, 2]}))
    doubled: [2. 4.]
    6.0
    """
    if not isinstance(label, str | None) or not (show is None or callable(show)):
        raise TypeError(current_origin().explain("printed takes a variable, a string, and a function of an array."))
    x = as_tensor_variable(x)
    result = tag_p(x, x, print=Print(next_serial(), repr(x) if label is None else label, show, step_start.get() > 0))
    result.name = x.name
    return result
