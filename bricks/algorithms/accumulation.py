"""Gradients summed over several batches, with the weights that one large batch would give them."""

from __future__ import annotations

from collections.abc import Sequence

from bricks import tensor as T
from bricks.graph import SharedVariable, Variable
from bricks.graph.traversal import transform

from .base import Updates
from .objective import GradientTerm, as_total
from .rules import Steps, buffer_for, counter


def add_mean(gradients: Steps, parameter: SharedVariable, total: Variable, weight: Variable) -> None:
    """Add one term to a parameter's gradient, given its total over some batches and what that covers."""
    mean = total * T.switch(T.eq(weight, 0), 0, 1 / weight).astype(parameter.dtype)
    gradients[parameter] = gradients[parameter] + mean if parameter in gradients else mean


class Accumulation:
    """The running sums of each term's counts, and of its gradients times those counts.

    ``sums`` maps each store to its value with the current batch added. ``addends`` has what the batch adds, which
    adds up over processes too. ``gradients`` are the means so far, and ``due`` says whether a group is complete.
    """

    def __init__(self, terms: Sequence[GradientTerm], batches: int) -> None:
        self.pending = counter("accumulated_batches")
        self.sums: dict[SharedVariable, Variable] = {self.pending: self.pending + 1}
        self.due = self.sums[self.pending] >= batches
        self.addends: dict[SharedVariable, Variable] = {}
        self.gradients: Steps = {}
        for gradients, count in terms:
            weight = self._add(counter("accumulated_count", "float64"), T.constant(1) if count is None else count)
            for parameter, gradient in gradients.items():
                total = self._add(buffer_for(parameter, "accumulated"), as_total(gradient, count))
                add_mean(self.gradients, parameter, total, weight)

    def _add(self, store: SharedVariable, value: Variable) -> Variable:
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
