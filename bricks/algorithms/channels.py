"""Channels that step rules publish, and the norms that describe a weight or its updates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bricks import tensor as T
from bricks.graph import Annotation, ComputationGraph, SharedVariable, Variable, add_annotation
from bricks.graph.annotations import annotations_of

from .base import Updates, as_updates
from .rules import StepRule, Steps, Wrapper, buffer_for, decayed, hyperparameter, label_of

SUMMARIES: dict[str, Callable[..., Variable]] = {"max": T.max, "mean": T.mean, "min": T.min}


class _Publication(Annotation):
    def __init__(self, channels: list[Variable]) -> None:
        super().__init__()
        self.channels = channels


def publish(step: Variable, parameter: SharedVariable, channels: Mapping[str, Variable]) -> Variable:
    """``step``, with variables that ``algorithm.channels`` will list as ``<parameter's path>_<name>``.

    >>> class Reporting(StepRule):
    ...     def compute_step(self, parameter, previous_step):
    ...         return publish(previous_step, parameter, {"largest_step": abs(previous_step).max()}), []
    """
    result = T.copy(step)
    add_annotation(result, _Publication(named_after(parameter, channels)))
    return result


def named_after(parameter: SharedVariable, channels: Mapping[str, Variable]) -> list[Variable]:
    return [T.copy(x, f"{label_of(parameter).lstrip('/')}_{name}") for name, x in channels.items()]


def published(steps: Iterable[Variable]) -> list[Variable]:
    annotations = [annotation for x in ComputationGraph(steps).variables for annotation in annotations_of(x)]
    return [x for annotation in annotations if isinstance(annotation, _Publication) for x in annotation.channels]


def summaries(name: str, x: Variable) -> dict[str, Variable]:
    return {f"{name}_{kind}": summary(x) for kind, summary in SUMMARIES.items()}


def norms(x: Variable) -> dict[str, Variable]:
    """Summaries of a matrix's row and column norms, or of the norms of a filter bank's kernels; or a vector's norm."""
    if x.ndim < 2:
        return {"norm": T.sqrt(T.sqr(x).sum())}
    kinds = {"row": [1], "column": [0]} if x.ndim == 2 else {"kernel": list(range(1, x.ndim))}
    each = {f"{kind}_norm": T.sqrt(T.sqr(x).sum(axes)) for kind, axes in kinds.items()}
    return {key: value for name, norm in each.items() for key, value in summaries(name, norm).items()}


class UpdateNormMonitor(Wrapper):
    """Takes the steps of ``step_rule``, and publishes the norms of their average, which decays by ``decay``.

    >>> from bricks import shared
    >>> from bricks.algorithms import GradientDescent, Scale
    >>> w = shared([[1.0, 2.0]], "w")
    >>> algorithm = GradientDescent(cost=w.sum(), parameters=[w], step_rule=UpdateNormMonitor(Scale(0.1)))
    >>> algorithm.channels[:2]
    [w_update_row_norm_max, w_update_row_norm_mean]
    """

    def __init__(self, step_rule: StepRule, decay: Any = 0.9) -> None:
        super().__init__(step_rule)
        self.decay = hyperparameter(decay, "decay", below=1)

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        inner, updates = self.step_rule.compute_steps(previous_steps)
        steps, updates = {}, as_updates(updates)
        for parameter, step in inner.items():
            average = buffer_for(parameter, "average_update")
            updates.append((average, decayed(average, step.astype(parameter.dtype), self.decay)))
            steps[parameter] = publish(step, parameter, {f"update_{name}": x for name, x in norms(average).items()})
        return steps, updates
