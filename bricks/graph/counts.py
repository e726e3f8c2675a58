"""How many examples a mean covers, read from the graph, so that batches of different sizes can be weighed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container
from typing import NamedTuple

from .dtypes import FLOATS
from .elementwise import Elementwise
from .identities import copy
from .leaves import Constant, constant, is_input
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
_COMPARISONS = {"lt", "le", "eq", "neq"}
# An upper bound on a count that is at least this large is there only because clip asks for one.
_NO_BOUND = 1e6

#: The count of a term that is a sum over examples. Over several batches it adds up, and is divided by nothing.
SUMMED = constant(1).copy("summed")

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
    return _Analysis(variable, whole).terms


def per_batch(value: Variable) -> Variable:
    """``value`` as a property of a whole batch. Several batches then give the plain mean of their values.

    >>> from bricks import tensor as T
    >>> mean_terms(per_batch(T.vector("losses").mean()))[0].count is None
    True
    """
    result = copy(value, value.name)
    result.tag.per_batch = True
    return result


def _is_per_batch(x: Variable) -> bool:
    return x.has_tag and hasattr(x.tag, "per_batch")


def sum_terms(variable: Variable, whole: Container[Variable] = ()) -> list[Term] | None:
    """Split a value with no count into its sums over examples, whose count is ``SUMMED``, and a rest.

    The rest is the same for all batches, or is ``per_batch``. If there is no such split, the result is ``None``.
    """
    analysis = _Sums(variable, whole)
    rest = [value for value, count in analysis.terms if count is None]
    # An input whose shape turns out to be fixed, such as by that of a parameter, has no axis of examples.
    nodes = [node for node in sorted_nodes(rest, analysis.declared) if not isinstance(node.primitive, Elementwise)]
    nodes = [node for node in nodes if node.primitive.name not in ("specify", "size_of")]
    read = [x for node in nodes if any(map(_has_fixed_shape, node.outputs)) for x in node.inputs]
    from_examples = any(analysis.varies(x) and not _has_fixed_shape(x) for x in read)
    return None if from_examples else analysis.terms


def pooled_arguments(variable: Variable) -> dict[Variable, Term | str] | None:
    """For a scalar function of means, such as a perplexity or a ratio: its arguments, and how each spans batches.

    That is a mean's term, or ``"sum"``, ``"maximum"``, ``"minimum"`` or ``"last"``. Anything else gives ``None``.
    """
    analysis, divides = _Analysis(variable, ()), False
    found: dict[Variable, Term | str] = {}
    pending, seen = [variable], {variable}
    for x in pending:
        name, operands = _operation(x)
        if x.ndim or _is_per_batch(x) or is_input(x):
            return None
        if not analysis.varies(x):
            found[x] = "last"
        elif len(counts := list(analysis.parts_of(x))) == 1 and counts[0]:
            found[x], divides = Term(x, analysis.variable_for(counts[0])), True
        elif x.owner and name in ("sum", "reduce") and not _has_fixed_shape(operands[0]):
            found[x] = "sum" if name == "sum" else x.owner.params["operator"]
        elif x.formula is not None:
            return None
        else:
            divides = divides or (name == "true_div" and analysis.varies(operands[1]))
            pending += [z for z in dict.fromkeys(operands) if z not in seen]
            seen.update(operands)
    return found if divides and not any(how == "mul" for how in found.values()) else None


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

    def __init__(self, variable: Variable, whole: Container[Variable]) -> None:
        self._whole = whole
        self._from_data: set[Variable] = set()
        self._parts: dict[Variable, Parts] = {}
        self._sizes: dict[Dim, Variable] = {}
        #: The variables that ``per_batch`` made.
        self.declared: set[Variable] = set()
        for node in sorted_nodes([variable]):
            with derived_from(node.origin):
                self.visit(node)
        self.terms = [Term(value, self.variable_for(count)) for count, value in self.parts_of(variable).items()]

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
        if _is_per_batch(y):
            self.declared.add(y)
        elif y.dtype in FLOATS and (parts := self._split(node)) and (counts := [count for count in parts if count]):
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
            return self._multiplied(y, *inputs) or self._multiplied(y, *inputs[::-1]) or self._weighted(y, *inputs)
        if name == "matmul":
            return self._weighted(y, *inputs)
        if name in ("switch", "ifelse"):
            return self._guarded(y, *inputs)
        if name == "concatenate" and _has_fixed_shape(y):
            parts = [self.parts_of(x) for x in inputs]
            counts = dict.fromkeys(count for own in parts for count in own)
            pieces = list(zip(inputs, parts, strict=True))
            return {
                count: node.primitive(*(own.get(count, x.zeros_like()) for x, own in pieces), **node.params)
                for count in counts
            }
        return None

    def _weighted(self, y: Variable, a: Variable, b: Variable) -> Parts | None:
        """A product in which each example's weight has been divided already, as in ``losses * (mask / mask.sum())``."""
        for weights, other in ((a, b), (b, a)):
            by_example = not _has_fixed_shape(weights) and not _has_fixed_shape(other) and other not in self._parts
            if len(parts := self._parts.get(weights, {})) == 1 and (by_example or not self.varies(other)):
                return dict.fromkeys(parts, y)
        return None

    def _guarded(self, y: Variable, condition: Variable, *branches: Variable) -> Parts | None:
        """A mean that gives way to a constant when it has nothing to count."""
        while (name := _operation(condition)[0]) in ("cast", "measure", "tag"):
            condition = _operation(condition)[1][0]
        operands = _operation(condition)[1] if name in _COMPARISONS else (condition,)
        tested = [x for x in operands if not 0 <= _number(x) <= 1]
        means = [self.parts_of(x) for x in branches if self.varies(x)]
        if len(tested) == len(means) == 1 and len(means[0]) == 1 and self._count(tested[0]):
            return dict.fromkeys(means[0], y)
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
        is_mean = [*map(bool, self.parts_of(x))] == [True]
        if name == "true_div" and is_mean and _bare(operands[1]).formula is not None:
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
            elif name == "minimum" and any(_number(operand) >= _NO_BOUND for operand in operands):
                pending += varying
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


class _Sums(_Analysis):
    """Follows sums over examples in the same way."""

    def __init__(self, variable: Variable, whole: Container[Variable]) -> None:
        # Values by example that are scaled by something of the whole batch, so that their sum is not a plain one.
        self._normalized: set[Variable] = set()
        super().__init__(variable, whole)

    def variable_for(self, count: Count) -> Variable | None:
        return SUMMED if count else None

    def _count(self, divisor: Variable) -> Count | None:
        return None if self.varies(divisor) else ()

    def _split(self, node: Node) -> Parts | None:
        y, (name, inputs) = node.output, _operation(node.output)
        normalized = not self._normalized.isdisjoint(inputs)
        if not _has_fixed_shape(y):
            scaled = name in ("mul", "scale", "true_div")
            by_batch = scaled and any(self.varies(x) and _has_fixed_shape(x) for x in inputs)
            if by_batch or (normalized and (scaled or name == "sum" or name in _LINEAR | _IDENTITIES)):
                self._normalized.add(y)
            return None
        if name in ("sum", "matmul") and not _has_fixed_shape(inputs[0]):
            return None if normalized else {(SUMMED,): y}
        return super()._split(node)


def _number(x: Variable) -> float:
    """The value of a constant scalar, or else NaN."""
    x = _bare(x)
    return float(x.value) if isinstance(x, Constant) and not x.ndim else math.nan


def _has_fixed_shape(x: Variable) -> bool:
    return all(isinstance(dim, int) for dim in x.dims)
