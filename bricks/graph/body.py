"""A closed graph with inputs of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .variable import Variable


@dataclass(frozen=True, eq=False)
class Body:
    """``outputs`` as a function of ``inputs``. ``effects`` are checks, which run although nothing reads them."""

    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    effects: tuple[Variable, ...] = ()

    @property
    def roots(self) -> tuple[Variable, ...]:
        return self.effects + self.outputs

    def mapped(self, new: Mapping[Variable, Variable]) -> Body:
        """The body that a transform made of this one."""
        return Body(*(tuple(new.get(x, x) for x in group) for group in (self.inputs, self.outputs, self.effects)))
