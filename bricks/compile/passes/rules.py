"""Named rewrite rules, and the choice of those that a function is compiled with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from bricks.graph import Node, Primitive, Variable
from bricks.graph.elementwise import Elementwise
from bricks.graph.node import PRIMITIVES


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
