"""Steepest descent and conjugate gradient on a fixed batch, with a line search that needs only the cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
from toolz import groupby

from bricks import tensor as T
from bricks.compile import function
from bricks.graph import (
    BATCH_NORM_POPULATION_STATISTICS,
    BATCH_NORM_POPULATION_STDEV,
    ComputationGraph,
    RangeError,
    SharedVariable,
    Variable,
    get_batch_normalization_updates,
    get_brick,
    has_roles,
)
from bricks.graph.counts import SUMMED
from bricks.graph.gradient import as_variables

from .costs import SumOfCosts
from .feeding import Feed
from .gradient_descent import Descent
from .objective import Objective, as_total
from .rules import checked_count, require_among
from .scalers import find_scalers

Batches = Callable[[], Iterable[Mapping[str, Any]]]
_GOLDEN = (3 - math.sqrt(5)) / 2
_MAX_RESCALINGS, _MAX_REFINEMENTS, _PRECISION = 40, 12, 1e-3


def search_line(cost: Callable[[float], float], at_zero: float, guess: float) -> tuple[float, float]:
    """The best length found along a line, and its cost. It is ``(0, at_zero)`` if none is better."""
    low, best, high = (0.0, at_zero), (guess, cost(guess)), None
    # Bracket a minimum, so that best lies between two points that are worse. NaN counts as worse.
    for _ in range(_MAX_RESCALINGS):
        if not best[1] < at_zero:
            high, best = best, (best[0] / 4, cost(best[0] / 4))
        elif high is not None:
            break
        elif (further := (3 * best[0], cost(3 * best[0])))[1] < best[1]:
            low, best = best, further
        else:
            high = further
    if not best[1] < at_zero:
        return 0.0, at_zero
    for _ in range(_MAX_REFINEMENTS):
        if high is None or (length := _next_length(low, best, high)) is None:
            break
        trial = (length, cost(length))
        if trial[1] < best[1]:
            best, trial = trial, best
        low, high = (trial, high) if trial[0] < best[0] else (low, trial)
    return best


def _next_length(low: tuple[float, float], best: tuple[float, float], high: tuple[float, float]) -> float | None:
    """The bottom of the parabola through a bracket, or else its golden section; None if that is close to ``best``."""
    left, right = best[0] - low[0], high[0] - best[0]
    rise_left, rise_right = low[1] - best[1], high[1] - best[1]
    curvature = right * rise_left + left * rise_right
    if 0 < curvature < math.inf:
        move = (right * right * rise_left - left * left * rise_right) / (2 * curvature)
    else:
        move = _GOLDEN * (right if right > left else -left)
    return best[0] + move if -left < move < right and abs(move) > _PRECISION * best[0] else None


class Minimum(NamedTuple):
    """``costs`` holds the cost at the start and after each iteration. ``converged``: the tolerance was met."""

    costs: list[float]
    gradient_norm: float
    converged: bool

    @property
    def cost(self) -> float:
        return self.costs[-1]


class _Means:
    """Compiled groups of means. A call gives each over all batches, weighed by its group's count."""

    def __init__(self, groups: list[tuple[list[Variable], Variable | None]], options: Mapping[str, Any]) -> None:
        self.sizes = [(len(means), count is SUMMED) for means, count in groups]
        outputs: list[Variable] = []
        for means, count in groups:
            outputs += [T.constant(1) if count is None else count, *(as_total(mean, count) for mean in means)]
        self.feed = Feed(outputs)
        self.function = function(self.feed.inputs, outputs, **options)

    def __call__(self, batches: Batches) -> list[np.ndarray]:
        totals: list[Any] | None = None
        for batch in batches():
            self.feed.check(batch)
            values = [np.asarray(value, "float64") for value in self.function(*self.feed.select(batch))]
            totals = values if totals is None else [a + b for a, b in zip(totals, values, strict=True)]
        if totals is None:
            raise ValueError("The stream has no batches to minimise the cost over. Check that it is not empty.")
        remaining, means = iter(totals), []
        for size, summed in self.sizes:
            count = next(remaining)
            means += [total if summed else total / (count or 1) for total in islice(remaining, size)]
        return means


def _is_deviation(statistic: Variable) -> bool:
    return has_roles(statistic, [BATCH_NORM_POPULATION_STDEV])


class BatchGradientDescent(Descent):
    """Minimises ``cost`` on each batch, by Polak-Ribière conjugate gradient or else steepest descent. It never rises.

    A minimisation ends after ``max_iterations`` line searches, when the gradient's norm is at most ``tolerance``, or
    when no step lowers the cost. ``constraints`` maps parameters to functions that move a symbolic value into the
    allowed set. Random numbers stay fixed during a minimisation. Added updates and monitors come after it.

    >>> from bricks import shared
    >>> w, x = shared(np.zeros(2), "w"), T.dvector("x")
    >>> result = BatchGradientDescent(T.sqr(w - x).sum(), [w]).minimize({"x": [3, 4]})
    >>> result.converged, w.get_value().round(6)
    (True, array([3., 4.]))
    """

    unsaved_attributes = ("_objective", "_scalers", "_projections", "_compiled", "_sizes", "_owners", "_estimates")

    def __init__(
        self,
        cost: Variable | SumOfCosts,
        parameters: Any = None,
        *,
        conjugate: bool = True,
        max_iterations: int = 100,
        tolerance: float = 1e-6,
        constraints: Mapping[SharedVariable, Callable[[Variable], Variable]] | None = None,
        lr_scalers: Mapping[SharedVariable, Any] | None = None,
        gradients: Any = None,
        **kwargs: Any,
    ) -> None:
        if cost is None:
            raise TypeError("BatchGradientDescent needs a cost to search along lines, even with gradients=.")
        if not 0 <= tolerance < math.inf:
            raise ValueError(f"tolerance must be at least 0 and finite, not {tolerance!r}.")
        self.conjugate, self.tolerance = conjugate, tolerance
        self.max_iterations = checked_count("max_iterations", max_iterations)
        self._objective = objective = Objective(cost, parameters, gradients)
        self.gradients = objective.gradients
        if not isinstance(constraints, Mapping | None):
            raise TypeError("constraints is a dictionary, such as {w: lambda w: tensor.clip(w, 0, 1)}.")
        require_among(constraints or (), self.gradients, "constraints has {}, which is not trained.", ValueError)
        self._projections = [(p, project(p)) for p, project in (constraints or {}).items()]
        scalers = find_scalers(objective.parameters, lr_scalers)
        self._scalers = [scalers.get(p, T.constant(1.0)) for p in objective.parameters]
        self._sizes = [p.get_value(borrow=True).size for p in objective.parameters]
        self._compiled: tuple[_Means, _Means, Callable[[], Any], Callable[[], Any]] | None = None
        # The step reads the cost, which advances its random numbers for the next minimisation.
        super().__init__(objective, [], objective.finite_check(), **kwargs)
        self.add_carried_updates(self._read())

    def _read(self) -> list[Variable]:
        return [*self.gradients.values(), *self._scalers, *(new for _, new in self._projections), *super()._read()]

    def _options(self) -> dict[str, Any]:
        return {"training": True, "no_default_updates": True} | self.function_kwargs

    @cached_property
    def _estimates(self) -> tuple[list[SharedVariable], _Means] | None:
        """The running statistics that this algorithm keeps, and the data's estimates of them, deviations squared."""
        kept = [x for x in self.carried if has_roles(x, [BATCH_NORM_POPULATION_STATISTICS])]
        if not (kept := [x for x in kept if not self.freezing.frozen.get(get_brick(x))]):
            return None
        pairs = get_batch_normalization_updates(ComputationGraph(as_variables(self.cost)), allow_duplicates=True)
        found = groupby(0, [(x, T.sqr(y) if _is_deviation(x) else y) for x, y in pairs if x in kept])
        means = [T.stack([y for _, y in group]).mean(0) for group in found.values()]
        return list(found), _Means([(means, self._objective.examples())], self._options())

    def _functions(self) -> tuple[_Means, _Means, Callable[[], Any], Callable[[], Any]]:
        if self._compiled is None:
            options = self._options()
            terms = self._objective.gradient_terms()
            self._owners = [self.parameters.index(p) for gradients, _ in terms for p in gradients]
            self._compiled = (
                _Means([([value], count) for value, count in self._objective.terms], options),
                _Means([([*gradients.values()], count) for gradients, count in terms], options),
                function([], updates=self._projections, **options) if self._projections else lambda: None,
                function([], self._scalers, backend="numpy"),
            )
        return self._compiled

    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Minimise the cost on this batch."""
        self._admit(batch)
        self._search(lambda: [batch])
        super().process_batch(batch)

    def minimize(self, data: Any = None) -> Minimum:
        """Minimise the cost on a batch, or over a whole data stream, whose epochs must all hold the same examples.

        Batch normalisation's running statistics end up as those of this data.
        """
        is_stream = hasattr(data, "get_epoch_iterator")
        batches: Batches = (lambda: data.get_epoch_iterator(as_dict=True)) if is_stream else lambda: [data or {}]
        if is_stream:
            self._objective.require_divisible("Over a stream")
        with self.freezing.applied():
            estimates = self._estimates
        result = self._search(batches)
        if estimates:
            for statistic, value in zip(estimates[0], estimates[1](batches), strict=True):
                statistic.set_value(np.sqrt(value) if _is_deviation(statistic) else value)
        return result

    def _search(self, batches: Batches) -> Minimum:
        self.freezing.require_heeded()
        with self.freezing.applied():
            self._functions()
        for parameter in self.parameters:
            parameter.require_initialized()
        # Wherever an exception finds the search, the parameters go back to the best point so far.
        best = [self._position()]
        try:
            return self._descend(batches, best)
        finally:
            self._assign(best[0])

    def _position(self) -> np.ndarray:
        return np.concatenate([p.get_value(borrow=True).ravel() for p in self.parameters], dtype="float64")

    def _assign(self, position: np.ndarray) -> None:
        for parameter, part in zip(self.parameters, np.split(position, np.cumsum(self._sizes)[:-1]), strict=True):
            parameter.set_value(np.asarray(part, parameter.dtype).reshape(cast(tuple[int, ...], parameter.dims)))

    def _gradient(self, batches: Batches) -> np.ndarray:
        sums = [np.zeros(size) for size in self._sizes]
        for mean, owner in zip(self._functions()[1](batches), self._owners, strict=True):
            sums[owner] += mean.ravel()
        return np.concatenate(sums)

    def _descend(self, batches: Batches, best: list[np.ndarray]) -> Minimum:
        cost_terms, _, project, scalers = self._functions()
        scale = np.repeat(np.float64(scalers()), self._sizes)

        def move(length: float) -> None:
            self._assign(best[0] + length * direction)
            project()

        def cost_at(length: float) -> float:
            with np.errstate(all="ignore"):
                move(length)
                try:
                    value = float(sum(cost_terms(batches)))
                except RangeError:  # The point is outside the cost's domain.
                    return math.inf
            return value if math.isfinite(value) else math.inf

        def slope_left() -> float:
            """The norm of the gradient, without the part that only pushes against a constraint."""
            if not self._projections:
                return float(np.linalg.norm(gradient[scale > 0]))
            self._assign(best[0] - gradient)
            free = self._position()
            project()
            blocked = self._position() - free
            self._assign(best[0])
            return float(np.linalg.norm((gradient - blocked)[scale > 0]))

        project()
        costs, gradient = [float(sum(cost_terms(batches)))], self._gradient(batches)
        if not (math.isfinite(costs[0]) and np.isfinite(gradient).all()):
            raise ValueError("The cost or its gradient is NaN or infinite at the start, so nothing was changed.")
        best[0], direction, beta, fall = self._position(), -scale * gradient, 0.0, None
        while len(costs) <= self.max_iterations and slope_left() > self.tolerance:
            slope = float(gradient @ direction)
            length, cost = 0.0, costs[-1]
            if slope < 0:
                # The first guess is a step of unit length. Later ones expect the cost to fall as it last did.
                guess = 1 / float(np.linalg.norm(direction)) if fall is None else fall / slope
                length, cost = search_line(cost_at, costs[-1], guess)
            if not length:
                if not beta and fall is None:
                    break
                direction, beta, fall = -scale * gradient, 0.0, None
                continue
            self._assign(best[0] + length * direction)
            free = self._position()
            project()
            best[0], fall = self._position(), length * slope
            costs.append(cost)
            old, gradient = gradient, self._gradient(batches)
            beta = 0.0
            # A constraint that has bent the step spoils conjugacy.
            if self.conjugate and np.array_equal(free, best[0]):
                beta = max(float((scale * gradient) @ (gradient - old) / ((scale * old) @ old)), 0.0)
            direction = beta * direction - scale * gradient
        norm = slope_left()
        return Minimum(costs, norm, norm <= self.tolerance)
