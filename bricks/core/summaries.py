"""A table of a model's bricks, with the shapes that they return and the sizes of their parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from toolz import partition_all, unique

from bricks.compile.passes.resolve import certain_requirements, unify
from bricks.graph import OUTPUT, PARAMETER, ComputationGraph, Variable, get_application_call, has_roles
from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.examples import example_of, require_shape
from bricks.graph.node import format_shape
from bricks.graph.sizes import Dim, Symbol, as_symbol, product, substitute, symbols_of, value_of

from .brick import Brick
from .freezing import is_frozen
from .model import Model


class Row(NamedTuple):
    """One brick. ``size`` counts the elements of its parameters and of those inside it, each once."""

    path: str
    depth: int
    kind: str
    outputs: tuple[str, ...]
    parameters: tuple[str, ...]
    size: int


@dataclass(frozen=True, repr=False)
class Summary:
    """What ``summary`` returns. It prints as a table."""

    rows: list[Row]
    total: int
    frozen: int
    nbytes: int

    def __repr__(self) -> str:
        table = [("Brick", "Class", "Output", "Parameters", "Count")]
        for row in self.rows:
            name = "  " * row.depth + row.path
            outputs, parameters = ([*map(", ".join, partition_all(2, x))] for x in (row.outputs, row.parameters))
            table += zip_longest([name], [row.kind], outputs, parameters, [f"{row.size:,}"], fillvalue="")
        *widths, last = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([*map(str.ljust, cells, widths), cells[-1].rjust(last)]).rstrip() for cells in table]
        frozen = f", of which {self.frozen:,} are frozen" if self.frozen else ""
        size = f"{self.nbytes / 2**20:,.1f} MiB" if self.nbytes >= 2**17 else f"{self.nbytes:,} bytes"
        return "\n".join([*lines, f"{self.total:,} parameters ({size}){frozen}"])


def summary(
    model: Brick | ComputationGraph | Variable | Iterable[Variable],
    shapes: Mapping[Variable | str, Sequence[int]] | None = None,
    depth: int | None = None,
) -> Summary:
    """A table of the bricks in a graph, or in a brick, down to ``depth`` levels below the top. Nothing is computed.

    A size that the graph leaves open shows as ``?``, unless ``shapes`` or ``tag.test_value`` gives the input's shape.

    >>> from bricks import tensor as T
    >>> from bricks.nn import Linear
    >>> summary(Linear(3, 2).apply(T.matrix("x")), {"x": (5, 3)})
    Brick    Class   Output  Parameters        Count
    /linear  Linear  (5, 2)  W (3, 2), b (2,)      8
    8 parameters (32 bytes)
    """
    graph = as_model([] if isinstance(model, Brick) else model)
    tops = [model] if isinstance(model, Brick) else graph.get_top_bricks()
    sizes, outputs = _sizes(graph, shapes or {}), defaultdict(list)
    inner = set(graph.scan_variables)
    for x in graph.variables:
        if has_roles(x, [OUTPUT]) and (call := get_application_call(x)):
            outputs[call.brick, x in inner].append((call.application, format_shape(x.dims, sizes)))

    def rows(brick: Brick, level: int) -> Iterator[Row]:
        calls = outputs[brick, False] or outputs[brick, True]
        # The application that ends last is the one that used the others, such as initial_states.
        returned = tuple(unique(shape for application, shape in calls if application is calls[-1][0]))
        own = [x for x in brick.parameters if has_roles(x, [PARAMETER])]
        yield Row(brick.path, level, type(brick).__name__, returned, _listed(own), count(parameters_in([brick])))
        for child in brick.children if depth is None or level < depth else ():
            yield from rows(child, level + 1)

    table, owned = [row for brick in tops for row in rows(brick, 0)], parameters_in(tops)
    if loose := [x for x in graph.parameters if x not in owned]:
        table.append(Row("(no brick)", 0, "", (), _listed(loose), count(loose)))
    everything = [*owned, *loose]
    nbytes = sum(count([x]) * ITEMSIZE[x.dtype] for x in everything)
    return Summary(table, count(everything), count(filter(is_frozen, everything)), nbytes)


def as_model(graph: Any) -> Model:
    return graph if isinstance(graph, Model) else Model(graph.outputs if isinstance(graph, ComputationGraph) else graph)


def parameters_in(bricks: Iterable[Brick]) -> set[Variable]:
    return {x for top in bricks for brick in top.walk() for x in brick.parameters if has_roles(x, [PARAMETER])}


def count(parameters: Iterable[Variable]) -> int:
    return sum(value_of(product(x.dims), {}) for x in parameters)


def _listed(parameters: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(f"{x!r} {x.dims}" for x in parameters)


def _sizes(graph: Model, shapes: Mapping[Any, Sequence[int]]) -> dict[Symbol, Dim]:
    """The inputs' open sizes, as far as the given shapes and the graph's own conditions settle them."""
    inputs, requirements = graph.inputs, certain_requirements(graph.outputs)
    known = {x: np.shape(example.value) for x in inputs if (example := example_of(x))}
    for key, shape in shapes.items():
        if not (matches := [x for x in inputs if key is x or key == x.name]):
            raise ValueError(f"shapes has an entry for {key!r}, but the inputs are {inputs}.")
        known |= dict.fromkeys(matches, tuple(shape))
    given: dict[Symbol, Dim] = {}
    for x, shape in known.items():
        require_shape(x, shape)
        given |= {symbol: int(n) for dim, n in zip(x.dims, shape, strict=True) if (symbol := as_symbol(dim))}
    if broken := next((r for r in requirements if not r.holds(given)), None):
        raise broken.failure(given)
    remaining = [replace(r, size=substitute(r.size, given)) for r in requirements]
    return given | unify(remaining, symbols_of(*(dim for x in inputs for dim in x.dims)))
