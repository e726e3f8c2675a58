"""Gradients summed over several batches, with the weights that one large batch would give them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from bricks import tensor as T
from bricks.graph import SharedVariable, Variable
from bricks.graph.counts import SUMMED
from bricks.graph.traversal import transform

from .base import Updates
from .objective import GradientTerm, as_total
from .rules import Steps, buffer_for, counter


def add_mean(gradients: Steps, parameter: SharedVariable, total: Variable, weight: Variable) -> None:
    """Add one term to a parameter's gradient, given its total over some batches and what that covers."""
    mean = total * T.switch(T.eq(weight, 0), 0, 1 / weight).astype(parameter.dtype)
    gradients[parameter] = gradients[parameter] + mean if parameter in gradients else mean


def all_finite(tensors: Iterable[Variable]) -> Variable:
    return T.all(T.stack([T.all(T.isfinite(x)) for x in tensors]))


class Accumulation:
    """The running sums of each term's counts, and of its gradients times those counts.

    ``sums`` maps each store to its value with the current batch added. ``addends`` has what the batch adds, which
    adds up over processes too. ``gradients`` are the means so far, and ``due`` says whether a group is complete.
    With ``tolerant``, a batch that is not ``finite`` adds nothing.
    """

    def __init__(self, terms: Sequence[GradientTerm], batches: int, tolerant: bool = False) -> None:
        self.pending = counter("accumulated_batches")
        self.sums: dict[SharedVariable, Variable] = {self.pending: self.pending + 1}
        self.due = self.sums[self.pending] >= batches
        self.addends: dict[SharedVariable, Variable] = {}
        self.gradients: Steps = {}
        totals = [({p: as_total(g, count) for p, g in gradients.items()}, count) for gradients, count in terms]
        self.finite, self._tolerant = all_finite(x for own, _ in totals for x in own.values()), tolerant
        for own, count in totals:
            weight: Variable = T.constant(1.0, dtype="float64")
            if count is not SUMMED:
                weight = self._add(counter("accumulated_count", "float64"), T.constant(1) if count is None else count)
            for parameter, total in own.items():
                add_mean(self.gradients, parameter, self._add(buffer_for(parameter, "accumulated"), total), weight)
        if tolerant:  # A group with no good batch is for the step rule to deal with.
            good = self._add(counter("accumulated_finite"), T.constant(1))
            self.gradients = {p: T.switch(good > 0, gradient, math.nan) for p, gradient in self.gradients.items()}

    def _add(self, store: SharedVariable, value: Variable) -> Variable:
        value = T.switch(self.finite, value, 0) if self._tolerant else value
        self.addends[store], self.sums[store] = value, store + value
        return self.sums[store]

    @property
    def updates(self) -> Updates:
        """Adds the batch, or starts afresh if it completes the group."""
        return [(store, T.switch(self.due, 0, new)) for store, new in self.sums.items()]

    def without_batch(self, updates: Updates) -> Updates:
        """These updates as made from the sums so far, and those that start afresh."""
        new = transform([value for _, value in updates], given={new: store for store, new in self.sums.items()})
        return [*((x, new[value]) for x, value in updates), *((store, store.zeros_like()) for store in self.sums)]
