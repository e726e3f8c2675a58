"""Queries over a graph's variables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .annotations import get_application_call, get_brick
from .roles import Role, as_roles, has_roles
from .variable import Variable


class VariableFilter:
    """Selects the variables that meet all of the given criteria, in the order of the graph.

    ``roles`` matches any of them, or all with ``each_role``. ``bricks`` takes bricks or their classes, and
    ``applications`` takes bound ones such as ``mlp.apply``. ``name`` and ``name_regex`` look at the name that the
    application gave (``"output"``), and ``full_name`` and ``full_name_regex`` at the variable's own
    (``"linear_apply_output"``); ``theano_name`` and ``theano_name_regex`` mean the same.
    """

    def __init__(
        self,
        roles: Iterable[Role] | None = None,
        bricks: Iterable[Any] | None = None,
        each_role: bool = False,
        name: str | None = None,
        name_regex: str | None = None,
        theano_name: str | None = None,
        theano_name_regex: str | None = None,
        call_id: str | None = None,
        applications: Iterable[Any] | None = None,
        *,
        full_name: str | None = None,
        full_name_regex: str | None = None,
    ) -> None:
        self.roles = None if roles is None else as_roles(roles)
        self.bricks = _listed("bricks", bricks, lambda brick: getattr(brick, "kind", None) == "brick")
        self.applications = _listed("applications", applications, lambda application: hasattr(application, "brick"))
        self.each_role, self.call_id = each_role, call_id
        self.name, self.name_regex = name, name_regex
        self.full_name, self.full_name_regex = full_name or theano_name, full_name_regex or theano_name_regex

    def __call__(self, variables: Iterable[Variable]) -> list[Variable]:
        if isinstance(variables, Variable):
            raise TypeError(f"A filter selects from a graph or a list. Pass ComputationGraph({variables!r}).")
        return [variable for variable in variables if self._matches(variable)]

    def _matches(self, variable: Variable) -> bool:
        brick, call = get_brick(variable), get_application_call(variable)
        short_name = getattr(variable.tag, "name", variable.name) if variable.has_tag else variable.name
        return (
            (self.roles is None or has_roles(variable, self.roles, self.each_role))
            and (
                self.bricks is None
                or any(brick is b or (isinstance(b, type) and isinstance(brick, b)) for b in self.bricks)
            )
            and (self.applications is None or (call is not None and call.application in self.applications))
            and (self.call_id is None or (call is not None and call.metadata.get("call_id") == self.call_id))
            and _named(short_name, self.name, self.name_regex)
            and _named(variable.name, self.full_name, self.full_name_regex)
        )


def _named(name: str | None, exact: str | None, pattern: str | None) -> bool:
    return exact in (None, name) and (pattern is None or (name is not None and re.match(pattern, name) is not None))


def _listed(argument: str, values: Any, is_valid: Any) -> list[Any] | None:
    if values is None:
        return None
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    for value in listed:
        if not is_valid(value):
            raise TypeError(f"{argument}= takes a list of {argument}, but {value!r} is not one.")
    return listed
