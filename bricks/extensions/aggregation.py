"""How the values that a variable takes on many batches become one.

Each function gives a copy of a variable that says how to aggregate it. A variable that does not say is averaged over
examples, or, if it depends on no data or random numbers, reported with its latest value.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.algorithms.base import Updates, as_updates
from bricks.algorithms.objective import as_total
from bricks.compile import function
from bricks.graph import RANDOM_STATE, ShapeError, SharedVariable, Variable, has_roles, shared
from bricks.graph.counts import Term, mean_terms, pooled_arguments
from bricks.graph.dtypes import FLOATS
from bricks.graph.leaves import input_variable, is_input
from bricks.graph.traversal import leaves, transform

__all__ = [
    "AggregationScheme",
    "Aggregator",
    "MonitoredQuantity",
    "concatenate",
    "maximum",
    "mean",
    "minimum",
    "sum",
    "take_last",
]


class MonitoredQuantity(ABC):
    """A channel that is computed in Python, from the values that the variables in ``requires`` take on each batch.

    >>> class Median(MonitoredQuantity):
    ...     def initialize(self):
    ...         self.values = []
    ...     def aggregate(self, losses):
    ...         self.values.extend(losses.tolist())
    ...     def get_aggregated_value(self):
    ...         return np.median(self.values)
    >>> median = Median(requires=[T.vector("losses")], name="median_loss")
    """

    unsaved_attributes: tuple[str, ...] = ("requires", "name", "accumulation_updates")
    name: str | None = None
    requires: Sequence[Variable] = ()
    #: What the compiled function does for this channel on each batch.
    accumulation_updates: Sequence[tuple[SharedVariable, Variable]] = ()

    def __init__(self, requires: Iterable[Variable] | None = None, name: str | None = None) -> None:
        if isinstance(requires, Variable):
            raise TypeError(f"requires is a list. Write [{requires!r}].")
        self.requires, self.name = list(requires or ()), name

    @abstractmethod
    def initialize(self) -> None:
        """Forget the batches so far."""

    @abstractmethod
    def aggregate(self, *values: np.ndarray) -> None:
        """Take in one batch's values of ``requires``."""

    @abstractmethod
    def get_aggregated_value(self) -> Any:
        """The result for the batches so far."""


class AggregationScheme(ABC):
    """A symbolic aggregation of your own. Attach it to a variable as ``variable.tag.aggregation_scheme``."""

    @abstractmethod
    def get_aggregator(self) -> Aggregator:
        """A new ``Aggregator``, with shared variables of its own."""


class Aggregator(MonitoredQuantity):
    """Updates that reset some shared variables, updates that add a batch to them, and the result read from them."""

    def __init__(
        self,
        aggregation_scheme: AggregationScheme | None = None,
        initialization_updates: Any = None,
        accumulation_updates: Any = None,
        readout_variable: Variable | None = None,
    ) -> None:
        super().__init__()
        self.aggregation_scheme, self.readout_variable = aggregation_scheme, readout_variable
        self.initialization_updates = as_updates(initialization_updates)
        self.accumulation_updates = as_updates(accumulation_updates)
        self._reset = function([], updates=self.initialization_updates, backend="numpy")
        self._read = function([], readout_variable, backend="numpy")

    def initialize(self) -> None:
        self._reset()

    def aggregate(self, *values: np.ndarray) -> None:
        """Nothing: the updates have done it."""

    def get_aggregated_value(self) -> Any:
        return _plain(self._read())


# For each way to fold batches: its symbolic form, its NumPy form, and where it starts for floats and for integers.
_FOLDS: dict[str, tuple[Callable[..., Variable], Callable[..., Any], float, int]] = {
    "sum": (T.add, np.add, 0, 0),
    "minimum": (T.minimum, np.minimum, np.inf, 2**63 - 1),
    "maximum": (T.maximum, np.maximum, -np.inf, -(2**63)),
    "last": (lambda old, new: new, lambda old, new: new, 0, 0),
}


class Folds(MonitoredQuantity):
    """Some values, each folded over batches in 64 bits, and a function that makes the result of them.

    A value of fixed shape is folded inside the compiled function. One whose shape is open has to come out to Python.
    ``folds`` says how each of ``partial_results()`` combines with those of other batches, and ``result`` takes them.
    """

    unsaved_attributes = ("result", "folds", "_starts", "_stored", "_streamed")

    def __init__(
        self, name: str | None, values: Mapping[str, tuple[str, Variable]], result: Callable[[dict[str, Any]], Any]
    ) -> None:
        wide = {key: (fold, x.astype("float64" if x.dtype in FLOATS else "int64")) for key, (fold, x) in values.items()}
        self.result, self._folded = result, dict[str, Any]()
        self.folds = {key: fold for key, (fold, _) in values.items()}
        self._stored: dict[str, SharedVariable] = {}
        self._starts: list[tuple[SharedVariable, np.ndarray]] = []
        self._streamed: list[str] = []
        updates: Updates = []
        for key, (fold, x) in wide.items():
            if not all(isinstance(dim, int) for dim in x.dims):
                self._streamed.append(key)
                continue
            symbolic, _, *starts = _FOLDS[fold]
            start = starts[x.dtype not in FLOATS]
            store = self._stored[key] = shared(np.full(x.dims, start, x.dtype), key, broadcastable=x.broadcastable)
            self._starts.append((store, store.get_value()))
            updates.append((store, symbolic(store, x)))
        super().__init__([wide[key][1] for key in self._streamed], name)
        self.accumulation_updates = updates

    def initialize(self) -> None:
        self._folded = {}
        for store, start in self._starts:
            store.set_value(start)

    def aggregate(self, *values: np.ndarray) -> None:
        for key, value in zip(self._streamed, values, strict=True):
            old, fold = self._folded.get(key), self.folds[key]
            if old is not None and fold != "last" and old.shape != value.shape:
                raise ShapeError(
                    f"The channel {self.name!r} had shape {old.shape} and then {value.shape}, so its batches cannot be "
                    "combined element by element. Reduce it over the batch first, or use aggregation.concatenate."
                )
            self._folded[key] = value if old is None else _FOLDS[fold][1](old, value)

    def partial_results(self) -> dict[str, Any]:
        return {key: store.get_value() for key, store in self._stored.items()} | self._folded

    def merge(self, parts: Sequence[Mapping[str, Any]]) -> None:
        """Make the folds inside the compiled function those of several ranks' ``partial_results()``, in this order."""
        for key, store in self._stored.items():
            store.set_value(reduce(_FOLDS[self.folds[key]][1], [part[key] for part in parts]))

    def get_aggregated_value(self) -> Any:
        return _plain(self.result(self.partial_results()))


class _Concatenation(MonitoredQuantity):
    def __init__(self, variable: Variable) -> None:
        super().__init__([variable], variable.name)
        self.initialize()

    def initialize(self) -> None:
        self._batches: list[np.ndarray] = []

    def aggregate(self, *values: np.ndarray) -> None:
        value = np.atleast_1d(values[0])
        if self._batches and self._batches[0].shape[1:] != value.shape[1:]:
            raise ShapeError(
                f"The channel {self.name!r} had shape {self._batches[0].shape} and then {value.shape}. "
                "Batches are concatenated along the first axis, so the others must keep their sizes."
            )
        self._batches.append(value)

    def get_aggregated_value(self) -> np.ndarray:
        return np.concatenate(self._batches)


def _plain(value: Any) -> Any:
    return value.item() if value.ndim == 0 else value


def _folded(fold: str, variable: Variable) -> MonitoredQuantity:
    return Folds(variable.name, {fold: (fold, variable)}, lambda folded: folded[fold])


def versions(variable: Variable) -> Iterator[Variable]:
    """A variable, and those that it is a copy of."""
    yield variable
    while variable.owner and variable.owner.primitive.name == "tag":
        yield (variable := variable.owner.inputs[0])


def _over_examples(variable: Variable) -> MonitoredQuantity:
    values: dict[str, tuple[str, Variable]] = {}
    # While gradients accumulate, their norm counts only on the batches that make an update.
    conditions = [x.tag.counts_if for x in versions(variable) if hasattr(x.tag, "counts_if")]
    terms = [Term(variable, conditions[0].astype("int64"))] if conditions else mean_terms(variable)
    readers = [_add_term(values, str(i), term) for i, term in enumerate(terms)]
    return Folds(variable.name, values, lambda folded: np.sum([read(folded) for read in readers], axis=0))


def _add_term(
    values: dict[str, tuple[str, Variable]], key: str, term: Term | tuple[str, Variable]
) -> Callable[..., Any]:
    """Add what must be folded for a term to ``values``, and give the function that reads it from the results."""
    if not isinstance(term, Term):
        values[f"part{key}"] = term
        return lambda folded: folded[f"part{key}"]
    value, count = term
    if count is None and (arguments := pooled_arguments(value)):
        readers = [
            _add_term(values, f"{key}_{i}", how if isinstance(how, Term) else (how, x))
            for i, (x, how) in enumerate(arguments.items())
        ]
        fresh = {x: input_variable(None, x.dtype, ()) for x in arguments}
        compute = function([*fresh.values()], transform([value], given=fresh)[value], backend="numpy", training=False)
        return lambda folded: compute(*(read(folded) for read in readers)).astype("float64")
    total = value.astype("float64")
    if count is not None:
        values[f"last{key}"], total = ("last", total), as_total(total, count)
    values |= {f"total{key}": ("sum", total), f"count{key}": ("sum", T.constant(1) if count is None else count)}
    return lambda folded: folded[f"total{key}"] / n if (n := folded[f"count{key}"]) else folded[f"last{key}"]


def _ratio(quotient: Variable) -> MonitoredQuantity:
    def result(folded: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return folded["numerator"] / folded["denominator"]

    assert quotient.owner is not None
    numerator, denominator = quotient.owner.inputs
    return Folds(quotient.name, {"numerator": ("sum", numerator), "denominator": ("sum", denominator)}, result)


def aggregator_for(variable: Variable) -> MonitoredQuantity:
    """What aggregates a variable: its own choice, which copies of it keep, or else the default."""
    for x in versions(variable):
        if hasattr(x.tag, "aggregation_scheme"):
            return x.tag.aggregation_scheme.get_aggregator()
        # This is a function of the variable and holds none itself, so it stays right when the graph is rewritten.
        if hasattr(x.tag, "aggregation"):
            return x.tag.aggregation(x)
    varies = any(is_input(x) or has_roles(x, [RANDOM_STATE]) for x in leaves([variable]))
    return _over_examples(variable) if varies else _folded("last", variable)


def _aggregated(variable: Variable, aggregation: Callable[[Variable], MonitoredQuantity]) -> Variable:
    result = T.copy(variable, getattr(variable, "name", None))
    result.tag.aggregation = aggregation
    return result


def mean(numerator: Variable, denominator: Any = None) -> Variable:
    """The sum of the numerators over the sum of the denominators. Without those, the mean over examples."""
    if denominator is None:
        return _aggregated(numerator, _over_examples)
    quotient = T.true_div(numerator, denominator)
    quotient.name, quotient.tag.aggregation = numerator.name, _ratio
    return quotient


def sum(variable: Variable) -> Variable:
    """The sum over batches, element by element."""
    return _aggregated(variable, partial(_folded, "sum"))


def minimum(variable: Variable) -> Variable:
    """The smallest value over batches, element by element."""
    return _aggregated(variable, partial(_folded, "minimum"))


def maximum(variable: Variable) -> Variable:
    """The largest value over batches, element by element."""
    return _aggregated(variable, partial(_folded, "maximum"))


def take_last(variable: Variable) -> Variable:
    """The value on the last batch."""
    return _aggregated(variable, partial(_folded, "last"))


def concatenate(variable: Variable) -> Variable:
    """All batches' values, joined along the first axis. Scalars make a vector."""
    return _aggregated(variable, _Concatenation)
