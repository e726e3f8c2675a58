"""Cross-entropies. They take probabilities; ``stabilize`` reaches back to the logits where there are some."""

from __future__ import annotations

from typing import Any

from .arithmetic import scale
from .dtypes import FLOATS
from .elementwise import as_float, cast, promoted
from .identities import check_range
from .indexing import take_along_axis
from .leaves import as_tensor_variable
from .origin import ShapeError, current_origin
from .transcendental import log
from .variable import Variable
from .views import specify_shape

_ORDER = "Pass probabilities, not logits, and check the order of the arguments."


def check_probabilities(p: Variable, role: str) -> Variable:
    """``p``, checked to lie in [0, 1]. ``role`` says what it is, such as "prediction"."""
    return check_range(p, 0, 1, f"A {role} of {{value}} is not a probability.", _ORDER)


def check_labels(labels: Variable, classes: Any) -> Variable:
    """Integer labels as int64, checked to lie in ``range(classes)``."""
    problem = "The label {value} is out of range: the classes are {low} to {high}."
    return check_range(cast(labels, "int64"), 0, classes - 1, problem)


def match_targets(targets: Variable, shape: Any) -> Variable:
    """``targets``, checked to have exactly this shape: a cost never broadcasts."""
    if targets.ndim != len(shape):
        problem = f"The targets {targets!r} have {targets.ndim} axes, but the predictions call for {len(shape)}."
        raise ShapeError(current_origin().explain(problem, "Reshape one of them; costs do not broadcast."))
    wanted = ", ".join(f"{{{axis + 1}}}" for axis in range(len(shape))) + "," * (len(shape) == 1)
    return specify_shape(
        targets, shape, f"The predictions call for targets of shape ({wanted}), but {{name}} has {{0}}."
    )


def binary_crossentropy(output: Any, target: Any) -> Variable:
    """``-target * log(output) - (1 - target) * log(1 - output)`` for each element."""
    output, target = promoted([output, target], as_float)
    target = check_probabilities(match_targets(target, output.shape), "target")
    output = check_probabilities(output, "prediction")
    return -(scale(target, log(output)) + scale(1 - target, log(1 - output)))


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Variable:
    """The cross-entropy of each distribution in the last axis, against integer labels or other distributions."""
    p, target = as_tensor_variable(coding_dist), as_tensor_variable(true_dist)
    if p.dtype not in FLOATS or p.ndim == 0:
        raise TypeError(current_origin().explain(f"The predictions {p!r} are not rows of probabilities.", _ORDER))
    p = check_probabilities(p, "prediction")
    if target.ndim == p.ndim:
        target = check_probabilities(match_targets(cast(target, p.dtype), p.shape), "target")
        return -scale(target, log(p)).sum(-1)
    if target.dtype in FLOATS:
        problem = f"The labels {target!r} are {target.dtype}, not integers."
        raise TypeError(current_origin().explain(problem, "Declare them with tensor.lvector, or pass one-hot rows."))
    labels = check_labels(match_targets(target, p.shape[:-1]), p.shape[-1])
    return -log(take_along_axis(p, labels[..., None], -1).squeeze(-1))
