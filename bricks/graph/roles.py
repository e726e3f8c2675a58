"""Roles: what a variable is for. A role includes those above it, so a weight is also a parameter."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .variable import Variable


@dataclass(frozen=True)
class Role:
    """A label for variables. ``Role("GATE", parents=(OUTPUT,))`` makes one of your own."""

    name: str
    parents: tuple[Role, ...] = ()

    def implies(self, other: Role) -> bool:
        return self == other or any(parent.implies(other) for parent in self.parents)

    def __repr__(self) -> str:
        return self.name


INPUT = Role("INPUT")
OUTPUT = Role("OUTPUT")
COST = Role("COST")
AUXILIARY = Role("AUXILIARY")
DROPOUT = Role("DROPOUT")
PERSISTENT = Role("PERSISTENT")
PARAMETER = Role("PARAMETER", (PERSISTENT,))
WEIGHT = Role("WEIGHT", (PARAMETER,))
FILTER = Role("FILTER", (WEIGHT,))
BIAS = Role("BIAS", (PARAMETER,))
INITIAL_STATE = Role("INITIAL_STATE", (PARAMETER,))
RANDOM_STATE = Role("RANDOM_STATE")
ALGORITHM_STATE = Role("ALGORITHM_STATE", (PERSISTENT,))
ALGORITHM_HYPERPARAMETER = Role("ALGORITHM_HYPERPARAMETER", (ALGORITHM_STATE,))
ALGORITHM_BUFFER = Role("ALGORITHM_BUFFER", (ALGORITHM_STATE,))
BATCH_NORM = Role("BATCH_NORM")
BATCH_NORM_SCALE_PARAMETER = Role("BATCH_NORM_SCALE_PARAMETER", (BATCH_NORM, PARAMETER))
BATCH_NORM_SHIFT_PARAMETER = Role("BATCH_NORM_SHIFT_PARAMETER", (BATCH_NORM, BIAS))
BATCH_NORM_POPULATION_STATISTICS = Role("BATCH_NORM_POPULATION_STATISTICS", (BATCH_NORM, PERSISTENT))
BATCH_NORM_POPULATION_MEAN = Role("BATCH_NORM_POPULATION_MEAN", (BATCH_NORM_POPULATION_STATISTICS,))
BATCH_NORM_POPULATION_STDEV = Role("BATCH_NORM_POPULATION_STDEV", (BATCH_NORM_POPULATION_STATISTICS,))
BATCH_NORM_GRAPH_VARIABLE = Role("BATCH_NORM_GRAPH_VARIABLE", (BATCH_NORM,))
BATCH_NORM_OFFSET = Role("BATCH_NORM_OFFSET", (BATCH_NORM_GRAPH_VARIABLE,))
BATCH_NORM_DIVISOR = Role("BATCH_NORM_DIVISOR", (BATCH_NORM_GRAPH_VARIABLE,))
BATCH_NORM_MINIBATCH_ESTIMATE = Role("BATCH_NORM_MINIBATCH_ESTIMATE", (BATCH_NORM_GRAPH_VARIABLE,))


def add_role(variable: Variable, role: Role) -> None:
    """Give a variable a role, which takes the place of any more general one that it has."""
    if not has_roles(variable, [role]):
        variable.tag.roles = [old for old in variable.tag.roles if not role.implies(old)] + [role]


def as_roles(roles: Role | Iterable[Role]) -> list[Role]:
    """One role or several, as a list."""
    listed: list[Any] = list(roles) if isinstance(roles, Iterable) and not isinstance(roles, str) else [roles]
    for role in listed:
        if not isinstance(role, Role):
            raise TypeError(f"Expected a role such as bricks.graph.WEIGHT, but got {role!r}.")
    return listed


def has_roles(variable: Variable, roles: Role | Iterable[Role], match_all: bool = False) -> bool:
    """Whether the variable has any of these roles or, with ``match_all``, every one."""
    if not isinstance(variable, Variable):
        raise TypeError(f"Only symbolic variables have roles, but got {type(variable).__name__}.")
    own = variable.tag.roles if variable.has_tag else ()
    return (all if match_all else any)(any(role.implies(wanted) for role in own) for wanted in as_roles(roles))
