"""One bottom-up sweep that merges equal computations and applies local rewrite rules."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from toolz import dissoc

from bricks.graph import Constant, Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.conditional import find_guards
from bricks.graph.identities import custom_gradient_p, stop_gradient_p, tag_p
from bricks.graph.indexing import subtensor_p
from bricks.graph.leaves import constant
from bricks.graph.loop import Placeholder, history_p, scan_p
from bricks.graph.node import measure
from bricks.graph.origin import derived_from
from bricks.graph.random import key_p
from bricks.graph.sizes import Dim
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.variable import Type
from bricks.graph.views import broadcast_like

from .rules import Rule

MAX_NESTING = 100
SMALL_CONSTANT = 4096
_TAGS = {tag_p, subtensor_p, stop_gradient_p, custom_gradient_p, history_p, key_p}

size_p = Primitive("size", lambda node, value: Type("int64", (), (), value), lambda value: value)


def size_variable(value: Dim) -> Variable:
    """A size as a scalar that depends on no tensor."""
    return constant(value, dtype="int64") if isinstance(value, int) else size_p(value=value)


def simplify(body: Body, rules: Sequence[Rule]) -> Body:
    """Strip tags, and apply the first rule that matches each node and then the rules to whatever that one built."""
    simplifier = _Simplifier(rules)
    return simplifier.with_merged_loops(simplifier.body(body))


class _Simplifier:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.by_primitive: dict[Primitive, list[Rule]] = {}
        self.done: dict[Variable, Variable] = {}
        self.seen: dict[Hashable, Sequence[Variable]] = {}
        self.steps: dict[Hashable, tuple[_Simplifier, tuple[Variable, ...]]] = {}
        self.loops: dict[Hashable, _Family] = {}
        self.family_of: dict[Node, _Family] = {}

    def body(self, body: Body) -> Body:
        nodes = sorted_nodes(body.roots)
        guards = find_guards(nodes, body.roots)
        for node in nodes:
            self.visit(node, tuple((condition.formula, side) for condition, side in guards.get(node, ())), 0)
        return body.mapped({x: self.canonical(x) for x in body.roots})

    def canonical(self, x: Variable) -> Variable:
        if x not in self.done and isinstance(x, Constant) and x.value.size <= SMALL_CONSTANT:
            self.done[x] = self.seen.setdefault((x.dtype, x.dims, x.value.tobytes()), [x])[0]
        elif x not in self.done and isinstance(x, Placeholder) and x.formula is not None:
            self.done[x] = self.size(x.formula)
        return self.done.get(x, x)

    def size(self, value: Dim) -> Variable:
        result = self.seen.setdefault((size_p, value), [self.canonical(size_variable(value))])[0]
        return self.done.setdefault(result, result)

    def visit(self, old: Node, guard: Hashable, nesting: int) -> None:
        """Nodes in different branches stay apart, as merging them would make them run in neither's name."""
        if old.output in self.done:
            return
        inputs = [self.canonical(x) for x in old.inputs]
        if old.primitive is scan_p:
            self.done.update(zip(old.outputs, self.loop(old, inputs, guard), strict=True))
        elif old.primitive in _TAGS:
            self.done[old.output] = inputs[0]
        elif old.primitive is not measure and old.output.formula is not None:
            self.done[old.output] = self.size(old.output.formula)
        else:
            node = old.rebuilt(inputs)
            key = (node.primitive, node.inputs, *node.params.items())
            if key not in self.seen and (key := (key, guard) if guard else key) not in self.seen:
                self.seen[key] = node.outputs
                self.done.update((x, x) for x in node.outputs)
                with derived_from(node.origin):
                    self.seen[key] = self.rewritten(node, guard, nesting)
            for outputs in (old.outputs, node.outputs):
                self.done.update(zip(outputs, self.seen[key], strict=True))

    def rewritten(self, node: Node, guard: Hashable, nesting: int) -> Sequence[Variable]:
        if node.primitive not in self.by_primitive:
            self.by_primitive[node.primitive] = [r for r in self.rules if r.matches(node.primitive)]
        for candidate in self.by_primitive[node.primitive] if len(node.outputs) == 1 else ():
            result = candidate.apply(node)
            if result is not None and result is not node.output:
                if nesting == MAX_NESTING:
                    raise RuntimeError(f"The rule {candidate.name!r} keeps rewriting its own result.")
                result = _conformed(result, node.output, candidate)
                for fresh in sorted_nodes([result], self.done):
                    self.visit(fresh, guard, nesting + 1)
                return [self.canonical(result)]
        return node.outputs

    def loop(self, old: Node, inputs: list[Variable], guard: Hashable) -> list[Variable]:
        """Scans on the same inputs share one simplifier, which shows whether they are the same recurrence."""
        old = old.rebuilt(inputs)
        key = (tuple(inputs), guard, *dissoc(old.params, "body").items())
        body = old.params["body"]
        inner, arguments = self.steps.setdefault(key, (_Simplifier(self.rules), body.inputs))
        body = inner.body(body.mapped(transform(body.roots, given=dict(zip(body.inputs, arguments, strict=True)))))
        end = len(body.outputs) - old.params["until"]
        recurrence = (key, body.outputs[: old.params["carries"]], body.outputs[end:])
        family = self.loops.setdefault(recurrence, _Family(inner, arguments))
        node = old.copied(inputs, body=Body(arguments, body.outputs, body.effects))
        self.family_of[node] = family
        self.done.update((x, x) for x in node.outputs)
        family.effects |= dict.fromkeys(body.effects)
        return [family.outputs.setdefault(role, x) for role, x in zip(_roles(node), node.outputs, strict=True)]

    def with_merged_loops(self, body: Body) -> Body:
        def merge(node: Node, inputs: list[Variable]) -> list[Variable] | None:
            family = self.family_of.get(node)
            return [family.merged(node, inputs)[role] for role in _roles(node)] if family else None

        return body.mapped(transform(body.roots, merge)) if self.family_of else body


def _roles(node: Node) -> list[Any]:
    """What tells a scan's outputs apart among copies of one recurrence: a carry's number, or the value stacked."""
    count, outputs = node.params["carries"], node.params["body"].outputs
    return [*range(count), *outputs[count : len(outputs) - node.params["until"]], *["steps"] * node.params["until"]]


class _Family:
    """Scans that differ only in what they stack, as a gradient's forward pass does from the original."""

    def __init__(self, simplifier: _Simplifier, arguments: tuple[Variable, ...]) -> None:
        self.simplifier, self.arguments = simplifier, arguments
        self.outputs: dict[Any, Variable] = {}
        self.effects: dict[Variable, None] = {}
        self.result: dict[Any, Variable] = {}

    def merged(self, member: Node, inputs: list[Variable]) -> dict[Any, Variable]:
        if not self.result:
            count, until, own = member.params["carries"], member.params["until"], member.params["body"].outputs
            stacked = [role for role in self.outputs if isinstance(role, Variable)]
            body = Body(self.arguments, (*own[:count], *stacked, *own[len(own) - until :]), tuple(self.effects))
            node = member.copied(inputs, body=self.simplifier.with_merged_loops(body))
            self.result = dict(zip([*range(count), *stacked, *["steps"] * until], node.outputs, strict=True))
        return self.result


def _conformed(new: Variable, old: Variable, source: Rule) -> Variable:
    if not isinstance(new, Variable) or new.dtype != old.dtype or new.ndim not in (0, old.ndim):
        raise TypeError(f"The rule {source.name!r} replaced {old!r} by {new!r}, which has another type.")
    return new if (new.dims, new.broadcastable) == (old.dims, old.broadcastable) else broadcast_like(new, old)
