"""Annotations: objects, such as bricks and their calls, that attach extra variables and updates to a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .identities import copy
from .leaves import as_tensor_variable
from .roles import AUXILIARY, Role, add_role, as_roles
from .variable import Variable


class Annotation:
    """Carries auxiliary variables and updates into every graph that holds a variable which it annotates.

    ``kind`` is ``"brick"`` or ``"application_call"`` for those; a variable has at most one annotation of each class.
    """

    kind: str | None = None

    def __init__(self) -> None:
        self.auxiliary_variables: list[Variable] = []
        self.updates: dict[Variable, Variable] = {}

    def add_auxiliary_variable(
        self, variable: Variable, roles: Iterable[Role] | None = None, name: str | None = None
    ) -> Variable:
        """Attach a quantity that the outputs do not need, such as a statistic to monitor or a penalty.

        An input, a shared variable or one that is annotated already keeps its name and roles: a copy is attached.
        """
        variable, roles = as_tensor_variable(variable), as_roles(roles or ())
        if variable.owner is None or annotations_of(variable):
            variable = copy(variable, variable.name)
        add_annotation(variable, self)
        if name is not None:
            variable.name = variable.tag.name = name
        for role in (AUXILIARY, *roles):
            add_role(variable, role)
        self.auxiliary_variables.append(variable)
        return variable


def add_annotation(variable: Variable, annotation: Annotation) -> None:
    """Attach an annotation to a variable."""
    if not (isinstance(variable, Variable) and isinstance(annotation, Annotation)):
        raise TypeError(f"Expected a variable and an Annotation, but got {variable!r} and {annotation!r}.")
    if any(type(other) is type(annotation) for other in variable.tag.annotations):
        raise ValueError(f"{variable!r} already has a {type(annotation).__name__}. Annotate variable.copy() instead.")
    variable.tag.annotations.append(annotation)


def annotations_of(variable: Variable) -> list[Any]:
    return variable.tag.annotations if variable.has_tag else []


def get_application_call(variable: Variable) -> Any:
    """The call of a brick's application that tagged this variable, or ``None``."""
    return next((a for a in annotations_of(variable) if a.kind == "application_call"), None)


def get_brick(variable: Variable) -> Any:
    """The brick that owns or tagged this variable, or ``None``."""
    brick = next((a for a in annotations_of(variable) if a.kind == "brick"), None)
    return brick if brick is not None or (call := get_application_call(variable)) is None else call.brick
