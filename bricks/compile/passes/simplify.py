"""One bottom-up sweep that merges equal computations and applies local rewrite rules."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from bricks.graph import Constant, Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.elementwise import Elementwise
from bricks.graph.leaves import constant
from bricks.graph.node import PRIMITIVES, measure
from bricks.graph.origin import derived_from
from bricks.graph.sizes import Dim, Symbol, as_symbol, symbols_of
from bricks.graph.traversal import sorted_nodes
from bricks.graph.variable import Type
from bricks.graph.views import broadcast_like

MAX_NESTING = 100
SMALL_CONSTANT = 4096

size_p = Primitive("size", lambda node, *measured, value: Type("int64", (), (), value), lambda *_, value: value)
"""A size as a scalar. Its inputs only order it after the measurements that it mentions."""


@dataclass(frozen=True)
class Rule:
    """A local rewrite: ``apply(node)`` gives a variable with the same value as the node's output, or ``None``."""

    name: str
    primitives: tuple[str, ...]
    tags: tuple[str, ...]
    apply: Callable[[Node], Variable | None]

    def matches(self, primitive: Primitive) -> bool:
        return (
            not self.primitives
            or primitive.name in self.primitives
            or ("elementwise" in self.primitives and isinstance(primitive, Elementwise))
        )


def rule(*primitives: str | Primitive, name: str | None = None, tags: Iterable[str] = ()) -> Callable[[Any], Rule]:
    """Make a rewrite rule for the primitives with these names, or for ``"elementwise"`` ones, or with none for all.

    >>> from bricks import function, tensor as T
    >>> @rule("log")
    ... def log_of_exp(node):
    ...     inner = node.inputs[0].owner
    ...     return inner.inputs[0] if inner and inner.primitive.name == "exp" else None
    >>> x = T.scalar("x")
    >>> float(function([x], T.log(T.exp(x)), rules=[log_of_exp], backend="c")(1000))
    1000.0
    """
    names = tuple(getattr(primitive, "name", primitive) for primitive in primitives)
    _check_names(names, [*PRIMITIVES, "elementwise"], "primitive")
    return lambda function: Rule(name or function.__name__, names, tuple(tags), function)  # type: ignore[arg-type]


def _check_names(names: Iterable[Any], valid: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in valid:
            nearest = get_close_matches(str(name), valid, 1, cutoff=0)
            raise ValueError(f"There is no {kind} named {name!r}. Did you mean {nearest[0]!r}?")


def select(rules: Sequence[Rule], exclude: Iterable[str]) -> list[Rule]:
    """The rules whose names and tags are not excluded. Those tagged "required" leave nothing that can be lowered."""
    excluded = {exclude} if isinstance(exclude, str) else set(exclude)
    for candidate in rules:
        if not isinstance(candidate, Rule):
            raise TypeError(f"{candidate!r} is not a rule. Decorate it with @bricks.compile.rule(primitive).")
    optional = [r for r in rules if "required" not in r.tags]
    _check_names(excluded, [label for r in optional for label in (r.name, *r.tags)], "optional rule or tag")
    return [r for r in rules if "required" in r.tags or excluded.isdisjoint((r.name, *r.tags))]


def simplify(body: Body, rules: Sequence[Rule]) -> Body:
    """Apply the first rule that matches each node, and then the rules to whatever that one built."""
    simplifier = _Simplifier(rules)
    simplifier.run(body.roots, 0)
    return body.mapped({x: simplifier.canonical(x) for x in body.roots})


class _Simplifier:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.by_primitive: dict[Primitive, list[Rule]] = {}
        self.done: dict[Variable, Variable] = {}
        self.seen: dict[Hashable, Sequence[Variable]] = {}
        self.measured: dict[Symbol, Variable] = {}

    def canonical(self, x: Variable) -> Variable:
        if x not in self.done and isinstance(x, Constant) and x.value.size <= SMALL_CONSTANT:
            self.done[x] = self.seen.setdefault((x.dtype, x.dims, x.value.tobytes()), [x])[0]
        return self.done.get(x, x)

    def run(self, outputs: Sequence[Variable], nesting: int) -> None:
        for old in sorted_nodes(outputs, self.done):
            if old.output in self.done:
                continue
            node = old.rebuilt([self.canonical(x) for x in old.inputs])
            key = (node.primitive, node.inputs, *node.params.items())
            if key not in self.seen:
                self.seen[key] = node.outputs
                self.done.update((x, x) for x in node.outputs)
                with derived_from(node.origin):
                    self.seen[key] = self.rewritten(node, nesting)
            for outputs in (old.outputs, node.outputs):
                self.done.update(zip(outputs, self.seen[key], strict=True))

    def rewritten(self, node: Node, nesting: int) -> Sequence[Variable]:
        if node.primitive is measure:
            self.measured[as_symbol(node.output.formula or 0) or node.params["symbol"]] = node.output
        elif node.outputs and node.output.formula is not None and node.primitive is not size_p:
            return [self.size(node.output.formula)]
        if node.primitive not in self.by_primitive:
            self.by_primitive[node.primitive] = [r for r in self.rules if r.matches(node.primitive)]
        for candidate in self.by_primitive[node.primitive] if len(node.outputs) == 1 else ():
            result = candidate.apply(node)
            if result is not None and result is not node.output:
                if nesting == MAX_NESTING:
                    raise RuntimeError(f"The rule {candidate.name!r} keeps rewriting its own result.")
                result = self.conformed(result, node.output, candidate)
                self.run([result], nesting + 1)
                return [self.canonical(result)]
        return node.outputs

    def size(self, value: Dim) -> Variable:
        if isinstance(value, int):
            return self.canonical(constant(value, dtype="int64"))
        measured = [self.measured[symbol] for symbol in sorted(symbols_of(value)) if symbol in self.measured]
        result = self.seen.setdefault((size_p, value), [size_p(*measured, value=value)])[0]
        return self.done.setdefault(result, result)

    def conformed(self, new: Variable, old: Variable, source: Rule) -> Variable:
        if not isinstance(new, Variable) or new.dtype != old.dtype or new.ndim not in (0, old.ndim):
            raise TypeError(f"The rule {source.name!r} replaced {old!r} by {new!r}, which has another type.")
        return new if (new.dims, new.broadcastable) == (old.dims, old.broadcastable) else broadcast_like(new, old)
