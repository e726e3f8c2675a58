"""How many examples a mean covers, read from the graph, so that batches of different sizes can be weighed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container
from typing import NamedTuple

from .dtypes import FLOATS
from .leaves import is_input
from .node import Node
from .origin import derived_from
from .sizes import Dim, Size
from .traversal import sorted_nodes
from .variable import Variable
from .views import broadcast_like

# These pass their first input on as it is.
_IDENTITIES = {"tag", "stop_gradient", "custom_gradient", "check_range"}
# These are linear in their first input. So are a sum and a cast between floats.
_LINEAR = {"neg", "dimshuffle", "reshape", "specify", "slice", "subtensor"}

#: A product of counts: sizes by their formulas, and sums of masks by their variables.
Count = tuple[Dim | Variable, ...]
Parts = dict[Count, Variable]


class Term(NamedTuple):
    """A mean over ``count`` examples. With no count, it is a value of the batch as a whole."""

    value: Variable
    count: Variable | None  # type: ignore[assignment]


def mean_terms(variable: Variable, whole: Container[Variable] = ()) -> list[Term]:
    """Split a variable into terms that add up to it, one for each count that its parts are divided by.

    A count is a size that depends on the data, or a scalar sum such as that of a mask. Over several batches, the
    right value is the sum over terms of ``sum(value * count) / sum(count)``. The terms' gradients add up too. For
    that, a variable in ``whole`` or with a custom gradient is never taken apart.

    >>> from bricks import shared, tensor as T
    >>> losses, weight = T.vector("losses"), shared(2.0)
    >>> mean, penalty = mean_terms(losses.mean() + weight**2)
    >>> int(mean.count.eval({losses: [1, 2, 3]})), penalty.count
    (3, None)
    """
    analysis = _Analysis(whole)
    for node in sorted_nodes([variable]):
        with derived_from(node.origin):
            analysis.visit(node)
    return [Term(value, analysis.variable_for(count)) for count, value in analysis.parts_of(variable).items()]


def _bare(x: Variable) -> Variable:
    while x.owner and (x.owner.primitive.name in _IDENTITIES or _is_float_cast(x.owner)):
        x = x.owner.inputs[0]
    return x


def _is_float_cast(node: Node) -> bool:
    return node.primitive.name == "cast" and node.output.dtype in FLOATS


def _operation(x: Variable) -> tuple[str | None, tuple[Variable, ...]]:
    if x.owner is None:
        return None, ()
    name = x.owner.primitive.name
    return "sum" if name == "reduce" and x.owner.params["operator"] == "add" else name, x.owner.inputs


class _Analysis:
    """Follows means forward through the operations that are linear in them. Any other makes a single plain term."""

    def __init__(self, whole: Container[Variable]) -> None:
        self._whole = whole
        self._from_data: set[Variable] = set()
        self._parts: dict[Variable, Parts] = {}
        self._sizes: dict[Dim, Variable] = {}

    def varies(self, x: Variable) -> bool:
        return x in self._from_data or is_input(x)

    def parts_of(self, x: Variable) -> Parts:
        return self._parts.get(x) or {(): x}

    def variable_for(self, count: Count) -> Variable | None:
        factors = [x if isinstance(x, Variable) else self._sizes[x] for x in count]
        wide = [x.astype("float64" if x.dtype in FLOATS else "int64") for x in factors]
        return functools.reduce(operator.mul, wide) if wide else None

    def visit(self, node: Node) -> None:
        if not any(map(self.varies, node.inputs)):
            return
        self._from_data.update(y for y in node.outputs if not isinstance(y.formula, int))
        y = node.output
        if y.dtype in FLOATS and (parts := self._split(node)) and (counts := [count for count in parts if count]):
            if y not in self._whole and node.primitive.name != "custom_gradient":
                self._parts[y] = parts
            elif len(counts) == 1:
                self._parts[y] = {counts[0]: y}

    def _split(self, node: Node) -> Parts | None:
        y = node.output
        name, inputs = _operation(y)
        if name in _LINEAR or name in ("sum", "cast", "stop_gradient"):
            return self._mapped(y, inputs[0], lambda part: node.primitive(part, *inputs[1:], **node.params))
        if name in _IDENTITIES:
            return self._mapped(y, inputs[0], lambda part: part)
        if name in ("add", "sub"):
            return self._added(y, inputs[0], inputs[1], subtract=name == "sub")
        if name == "true_div":
            return self._divided(y, *inputs)
        if name in ("mul", "scale"):
            return self._multiplied(y, *inputs) or self._multiplied(y, *inputs[::-1])
        return None

    def _mapped(self, y: Variable, x: Variable, apply: Callable[[Variable], Variable], by: Count = ()) -> Parts:
        """The parts of ``y``, which is a linear function of ``x`` and is divided by a further count ``by``."""
        parts = self.parts_of(x)
        return {(*count, *by): y if len(parts) == 1 else apply(part) for count, part in parts.items()}

    def _added(self, y: Variable, a: Variable, b: Variable, subtract: bool) -> Parts | None:
        # A mean that is spread over the batch again, as in x - x.mean(), no longer summarises it.
        if any(x in self._parts and x.dims != y.dims and not _has_fixed_shape(y) for x in (a, b)):
            return None
        left, right = self.parts_of(a), self.parts_of(b)
        if len(left | right) == 1:
            return dict.fromkeys(left, y)
        parts = dict(left)
        for count, part in right.items():
            signed = -part if subtract else part
            parts[count] = parts[count] + signed if count in parts else signed
        return {count: part if part.dims == y.dims else broadcast_like(part, y) for count, part in parts.items()}

    def _multiplied(self, y: Variable, x: Variable, factor: Variable) -> Parts | None:
        if not self.varies(factor):
            return self._mapped(y, x, lambda part: part * factor)
        name, operands = _operation(_bare(factor))
        if name == "true_div" and not self.varies(operands[0]) and (count := self._count(operands[1])):
            return self._mapped(y, x, lambda part: part * factor, count)
        return None

    def _divided(self, y: Variable, x: Variable, divisor: Variable) -> Parts | None:
        if (count := self._count(divisor)) is not None:
            return self._mapped(y, x, lambda part: part / divisor, count)
        # In (losses * mask).mean() / mask.mean() the sizes cancel.
        name, operands = _operation(_bare(divisor))
        if name == "true_div" and len(self.parts_of(x)) == 1 and _bare(operands[1]).formula is not None:
            return {count: y} if (count := self._count(operands[0])) else None
        return None

    def _count(self, divisor: Variable) -> Count | None:
        """What a divisor counts: nothing if it is the same for all batches, and ``None`` if it is no count."""
        count: list[Dim | Variable] = []
        pending = [divisor]
        for x in map(_bare, pending):
            if not self.varies(x):
                continue
            name, operands = _operation(x)
            varying = [operand for operand in operands if self.varies(operand)]
            if x.ndim:
                return None
            if name in ("maximum", "add") and len(varying) == 1 and (name == "maximum" or x.formula is None):
                pending += varying  # A guard against dividing by zero.
            elif isinstance(x.formula, Size):
                self._sizes.setdefault(x.formula, x)
                count.append(x.formula)
            elif name == "mul" or (name == "true_div" and not self.varies(operands[1])):
                pending += varying
            elif name == "sum" or (name == "add" and all(_operation(_bare(z))[0] == "sum" for z in operands)):
                count.append(x)
            else:
                return None
        return tuple(count)


def _has_fixed_shape(x: Variable) -> bool:
    return all(isinstance(dim, int) for dim in x.dims)
