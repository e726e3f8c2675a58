"""What a training algorithm should leave alone."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from bricks.graph import BATCH_NORM_POPULATION_STATISTICS, Variable, get_brick, has_roles
from bricks.graph.identities import frozen_as, training_p
from bricks.graph.origin import current_origin
from bricks.graph.traversal import nested_variables, sorted_nodes

from .brick import Brick


class Freezing:
    """Which bricks behind some variables are frozen now. An algorithm keeps to that, whenever it is compiled."""

    def __init__(self, variables: Sequence[Variable] = ()) -> None:
        self.frozen: dict[Brick, bool] = {}
        for node in sorted_nodes(variables):
            for x in (*node.inputs, *nested_variables(node)):
                if x.owner is None and (brick := get_brick(x)) is not None:
                    self.frozen[brick] = brick.frozen
                elif x.owner and x.owner.primitive is training_p:
                    self.frozen |= {brick: brick.frozen for brick in x.owner.params["bricks"]}
        for brick, frozen in self.frozen.items():
            brick.trained_as = tuple({*brick.trained_as, frozen})
        self._checked_at = -1

    @classmethod
    def of_all(cls, freezings: Sequence[Freezing]) -> Freezing:
        """For algorithms that are compiled as one."""
        merged = cls()
        for brick, frozen in (pair for freezing in freezings for pair in freezing.frozen.items()):
            if merged.frozen.setdefault(brick, frozen) != frozen:
                problem = f"{brick.path} is frozen for only some of the players that move at once."
                remedy = "Use Alternate, or give each player its parameters= instead of freezing."
                raise ValueError(current_origin().explain(problem, remedy))
        return merged

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Functions that are made in this block take the bricks to be as they were."""
        token = frozen_as.set(self.frozen)
        try:
            yield
        finally:
            frozen_as.reset(token)

    def require_heeded(self) -> None:
        """A later ``freeze`` may be meant for another algorithm. If there is none, it is an error."""
        if self._checked_at != Brick.freezings:
            if late := [brick for brick in self.frozen if brick.frozen not in brick.trained_as]:
                raise ValueError(
                    f"{late[0].path} was {'' if late[0].frozen else 'un'}frozen after the algorithm was made, which "
                    "has no effect on it. Call freeze first, and make a new algorithm for each phase of training. "
                    "To pause some parameters within a run, give them to a Player and set its frozen."
                )
            self._checked_at = Brick.freezings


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
