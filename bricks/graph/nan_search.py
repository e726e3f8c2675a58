"""Finding the operation that made a NaN, by interpreting the graph.

Each NaN is stamped, in its spare bits, with the number of the operation that made it. The stamp travels with the
element, through views and loops, and is dropped with it by a switch or a slice. So only a NaN that matters is blamed.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arithmetic import switch_p
from .elementwise import Elementwise
from .identities import check_range_p
from .interpreter import bind_shapes, evaluate_node, evaluator, interpret
from .leaves import Constant, SharedVariable
from .node import Node
from .origin import RangeError
from .reductions import reduce_p
from .sizes import Dim, Symbol
from .traversal import leaves
from .variable import Variable

# A quiet float32 NaN has 22 spare bits. In float64 the stamp takes the highest ones, which a cast keeps.
UNSTAMPED = 2**22 - 1
_LAYOUTS = {"float32": (np.uint32, 0x7FC0_0000, 0), "float64": (np.uint64, 0x7FF8 << 48, 29)}


@dataclass(frozen=True)
class Cause:
    """Where a NaN or an infinity came from: an operation, or a leaf that held it. ``earlier`` made its operand."""

    variable: Variable
    is_nan: bool
    operands: tuple[str, ...] = ()
    steps: tuple[int, ...] = ()  # In each loop around it, from the outermost in.
    earlier: Cause | None = None


def find_cause(outputs: Sequence[Variable], given: Mapping[Variable, np.ndarray]) -> Cause | None:
    """The earliest cause of a NaN in the outputs; or of the NaN or infinity that makes a check fail."""
    search, values = _Search(), dict(given)
    values |= {x: x.get_value() for x in leaves(outputs) if isinstance(x, SharedVariable)}
    values |= {x: x.value for x in leaves(outputs) if isinstance(x, Constant)}
    for x, value in values.items():
        if _has_nan(value):
            values[x] = _stamped(value, np.full(value.shape, search.add(Cause(x, is_nan=True))))
    token = evaluator.set(search.evaluate)
    try:
        return search.earliest(interpret(outputs, values, bind_shapes(list(given), list(given.values()))))
    except RangeError:
        return search.checked
    finally:
        evaluator.reset(token)


def _has_nan(array: np.ndarray | None) -> bool:
    return array is not None and array.dtype.kind == "f" and bool(np.isnan(array).any())


def _stamped(array: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    bits, quiet, shift = _LAYOUTS[array.dtype.name]
    return np.where(np.isnan(array), np.asarray(stamps.astype(bits) << shift | quiet).view(array.dtype), array)


class _Search:
    """Evaluates nodes for the interpreter, and stamps their results."""

    def __init__(self) -> None:
        self.causes: list[Cause] = []
        self.loops: list[tuple[Node, int, Counter[Node]]] = []  # With its length, and how often each node has run.
        # Infinities and integers have no spare bits, so for them a whole tensor has one cause.
        self.tainted: dict[Variable, Cause] = {}
        self.aliases: dict[Variable, list[Variable]] = {}
        self.checked: Cause | None = None

    def add(self, cause: Cause) -> int:
        self.causes.append(cause)
        return min(len(self.causes), UNSTAMPED - 1)

    def stamps(self, array: np.ndarray) -> np.ndarray:
        bits, _, shift = _LAYOUTS[array.dtype.name]
        found = (array.view(bits) >> shift & UNSTAMPED).astype(np.int64)
        return np.where(np.isnan(array) & (found > 0) & (found <= len(self.causes)), found, UNSTAMPED)

    def first_stamp(self, arrays: Sequence[np.ndarray]) -> int:
        return min((int(self.stamps(array).min()) for array in arrays if _has_nan(array)), default=UNSTAMPED)

    def earliest(self, arrays: Sequence[np.ndarray]) -> Cause | None:
        return None if (stamp := self.first_stamp(arrays)) == UNSTAMPED else self.causes[stamp - 1]

    def evaluate(self, node: Node, arrays: Sequence[np.ndarray], sizes: dict[Symbol, Dim]) -> list[np.ndarray]:
        if self.loops:
            self.loops[-1][2][node] += 1
        if "body" in node.params:
            return self.loop(node, arrays, sizes)
        try:
            results = evaluate_node(node, arrays, sizes)
        except RangeError:
            self.checked = self.taint(node.inputs[:1], arrays) if node.primitive is check_range_p else None
            raise
        for position, (y, result) in enumerate(zip(node.outputs, results, strict=True)):
            self.follow_taint(y, result, node, arrays)
            if _has_nan(result):
                results[position] = self.stamp(result, node, arrays)
        return results

    def loop(self, node: Node, arrays: Sequence[np.ndarray], sizes: dict[Symbol, Dim]) -> list[np.ndarray]:
        body, first = node.params["body"], node.params["sequences"]
        self.aliases |= {x: [outer] for x, outer in zip(body.inputs, node.inputs, strict=False)}
        for x, following in zip(body.inputs[first:], body.outputs[: node.params["carries"]], strict=False):
            self.aliases[x].append(following)
        self.loops.append((node, int(arrays[-1]), Counter()))
        results = evaluate_node(node, arrays, sizes)
        self.loops.pop()
        for y, inner in zip(node.outputs, body.outputs, strict=True):
            if inner in self.tainted:
                self.tainted[y] = self.tainted[inner]
        return results

    def stamp(self, result: np.ndarray, node: Node, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Arithmetic may lose a stamp, or keep the later of two."""
        stamps = self.stamps(result)
        inherited = [self.stamps(array) for array in arrays if _has_nan(array)]
        if isinstance(node.primitive, Elementwise):
            stamps = stamps if node.primitive is switch_p else functools.reduce(np.minimum, inherited, stamps)
        elif node.primitive is reduce_p and inherited:
            stamps = inherited[0].min(node.params["axes"]).reshape(result.shape)
        else:
            stamps = np.where(stamps == UNSTAMPED, self.first_stamp(arrays), stamps)
        if (new := np.isnan(result) & (stamps == UNSTAMPED)).any():
            stamps = np.where(new, self.add(self.cause(node, arrays, new, is_nan=True)), stamps)
        return _stamped(result, np.asarray(stamps))

    def taint(self, variables: Sequence[Variable], arrays: Sequence[np.ndarray]) -> Cause | None:
        """What made one of these infinite or, if it is no float, what made the NaN or infinity that it came from."""
        for x, array in zip(variables, arrays, strict=False):
            known = [self.tainted[y] for y in (x, *self.aliases.get(x, ())) if y in self.tainted]
            if known and array is not None and (array.dtype.kind != "f" or np.isinf(array).any()):
                return known[0]
        return None

    def follow_taint(self, y: Variable, result: np.ndarray, node: Node, arrays: Sequence[np.ndarray]) -> None:
        cause = None
        if result.dtype.kind != "f":
            cause = None if y.formula is not None else self.earliest(arrays) or self.taint(node.inputs, arrays)
        elif (infinite := np.isinf(result)).any():
            floats = {x: a for x, a in zip(node.inputs, arrays, strict=True) if a is not None and a.dtype.kind == "f"}
            if any(np.isinf(array).any() for array in floats.values()):
                cause = self.taint([*floats], [*floats.values()])
            else:
                cause = self.cause(node, arrays, infinite, is_nan=False)
        if cause:
            self.tainted[y] = cause

    def cause(self, node: Node, arrays: Sequence[np.ndarray], where: np.ndarray, is_nan: bool) -> Cause:
        operands = [(x, array) for x, array in zip(node.inputs, arrays, strict=True) if array is not None]
        if isinstance(node.primitive, Elementwise):
            operands = [(x, np.broadcast_to(array, where.shape).flat[where.argmax()]) for x, array in operands]
        floats = {x: array for x, array in operands if array.dtype.kind == "f"}
        shown = [f"{a:.6g}" if a.ndim == 0 else f"{a.dtype}{list(a.shape)}" for a in floats.values()]
        steps = [
            length - max(runs.values()) if loop.params["reverse"] else max(runs.values()) - 1
            for loop, length, runs in self.loops
        ]
        return Cause(node.output, is_nan, tuple(shown), tuple(steps), self.taint([*floats], [*floats.values()]))
