"""What a training algorithm should leave alone."""

from __future__ import annotations

from collections.abc import Container

from bricks.graph import BATCH_NORM_POPULATION_STATISTICS, Variable, get_brick, has_roles


def is_frozen(variable: Variable) -> bool:
    """Whether a shared variable belongs to a brick that is frozen."""
    brick = get_brick(variable)
    return brick is not None and brick.frozen


def is_maintained(variable: Variable, trained: Container[Variable]) -> bool:
    """Whether a step that trains these parameters should apply the update that its graph carries for ``variable``.

    Running statistics follow the parameters of their brick or, if it has none, of the nearest ancestor with some.
    """
    brick = get_brick(variable)
    if brick is None or not has_roles(variable, [BATCH_NORM_POPULATION_STATISTICS]):
        return True
    for ancestor in reversed(brick.get_unique_path()):
        if parameters := [parameter for inner in ancestor.walk() for parameter in inner.parameters]:
            return any(parameter in trained for parameter in parameters)
    return True
