"""The first pass: strip tags, unify the inputs' sizes, and gather every condition on sizes into explicit checks.

After it no other pass has to preserve a node for the sake of its requirements.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from toolz import groupby, unique

from bricks.graph import Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.identities import custom_gradient_p, stop_gradient_p, tag_p
from bricks.graph.indexing import subtensor_p
from bricks.graph.node import Requirement, measure
from bricks.graph.origin import derived_from
from bricks.graph.sizes import Dim, Symbol, as_symbol, is_nonnegative, substitute, symbols_of
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.variable import Type

_TAGS = {tag_p, subtensor_p, stop_gradient_p, custom_gradient_p}

require_p = Primitive("require", lambda node, *measured, conditions: Type("bool", (), ()), lambda *_, **__: True)
"""Checks ``conditions``, pairs of a size and the requirement that it stands for, once its inputs are measured."""


def resolve(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Body:
    """The same computation on fresh inputs whose sizes are as specific as the graph allows."""
    requirements = [requirement for node in sorted_nodes(outputs) for requirement in node.requirements]
    known = unify(requirements, symbols_of(*(dim for x in inputs for dim in x.dims)))
    fresh = [Variable(specialized(x.type, known), name=x.name) for x in inputs]
    return _resolve_body(Body(tuple(inputs), tuple(outputs)), fresh, known)


def specialized(type_: Type, known: Mapping[Symbol, Dim]) -> Type:
    formula = None if type_.formula is None else substitute(type_.formula, known)
    return type_._replace(dims=tuple(substitute(dim, known) for dim in type_.dims), formula=formula)


def unify(requirements: Iterable[Requirement], open_sizes: frozenset[Symbol]) -> dict[Symbol, Dim]:
    """Solve the equalities that give one open size in terms of the others."""
    known: dict[Symbol, Dim] = {}
    for requirement in requirements:
        if not requirement.holds(known):
            raise requirement.failure(known)
        size = substitute(requirement.size, known)
        if requirement.exact and symbols_of(size) <= open_sizes:
            for symbol in sorted(symbols_of(size), reverse=True):
                solutions = [
                    rest for rest in (symbol.size - size, symbol.size + size) if symbol not in symbols_of(rest)
                ]
                if solutions and not (isinstance(solutions[0], int) and solutions[0] < 0):
                    solved = {symbol: solutions[0]}
                    known = {other: substitute(value, solved) for other, value in known.items()} | solved
                    break
    return known


def _resolve_body(body: Body, inputs: Sequence[Variable], known: Mapping[Symbol, Dim]) -> Body:
    measured: dict[Symbol, Variable] = {}
    conditions: list[tuple[Dim, Requirement]] = []

    def rewrite(node: Node, operands: list[Variable]) -> Sequence[Variable] | None:
        conditions.extend((substitute(requirement.size, known), requirement) for requirement in node.requirements)
        if node.primitive in _TAGS:
            return operands[:1]
        if node.primitive is measure and (symbol := as_symbol(node.output.formula or 0)):
            measured[symbol] = node.rebuilt(operands, symbol=symbol).output
            return [measured[symbol]]
        return None

    new = transform(body.outputs, rewrite, dict(zip(body.inputs, inputs, strict=True)))
    undecided = ((size, r) for size, r in conditions if size != 0 and (r.exact or not is_nonnegative(size)))
    distinct = unique(undecided, key=lambda condition: (condition[0], condition[1].exact))
    effects = []
    for symbols, group in groupby(lambda c: symbols_of(c[0]).intersection(measured), distinct).items():
        with derived_from(group[0][1].node.origin):
            effects.append(require_p(*(measured[symbol] for symbol in sorted(symbols)), conditions=tuple(group)))
    return Body(tuple(inputs), tuple(new[x] for x in body.outputs), tuple(effects))
