"""Reading and checking what ``scan`` is given, and what its step function returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .elementwise import cast, promoted
from .leaves import SharedVariable, as_tensor_variable
from .node import measured
from .origin import ShapeError, current_origin
from .slicing import slice_axis
from .variable import Variable
from .views import as_size, patternbroadcast, specify_shape


@dataclass(frozen=True)
class until:
    """Returned last from a step function, it ends the loop after the first step at which ``condition`` is true."""

    condition: Any


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def positive(argument: str, value: Any) -> int:
    if not _is_whole(value) or value < 1:
        raise ValueError(current_origin().explain(f"{argument} must be a positive integer, not {value!r}."))
    return int(value)


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


class Labels:
    """Labels for errors, which name the step function's arguments in turn."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        parameters = inspect.signature(fn).parameters.values()
        self.names = iter([p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)])

    def next(self, place: str, x: Variable) -> str:
        name = next(self.names, None) or x.name
        return f"{name!r} ({place})" if name else place


def _entry(entry: Any, place: str, key: str, default_tap: int) -> tuple[Any, list[int]]:
    if not isinstance(entry, Mapping):
        return entry, [default_tap]
    if not set(entry) <= {key, "taps"} or ("taps" in entry and entry.get(key) is None and entry["taps"]):
        raise ValueError(current_origin().explain(f"{place} needs the keys {key!r} and 'taps', not {list(entry)}."))
    taps = listed(entry.get("taps")) or [default_tap]
    if not all(map(_is_whole, taps)):
        raise TypeError(current_origin().explain(f"The taps of {place} must be Python integers, not {taps}."))
    return entry.get(key), [int(tap) for tap in taps]


def read_sequences(sequences: Any, n_steps: Any, backwards: bool, labels: Labels) -> tuple[Variable, list[Variable]]:
    """The number of steps, and one sequence for each tap, checked or cut to that length."""
    found, remedy = [], "Sequences are time-major. To use only the start of a longer one, give n_steps."
    for position, entry in enumerate(listed(sequences)):
        place = f"sequences[{position}]"
        value, taps = _entry(entry, place, "input", 0)
        if value is None:
            raise TypeError(current_origin().explain(f"{place} is None.", "Leave it out."))
        x = as_tensor_variable(value)
        if x.ndim == 0:
            problem = f"The sequence {labels.next(place, x)} is a scalar."
            raise ShapeError(current_origin().explain(problem, "Pass it in non_sequences."))
        first, last = min(*taps, 0), max(*taps, 0)
        for tap in taps:
            part = slice_axis(x, 0, tap - first or None, tap - last or None)
            label = labels.next(place if taps == [0] else f"{place}, less {last - first} steps for its taps", x)
            found.append((_escaped(label), part[::-1] if backwards else part, x.name))
    if n_steps is None and not found:
        raise ValueError(current_origin().explain("A scan needs sequences or n_steps."))
    length = found[0][1].shape[0] if n_steps is None else measured(as_size(n_steps))
    checked = []
    for label, x, name in found:
        if n_steps is None:
            problem = f"The sequence {label} has shape {{0}}, but {found[0][0]} has {{1}} steps."
        else:
            problem, remedy = f"n_steps is {{1}}, but the sequence {label} has only shape {{0}}.", ""
            x = slice_axis(x, 0, None, length)
        checked.append(specify_shape(x, [length, *[None] * (x.ndim - 1)], problem, remedy))
        checked[-1].name = name
    return length, checked


@dataclass(frozen=True)
class State:
    """An output that is fed back: its values before the first step, oldest first, and which of them the step gets."""

    label: str
    initial: list[Variable]
    taps: list[int]


def read_state(entry: Any, position: int, labels: Labels) -> State | None:
    """An entry of ``outputs_info``, or ``None`` for an output that is not fed back."""
    place = f"outputs_info[{position}]"
    value, taps = _entry(entry, place, "initial", -1)
    if value is None:
        return None
    x = as_tensor_variable(value)
    label = "The state " + [labels.next(place, x) for _ in taps][-1]
    if max(taps) >= 0 or (taps != [-1] and x.ndim == 0):
        problem = f"{label} needs negative taps, and an initial value for each step back."
        raise ValueError(current_origin().explain(problem))
    if taps == [-1]:
        return State(label, [x], taps)
    problem = f"{_escaped(label)} needs {{1}} initial steps, but has shape {{0}}."
    return State(label, list(specify_shape(x, [-min(taps), *[None] * (x.ndim - 1)], problem)), taps)


def call_step(fn: Callable[..., Any], looped: list[Variable], sequences: int, others: list[Any]) -> Any:
    """What the step returns. The first of the ``looped`` arguments are slices of ``sequences``, and the rest states."""
    try:
        return fn(*looped, *others)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # The step took its arguments, and failed later.
            raise
        remedy = (
            f"scan passes {sequences} from sequences, then {len(looped) - sequences} from outputs_info, "
            f"then {len(others)} from non_sequences. Each tap is one argument, and None in outputs_info is none."
        )
        raise TypeError(current_origin().explain(f"The step cannot be called: {error}.", remedy)) from None


def read_returned(returned: Any) -> tuple[list[Any], dict[SharedVariable, Any], Variable | None]:
    """Tell a step function's outputs, updates and condition apart."""
    values: list[Any] = []
    updates, stop = {}, None
    for item in [returned] if _is_updates(returned) else listed(returned):
        if isinstance(item, until):
            if stop is not None:
                raise ValueError(current_origin().explain("The step returns two untils.", "Combine them with |."))
            stop = cast(item.condition, "bool")
        elif _is_updates(item):
            for x, value in item.items() if isinstance(item, Mapping) else item:
                if not isinstance(x, SharedVariable):
                    problem = f"Only shared variables can be updated, and {x!r} is not one."
                    raise TypeError(current_origin().explain(problem))
                if x in updates:
                    raise ValueError(current_origin().explain(f"The step updates {x!r} twice."))
                updates[x] = value
        else:
            values += listed(item)
    if stop is not None and stop.ndim:
        raise ShapeError(current_origin().explain("The condition of until must be a scalar.", "Use .all() or .any()."))
    return values, updates, stop


def _is_updates(item: Any) -> bool:
    pairs = isinstance(item, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in item)
    return isinstance(item, Mapping) or (pairs and bool(item))


def same_state(value: Any, before: Variable, label: str) -> Variable:
    """What a step makes of a state, checked to have the type and shape that it had ``before``."""
    after = value if isinstance(value, Variable) else promoted([before, value])[1]
    if after.ndim != before.ndim:
        problem = f"{label} starts with {before.ndim} axes, but a step gives it {after.ndim}."
        raise ShapeError(current_origin().explain(problem, "Give the initial value the shape of one step's result."))
    if after.dtype != before.dtype:
        problem = f"{label} starts as {before.dtype}, but a step makes it {after.dtype}."
        raise TypeError(current_origin().explain(problem, "Cast the initial value or the result with .astype."))
    wanted = ", ".join(f"{{{axis + 1}}}" for axis in range(before.ndim)) + "," * (before.ndim == 1)
    problem = f"{_escaped(label)} has shape ({wanted}), but a step changes it to {{0}}."
    return patternbroadcast(specify_shape(after, before.shape, problem), before.broadcastable)
