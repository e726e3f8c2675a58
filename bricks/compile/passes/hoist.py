"""Moving work out of loops.

What is the same at every step goes before the loop. Products that no carry feeds are done before it, and those that
feed no carry after it, for all steps at once; so is a weight's gradient. Elementwise work stays, since in the loop it
fuses and finds its data in the cache.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.arithmetic import add_p
from bricks.graph.body import Body
from bricks.graph.conditional import find_guards, when_p
from bricks.graph.creation import iota_p
from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.external import external_p
from bricks.graph.identities import check_range_p
from bricks.graph.loop import OpenLoop, own_sizes, scan_p, varying
from bricks.graph.loop_blocks import in_blocks
from bricks.graph.node import measure, produced_by
from bricks.graph.origin import derived_from
from bricks.graph.products import matmul_p
from bricks.graph.reductions import reduce_p
from bricks.graph.sizes import Dim, Symbol, as_symbol, ceil_divide, floor_divide, maximum, product, symbols_of
from bricks.graph.slicing import gather_p, scatter_p
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.views import broadcast_p, dimshuffle_p, specify_p

from ..inlining import is_free
from ..memory import typical
from ..views import VIEWS
from .projections import Projections
from .resolve import require_p
from .simplify import size_p, size_variable
from .vectorize import can_vectorize, vectorize

# If hoisting would need much more memory than the loop has anyway, it is done for this many bytes at a time.
BLOCK_BYTES = 2 << 20


def hoist(body: Body) -> Body:
    uses = Counter([*body.roots, *(x for node in sorted_nodes(body.roots) for x in node.inputs)])

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        for new, old in zip(inputs, node.inputs, strict=True):
            uses[new] = max(uses[new], uses[old])
        if node.primitive is not scan_p:
            return None
        with derived_from(node.origin):
            return _hoisted(node.copied(inputs, body=hoist(node.params["body"])), uses)

    return body.mapped(transform(body.roots, rewrite))


def _hoisted(node: Node, uses: Counter[Variable]) -> Sequence[Variable]:
    """A scan's outputs. It runs in blocks if the stacks that blocks spare would dwarf those that it needs anyway."""
    hoisting, projections = _Hoisting(node, uses), Projections(node, uses)
    sequences = [x for x in node.inputs[: node.params["sequences"]] if x not in projections.plans]
    stacks = dict.fromkeys([*sequences, *projections.sources, *node.outputs[node.params["carries"] :]])
    spared = hoisting.added_bytes + _bytes(projections.plans)
    if typical(spared) <= 2 * typical(_bytes(filter(_is_stored, stacks))):
        return hoisting.outputs
    every = maximum(floor_divide(BLOCK_BYTES, maximum(spared, 1)), 1)
    sizes = size_variable(every), size_variable(ceil_divide(node.inputs[-1].formula or 0, every))
    return in_blocks(node, *sizes, Symbol("steps"), lambda inner: _Hoisting(inner, uses).outputs, projections.block)


def _bytes(stacks: Iterable[Variable]) -> Dim:
    return sum(product(x.dims[1:]) * ITEMSIZE[x.dtype] for x in stacks)


def _is_stored(x: Variable) -> bool:
    """Whether a sequence takes working memory, unlike one that the caller provides."""
    while x.owner and x.owner.primitive in VIEWS:
        x = x.owner.inputs[0]
    return x.owner is not None and x.owner.primitive is not iota_p


def batch_sizes(carries: Iterable[Variable]) -> list[Symbol]:
    """The open sizes of a loop's states, which may count independent rows; the likeliest first."""
    return list(
        dict.fromkeys(
            symbol for x in sorted(carries, key=lambda x: x.ndim) for dim in x.dims if (symbol := as_symbol(dim))
        )
    )


def tied_to_step(loop: OpenLoop) -> Callable[[Node], bool]:
    """Tells the nodes that must run where they are: effects, branches, and sizes that the step measures."""
    nodes = loop.nodes()
    guards, measured = find_guards(nodes, [*loop.effects, *loop.outputs]), own_sizes(nodes)
    return lambda node: (
        node in guards
        or node.primitive in (external_p, measure, require_p, when_p)
        or (node.primitive is size_p and not measured.isdisjoint(symbols_of(node.params["value"])))
    )


def close_tightly(loop: OpenLoop) -> Node:
    """Close a loop around what varies, and around the views and constants that cost nothing there."""
    tied = tied_to_step(loop)
    # A loop of no steps raises no error, so whatever can fail stays inside.
    inside = loop.varying(lambda n: tied(n) or n.primitive is check_range_p or any(not r.exact for r in n.requirements))
    return loop.close(
        lambda node: (
            node.output in inside
            or node.primitive in (broadcast_p, dimshuffle_p, specify_p)
            or (is_free(node.output) and node.primitive is not measure)
        )
    )


class _Hoisting:
    """Rewrites one scan node. ``outputs`` replace the node's, and the new stacks take ``added_bytes`` a step."""

    def __init__(self, node: Node, uses: Counter[Variable]) -> None:
        self.loop = loop = OpenLoop.of(node, node.inputs)
        self.carries, self.count = list(loop.initial), len(loop.results)
        self.added_bytes: Dim = 0
        self._sink_sequences(uses)
        self.batch = [symbol.size for symbol in batch_sizes(self.carries)[:1]]
        self.stacks = dict(loop.sequences)
        self._analyse()
        if loop.stop is None:
            self._precompute_products()
            self._analyse()
        self.later: list[Callable[[], None]] = []
        self.final: dict[Variable, Variable] = {}
        readers = self._readers()
        for carry in self.carries:
            self._thin_out_sum(carry, readers)
        results = list(loop.results[: self.count])
        postponed = self._postpone(results) if loop.stop is None else []
        outputs = close_tightly(loop).outputs
        self.final |= dict(zip(loop.initial, outputs, strict=False))
        self.stacks |= dict(zip(loop.results, outputs[len(loop.initial) :], strict=False))
        vectorize(postponed, self.stacks, loop.length)
        for finish in self.later:
            finish()
        steps = outputs[-1:] if loop.stop is not None else ()
        self.outputs = [*(self.final[x] for x in self.carries), *(self.stacks[y] for y in results), *steps]

    def _sink_sequences(self, uses: Counter[Variable]) -> None:
        """A sequence that repeats one value, or that only looks rows up in a table, need never be stored."""
        given = {}
        feeds_product = {node.inputs[0] for node in self.loop.nodes() if node.primitive is matmul_p}
        for inner, outer in list(self.loop.sequences.items()):
            if (node := produced_by(outer, broadcast_p)) and 0 in node.params["axes"]:
                value = T.broadcast_to(T.squeeze(node.inputs[0], 0), [*map(size_variable, inner.dims)])
            elif (node := produced_by(outer, gather_p)) and uses[outer] == 1 and inner not in feeds_product:
                table, index, *others = node.inputs
                if others or not index.ndim or index.dims[0] != outer.dims[0]:
                    continue
                value = gather_p(table, self.loop.sequence(index))
            else:
                continue
            given[inner] = T.patternbroadcast(value, inner.broadcastable)
        self.loop.substitute(given)

    def _analyse(self) -> None:
        self.nodes, self.tied = self.loop.nodes(), tied_to_step(self.loop)
        self.varying = self.loop.varying(self.tied)
        stuck = lambda n: self.tied(n) or (n.output in self.varying and not can_vectorize(n, self.varying))  # noqa: E731
        self.recurrent = varying(self.nodes, list(self.loop.initial), stuck)
        self.measured = own_sizes(self.nodes)

    def _readers(self) -> dict[Variable, list[Node | None]]:
        readers: dict[Variable, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for x in node.inputs:
                readers[x].append(node)
        for x in self.loop.outputs:
            readers[x].append(None)
        return readers

    def _step_nodes(self, x: Variable) -> list[Node]:
        return [node for node in sorted_nodes([x], self.loop.outside) if node.output in self.varying]

    def _precompute_products(self) -> None:
        ready = [
            n.output
            for n in self.nodes
            if n.primitive is matmul_p and n.output in self.varying and n.output not in self.recurrent
        ]
        recurrent = [n for n in self.nodes if n.output in self.recurrent]
        feeding = {n.output for n in sorted_nodes([n.output for n in recurrent], self.loop.outside)}
        given = {}
        for x in (x for x in ready if x in feeding):
            vectorize(self._step_nodes(x), self.stacks, self.loop.length)
            given[x] = self.loop.sequence(self.stacks[x])
            self.stacks[given[x]] = self.stacks[x]
            self.added_bytes += _bytes([self.stacks[x]])
        self.loop.substitute(given)

    def _can_stack(self, variables: Iterable[Variable]) -> bool:
        return all(x in self.varying and self.measured.isdisjoint(symbols_of(*x.dims)) for x in variables)

    def _stack(self, x: Variable) -> None:
        """See to it that ``stacks`` has ``x`` once the loop is closed."""
        if x not in self.stacks and x not in self.loop.results:
            self.loop.results.append(x)
            self.added_bytes += product(x.dims) * ITEMSIZE[x.dtype]

    def _thin_out_sum(self, carry: Variable, readers: dict[Variable, list[Node | None]]) -> None:
        """If a carry only adds up terms, take out those that are better summed over all steps at once."""
        loop, x, terms, scatters = self.loop, carry, [], []
        while (
            len(readers[x]) == 1 and (node := readers[x][0]) and not self.tied(node) and node.output.type == carry.type
        ):
            if node.primitive is add_p:
                terms.append(node.inputs[node.inputs[0] is x])
            elif node.primitive is scatter_p and node.params["operator"] == "add" and node.inputs[0] is x:
                scatters.append(node)
            else:
                return
            x = node.output
        if x is not loop.following[carry] or len(readers[x]) > 1:
            return
        total = carry
        for node in scatters:
            total = total if self._scatter_later(carry, node) else node.rebuilt([total, *node.inputs[1:]]).output
        while terms:
            term = terms.pop()
            if (
                (node := produced_by(term, add_p))
                and not self.tied(node)
                and all(y.type == term.type for y in node.inputs)
            ):
                terms += node.inputs
            elif term.dims != carry.dims or not (self._multiply_later(carry, term) or self._reduce_later(carry, term)):
                total = total + term
        loop.following[carry] = total
        if total is carry:
            self.final[carry] = loop.initial.pop(carry)
            del loop.following[carry]

    def _add_later(self, carry: Variable, term: Callable[[], Variable]) -> bool:
        self.later.append(
            lambda: self.final.update({carry: T.patternbroadcast(self.final[carry] + term(), carry.broadcastable)})
        )
        return True

    def _multiply_later(self, carry: Variable, term: Variable) -> bool:
        node = produced_by(term, matmul_p)
        if (
            not node
            or term.ndim != 2
            or self.loop.stop is not None
            or self.tied(node)
            or not self._can_stack(node.inputs)
        ):
            return False
        a, b = node.inputs
        transposed = produced_by(a, dimshuffle_p)
        a = transposed.inputs[0] if transposed and transposed.params["order"] == (1, 0) else a.T
        self._stack(a)
        self._stack(b)

        def rows(x: Variable) -> Variable:
            return T.reshape(self.stacks[x], [self.loop.length * size_variable(x.dims[0]), size_variable(x.dims[1])])

        return self._add_later(carry, lambda: matmul_p(rows(a).T, rows(b)))

    def _scatter_later(self, carry: Variable, node: Node) -> bool:
        operands = node.inputs[1:]
        if self.loop.stop is not None or not self._can_stack(operands) or len({x.ndim for x in operands[1:]}) > 1:
            return False
        if not any(dim in self.batch for x in operands for dim in x.dims) or any(
            dim in self.batch for dim in carry.dims
        ):
            return False
        for x in operands:
            self._stack(x)
        scatter = lambda: node.rebuilt([self.final[carry], *(self.stacks[x] for x in operands)]).output  # noqa: E731
        self.later.append(lambda: self.final.update({carry: scatter()}))
        return True

    def _reduce_later(self, carry: Variable, term: Variable) -> bool:
        """Keep a sum for each row of the batch, which leaves the rows independent, and add the rows up at the end."""
        views = []
        while view := produced_by(term, dimshuffle_p, specify_p):
            views.append(view)
            term = view.inputs[0]
        node = produced_by(term, reduce_p)
        if not node or node.params["operator"] != "add" or self.tied(node) or not self._can_stack(node.inputs):
            return False
        (x,), axes = node.inputs, node.params["axes"]
        if len(rows := [axis for axis in axes if x.dims[axis] in self.batch]) != 1:
            return False
        by_row = x.sum([axis for axis in axes if axis != rows[0]], dtype=x.dtype, keepdims=True)
        partial = self.loop.carry(
            T.patternbroadcast(T.zeros([*map(size_variable, by_row.dims)], x.dtype), by_row.broadcastable)
        )
        self.loop.following[partial] = partial + by_row

        def total() -> Variable:
            result = self.final[partial].sum(axes, dtype=x.dtype)
            for view in reversed(views):
                result = view.rebuilt([result, *view.inputs[1:]]).output
            return result

        return self._add_later(carry, total)

    def _postpone(self, results: list[Variable]) -> list[Node]:
        """The nodes to run after the loop: products and sums over the batch that feed no carry, and all they feed."""
        loop = self.loop
        needed = set(sorted_nodes([*loop.effects, *loop.following.values(), *loop.results[self.count :]], loop.outside))
        spare = [
            node for node in sorted_nodes(results, loop.outside) if node not in needed and node.output in self.varying
        ]

        def heavy(node: Node) -> bool:
            if node.primitive is reduce_p:
                return any(node.inputs[0].dims[axis] in self.batch for axis in node.params["axes"])
            return node.primitive is matmul_p and can_vectorize(node, self.varying)

        moved = varying(spare, [], heavy)
        nodes = [node for node in spare if node.output in moved]
        frontier = list(dict.fromkeys(x for node in nodes for x in node.inputs if x in self.varying and x not in moved))
        if any(self.tied(node) or not can_vectorize(node, self.varying) for node in nodes) or not self._can_stack(
            frontier
        ):
            return []
        if not all(self.measured.isdisjoint(symbols_of(*node.output.dims)) for node in nodes):
            return []
        loop.results = [y for y in loop.results if y not in moved]
        for x in frontier:
            self._stack(x)
        self.added_bytes += sum(
            product(n.output.dims) * ITEMSIZE[n.output.dtype]
            for n in nodes
            if n.primitive is matmul_p and n.output not in results
        )
        return nodes
