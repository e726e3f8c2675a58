"""Which tensors get a stage of their own. The others are computed where they are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bricks.graph import Constant, Node, Variable
from bricks.graph.conditional import ifelse_p
from bricks.graph.creation import iota_p
from bricks.graph.elementwise import Elementwise, cast_p
from bricks.graph.identities import check_range_p
from bricks.graph.joining import concatenate_p
from bricks.graph.node import produced_by
from bricks.graph.reductions import reduce_p
from bricks.graph.slicing import gather_p, pad_p, scatter_p
from bricks.graph.views import broadcast_p, reshape_p
from bricks.graph.windows import fold_p, windows_p

from .views import VIEWS, is_strided, merges_last_axis, scatters_axes, windows_overlap

# Lowering recurses over an inlined expression, so its depth is bounded.
MAX_DEPTH = 32
MANY = 2


def is_free(x: Variable) -> bool:
    """Whether an element costs no more to compute than to read."""
    if cast := produced_by(x, cast_p):
        return x.dtype == "int32" and produced_by(cast.inputs[0], iota_p) is not None
    return x.formula is not None or (isinstance(x, Constant) and x.value.size == 1) or bool(produced_by(x, iota_p))


def _forwards(node: Node) -> bool:
    return node.primitive in VIEWS or node.primitive is check_range_p


def _reads_each_once(node: Node, position: int) -> bool:
    """Whether a node reads each element of this operand at most once, and as an expression rather than from memory."""
    x, primitive = node.inputs[position], node.primitive
    if isinstance(primitive, Elementwise):
        return _varying(x) == _varying(node.output)
    if primitive is gather_p:
        return position == 0 and _picks_from_each_row(node)
    if primitive is ifelse_p:
        return position > 0
    if primitive is scatter_p:
        return position < 2
    return primitive in (reduce_p, concatenate_p, pad_p, fold_p)


def _picks_from_each_row(gather: Node) -> bool:
    x = gather.inputs[0]
    return len(gather.inputs) - 1 == x.ndim and [dim for dim in gather.output.dims if dim != 1] == list(x.dims[:-1])


def _varying(x: Variable) -> int:
    return sum(dim != 1 for dim in x.dims)


def _broadcast_operands(node: Node) -> list[Variable]:
    return [x for x in node.inputs if _varying(x) < _varying(node.output)]


def count_reads(nodes: Sequence[Node], outputs: Sequence[Variable]) -> Counter[Variable]:
    """How often each element of each variable is read: never, once, or ``MANY`` times and more."""
    reads = Counter(outputs)
    for node in reversed(nodes):
        for position, x in enumerate(node.inputs):
            if position == 0 and _forwards(node):
                repeats = node.primitive is broadcast_p or (node.primitive is reshape_p and merges_last_axis(node))
                repeats = repeats or (node.primitive is windows_p and windows_overlap(node))
                reads[x] += MANY if repeats or node.primitive is check_range_p else reads[node.output]
            elif not _reads_each_once(node, position):
                reads[x] += MANY
            elif not (isinstance(node.primitive, Elementwise) and x in node.inputs[:position]):
                reads[x] += 1
    return reads


def choose_inlined(nodes: Sequence[Node], reads: Counter[Variable]) -> set[Variable]:
    """Views, and elementwise results and gathers that are read just once."""
    depth: dict[Variable, int] = {}
    copied = {node.inputs[0] for node in nodes if node.primitive is reshape_p and scatters_axes(node)}
    # What broadcasts is read many times over, so it is worth putting in order first.
    repeated = (x for node in nodes if isinstance(node.primitive, Elementwise) for x in _broadcast_operands(node))
    copied.update(x for x in repeated if x.ndim and is_strided(x))
    for node in nodes:
        x = node.output
        cheap = isinstance(node.primitive, Elementwise) or node.primitive is gather_p
        if is_free(x):
            depth[x] = 0
        elif (_forwards(node) and x not in copied) or (cheap and reads[x] < MANY):
            below = 1 + max(depth.get(operand, 0) for operand in node.inputs)
            if below <= MAX_DEPTH:
                depth[x] = below
    return set(depth)
