"""``scan``: loops with taps, early stopping, updates and checkpoints, written in terms of the scan primitive."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .annotations import annotations_of
from .arithmetic import minimum
from .conditional import find_guards
from .creation import arange
from .elementwise import cast
from .identities import copy
from .leaves import SharedVariable, as_tensor_variable
from .loop import OpenLoop, history_p, own_sizes
from .node import Node, measure, measured
from .origin import ShapeError, current_origin
from .random import key_p, vary_by_step
from .sizes import Symbol, symbols_of
from .slicing import gather_p, slice_axis
from .traversal import nested_variables, sorted_nodes
from .variable import Variable
from .views import as_size, patternbroadcast, reshape, specify_shape


@dataclass(frozen=True)
class until:
    """Returned last from a step function, it ends the loop after the first step at which ``condition`` is true."""

    condition: Any


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    *,
    name: str | None = None,
    strict: bool = False,
    return_list: bool = False,
    checkpoint_every: int | None = None,
) -> tuple[Any, dict[SharedVariable, Variable]]:
    """Loop ``fn`` over the first axis of some sequences. Returns its outputs stacked by step, and its updates.

    ``fn`` gets a slice of each sequence, the previous value of each output that has an initial value in
    ``outputs_info``, and the ``non_sequences``; it may also read any other variable, so ``strict`` has no effect.
    It returns its outputs, and then optionally a dictionary of updates and an ``until``. A sequence given as
    ``dict(input=x, taps=[-1, 0])`` or a state as ``dict(initial=y, taps=[-2, -1])`` is passed once for each tap.

    The gradient goes back through the last ``truncate_gradient`` steps only, if that is not -1. With
    ``checkpoint_every=k`` it keeps the states of every k-th step and computes the rest again.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> totals, _ = scan(lambda item, total: total + item, sequences=x, outputs_info=0.0)
    >>> totals.eval({x: [1, 2, 3]})
    array([1., 3., 6.], dtype=float32)
    """
    names = _Names(fn)
    slices = [(names.next(f"sequences[{i}]", x), x) for i, entry in enumerate(_listed(sequences)) for x in _taps(entry)]
    length, inputs = _aligned([(label, x[::-1] if go_backwards else x) for label, x in slices], n_steps)
    states = [_State.of(entry, position, names) for position, entry in enumerate(_listed(outputs_info))]
    others = _listed(non_sequences)
    steps = arange(length)

    loop = OpenLoop(
        length, truncate=None if truncate_gradient == -1 else _positive("truncate_gradient", truncate_gradient)
    )
    loop.sequence(steps)
    arguments = [loop.sequence(x) for x in inputs]
    pasts = [[loop.carry(x) for x in state.initial] if state else [] for state in states]
    arguments += [past[tap] for state, past in zip(states, pasts, strict=True) if state for tap in state.taps]
    values, updates, loop.stop = _returned(fn(*arguments, *others))
    if states and len(values) != len(states):
        problem = f"The step returns {len(values)} outputs, but outputs_info has {len(states)} entries."
        raise ValueError(current_origin().explain(problem, "Give None for each output that is not fed back."))
    for position, (state, past) in enumerate(zip(states, pasts, strict=True)):
        if state:
            values[position] = _same_state(values[position], past[-1], state.label)
            loop.following |= dict(zip(past, [*past[1:], values[position]], strict=True))
    shared: dict[Variable, Variable] = {x: loop.carry(x) for x in updates}
    loop.following |= {shared[x]: _same_state(value, x, f"The shared variable {x!r}") for x, value in updates.items()}
    auxiliary = _auxiliary_variables(loop, values)
    loop.results = [*values, *(x for _, x in auxiliary)]
    loop.substitute(shared)

    outputs = (
        _run(loop) if checkpoint_every is None else _checkpointed(loop, _positive("checkpoint_every", checkpoint_every))
    )
    final, stacks = dict(zip(loop.initial, outputs, strict=False)), outputs[len(loop.initial) :]
    for (annotation, x), stack in zip(auxiliary, stacks[len(values) :], strict=True):
        annotation.auxiliary_variables[annotation.auxiliary_variables.index(x)] = _labelled_like(stack, x)
    results = [
        history_p(y, final[past[-1]]) if past else y
        for y, past in zip(stacks, pasts or [[]] * len(values), strict=False)
    ]
    new_values = {x: final[shared[x]] for x in updates}
    return results if return_list or len(results) > 1 else results[0] if results else None, new_values


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _positive(argument: str, value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(current_origin().explain(f"{argument} must be a positive integer, not {value!r}."))
    return value


class _Names:
    """Labels for errors, which name the step function's arguments in turn."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        parameters = inspect.signature(fn).parameters.values()
        self.names = iter([p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)])

    def next(self, place: str, x: Variable) -> str:
        name = next(self.names, None) or x.name
        return (f"{name!r} ({place})" if name else place).replace("{", "{{").replace("}", "}}")


def _entry(entry: Any, key: str, default_tap: int) -> tuple[Any, list[int]]:
    if not isinstance(entry, Mapping):
        return entry, [default_tap]
    if unknown := set(entry) - {key, "taps"}:
        raise ValueError(current_origin().explain(f"Expected the keys {key!r} and 'taps', not {sorted(unknown)}."))
    return entry.get(key), _listed(entry.get("taps")) or [default_tap]


def _taps(entry: Any) -> list[Variable]:
    value, taps = _entry(entry, "input", 0)
    x = as_tensor_variable(value)
    if x.ndim == 0:
        raise ShapeError(current_origin().explain(f"The sequence {x!r} is a scalar.", "Pass it in non_sequences."))
    return [slice_axis(x, 0, tap - min(*taps, 0) or None, tap - max(*taps, 0) or None) for tap in taps]


def _aligned(sequences: list[tuple[str, Variable]], n_steps: Any) -> tuple[Variable, list[Variable]]:
    """The number of steps, and the sequences checked or cut to that length."""
    if n_steps is None and not sequences:
        raise ValueError(current_origin().explain("A scan needs sequences or n_steps."))
    length = sequences[0][1].shape[0] if n_steps is None else measured(as_size(n_steps))
    checked = []
    for label, x in sequences:
        if n_steps is None:
            problem = f"The sequence {label} has shape {{0}}, but {sequences[0][0]} has {{1}} steps."
        else:
            problem, x = (
                f"n_steps is {{1}}, but the sequence {label} has only shape {{0}}.",
                slice_axis(x, 0, None, length),
            )
        checked.append(specify_shape(x, [length, *[None] * (x.ndim - 1)], problem, "Sequences are time-major."))
        checked[-1].name = x.name
    return length, checked


@dataclass(frozen=True)
class _State:
    """An output that is fed back: its values before the first step, oldest first, and which of them the step gets."""

    label: str
    initial: list[Variable]
    taps: list[int]

    @classmethod
    def of(cls, entry: Any, position: int, names: _Names) -> _State | None:
        value, taps = _entry(entry, "initial", -1)
        if value is None:
            return None
        x = as_tensor_variable(value)
        label = "The state " + [names.next(f"outputs_info[{position}]", x) for _ in taps][-1]
        if max(taps) >= 0 or (taps != [-1] and x.ndim == 0):
            raise ValueError(
                current_origin().explain(f"{label} needs negative taps, and an initial value for each step back.")
            )
        if taps == [-1]:
            return cls(label, [x], taps)
        x = specify_shape(
            x, [-min(taps), *[None] * (x.ndim - 1)], f"{label} needs {{1}} initial steps, but has shape {{0}}."
        )
        return cls(label, list(x), taps)


def _returned(returned: Any) -> tuple[list[Variable], dict[SharedVariable, Any], Variable | None]:
    """Tell a step function's outputs, updates and condition apart."""
    values, updates, stop = [], {}, None
    for item in [returned] if _is_updates(returned) else _listed(returned):
        if isinstance(item, until):
            stop = cast(item.condition, "bool")
            if stop.ndim:
                raise ShapeError(
                    current_origin().explain("The condition of until must be a scalar.", "Use .all() or .any().")
                )
        elif _is_updates(item):
            updates.update(item)
        else:
            values += map(as_tensor_variable, _listed(item))
    if wrong := [x for x in updates if not isinstance(x, SharedVariable)]:
        raise TypeError(current_origin().explain(f"Only shared variables can be updated, and {wrong[0]!r} is not one."))
    return values, updates, stop


def _is_updates(item: Any) -> bool:
    pairs = isinstance(item, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in item)
    return isinstance(item, Mapping) or (pairs and bool(item))


def _same_state(value: Any, before: Variable, label: str) -> Variable:
    after = as_tensor_variable(value)
    if (after.dtype, after.ndim) != (before.dtype, before.ndim):
        problem = f"{label} starts as {before.dtype} with {before.ndim} axes, but a step makes it {after.dtype} with {after.ndim}."
        error = TypeError if after.ndim == before.ndim else ShapeError
        raise error(current_origin().explain(problem, "Give the initial value the type and shape of the result."))
    wanted = ", ".join(f"{{{axis + 1}}}" for axis in range(before.ndim)) + "," * (before.ndim == 1)
    after = specify_shape(after, before.shape, f"{label} has shape ({wanted}), but a step changes it to {{0}}.")
    return patternbroadcast(after, before.broadcastable)


def _auxiliary_variables(loop: OpenLoop, values: list[Variable]) -> list[tuple[Any, Variable]]:
    """Those that bricks attached within the step. They become extra outputs, so that the graph offers them stacked."""
    nodes = sorted_nodes([*values, *loop.following.values()], loop.outside)
    tagged = [x for node in nodes for x in (*node.outputs, *nested_variables(node))]
    annotations = {id(a): a for x in tagged for a in annotations_of(x)}.values()
    attached = [(a, x) for a in annotations for x in a.auxiliary_variables if x not in loop.outside]
    nodes = sorted_nodes([x for _, x in attached], loop.outside)
    changing, inner = set(loop.sequences) | set(loop.initial), own_sizes(nodes)
    for node in nodes:
        changing.update(() if changing.isdisjoint(node.inputs) else node.outputs)
    for annotation, x in attached:
        if x in changing and not inner.isdisjoint(symbols_of(*x.dims)):
            annotation.auxiliary_variables.remove(x)
    return [(a, x) for a, x in attached if x in changing and x in a.auxiliary_variables]


def _labelled_like(x: Variable, model: Variable) -> Variable:
    result = copy(x, model.name)
    result.tag = model.tag.__copy__()
    return result


def close_step(loop: OpenLoop, inside: Callable[[Node], bool]) -> Node:
    """Close a loop whose first sequence counts the steps, so that each step draws its own random numbers."""
    step = next(iter(loop.sequences))
    keys = {x for node in loop.nodes() if inside(node) for x in node.inputs if x.owner and x.owner.primitive is key_p}
    new: dict[Variable, Variable] = {}
    rebuilt = set()
    for node in loop.nodes():
        if inside(node) and node.primitive is not key_p:
            new |= {x: vary_by_step(x, step) for x in node.inputs if x in keys and x not in new}
            result = node.rebuilt([new.get(x, x) for x in node.inputs])
            new.update(zip(node.outputs, result.outputs, strict=True))
            rebuilt.add(result)
    loop.map(new)
    changing = loop.varying()
    return loop.close(lambda node: node in rebuilt or node.output in changing)


def _written_in_step(loop: OpenLoop) -> Callable[[Node], bool]:
    """All that the step function built, but for sizes that are the same in each step and may shape its outputs."""
    nodes, changing = loop.nodes(), loop.varying(lambda node: node.primitive is key_p)
    guards = find_guards(nodes, loop.outputs)
    return lambda node: (
        node.output not in loop.outside and (node.primitive is not measure or node.output in changing or node in guards)
    )


def _run(loop: OpenLoop) -> list[Variable]:
    """The final carries and the stacked results."""
    outputs, count = list(close_step(loop, _written_in_step(loop)).outputs), len(loop.initial)
    return (
        outputs
        if loop.stop is None
        else outputs[:count] + [slice_axis(y, 0, None, outputs[-1]) for y in outputs[count:-1]]
    )


def _checkpointed(loop: OpenLoop, every: int) -> list[Variable]:
    """The same as ``_run``, by a loop over blocks of steps. A gradient saves nothing from a loop within a loop."""
    if loop.stop is not None or loop.truncate is not None:
        raise ValueError(
            current_origin().explain("checkpoint_every cannot be combined with until or truncate_gradient.")
        )
    node = close_step(loop, _written_in_step(loop))
    return in_blocks(node, as_size(every), (loop.length + every - 1) // every)


def in_blocks(
    node: Node,
    every: Variable,
    blocks: Variable,
    symbol: Symbol | None = None,
    rewrite: Callable[[Node], Sequence[Variable]] = lambda inner: inner.outputs,
) -> list[Variable]:
    """The outputs of a scan node, computed by an outer loop that runs it on ``every`` steps at a time.

    The compiler names the ``symbol`` for the length of a block, and may ``rewrite`` the inner loop.
    """
    count, fixed = node.params["sequences"], node.params["sequences"] + node.params["carries"]
    length, starts = node.inputs[-1], arange(blocks) * every
    outer = OpenLoop(blocks, reverse=node.params["reverse"])
    start = outer.sequence(starts)
    steps = measure(minimum(length - start, every), symbol=symbol)
    outer.effects = [steps] if symbol else []
    parts = [gather_p(x, start + arange(steps)) for x in node.inputs[:count]]
    parts = [specify_shape(part, [steps, *[None] * (part.ndim - 1)]) for part in parts]
    carries = [outer.carry(x) for x in node.inputs[count:fixed]]
    inner = rewrite(node.copied([*parts, *carries, *node.inputs[fixed:-1], steps]))
    outer.following = dict(zip(carries, inner, strict=False))
    # A short last block is filled up with its last row, which is cut off again below.
    outer.results = [gather_p(y, minimum(arange(every), steps - 1)) for y in inner[len(carries) :]]
    outputs = outer.close(lambda n: n.output not in outer.outside).outputs
    stacks = [reshape(y, [y.shape[0] * y.shape[1], *y.shape[2:]]) for y in outputs[len(carries) :]]
    stacks = [specify_shape(slice_axis(y, 0, None, length), [length, *[None] * (y.ndim - 1)]) for y in stacks]
    old = node.outputs[len(carries) :]
    return [*outputs[: len(carries)], *(patternbroadcast(y, x.broadcastable) for y, x in zip(stacks, old, strict=True))]
