"""``scan``: loops with taps, early stopping, updates and checkpoints, written in terms of the scan primitive."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .annotations import Annotation, annotations_of
from .computation_graph import mean_update
from .conditional import find_guards
from .creation import arange
from .identities import copy
from .leaves import SharedVariable, as_tensor_variable
from .loop import OpenLoop, Placeholder, history_p, own_sizes, varying
from .loop_blocks import in_blocks
from .node import Node, measure, step_start
from .origin import current_origin
from .random import key_p, vary_by_step
from .roles import BATCH_NORM_POPULATION_STATISTICS, has_roles
from .scan_arguments import Labels, call_step, listed, positive, read_returned, read_sequences, read_state, same_state
from .sizes import symbols_of
from .slicing import slice_axis
from .traversal import nested_variables, sorted_nodes
from .variable import Tag, Variable
from .views import as_size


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
    truncate = None if truncate_gradient == -1 else positive("truncate_gradient", truncate_gradient)
    every = None if checkpoint_every is None else positive("checkpoint_every", checkpoint_every)
    labels = Labels(fn)
    length, inputs = read_sequences(sequences, n_steps, go_backwards, labels)
    states = [read_state(entry, position, labels) for position, entry in enumerate(listed(outputs_info))]
    steps = arange(length)

    loop = OpenLoop(length, truncate=truncate)
    step = loop.sequence(steps)  # Every loop's first sequence tells its steps apart.
    arguments = [loop.sequence(x) for x in inputs]
    pasts = [[loop.carry(x) for x in state.initial] if state else [] for state in states]
    arguments += [past[tap] for state, past in zip(states, pasts, strict=True) if state for tap in state.taps]
    token = step_start.set(loop.outside.serial)
    try:
        returned = call_step(fn, arguments, len(inputs), listed(non_sequences))
    finally:
        step_start.reset(token)
    values, updates, loop.stop = read_returned(returned)
    if states and len(values) != len(states):
        problem = f"The step returns {len(values)} outputs, but outputs_info has {len(states)} entries."
        raise ValueError(current_origin().explain(problem, "Give None for each output that is not fed back."))
    if every and (truncate or loop.stop is not None):
        problem = "checkpoint_every cannot be combined with until or truncate_gradient."
        raise ValueError(current_origin().explain(problem))
    for position, (state, past) in enumerate(zip(states, pasts, strict=True)):
        if state:
            values[position] = same_state(values[position], past[-1], state.label)
            loop.following |= dict(zip(past, [*past[1:], values[position]], strict=True))
    loop.results = [as_tensor_variable(value) for value in values]
    shared, updaters = _carry_updates(loop, updates)
    auxiliary = _detach_auxiliary_variables(loop)
    # A draw that is older than the step keeps its numbers, even if the step copies a loop that makes it.
    keys = [node.output for node in loop.nodes() if node.primitive is key_p]
    loop.substitute(shared | {key: vary_by_step(key, step) for key in keys})

    outputs = _run(loop, every)
    final, stacks = dict(zip(loop.initial, outputs, strict=False)), outputs[len(loop.initial) :]
    for (annotation, label, tag), stack in zip(auxiliary, stacks[len(values) :], strict=True):
        annotation.auxiliary_variables.append(copy(stack, label))
        annotation.auxiliary_variables[-1].tag = tag
    for annotation, x in updaters:
        annotation.updates[x] = final[shared[x]]
    results = [
        history_p(y, final[past[-1]]) if past else y
        for y, past in zip(stacks, pasts or [[]] * len(values), strict=False)
    ]
    new_values = {x: final[shared[x]] for x in updates}
    return results if return_list or len(results) > 1 else results[0] if results else None, new_values


def _annotations(loop: OpenLoop) -> list[Annotation]:
    tagged = [x for node in loop.nodes() for x in (*node.outputs, *nested_variables(node))]
    return list({id(a): a for x in tagged for a in annotations_of(x)}.values())


def _carry_updates(
    loop: OpenLoop, returned: Mapping[Any, Any]
) -> tuple[dict[Variable, Variable], list[tuple[Annotation, Variable]]]:
    """Make a carry of each shared variable that the step updates, or that an annotation within it does.

    Returns the carries, and the annotations' entries, which are to hold the final values.
    """
    carries: dict[Variable, Variable] = {}
    updates, updaters = {x: [value] for x, value in returned.items()}, {}
    changed = dict.fromkeys(updates)
    while True:  # A new value may itself be computed by a brick that makes updates.
        for x in changed:
            if x not in carries:
                carries[x] = loop.carry(x)
            loop.following[carries[x]] = same_state(mean_update(x, updates[x]), x, f"The shared variable {x!r}")
        changed = {}
        for annotation in _annotations(loop):
            for x, value in annotation.updates.items():
                if isinstance(value, Placeholder) or (isinstance(value, Variable) and value not in loop.outside):
                    if not any(value is known for known in updates.setdefault(x, [])):
                        if updates[x] and (x in returned or not has_roles(x, [BATCH_NORM_POPULATION_STATISTICS])):
                            remedy = "Apply a brick that makes updates only once in a step."
                            raise ValueError(current_origin().explain(f"The step updates {x!r} twice.", remedy))
                        updates[x].append(value)
                        changed[x] = None
                    updaters[id(annotation), x] = (annotation, x)
        if not changed:
            return carries, list(updaters.values())


def _detach_auxiliary_variables(loop: OpenLoop) -> list[tuple[Annotation, str | None, Tag]]:
    """Make results of those that bricks attached within the step, and take their names and tags for their stacks."""
    attached = [(a, x) for a in _annotations(loop) for x in a.auxiliary_variables if x not in loop.outside]
    nodes = sorted_nodes([x for _, x in attached], loop.outside)
    changing, inner = varying(nodes, [*loop.sequences, *loop.initial], _draws), own_sizes(nodes)
    detached = []
    for annotation, x in attached:
        if x in changing:
            annotation.auxiliary_variables.remove(x)
            if inner.isdisjoint(symbols_of(*x.dims)):
                loop.results.append(x)
                detached.append((annotation, x.name, x.tag))
            # Queries must not find the value of one step, which nothing outside the loop can compute.
            x.name, x.tag = None, Tag()
            x.tag.annotations.append(annotation)
    return detached


def _draws(node: Node) -> bool:
    return node.primitive is key_p


def _run(loop: OpenLoop, checkpoint_every: int | None) -> list[Variable]:
    """The final carries and the stacked results."""
    changing, guards = loop.varying(), find_guards(loop.nodes(), loop.outputs)

    def inside(node: Node) -> bool:
        """All that the step built, but for sizes that are the same in each step and so may shape its outputs.

        Keys stay outside too, where a loop around this one finds them.
        """
        fixed_size = node.primitive is measure and node.output not in changing and node not in guards
        return not (node.output in loop.outside or fixed_size or _draws(node))

    node, count = loop.close(inside), len(loop.initial)
    if checkpoint_every:  # A gradient saves nothing from a loop within a loop.
        return in_blocks(node, as_size(checkpoint_every), (loop.length + checkpoint_every - 1) // checkpoint_every)
    if loop.stop is None:
        return list(node.outputs)
    return [*node.outputs[:count], *(slice_axis(y, 0, None, node.outputs[-1]) for y in node.outputs[count:-1])]
