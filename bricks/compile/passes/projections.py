"""Sequences that are products of other sequences, which a loop that runs in blocks can compute a block at a time."""

from __future__ import annotations

from collections import Counter

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.elementwise import Elementwise
from bricks.graph.loop_blocks import rows_of
from bricks.graph.products import matmul_p
from bricks.graph.sizes import Dim, divide_terms
from bricks.graph.slicing import gather_p, slice_p
from bricks.graph.views import reshape_p, specify_p

from .simplify import size_variable

# The search for a projection recurses, and stops after this many operations.
MAX_DEPTH = 12
_REVERSAL = {"axis": 0, "step": -1, "given": (False, False)}
_VIEWS = (reshape_p, specify_p, slice_p)


class Projections:
    """``plans`` has the sequences that only this scan reads, and whose steps each come from one step of ``sources``."""

    def __init__(self, node: Node, uses: Counter[Variable]) -> None:
        self.length, self.uses = node.inputs[-1].formula or 0, uses
        self.plans: dict[Variable, dict[Variable, list[Variable]]] = {}
        self.sources: list[Variable] = []
        for x in node.inputs[: node.params["sequences"]] if self.length != 0 and not node.params["until"] else ():
            plan: dict[Variable, list[Variable]] = {}
            sources = self._trace(x, plan, shared=False, depth=0)
            has_product = any(y.owner and y.owner.primitive is matmul_p for y in plan)
            if has_product and all(y.dims[0] == self.length for y in sources):
                self.plans[x] = plan
                self.sources += sources

    def _rows_a_step(self, x: Variable) -> Dim | None:
        rows, rest = divide_terms(x.dims[0], self.length) if x.ndim else (0, 1)
        return rows if rest == 0 else None

    def _trace(self, x: Variable, plan: dict[Variable, list[Variable]], shared: bool, depth: int) -> list[Variable]:
        """Note in ``plan`` which operands of ``x`` run along time, and return the sequences where that ends."""
        node, shared = x.owner, shared or self.uses[x] > 1
        if node is None or depth == MAX_DEPTH or (shared and node.primitive not in _VIEWS):
            return [x]
        operands = self._along_time(node)
        if not operands or any(self._rows_a_step(y) is None for y in operands):
            return [x]
        plan[x] = operands
        return [source for y in operands for source in self._trace(y, plan, shared, depth + 1)]

    def _along_time(self, node: Node) -> list[Variable]:
        if isinstance(node.primitive, Elementwise):
            return [y for y in node.inputs if y.ndim and not y.broadcastable[0]]
        if node.primitive is gather_p and len(node.inputs) == 2:
            return [node.inputs[1]]
        if node.primitive is slice_p:
            return [node.inputs[0]] if node.params == _REVERSAL and node.output.dims[0] == self.length else []
        if node.primitive is matmul_p:
            return [node.inputs[0]] if node.output.ndim == 2 and node.inputs[0] is not node.inputs[1] else []
        return [node.inputs[0]] if node.primitive in _VIEWS else []

    def block(self, sequence: Variable, start: Variable, steps: Variable) -> Variable:
        """``steps`` steps of any of the loop's sequences."""
        plan = self.plans.get(sequence, {})

        def part(x: Variable, backwards: bool) -> Variable:
            if x not in plan or (node := x.owner) is None:
                return rows_of(x[::-1] if backwards else x, start, steps)
            backwards ^= node.primitive is slice_p
            operands = [part(y, backwards) if y in plan[x] else y for y in node.inputs]
            if node.primitive not in _VIEWS:
                return node.copied(operands).output
            rows, *others = map(size_variable, (self._rows_a_step(x) or 0, *x.dims[1:]))
            return T.patternbroadcast(T.reshape(operands[0], [steps * rows, *others]), x.broadcastable)

        return part(sequence, backwards=False)
