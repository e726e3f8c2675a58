"""Primitives, and the immutable nodes that apply them to variables."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .origin import Origin, ShapeError, current_origin, inherited_origin
from .sizes import Dim, Symbol, is_nonnegative, substitute, symbols_of
from .variable import Tag, Type, Variable

PRIMITIVES: dict[str, Primitive] = {}
next_serial = itertools.count().__next__
step_start: ContextVar[int] = ContextVar("step_start", default=0)
"""The serial number at which the step of the innermost ``scan`` that is being built began."""


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes: ``size`` is zero or, if not ``exact``, at least zero.

    In ``problem``, ``{0}``, ``{1}``... stand for the shapes of the node's inputs, or the values of those that are
    sizes, and ``{name}`` for the name of the first.
    """

    size: Dim
    exact: bool
    problem: str
    remedy: str
    error: type[Exception]
    node: Node

    def holds(self, values: Mapping[Symbol, Dim]) -> bool:
        """Whether the condition is met, or still open, given these symbols."""
        size = substitute(self.size, values)
        return not isinstance(size, int) or (size == 0 if self.exact else size >= 0)

    def failure(self, values: Mapping[Symbol, Dim]) -> Exception:
        inputs = self.node.inputs
        shown = [
            format_shape(x.dims, values) if x.formula is None else str(substitute(x.formula, values)) for x in inputs
        ]
        problem = self.problem.format(*shown, name=_known_name(inputs[0]))
        return self.error(self.node.origin.explain(problem, self.remedy))


def format_shape(dims: Sequence[Dim], values: Mapping[Symbol, Dim]) -> str:
    sizes = [str(size) if isinstance(size := substitute(dim, values), int) else "?" for dim in dims]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _known_name(variable: Variable) -> str:
    """The name under which the user knows a variable: the one that it had before bricks tagged it."""
    name = variable.name
    while variable.owner and variable.owner.primitive.name == "tag":
        variable = variable.owner.inputs[0]
        name = variable.name or name
    return repr(name) if name else "the input"


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that the compiler knows.

    ``infer(node, *inputs, **params)`` gives the type of the output, or a list of types, and states its conditions
    with ``node.require``. ``evaluate(*arrays, **params)`` is the NumPy meaning. ``gradient(node, *output_gradients)``
    gives a gradient or ``None`` for each leading input. Inputs from ``sizes_from`` on are sizes. A ``contextual``
    primitive is evaluated as ``evaluate(node, symbol_values, *arrays)``. The gradient of a ``selective`` one is also
    told which inputs are ``wanted``. ``adapt(inputs, params)`` may change both before a node is made.
    """

    name: str
    infer: Callable[..., Type | list[Type]]
    evaluate: Callable[..., Any]
    gradient: Callable[..., Sequence[Variable | None]] | None = None
    sizes_from: int | None = None
    contextual: bool = False
    selective: bool = False
    adapt: Callable[..., tuple[Sequence[Variable], dict[str, Any]]] | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __call__(self, *inputs: Variable, **params: Any) -> Variable:
        return Node(self, inputs, params).outputs[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _primitive, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _primitive(name: str) -> Primitive:
    from . import operations  # noqa: F401  (Loading a pickle may come before anything else defines them.)

    return PRIMITIVES[name]


class Node:
    """One application of a primitive."""

    __slots__ = ("inputs", "origin", "outputs", "params", "primitive", "requirements", "serial")

    def __init__(self, primitive: Primitive, inputs: Sequence[Variable], params: dict[str, Any]) -> None:
        if (first := primitive.sizes_from) is not None:
            inputs = [*inputs[:first], *map(measured, inputs[first:])]
        if primitive.adapt:
            inputs, params = primitive.adapt(inputs, params)
        self.serial = next_serial()
        self.primitive, self.inputs, self.params = primitive, tuple(inputs), params
        self.origin: Origin = current_origin()
        self.requirements: tuple[Requirement, ...] = ()
        types = primitive.infer(self, *inputs, **params)
        self.outputs: tuple[Variable, ...] = (
            (Variable(types, self),)
            if isinstance(types, Type)
            else tuple(Variable(type_, self, index) for index, type_ in enumerate(types))
        )
        if Tag.any_example:
            from .examples import evaluate_examples

            evaluate_examples(self)

    @property
    def output(self) -> Variable:
        return self.outputs[0]

    def require(
        self, size: Dim, problem: str, remedy: str = "", exact: bool = False, error: type[Exception] = ShapeError
    ) -> None:
        """Demand that ``size`` is at least zero: now if that can be decided, and otherwise when a function runs."""
        if size == 0 or (not exact and is_nonnegative(size)):
            return
        requirement = Requirement(size, exact, problem, remedy, error, self)
        if not requirement.holds({}):
            raise requirement.failure({})
        self.requirements += (requirement,)

    def require_equal(self, a: Dim, b: Dim, problem: str, remedy: str = "", error: type[Exception] = ShapeError) -> Dim:
        """Demand that two sizes are equal, and return the one that says more."""
        if a == b:
            return a
        self.require(a - b, problem, remedy, exact=True, error=error)
        return b if len(symbols_of(b)) < len(symbols_of(a)) else a

    def rebuilt(self, inputs: Sequence[Variable], **params: Any) -> Node:
        """The same operation on other inputs, with this one's origin, names and tags."""
        if not params and all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        return self.copied(inputs, **params)

    def copied(self, inputs: Sequence[Variable], **params: Any) -> Node:
        """As ``rebuilt``, but always a new node."""
        node = _build(self.primitive, inputs, self.params | params, self.origin)
        node.take_labels(self)
        return node

    def take_labels(self, other: Node) -> None:
        for new, old in zip(self.outputs, other.outputs, strict=False):
            new.name = old.name
            if old.has_tag:
                new.tag, example = copy.copy(old.tag), new.tag.example if new.has_tag else None
                new.tag.example = example

    # Inputs are pickled as (node, index), and a variable pickles its ancestors first, so that nothing recurses.
    def __reduce__(self) -> tuple[Any, ...]:
        inputs = [(x.owner, x.index) if x.owner else x for x in self.inputs]
        labels = [(x.name, x.tag) for x in self.outputs]
        return _restore, (self.primitive, inputs, self.params, self.origin), labels

    def __setstate__(self, labels: list[Any]) -> None:
        for output, (name, tag) in zip(self.outputs, labels, strict=True):
            output.name, output.tag = name, tag


def _build(primitive: Primitive, inputs: Sequence[Variable], params: dict[str, Any], origin: Origin) -> Node:
    token = inherited_origin.set(origin)
    try:
        return Node(primitive, inputs, params)
    finally:
        inherited_origin.reset(token)


def _restore(primitive: Primitive, inputs: list[Any], params: dict[str, Any], origin: Origin) -> Node:
    return _build(primitive, [x[0].outputs[x[1]] if isinstance(x, tuple) else x for x in inputs], params, origin)


def _infer_measure(node: Node, x: Variable, symbol: Symbol | None = None) -> Type:
    return Type("int64", (), (), (symbol or Symbol(x.name or "size", nonnegative=False)).size)


measure = Primitive("measure", _infer_measure, lambda x, symbol=None: x)
"""Give a symbol to an integer that is computed from data, so that it can serve as a size."""


def measured(size: Variable) -> Variable:
    """The integer with a formula: its own, or a symbol that all its uses share."""
    return size if size.formula is not None else remembered(size, "measured", measure)


def remembered(x: Variable, key: str, build: Callable[[Variable], Variable]) -> Variable:
    """``build(x)``, as one variable for all who ask under this key.

    A step may update a shared variable, so what was built from one before the step is not handed out within it.
    """
    source, result = getattr(x.tag, key, (None, x))  # A copied tag names another source.
    if source is not x or (x.owner is None and result.owner and result.owner.serial < step_start.get()):
        setattr(x.tag, key, (x, result := build(x)))
    return result


def produced_by(variable: Variable, *primitives: Primitive) -> Node | None:
    """The variable's node, if it applies one of these primitives."""
    node = variable.owner
    return node if node is not None and node.primitive in primitives else None
