"""The first pass: unify the inputs' sizes, and gather every measurement and condition on sizes into explicit effects.

After it no other pass has to preserve a node for the sake of its requirements.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from bricks.graph import Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.conditional import Guard, find_guards, when_p
from bricks.graph.loop import placeholders, scan_p
from bricks.graph.node import Requirement, measure
from bricks.graph.origin import derived_from
from bricks.graph.sizes import Dim, Symbol, as_symbol, is_nonnegative, substitute, symbols_of
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.variable import Type

require_p = Primitive("require", lambda node, conditions: Type("bool", (), ()), lambda conditions: True)
"""Checks ``conditions``: pairs of a size and the requirement that it stands for."""


def certain_requirements(outputs: Sequence[Variable]) -> list[Requirement]:
    """Those that hold whichever branches are taken."""
    nodes = sorted_nodes(outputs)
    guards = find_guards(nodes, outputs)
    return [requirement for node in nodes if node not in guards for requirement in node.requirements]


def resolve(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Body:
    """The same computation on fresh inputs whose sizes are as specific as the graph allows."""
    known = unify(certain_requirements(outputs), symbols_of(*(dim for x in inputs for dim in x.dims)))
    fresh = [Variable(specialized(x.type, known), name=x.name) for x in inputs]
    return _resolve_body(Body(tuple(inputs), tuple(outputs)), fresh, known, nested=False)


def specialized(type_: Type, known: Mapping[Symbol, Dim]) -> Type:
    return type_._replace(dims=tuple(substitute(dim, known) for dim in type_.dims))


def unify(requirements: Iterable[Requirement], open_sizes: frozenset[Symbol]) -> dict[Symbol, Dim]:
    """Solve the equalities that give one open size in terms of the others."""
    known: dict[Symbol, Dim] = {}
    pending = [requirement for requirement in requirements if requirement.exact]
    # An equality that says nothing at first may do so once the others are solved.
    for requirement in pending * 2:
        if not requirement.holds(known):
            raise requirement.failure(known)
        size = substitute(requirement.size, known)
        for symbol in sorted(symbols_of(size), reverse=True) if symbols_of(size) <= open_sizes else ():
            solutions = [rest for rest in (symbol.size - size, symbol.size + size) if symbol not in symbols_of(rest)]
            if solutions and not (isinstance(solutions[0], int) and solutions[0] < 0):
                solved = {symbol: solutions[0]}
                known = {other: substitute(value, solved) for other, value in known.items()} | solved
                break
    return known


def _resolve_body(body: Body, inputs: Sequence[Variable], known: Mapping[Symbol, Dim], nested: bool) -> Body:
    nodes = sorted_nodes(body.outputs)
    guards = find_guards(nodes, body.outputs)

    def rewrite(node: Node, operands: list[Variable]) -> Sequence[Variable] | None:
        if node.primitive is measure:
            return node.copied(operands, symbol=as_symbol(node.output.formula or 0)).outputs
        if node.primitive is scan_p:
            inner = _resolve_body(node.params["body"], placeholders(operands, **node.params), known, nested=True)
            return node.copied(operands, body=inner).outputs
        return None

    new = transform(body.outputs, rewrite, dict(zip(body.inputs, inputs, strict=True)))
    measures = [node for node in nodes if node.primitive is measure]
    moment = {as_symbol(node.output.formula or 0): time for time, node in enumerate(measures, 1)}

    # Each condition is checked right after the last measurement that it, or its guard, mentions.
    due: dict[int, dict[Guard, dict[tuple[Dim, bool], Requirement]]] = defaultdict(lambda: defaultdict(dict))
    for node in nodes:
        guard = guards.get(node, ())
        for requirement in node.requirements:
            size = substitute(requirement.size, known)
            mentioned = symbols_of(requirement.size, *(condition.formula or 0 for condition, _ in guard))
            time = max((moment.get(symbol, 0) for symbol in mentioned), default=0)
            checked_outside = nested and not guard and not time
            if size != 0 and (requirement.exact or not is_nonnegative(size)) and not checked_outside:
                due[time][guard].setdefault((size, requirement.exact), requirement)

    def guarded(effect: Variable, guard: Guard) -> Variable:
        for condition, side in reversed(guard):
            effect = when_p(new[condition], effect, side=side)
        return effect

    effects = []
    for time in range(len(measures) + 1):
        if time:
            effects.append(guarded(new[measures[time - 1].output], guards.get(measures[time - 1], ())))
        for guard, group in due[time].items():
            with derived_from(next(iter(group.values())).node.origin):
                effects.append(guarded(require_p(conditions=tuple((size, r) for (size, _), r in group.items())), guard))
    return Body(tuple(inputs), tuple(new[x] for x in body.outputs), tuple(effects))
