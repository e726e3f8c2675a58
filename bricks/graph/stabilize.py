"""The transform that ``grad`` and ``function`` both start with.

It replaces logarithms of probabilities by expressions in the logits, and the last row of a loop's stacked states by
the final state. Either must happen before differentiating, or the gradient would keep what it removes.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from .arithmetic import add_p, minimum, neg_p, sub_p
from .body import Body
from .conditional import ifelse_p
from .dtypes import FLOATS
from .elementwise import cast_p, uniform_value
from .identities import check_range_p, tag_p
from .indexing import subtensor_p
from .joining import concatenate_p
from .loop import Placeholder, history_p, scan_p
from .node import Node, produced_by
from .origin import derived_from
from .reductions import log_softmax_p, softmax_p
from .slicing import gather_p, slice_p
from .transcendental import exp_p, log1p_p, log_p, sigmoid_p, softplus
from .traversal import transform
from .variable import Variable
from .views import broadcast_p, dimshuffle_p, reshape_p, specify_p

# These move or pick the elements of their first input, so a logarithm can be taken before them instead of after.
_TRANSPARENT = {tag_p, subtensor_p, dimshuffle_p, reshape_p, broadcast_p, specify_p, slice_p, gather_p, history_p}

# In a loop's body: gives ``log(offset + sign * x)`` for one of its inputs, if there is a better form outside.
_Enter = Callable[[Variable, int, int], Variable | None] | None


def stabilize(outputs: Sequence[Variable], barriers: Container[Variable] = ()) -> dict[Variable, Variable]:
    """Rewrite the log of a softmax, of a sigmoid, of one minus a sigmoid and of one plus an exponential.

    Returns what each variable became. No rewrite bypasses a variable in ``barriers``.
    """
    return _stabilize(outputs, barriers, None)


def _stabilize(outputs: Sequence[Variable], barriers: Container[Variable], enter: _Enter) -> dict[Variable, Variable]:
    stable: dict[Variable, Variable] = {}
    logarithm = _Logarithm(stable, barriers, enter)

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        stable.update(zip(node.inputs, inputs, strict=True))
        if node.primitive not in (log_p, log1p_p, slice_p, scan_p):
            return None
        with derived_from(node.origin):
            if node.primitive is scan_p:
                return _with_outer_logarithms(node, inputs, logarithm)
            if node.primitive is slice_p:
                result = _last_state(node, stable, barriers)
            else:
                result = logarithm.of(node.inputs[0], int(node.primitive is log1p_p), 1)
        return None if result is None else [result]

    return transform(outputs, rewrite)


def _last_state(node: Node, stable: dict[Variable, Variable], barriers: Container[Variable]) -> Variable | None:
    """``states[-1:]`` as the final carry."""
    x, *bounds = node.inputs
    if node.params != {"axis": 0, "step": 1, "given": (True, False)} or bounds[0].formula != -1:
        return None
    return _last_row(x, stable, barriers)


def _last_row(x: Variable, stable: dict[Variable, Variable], barriers: Container[Variable]) -> Variable | None:
    while x not in barriers and (inner := produced_by(x, tag_p, history_p, concatenate_p)):
        if inner.primitive is concatenate_p:  # As when the initial state is put first.
            *before, x = inner.inputs
            row = None if inner.params["axis"] else _last_row(x, stable, barriers)
            return None if row is None else concatenate_p(*(stable[y] for y in before), row, axis=0)[-1:]
        if inner.primitive is history_p:
            stack, last = (stable[y] for y in inner.inputs)
            return broadcast_p(last[None], minimum(stack.shape[0], 1), axes=(0,))
        x = inner.inputs[0]
    return None


def _with_outer_logarithms(node: Node, inputs: list[Variable], outer: _Logarithm) -> Sequence[Variable] | None:
    """Where a step takes the logarithm of probabilities that enter the loop, pass their logarithms in as well."""
    count, fixed = node.params["sequences"], node.params["sequences"] + node.params["carries"]
    body = node.params["body"]
    entering = {x: place for place, x in enumerate(body.inputs) if not count <= place < fixed}
    sequences: dict[Variable, Variable] = {}
    captured: dict[Variable, Variable] = {}

    def enter(x: Variable, offset: int, sign: int) -> Variable | None:
        if x not in entering or (value := outer.of(node.inputs[entering[x]], offset, sign)) is None:
            return None
        (sequences if entering[x] < count else captured)[inner := Placeholder(x.type)] = value
        return inner

    new = _stabilize(body.roots, outer.barriers, enter)
    if not sequences and not captured and all(new[x] is x for x in body.roots):
        return None
    arguments = (*body.inputs[:count], *sequences, *body.inputs[count:], *captured)
    operands = [*inputs[:count], *sequences.values(), *inputs[count:-1], *captured.values(), inputs[-1]]
    body = Body(arguments, tuple(new[x] for x in body.outputs), tuple(new[x] for x in body.effects))
    return node.copied(operands, body=body, sequences=count + len(sequences)).outputs


class _Logarithm:
    """Builds ``log(x)`` or ``log(1 + x)`` on the stabilised graph by looking at how the original computes ``x``."""

    def __init__(self, stable: dict[Variable, Variable], barriers: Container[Variable], enter: _Enter = None) -> None:
        self.stable, self.barriers, self.enter = stable, barriers, enter
        self.choices: dict[tuple[Node, int, int], Variable | None] = {}

    def of(self, x: Variable, offset: int, sign: int) -> Variable | None:
        """``log(offset + sign * x)``, if it has a better form."""
        path = []
        while (node := x.owner) and x not in self.barriers:
            operand = node.inputs[0] if node.inputs else x
            keeps_floats = node.primitive is cast_p and operand.dtype in FLOATS and x.dtype in FLOATS
            if node.primitive in _TRANSPARENT or keeps_floats or _checks_probability(node):
                path.append(node)
            elif node.primitive is neg_p:
                sign = -sign
            elif (other := _beside_one(node)) and (offset, sign) == (0, 1):
                offset, sign, operand = 1, -1 if node.primitive is sub_p else 1, other
            else:
                return self._rebuild(self._at_source(x, node, offset, sign), path, offset + sign <= 1)
            x = operand
        return self._rebuild(self.enter(x, offset, sign), path, offset + sign <= 1) if self.enter else None

    def _at_source(self, x: Variable, node: Node, offset: int, sign: int) -> Variable | None:
        if node.primitive is scan_p:
            return self._inside_loop(self.stable.get(x, x), offset, sign)
        if node.primitive is ifelse_p:
            if (node, offset, sign) not in self.choices:
                self.choices[node, offset, sign] = self._in_branches(node, offset, sign)
            return self.choices[node, offset, sign]
        z = self.stable.get(node.inputs[0], node.inputs[0]) if node.inputs else x
        if node.primitive is softmax_p and (offset, sign) == (0, 1):
            return log_softmax_p(z, **node.params)
        if node.primitive is sigmoid_p and (offset, sign) in ((0, 1), (1, -1)):
            return -softplus(z if offset else -z)
        if node.primitive is exp_p and (offset, sign) == (1, 1):
            return softplus(z)
        return None

    def _in_branches(self, node: Node, offset: int, sign: int) -> Variable | None:
        condition, *branches = node.inputs
        a, b = (self.of(x, offset, sign) for x in branches)
        return None if a is None or b is None else ifelse_p(self.stable.get(condition, condition), a, b)

    def _inside_loop(self, stack: Variable, offset: int, sign: int) -> Variable | None:
        """Let the loop stack the logarithms too. The compiler merges it with the loop that it was copied from."""
        node = stack.owner
        assert node is not None
        body, end = node.params["body"], len(node.outputs) - node.params["until"]
        if not node.params["carries"] <= stack.index < end:
            return None
        if (inner := _Logarithm({}, ()).of(body.outputs[stack.index], offset, sign)) is None:
            return None
        return node.copied(
            node.inputs, body=Body(body.inputs, (*body.outputs[:end], inner, *body.outputs[end:]))
        ).outputs[end]

    def _rebuild(self, result: Variable | None, path: list[Node], is_probability: bool) -> Variable | None:
        if result is None or (not is_probability and any(node.primitive is check_range_p for node in path)):
            return None
        for node in reversed(path):
            if node.primitive not in (tag_p, check_range_p, history_p):
                result = node.primitive(result, *(self.stable.get(x, x) for x in node.inputs[1:]), **node.params)
        return result


def _checks_probability(node: Node) -> bool:
    """Whether this is a check that a softmax or a sigmoid always passes."""
    return node.primitive is check_range_p and [uniform_value(x) for x in node.inputs[1:]] == [0, 1]


def _beside_one(node: Node) -> Variable | None:
    """The ``x`` in ``1 - x``, ``1 + x`` or ``x + 1``, provided that the 1 does not enlarge it."""
    if produced_by(node.output, add_p, sub_p):
        for one, x in (node.inputs, node.inputs[::-1])[: 2 if node.primitive is add_p else 1]:
            if uniform_value(one) == 1 and x.broadcastable == node.output.broadcastable:
                return x
    return None
