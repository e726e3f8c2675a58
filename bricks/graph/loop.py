"""The scan primitive: a body that runs once for each step, over sequences, carries and captured values.

Its inputs are the sequences, the carries' initial values, the captured values and the number of steps. The body maps
(a slice of each sequence, the carries, the captured values) to (the next carries, results, and with ``until`` whether
to stop). The outputs are the final carries, the results stacked by step, and with ``until`` the steps that ran.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .body import Body
from .conditional import find_guards
from .elementwise import cast_p
from .identities import tag_p, training_p
from .interpreter import interpret
from .leaves import Constant
from .node import Node, Primitive, measure, measured, next_serial
from .origin import ShapeError
from .sizes import Dim, Symbol, minimum, symbols_of, value_of
from .traversal import sorted_nodes, transform
from .variable import Type, Variable


class Placeholder(Variable):
    """An input of a loop's body."""


def slice_of(sequence: Variable) -> Placeholder:
    """A placeholder for one step of a sequence."""
    name = sequence.name and f"{sequence.name}[t]"
    return Placeholder(Type(sequence.dtype, sequence.dims[1:], sequence.broadcastable[1:]), name=name)


def state_like(initial: Variable) -> Placeholder:
    """A placeholder for a carry. Even if it starts as a size, it need not stay one."""
    return Placeholder(initial.type._replace(formula=None), name=initial.name)


def placeholders(inputs: Sequence[Variable], sequences: int, carries: int, **others: Any) -> list[Variable]:
    """Fresh inputs for the body of a scan with these inputs."""
    captured = [Placeholder(x.type, name=x.name) for x in inputs[sequences + carries : -1]]
    return [*map(slice_of, inputs[:sequences]), *map(state_like, inputs[sequences : sequences + carries]), *captured]


def own_sizes(nodes: Sequence[Node]) -> frozenset[Symbol]:
    """The sizes that these nodes measure."""
    return symbols_of(*(node.output.formula or 0 for node in nodes if node.primitive is measure))


def _adapt(inputs: Sequence[Variable], params: dict[str, Any]) -> tuple[Sequence[Variable], dict[str, Any]]:
    """Make the body fit the types of the inputs."""
    body, fresh = params["body"], placeholders(inputs, **params)
    if [x.type for x in fresh] != [x.type for x in body.inputs]:
        body = body.mapped(transform(body.roots, given=dict(zip(body.inputs, fresh, strict=True))))
    return inputs, params | {"body": body}


def _infer(
    node: Node, *inputs: Variable, body: Body, sequences: int, carries: int, until: bool, **_: Any
) -> list[Type]:
    length = inputs[-1].formula
    assert length is not None
    node.require(length, f"A scan cannot take {{{len(inputs) - 1}}} steps.")
    for position, x in enumerate(inputs[:sequences]):
        node.require_equal(x.dims[0], length, f"A sequence of shape {{{position}}} does not fit the number of steps.")
    nodes = sorted_nodes(body.roots)
    guards, inner = find_guards(nodes, body.roots), own_sizes(nodes)
    # What the body demands of the sizes outside it is known before the loop starts, and helps to unify them.
    demands = (requirement for n in nodes if n not in guards for requirement in n.requirements)
    outer = [r for r in demands if inner.isdisjoint(symbols_of(r.size))]
    node.requirements += tuple(r if r.exact else replace(r, size=r.size * minimum(length, 1)) for r in outer)
    results = body.outputs[carries : len(body.outputs) - until]
    for y in results:
        if not inner.isdisjoint(symbols_of(*y.dims)):
            problem = f"The shape of {y!r} changes from step to step, so its values cannot be stacked."
            raise ShapeError(node.origin.explain(problem, "Pad it to a fixed size, or reduce it inside the step."))
    final = [x.type for x in body.inputs[sequences : sequences + carries]]
    stacked = [Type(y.dtype, (length, *y.dims), (False, *y.broadcastable)) for y in results]
    return final + stacked + [Type("int64", (), ())] * until


def _evaluate(node: Node, sizes: dict[Symbol, Dim], *arrays: np.ndarray) -> list[Any]:
    body, count, until = node.params["body"], node.params["carries"], node.params["until"]
    sequences, rest = arrays[: node.params["sequences"]], arrays[node.params["sequences"] : -1]
    carries, captured = list(rest[:count]), rest[count:]
    results = node.outputs[count : len(node.outputs) - until]
    stacks = [np.zeros([value_of(dim, sizes) for dim in y.dims], y.dtype) for y in results]
    steps = 0
    for t in range(int(arrays[-1]))[:: -1 if node.params["reverse"] else 1]:
        given = dict(zip(body.inputs, [*(x[t, ...] for x in sequences), *carries, *captured], strict=True))
        values = interpret(body.outputs, given, sizes)
        carries, steps = values[:count], steps + 1
        for stack, value in zip(stacks, values[count:], strict=False):
            stack[t] = value
        if until and values[-1]:
            break
    return [*carries, *stacks, *[steps] * until]


def _gradient(node: Node, *gradients: Variable | None, wanted: Sequence[bool]) -> list[Variable | None]:
    from .loop_gradient import scan_gradient

    return scan_gradient(node, gradients, wanted)


scan_p = Primitive("scan", _infer, _evaluate, _gradient, sizes_from=-1, contextual=True, selective=True, adapt=_adapt)

history_p = Primitive("history", lambda node, stack, last: stack.type, lambda stack, last: stack, lambda node, g: [g])
"""A carry's stacked values, marked with the final one, so that reading only that one needs no stack."""


class Older(Container[Variable]):
    """The variables that existed before a certain moment."""

    def __init__(self, serial: int) -> None:
        self.serial = serial

    def __contains__(self, x: Any) -> bool:
        return x.owner is None or x.owner.serial < self.serial


def varying(nodes: Sequence[Node], changing: Sequence[Variable], pinned: Callable[[Node], bool]) -> set[Variable]:
    """``changing``, and the results of the nodes that depend on it, or on a node that is pinned to the loop."""
    result = set(changing)
    for node in nodes:
        if pinned(node) or not result.isdisjoint(node.inputs):
            result.update(node.outputs)
    return result


@dataclass
class OpenLoop:
    """A loop that is being built or rewritten. Its step is an ordinary graph that reads outer variables directly."""

    length: Variable
    reverse: bool = False
    truncate: int | None = None
    sequences: dict[Variable, Variable] = field(default_factory=dict)  # From placeholder to outer variable.
    initial: dict[Variable, Variable] = field(default_factory=dict)
    following: dict[Variable, Variable] = field(default_factory=dict)  # Each carry's value after the step.
    results: list[Variable] = field(default_factory=list)
    stop: Variable | None = None
    effects: list[Variable] = field(default_factory=list)
    outside: Older = field(default_factory=lambda: Older(next_serial()))

    @classmethod
    def of(cls, node: Node, inputs: Sequence[Variable]) -> OpenLoop:
        """Open a scan node on these inputs."""
        loop = cls(inputs[-1], node.params["reverse"], node.params["truncate"])
        loop.enter(node, inputs, node.params["body"], {})
        return loop

    def enter(
        self, node: Node, inputs: Sequence[Variable], body: Body, known: Mapping[Variable, Variable]
    ) -> dict[Variable, Variable]:
        """Copy ``body`` in as the step of ``node``, and return what each of its variables became."""
        count, fixed = node.params["sequences"], node.params["sequences"] + node.params["carries"]
        stand_ins = [*map(self.sequence, inputs[:count]), *map(self.carry, inputs[count:fixed]), *inputs[fixed:-1]]
        given = {**known, **dict(zip(body.inputs, stand_ins, strict=True))}
        new = transform(body.roots, lambda n, operands: n.copied(operands).outputs, given)
        outputs = [new[y] for y in body.outputs]
        self.following = dict(zip(self.initial, outputs, strict=False))
        self.stop = outputs.pop() if node.params["until"] else None
        self.results, self.effects = outputs[len(self.initial) :], [new[y] for y in body.effects]
        return new

    def sequence(self, outer: Variable) -> Variable:
        inner = next((x for x, known in self.sequences.items() if known is outer), None) or slice_of(outer)
        self.sequences[inner] = outer
        return inner

    def carry(self, initial: Variable) -> Variable:
        self.initial[inner := state_like(initial)] = initial
        return inner

    @property
    def outputs(self) -> list[Variable]:
        return [
            *(self.following[x] for x in self.initial),
            *self.results,
            *([self.stop] if self.stop is not None else []),
        ]

    def nodes(self) -> list[Node]:
        """The nodes of the step."""
        return sorted_nodes([*self.effects, *self.outputs], self.outside)

    def map(self, new: dict[Variable, Variable]) -> None:
        """Take over the result of a transform of the step."""
        self.following = {x: new.get(y, y) for x, y in self.following.items()}
        self.results, self.effects = ([new.get(y, y) for y in group] for group in (self.results, self.effects))
        self.stop = self.stop if self.stop is None else new.get(self.stop, self.stop)

    def substitute(self, given: dict[Variable, Variable]) -> None:
        """Replace variables within the step."""
        new = dict(given)
        for node in self.nodes():
            for old, result in zip(
                node.outputs, node.rebuilt([new.get(x, x) for x in node.inputs]).outputs, strict=True
            ):
                new.setdefault(old, result)
        self.map(new)

    def varying(self, pinned: Callable[[Node], bool] = lambda node: False) -> set[Variable]:
        return varying(self.nodes(), [*self.sequences, *self.initial], pinned)

    def close(self, inside: Callable[[Node], bool]) -> Node:
        """The scan node. Its body is what the outputs reach through nodes that are ``inside``; the rest is captured."""
        roots, own = [*self.effects, *self.outputs], [*self.sequences, *self.initial]
        outer = _Captured(inside)
        reached = [x for node in sorted_nodes(roots, outer) for x in node.inputs] + roots
        captured = [x for x in dict.fromkeys(reached) if x in outer and x not in own and not isinstance(x, Constant)]
        stand_ins: dict[Variable, Variable] = {x: Placeholder(x.type, name=x.name) for x in captured}
        body = Body((*own, *captured), tuple(self.outputs), tuple(self.effects)).mapped(
            transform(roots, given=stand_ins)
        )
        inputs = [*self.sequences.values(), *self.initial.values(), *captured, measured(self.length)]
        counts = {"sequences": len(self.sequences), "carries": len(self.initial), "until": self.stop is not None}
        return Node(scan_p, inputs, {"body": body, **counts, "reverse": self.reverse, "truncate": self.truncate})


class _Captured(Container[Variable]):
    def __init__(self, inside: Callable[[Node], bool]) -> None:
        self.inside = inside

    def __contains__(self, x: Any) -> bool:
        return x.owner is None or not (self.inside(x.owner) or _is_mode(x.owner))


def _is_mode(node: Node) -> bool:
    """Whether this is the training mode. A loop never captures it, so that compiling can fold it away in the body."""
    while node.primitive in (measure, cast_p, tag_p) and node.inputs[0].owner:
        node = node.inputs[0].owner
    return node.primitive is training_p
