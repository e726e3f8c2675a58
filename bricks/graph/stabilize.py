"""The transform that replaces logarithms of probabilities by expressions in the logits."""

from __future__ import annotations

from collections.abc import Container, Sequence

from .arithmetic import add_p, neg_p, sub_p
from .dtypes import FLOATS
from .elementwise import cast_p, uniform_value
from .identities import check_range_p, tag_p
from .indexing import subtensor_p
from .node import Node, produced_by
from .origin import derived_from
from .reductions import log_softmax_p, softmax_p
from .slicing import gather_p, slice_p
from .transcendental import exp_p, log1p_p, log_p, sigmoid_p, softplus
from .traversal import transform
from .variable import Variable
from .views import broadcast_p, dimshuffle_p, reshape_p, specify_p

# These move or pick the elements of their first input, so a logarithm can be taken before them instead of after.
_TRANSPARENT = {tag_p, subtensor_p, dimshuffle_p, reshape_p, broadcast_p, specify_p, slice_p, gather_p}


def stabilize(outputs: Sequence[Variable], barriers: Container[Variable] = ()) -> dict[Variable, Variable]:
    """Rewrite the log of a softmax, of a sigmoid, of one minus a sigmoid and of one plus an exponential.

    Returns what each variable became. No rewrite bypasses a variable in ``barriers``.
    """
    stable: dict[Variable, Variable] = {}

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        stable.update(zip(node.inputs, inputs, strict=True))
        if node.primitive not in (log_p, log1p_p):
            return None
        with derived_from(node.origin):
            result = _Logarithm(stable, barriers).of(node.inputs[0], plus_one=node.primitive is log1p_p)
        return None if result is None else [result]

    return transform(outputs, rewrite)


class _Logarithm:
    """Builds ``log(x)`` or ``log(1 + x)`` on the stabilised graph by looking at how the original computes ``x``."""

    def __init__(self, stable: dict[Variable, Variable], barriers: Container[Variable]) -> None:
        self.stable, self.barriers = stable, barriers

    def of(self, x: Variable, plus_one: bool) -> Variable | None:
        # The logarithm wanted is that of `offset + sign * x`.
        offset, sign, path = int(plus_one), 1, []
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
                return self._rebuild(self._at_source(node, offset, sign), path, node)
            x = operand
        return None

    def _at_source(self, node: Node, offset: int, sign: int) -> Variable | None:
        z = self.stable[node.inputs[0]] if node.inputs else node.output
        if node.primitive is softmax_p and (offset, sign) == (0, 1):
            return log_softmax_p(z, **node.params)
        if node.primitive is sigmoid_p and (offset, sign) in ((0, 1), (1, -1)):
            return -softplus(z if offset else -z)
        if node.primitive is exp_p and (offset, sign) == (1, 1):
            return softplus(z)
        return None

    def _rebuild(self, result: Variable | None, path: list[Node], source: Node) -> Variable | None:
        checks = [node for node in path if node.primitive is check_range_p]
        if result is None or (checks and source.primitive is exp_p):
            return None
        for node in reversed(path):
            if node.primitive not in (tag_p, check_range_p):
                result = node.primitive(result, *(self.stable[x] for x in node.inputs[1:]), **node.params)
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
