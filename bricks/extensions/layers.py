"""Channels that describe each layer of a model: the norms of its weights, and the spread of its activations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.algorithms.channels import SUMMARIES, named_after, norms
from bricks.core import Activation, Brick, Random
from bricks.extensions.aggregation import Folds, MonitoredQuantity, versions
from bricks.graph import INPUT, OUTPUT, WEIGHT, ComputationGraph, Variable, get_brick, has_roles
from bricks.graph.dtypes import FLOATS
from bricks.graph.elementwise import Elementwise
from bricks.graph.traversal import sorted_variables
from bricks.nn import Convolutional, Pooling, Softmax, SpatialBatchNormalization

_SAME_AXES = ("tag", "specify", "ifelse", "slice", "pad", "subtensor", "concatenate", "stop_gradient")
# Each statistic over examples: the folds that it needs, and how it follows from them, in symbols or in NumPy.
_STATISTICS: dict[str, tuple[tuple[str, ...], Any]] = {
    "max": (("maximum",), lambda parts: parts["maximum"]),
    "min": (("minimum",), lambda parts: parts["minimum"]),
    "mean": (("sum", "count"), lambda parts: parts["sum"] / parts["count"]),
    "range": (("maximum", "minimum"), lambda parts: parts["maximum"] - parts["minimum"]),
}


def channels(model: Any, bricks: Iterable[Brick] | None = None, activations: bool = True) -> list[Variable]:
    """Channels for the layers of a ``Model`` or a variable; or only for those inside ``bricks``.

    Each weight gives the max, mean and min of its row and column norms, or of its kernel norms. Each layer's output
    gives ``<statistic>_x_<summary>_u``: each unit's max, min, mean or range over all the monitored examples, and then
    the max, mean or min of that over units. Units lie along the last axis, or are the channels of a convolutional net.

    >>> from bricks.nn import MLP, Tanh
    >>> listed = channels(MLP([Tanh()], [3, 2]).apply(T.matrix("x")))
    >>> listed[0], listed[-1]
    (mlp/linear_0.W_row_norm_max, mlp/tanh_range_x_min_u)
    """
    graph = model if isinstance(model, ComputationGraph) else ComputationGraph(model)
    inside = None if bricks is None else {inner for brick in bricks for inner in brick.walk()}
    weights = [x for x in graph.parameters if has_roles(x, [WEIGHT]) and (inside is None or get_brick(x) in inside)]
    found = [channel for weight in weights for channel in named_after(weight, norms(weight))]
    labels: Counter[str] = Counter()
    for x in _layer_outputs(graph) if activations else ():
        if inside is None or get_brick(x) in inside:
            output_name = getattr(x.tag, "name", "output")
            label = get_brick(x).path.lstrip("/") + ("" if output_name == "output" else f"_{output_name}")
            labels[label] += 1
            found += _spread(label if labels[label] == 1 else f"{label}#{labels[label]}", x)
    if not found:
        raise ValueError("channels found no weights or layer outputs. Pass a Model, or a variable that bricks made.")
    return found


def _is_nonlinearity(brick: Brick | None) -> bool:
    return isinstance(brick, Activation | Softmax) and not isinstance(brick, Random)


def _layer_outputs(graph: ComputationGraph) -> list[Variable]:
    """The outputs of nonlinearities, and those of bricks with parameters that no nonlinearity takes."""
    variables = [x for x in sorted_variables(graph.outputs) if x.owner and x.ndim > 1 and x.dtype in FLOATS]
    outputs = [x for x in variables if has_roles(x, [OUTPUT]) and get_brick(x) is not None]
    outputs = [x for x in outputs if not str(x.name).startswith(f"{get_brick(x).name}_initial_states")]
    activating = {get_brick(x) for x in outputs if _is_nonlinearity(get_brick(x))}
    taken: set[Variable] = set()
    for x in variables:
        if has_roles(x, [INPUT]) and get_brick(x) in activating:
            taken.update(versions(x))
    return [x for x in outputs if get_brick(x) in activating or (get_brick(x).parameters and x not in taken)]


def _unit_axis(output: Variable) -> int:
    """Three axes are (time, batch, units), unless they come unchanged from a brick that puts its channels first."""
    pending, seen = [output], {output}
    for x in pending if output.ndim == 3 else ():
        if isinstance(get_brick(x), Convolutional | Pooling | SpatialBatchNormalization):
            return 1
        if x.owner and (isinstance(x.owner.primitive, Elementwise) or x.owner.primitive.name in _SAME_AXES):
            pending += [y for y in x.owner.inputs if y.ndim == 3 and y not in seen]
            seen.update(x.owner.inputs)
    return 1 if output.ndim > 3 else output.ndim - 1


def _parts(x: Variable, names: Iterable[str]) -> dict[str, Variable]:
    axes = [axis for axis in range(x.ndim) if axis != x.tag.unit_axis]
    count = T.prod(T.stack([x.shape[axis] for axis in axes]))
    parts = {"maximum": x.max(axes), "minimum": x.min(axes), "sum": x.sum(axes), "count": count}
    return {name: parts[name] for name in names}


def _spread(label: str, output: Variable) -> list[Variable]:
    x, found = output.copy(), []
    x.tag.unit_axis = _unit_axis(output)
    for statistic, (names, combine) in _STATISTICS.items():
        per_unit = combine(_parts(x, names))
        for summary, summarise in SUMMARIES.items():
            channel = summarise(per_unit).copy(f"{label}_{statistic}_x_{summary}_u")
            channel.tag.aggregation = partial(_over_all_examples, statistic, summary)
            found.append(channel)
    return found


def _over_all_examples(statistic: str, summary: str, channel: Variable) -> MonitoredQuantity:
    """Folds each unit over the batches first, so that the batch size makes no difference."""
    x = next(x for x in reversed(sorted_variables([channel])) if x.has_tag and hasattr(x.tag, "unit_axis"))
    names, combine = _STATISTICS[statistic]
    values = {name: ("sum" if name == "count" else name, part) for name, part in _parts(x, names).items()}
    return Folds(channel.name, values, lambda folded: getattr(np, summary)(combine(folded)))
