"""The kernel IR: buffers, scalar expressions over loop indices, and the steps of a schedule.

Lowering gives each computed tensor a *stage*: one statement, run for every index of its domain. Fusion groups stages
into *kernels*. A kernel is a loop over rows that holds a few *phases*, each a vector loop along the row or scalar code.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from bricks.graph import Node
from bricks.graph.conditional import Guard
from bricks.graph.elementwise import Elementwise
from bricks.graph.node import Requirement
from bricks.graph.origin import Origin
from bricks.graph.sizes import Call, Dim, Symbol, ceil_divide, from_terms, product, symbols_of, terms_of

THREADS = Symbol("threads")
TASK = Symbol("task")  # Within one kernel.
WORKER = Symbol("worker")  # Within a block that runs on some of the rows.


class LoopIndex(Symbol):
    """The index along one axis of a stage's domain."""


_LOOP_INDICES = [LoopIndex(f"i{axis}") for axis in range(65)]


def loop_index(axis: int) -> LoopIndex:
    return _LOOP_INDICES[axis]


def domain_of(dims: Sequence[Dim]) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    """The loops that cover these sizes, without those of length 1, and the index that they form."""
    axes = iter(range(len(dims)))
    return tuple(dim for dim in dims if dim != 1), tuple(0 if dim == 1 else loop_index(next(axes)).size for dim in dims)


class Lookup(Symbol):
    """An index that is read from data. It may count from the end, and is clamped so that it never leaves ``length``."""

    def __init__(self, value: Expr, length: Dim) -> None:
        super().__init__("lookup")
        self.value, self.length = value, length


class Space(Enum):
    """Where a buffer's memory comes from."""

    ARENA = "arena"
    REGISTER = "register"  # Never leaves its kernel's registers.
    INPUT = "input"
    FIXED = "fixed"  # A shared variable or a constant.
    OUTPUT = "output"
    WINDOW = "window"  # Part of a buffer of an enclosing block: `source` is that buffer and where the part starts.


def contiguous_strides(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple(product(dims[axis + 1 :]) for axis in range(len(dims)))


@dataclass(eq=False)
class Buffer:
    """An array in memory. Element ``index`` lies at ``offset`` plus the index times ``strides``."""

    dtype: str
    dims: tuple[Dim, ...]
    space: Space = Space.ARENA
    source: Any = None

    def __post_init__(self) -> None:
        self.strides = contiguous_strides(self.dims)
        self.offset: Dim = 0
        self.pitch: Dim = 0
        self.packed = False
        self.elements = product(self.dims)

    def position(self, index: Sequence[Dim]) -> Dim:
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), self.offset)

    def replicate(self, padding: int) -> None:
        """Give each task its own copy, apart from the others by a whole number of ``padding`` elements."""
        self.pitch = ceil_divide(self.elements, padding) * padding
        self.offset, self.elements = TASK.size * self.pitch, THREADS.size * self.pitch


Axes = Sequence[tuple[Dim, Dim]]  # The length and the stride of each.


def merged_axes(axes: Iterable[tuple[Dim, Dim]]) -> Axes:
    """As few axes as visit the same places in the same order, and at least one."""
    merged: list[tuple[Dim, Dim]] = []
    for length, stride in axes:
        if length != 1 and merged and merged[-1][1] == length * stride:
            merged[-1] = merged[-1][0] * length, stride
        elif length != 1:
            merged.append((length, stride))
    return merged or [(1, 0)]


class View(NamedTuple):
    """A strided window on a buffer. The rows and the columns of a ``nested`` matrix each run over several axes."""

    buffer: Buffer
    offset: Dim
    dims: tuple[Dim, ...]
    strides: tuple[Dim, ...]
    nested: tuple[Axes, Axes] | None = None


@dataclass(frozen=True, eq=False)
class Load:
    buffer: Buffer
    index: tuple[Dim, ...]

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


@dataclass(frozen=True, eq=False)
class Literal:
    dtype: str
    value: Any


@dataclass(frozen=True, eq=False)
class Integer:
    """A size, or arithmetic on loop indices, as a value."""

    dtype: str
    value: Dim


@dataclass(frozen=True, eq=False)
class Apply:
    dtype: str
    primitive: Elementwise
    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Product:
    """An element of the matrix product of two views. Its stage's rows run over the batch and the rows of ``a``.

    In a stage that accumulates, the columns may run over several axes too.
    """

    dtype: str
    a: View
    b: View


Expr = Load | Literal | Integer | Apply | Product


def lookups(*sizes: Dim) -> list[Lookup]:
    return sorted(symbol for symbol in symbols_of(*sizes) if isinstance(symbol, Lookup))


def subexpressions(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each expression under ``roots`` once, including those that compute indices."""
    stack = list(roots)
    seen = set(stack)
    while stack:
        yield (expression := stack.pop())
        operands = expression.operands if isinstance(expression, Apply) else ()
        for child in (*operands, *(lookup.value for lookup in lookups(*indices_in(expression)))):
            if child not in seen:
                seen.add(child)
                stack.append(child)


def stride_along(position: Dim, index: Symbol) -> Dim | None:
    """How far ``position`` moves when ``index`` grows by one, if that is the same everywhere."""
    moving = []
    for atoms, coefficient in terms_of(position):
        if any(isinstance(atom, Call) and index in atom.symbols for atom in atoms) or atoms.count(index) > 1:
            return None
        if index in atoms:
            moving.append((tuple(atom for atom in atoms if atom is not index), coefficient))
    stride = from_terms(moving)
    varies = any(isinstance(symbol, LoopIndex | Lookup) for symbol in symbols_of(stride))
    return None if varies or any(depends_on(lookup.value, index) for lookup in lookups(position)) else stride


def depends_on(expression: Expr, index: Symbol) -> bool:
    return any(isinstance(x, Product) or index in symbols_of(*indices_in(x)) for x in subexpressions([expression]))


def indices_in(expression: Expr) -> Sequence[Dim]:
    """The symbolic integers that an expression mentions itself, not through its operands."""
    return (
        expression.index
        if isinstance(expression, Load)
        else [expression.value]
        if isinstance(expression, Integer)
        else ()
    )


class Step:
    """Something that a schedule runs. It waits for the writers of what it ``reads``, and for those in ``after``."""

    origin: Origin | None = None
    after: Sequence[Step] = ()
    reads: Sequence[Buffer] = ()
    writes: Sequence[Buffer] = ()
    can_fail = False
    guard: tuple[tuple[Dim, bool], ...] | None = None  # Sizes that must be nonzero, or zero, for the step to run.


class Mode(Enum):
    """What a stage does with its value."""

    STORE = "store"
    ROW = "reduce along the row"
    SUM = "sum"  # Into a zeroed float64 buffer, which is rounded into `result` when the kernel ends.
    ACCUMULATE = "accumulate"  # Into whatever the target holds already.
    CHECK = "check"


@dataclass(eq=False)
class Stage(Step):
    """For each index of ``domain``, combine ``value`` into ``target``, or check it against ``bounds``.

    A stage that ``overwrites`` updates state in place, so it runs after every reader of the old value.
    """

    domain: tuple[Dim, ...]
    value: Expr
    target: Load | None
    node: Node | None
    mode: Mode = Mode.STORE
    operator: Elementwise | None = None
    result: Buffer | None = None
    bounds: tuple[Expr, ...] = ()
    overwrites: bool = False
    run: Dim | None = None  # If given, a sum's totals hold one part of its result, which this many rows complete.
    recent: Buffer | None = None  # Where a sum adds up a few rows in single precision, before they go to its target.

    def __post_init__(self) -> None:
        indices = [lookup.value for lookup in lookups(*self.target.index)] if self.target else []
        self.expressions = list(subexpressions([self.value, *self.bounds, *indices]))
        self.loads = [x for x in self.expressions if isinstance(x, Load)]
        operands = [self.value.a.buffer, self.value.b.buffer] if isinstance(self.value, Product) else []
        self.reads = [load.buffer for load in self.loads] + operands
        self.writes = [buffer for buffer in (self.target and self.target.buffer, self.result) if buffer]
        self.origin = self.node.origin if self.node else None
        self.can_fail = self.mode is Mode.CHECK

    @property
    def accumulates(self) -> bool:
        return self.mode in (Mode.SUM, Mode.ACCUMULATE)

    @property
    def collides(self) -> bool:
        """Whether any two rows may accumulate into one place."""
        return self.mode is Mode.ACCUMULATE and self.kept == 0

    @cached_property
    def kept(self) -> int:
        """How many leading axes each lead to different elements of the target, so that tasks can share them out."""
        written = self.target.index if self.target else [loop_index(axis).size for axis in range(len(self.domain))]
        return next(axis for axis in range(len(self.domain) + 1) if loop_index(axis).size not in written)


@dataclass(eq=False)
class Phase:
    """Stages that run together: in a vector loop of ``extent`` elements, or with ``None`` once for the row."""

    extent: Dim | None
    stages: list[Stage]


@dataclass(eq=False)
class Kernel(Step):
    """For each index of ``rows``, run the phases in order. Axes in ``merged`` were folded into the one after them.

    Tasks take whole runs of ``grain`` rows or, if it is ``None``, ranges of columns.
    """

    rows: tuple[Dim, ...]
    phases: list[Phase]
    merged: set[int] = field(default_factory=set)
    grain: Dim | None = 1

    @property
    def stages(self) -> list[Stage]:
        return [stage for phase in self.phases for stage in phase.stages]

    @property
    def product(self) -> Product | None:
        value = self.phases[0].stages[0].value
        return value if isinstance(value, Product) else None

    @property
    def folds_product(self) -> bool:
        """Whether this only adds a product's elements into places that may overlap."""
        return self.product is not None and self.phases[0].stages[0].accumulates

    def separates_columns(self, stage: Stage) -> bool:
        """Whether different columns never write one element, whatever their rows. A window's own axis would."""
        rank = len(self.rows)
        first = next(axis for axis in range(rank, -1, -1) if axis - 1 not in self.merged)
        written = stage.target.index if stage.target else ()
        return all(loop_index(axis).size in written for axis in range(first, rank + 1))


class Routine(Step):
    """A call of a runtime function that works along one axis of a contiguous array, such as a sort."""

    def __init__(self, name: str, node: Node, source: Buffer, target: Buffer, spare: Buffer | None = None) -> None:
        self.name, self.axis, self.origin = name, node.params["axis"], node.origin
        self.reads, self.writes = [source], [target, spare] if spare else [target]


class External(Step):
    """A call of a user's Python function."""

    can_fail = True

    def __init__(self, node: Node, operands: list[Buffer], results: list[Buffer]) -> None:
        self.node, self.origin, self.reads, self.writes = node, node.origin, operands, results


class Measure(Step):
    """Read an integer that was computed from data, and give it to ``symbol``. Memory that it sizes is claimed next."""

    can_fail = True

    def __init__(self, symbol: Symbol, source: Buffer) -> None:
        self.symbol, self.reads = symbol, [source]


class Require(Step):
    """Check conditions on sizes."""

    can_fail = True

    def __init__(self, conditions: Sequence[tuple[Dim, Requirement]]) -> None:
        self.conditions = conditions


class Multiply(Step):
    """A product on its own, for a library to do. ``target`` is contiguous, and the batch is one run of each operand."""

    def __init__(self, node: Node, a: View, b: View, target: Buffer) -> None:
        self.a, self.b, self.origin, self.reads, self.writes = a, b, node.origin, [a.buffer, b.buffer], [target]


class Pack(Step):
    """Copy a matrix into the order in which products read their right operand."""

    def __init__(self, node: Node, source: View, target: Buffer) -> None:
        self.source, self.origin, self.reads, self.writes = source, node.origin, [source.buffer], [target]


@dataclass(eq=False)
class Loop(Step):
    """Run a block for each ``step`` below ``length``, or until it sets ``stop``; ``steps`` gets the count."""

    block: Block
    step: Symbol
    length: Dim
    reverse: bool
    stop: Buffer | None
    steps: Buffer | None
    can_fail = True


@dataclass(eq=False)
class ByRows(Step):
    """Run a block in several tasks, each on ``count`` of the ``rows``, from ``first`` on."""

    block: Block
    rows: Symbol
    first: Symbol
    count: Symbol
    can_fail = True


def conditions(guard: Guard) -> tuple[tuple[Dim, bool], ...]:
    return tuple((condition.formula or 0, side) for condition, side in guard)


class Barrier(Step):
    """The point after which nothing can fail, and shared variables may be written."""


@dataclass(eq=False)
class Block:
    """Steps in the order in which they run."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
