"""What a function computes, once its arguments are checked: a closed, stabilised graph that a back end can take."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bricks.graph import PARAMETER, Constant, Node, ShapeError, SharedVariable, Variable, has_roles
from bricks.graph.arithmetic import switch_p
from bricks.graph.conditional import ifelse_p
from bricks.graph.dtypes import FLOATS, convert, promote
from bricks.graph.elementwise import cast_p, promoted
from bricks.graph.identities import frozen_as, tag_p, training_p
from bricks.graph.leaves import as_tensor_variable, constant, input_variable, is_input
from bricks.graph.loop import Placeholder
from bricks.graph.node import format_shape, measure, produced_by
from bricks.graph.origin import current_origin, derived_from
from bricks.graph.replacement import substitute
from bricks.graph.stabilize import stabilize
from bricks.graph.traversal import leaves, sorted_nodes, transform
from bricks.graph.views import specify_shape

from .prints import last_turn


class MissingInputError(ValueError):
    """The outputs depend on an input that the function is not given."""


class UnusedInputError(ValueError):
    """A function is given an input that nothing depends on."""


@dataclass(frozen=True)
class Program:
    """``outputs`` are returned, and each of ``updated`` is set to the matching one of ``new_values``.

    Computing ``prints`` carries out the graph's prints. A back end leaves it alone.
    """

    inputs: list[Variable]
    outputs: list[Variable]
    updated: list[SharedVariable]
    new_values: list[Variable]
    prints: Variable | None = None

    @property
    def results(self) -> list[Variable]:
        return self.outputs + self.new_values

    def convert(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """The arguments as arrays of the inputs' types, checked against their ranks and declared sizes."""
        if len(arguments) != len(self.inputs):
            raise TypeError(f"Expected {len(self.inputs)} arguments {self.inputs}, but got {len(arguments)}.")
        arrays = []
        for x, argument in zip(self.inputs, arguments, strict=True):
            array = convert(argument, x.dtype, f"The input {x.name or x!r}")
            if array.ndim != x.ndim or any(
                isinstance(n, int) and n != m for n, m in zip(x.dims, array.shape, strict=True)
            ):
                problem = f"{x.name or x!r} has shape {array.shape}, but was declared as {format_shape(x.dims, {})}."
                remedy = "Reshape the data, or declare the input with as many axes." if array.ndim != x.ndim else ""
                raise ShapeError(explain_use(x, self.results, problem, remedy))
            arrays.append(array)
        return arrays


def explain_use(x: Variable, outputs: Sequence[Variable], problem: str, remedy: str = "") -> str:
    """An error message about an input, placed at the first line that uses it and in the innermost brick there."""
    if isinstance(x, Placeholder):
        problem = f"A value that is computed from {x.name or x!r} within a scan's step is used outside the loop."
        remedy = "Return it from the step, and use that output of scan."
    aliases, first = {x}, None
    for node in sorted_nodes(outputs):
        if not aliases.isdisjoint(node.inputs):
            first = node
            if node.primitive.name != "tag":
                break
            aliases.add(node.output)
    return (first.origin if first else current_origin()).explain(problem, remedy)


def _pairs(pairs: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None) -> list[tuple[Any, Any]]:
    return list(pairs.items() if isinstance(pairs, Mapping) else pairs or ())


def _new_value(target: Any, value: Any) -> Variable:
    if not isinstance(target, SharedVariable):
        raise TypeError(f"Only shared variables can be updated, and {target!r} is not one.")
    value = value if isinstance(value, Variable) else promoted([target, value])[1]
    if promote([target.dtype, value.dtype]) != target.dtype:
        problem = f"The update of {target!r} is {value.dtype}, which does not fit in {target.dtype}."
        remedy = f"Cast it with .astype({target.dtype!r})" + (
            " if rounding is intended." if value.dtype in FLOATS else "."
        )
        raise TypeError(current_origin().explain(problem, remedy))
    if value.ndim != target.ndim:
        raise ShapeError(
            current_origin().explain(f"{target!r} has {target.ndim} axes, but its update has {value.ndim}.")
        )
    name = repr(target).replace("{", "{{").replace("}", "}}")
    problem = f"The shared variable {name} keeps its shape {target.dims}, but its update has shape {{0}}."
    return specify_shape(value.astype(target.dtype), target.dims, problem)


def build_program(
    inputs: Sequence[Variable],
    outputs: Sequence[Any],
    updates: Any,
    givens: Any,
    default_updates: bool,
    on_unused_input: str,
    training: bool | None,
) -> Program:
    """Check a function's arguments, and apply its givens, default updates and mode."""
    _check_inputs(inputs)
    new_values: dict[SharedVariable, Variable] = {}
    for target, value in _pairs(updates):
        checked = _new_value(target, value)
        if new_values.setdefault(target, checked) is not checked:
            raise ValueError(f"{target!r} is updated twice. Combine the two updates into one expression.")

    # A computed variable can serve as an input: a fresh one takes its place.
    fresh = {x: input_variable(x.name, x.dtype, x.broadcastable) for x in inputs if x.owner}
    replacements = dict(_pairs(givens))
    if both := [x for x in inputs if x in replacements]:
        raise ValueError(f"{both[0]!r} is both an input and in givens. Leave it out of one.")

    def closed(variables: list[Variable]) -> list[Variable]:
        for substitutes in (replacements, fresh):
            new = substitute(variables, substitutes) if substitutes else {}
            variables = [new.get(x, x) for x in variables]
        return variables

    results = closed([*map(as_tensor_variable, outputs), *new_values.values()])
    updated = list(new_values)
    inputs = [fresh.get(x, x) for x in inputs]
    _check_use(inputs, results, on_unused_input)
    results = _fold_mode(results, updated, training)
    while default_updates and (pending := _pending_updates(results, updated)):
        updated += pending
        results += _fold_mode(closed([_new_value(x, x.default_update) for x in pending]), [], bool(training))
        _check_use(inputs, results, "ignore")
    for x in updated:  # State in several variables, such as a cache, can insist that they move together.
        if x.has_tag and hasattr(x.tag, "check_updated"):
            x.tag.check_updated(set(updated))
    stable, prints = stabilize(results), last_turn(results)
    results = [stable[x] for x in results]
    return Program(inputs, results[: len(outputs)], updated, results[len(outputs) :], prints)


def _pending_updates(results: list[Variable], updated: list[SharedVariable]) -> list[SharedVariable]:
    done = set(updated)
    return [
        x for x in leaves(results) if isinstance(x, SharedVariable) and x.default_update is not None and x not in done
    ]


def _check_inputs(inputs: Sequence[Variable]) -> None:
    for position, x in enumerate(inputs):
        if not isinstance(x, Variable) or not (x.owner or is_input(x)):
            raise TypeError(
                f"{x!r} cannot be an input. Inputs are variables such as tensor.matrix('x'); "
                "shared variables are found automatically, and givens= replaces them."
            )
        if x in inputs[:position]:
            raise ValueError(f"{x!r} is listed twice among the inputs.")


def _check_use(inputs: list[Variable], results: list[Variable], on_unused_input: str) -> None:
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input is 'raise', 'warn' or 'ignore', not {on_unused_input!r}.")
    needed = [x for x in leaves(results) if is_input(x)]
    if missing := [x for x in needed if x not in inputs]:
        problem = f"{missing[0].name or missing[0]!r} is needed, but is not among the inputs {inputs}."
        raise MissingInputError(explain_use(missing[0], results, problem, "Add it to the inputs, or to givens."))
    if on_unused_input != "ignore" and (unused := [x for x in inputs if x not in needed]):
        message = f"Nothing depends on the inputs {unused}. Leave them out, or pass on_unused_input='ignore'."
        if on_unused_input == "raise":
            raise UnusedInputError(message)
        warnings.warn(message, stacklevel=4)


def _decided(condition: Variable) -> bool | None:
    """The value of a condition that is a constant scalar."""
    while node := produced_by(condition, cast_p, measure, tag_p):
        condition = node.inputs[0]
    return (
        bool(condition.value)
        if isinstance(condition, Constant) and condition.ndim == 0 and condition.dtype == "bool"
        else None
    )


def _fold_mode(results: list[Variable], updated: list[SharedVariable], training: bool | None) -> list[Variable]:
    def fold(node: Node, inputs: list[Variable]) -> list[Variable] | None:
        if node.primitive in (switch_p, ifelse_p) and (decision := _decided(inputs[0])) is not None:
            with derived_from(node.origin):
                chosen = inputs[1 if decision else 2]
                return (
                    [chosen]
                    if (chosen.ndim, chosen.broadcastable) == (node.output.ndim, node.output.broadcastable)
                    and inputs[1].dims == inputs[2].dims
                    else None
                )
        if node.primitive is not training_p:
            return None
        if any((frozen_as.get() or {}).get(brick, brick.frozen) for brick in node.params["bricks"]):
            return [constant(False)]
        if training is None and any(has_roles(x, [PARAMETER]) for x in updated):
            problem = (
                "This function updates parameters through an operation that differs between training and inference."
            )
            raise ValueError(node.origin.explain(problem, "Pass training=True or training=False to function."))
        with derived_from(node.origin):
            return [constant(bool(training))]

    new = transform(results, fold, deep=True)
    return [new[x] for x in results]
