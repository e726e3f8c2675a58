"""The gradient of a scan: a scan in the other direction over values that the first one saved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from .arithmetic import maximum, switch
from .body import Body
from .conditional import find_guards
from .elementwise import Elementwise
from .external import external_p
from .gradient import active_variables, backpropagate, fitted
from .identities import copy, tag_p
from .indexing import argsort_p
from .joining import pad
from .leaves import Constant
from .loop import OpenLoop, own_sizes, scan_p, state_like, varying
from .node import Node, measure, measured
from .products import matmul_p
from .reductions import cumsum_p, log_softmax_p, reduce_p, softmax_p
from .sizes import symbols_of
from .slicing import slice_axis
from .traversal import sorted_nodes, transform
from .variable import Variable
from .views import size_of, specify_shape

# The results of these are saved for the backward pass. All else is cheaper to compute again than to store and load.
_EXPENSIVE = {matmul_p, reduce_p, softmax_p, log_softmax_p, cumsum_p, argsort_p, external_p}


def scan_gradient(node: Node, gradients: Sequence[Variable | None], wanted: Sequence[bool]) -> list[Variable | None]:
    step = _Step(node, wanted)
    body, count = step.body, len(step.carries)
    carries = [x for x in step.carries if x in step.active]
    following = dict(zip(step.carries, body.outputs, strict=False))
    results = [
        (y, g)
        for y, g in zip(body.outputs[count:], gradients[count:], strict=False)
        if g is not None and y in step.active
    ]

    # Differentiate the body in place, with placeholders for the gradients that reach it from outside.
    seeds = [(y, state_like(y)) for y, _ in results] + [(following[x], state_like(x)) for x in carries]
    totals: dict[Variable, Variable] = {}
    for y, g in seeds:
        totals[y] = totals[y] + fitted(g, y) if y in totals else fitted(g, y)
    targets = [x for x in (*step.sequences, *carries, *step.invariants) if x in step.active]
    pulled = backpropagate(totals, targets, constants=set(step.invariants))
    found = {x: g for x, g in zip(targets, pulled, strict=True) if g is not None}

    saved = step.carries + step.worth_saving(list(found.values()))
    end = len(body.outputs) - node.params["until"]
    saving = Body(body.inputs, (*body.outputs[:end], *saved, *body.outputs[end:]))
    forward = Node(scan_p, node.inputs, node.params | {"body": saving})
    window = _Window(forward)
    outer = dict(zip(body.inputs, node.inputs, strict=False))
    invariants = _Invariants([x for x in step.invariants if x in found], {x: outer[x] for x in step.captured})

    backward = OpenLoop(window.length, reverse=not node.params["reverse"])
    stacks = [*((x, outer[x]) for x in step.sequences), *zip(saved, forward.outputs[end:], strict=False)]
    stacks += [(seed, g) for (_, seed), (_, g) in zip(seeds, results, strict=False)]
    given = {x: backward.sequence(window.cut(stack)) for x, stack in stacks} | {x: outer[x] for x in step.captured}
    for x, (_, seed) in zip(carries, seeds[len(results) :], strict=True):
        final = gradients[step.carries.index(x)]
        given[seed] = backward.carry(outer[x].zeros_like() if final is None else final)
    new = transform(list(found.values()), given=given)
    for x, (_, seed) in zip(carries, seeds[len(results) :], strict=True):
        backward.following[given[seed]] = fitted(new[found[x]], given[seed]) if x in found else given[seed].zeros_like()
    for x, value in invariants.values.items():
        total = backward.carry(value.zeros_like())
        backward.following[total] = total + new[found[x]]
    sequences = [x for x in step.sequences if x in found]
    backward.results = [new[found[x]] for x in sequences]
    outputs = iter(backward.close(lambda n: n.output not in backward.outside).outputs)

    answer = {x: window.from_start(next(outputs)) for x in carries}
    answer |= invariants.pull_back([next(outputs) for _ in invariants.values])
    answer |= {x: window.restore(next(outputs)) for x in sequences}
    return [answer.get(x) for x in body.inputs]


class _Step:
    """What differentiating needs to know of a scan's body."""

    def __init__(self, node: Node, wanted: Sequence[bool]) -> None:
        self.body = body = node.params["body"]
        count, fixed = node.params["sequences"], node.params["sequences"] + node.params["carries"]
        self.sequences, self.carries, self.captured = (
            list(body.inputs[a:b]) for a, b in ((0, count), (count, fixed), (fixed, None))
        )
        self.nodes = sorted_nodes(body.outputs)
        self.guards = find_guards(self.nodes, body.outputs)
        sources = {x for x, flag in zip(body.inputs, wanted, strict=False) if flag}
        while True:
            self.active = active_variables(self.nodes, sources)
            reached = {x for x, y in zip(self.carries, body.outputs, strict=False) if y in self.active}
            if reached <= sources:
                break
            sources |= reached
        self.varying = varying(
            self.nodes, body.inputs[:fixed], lambda n: n in self.guards or n.primitive in (measure, external_p)
        )
        read = [x for n in self.nodes if n.output in self.varying for x in n.inputs] + list(body.outputs)
        # A gradient is summed over the steps at the last point where its variable is the same in all of them.
        self.invariants = [x for x in dict.fromkeys(read) if x not in self.varying and not isinstance(x, Constant)]

    def worth_saving(self, gradients: list[Variable]) -> list[Variable]:
        """The expensive results, each moved on past the elementwise work that only leads to what the gradient reads."""
        forward, inner = set(self.nodes), own_sizes(self.nodes)
        backward = [n for n in sorted_nodes(gradients) if n not in forward and n.primitive is not size_of]
        needed = {x for n in backward for x in n.inputs}.union(self.body.outputs)
        readers = defaultdict(set)
        for n in self.nodes:
            for x in n.inputs if n.primitive is not size_of else ():
                readers[x].add(n)
        saved: dict[Variable, None] = {}
        for x in (y for n in self.nodes if n.primitive in _EXPENSIVE and n not in self.guards for y in n.outputs):
            while x not in needed and len(readers[x]) == 1:
                (reader,) = readers[x]
                cheap = isinstance(reader.primitive, Elementwise) or reader.primitive is tag_p
                if not cheap or reader in self.guards or reader.output.broadcastable != x.broadcastable:
                    break
                x = reader.output
            if x in self.varying and inner.isdisjoint(symbols_of(*x.dims)):
                saved[x] = None
        return list(saved)


class _Invariants:
    """Values that a body computes from captured ones alone, computed outside it."""

    def __init__(self, variables: list[Variable], captured: dict[Variable, Variable]) -> None:
        self.copies = {x: copy(outer) for x, outer in captured.items()}
        new = transform(variables, given=self.copies)
        self.values = {x: new[x] for x in variables}

    def pull_back(self, gradients: list[Variable]) -> dict[Variable, Variable]:
        seeds = dict(zip(self.values.values(), gradients, strict=True))
        pulled = backpropagate(seeds, list(self.copies.values()), boundary=set(self.copies.values()))
        return {x: g for x, g in zip(self.copies, pulled, strict=True) if g is not None}


class _Window:
    """The steps that the gradient goes back through: those that ran, or the last few of them."""

    def __init__(self, forward: Node) -> None:
        self.total, truncate = forward.inputs[-1], forward.params["truncate"]
        self.whole = not forward.params["until"] and truncate is None
        self.stop = measured(forward.outputs[-1]) if forward.params["until"] else self.total
        self.start = None if truncate is None else maximum(self.stop - truncate, 0)
        self.length = self.stop if self.start is None else self.stop - self.start

    def cut(self, stack: Variable) -> Variable:
        if self.whole:
            return stack
        return specify_shape(slice_axis(stack, 0, self.start, self.stop), [self.length, *[None] * (stack.ndim - 1)])

    def restore(self, stack: Variable) -> Variable:
        before = 0 if self.start is None else self.start
        return stack if self.whole else pad(stack, [(before, self.total - self.stop), *[(0, 0)] * (stack.ndim - 1)])

    def from_start(self, g: Variable) -> Variable:
        return g if self.start is None else switch(self.start > 0, 0, g)
