"""A graph as text, the same in every process."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

from .leaves import Constant, SharedVariable
from .sizes import Atom, Call, Size, Symbol, render
from .traversal import sorted_variables
from .variable import Variable

# These only word an error, so two graphs that differ in them compute the same.
_WORDING = ("message", "problem", "remedy", "body")
_SPELLED_DEPTH = 2


def describe(outputs: Variable | Iterable[Variable]) -> list[str]:
    """One line for each variable of a graph. Constants are included, and the values of shared variables are not.

    >>> from bricks import tensor as T
    >>> print("\\n".join(describe(T.vector("x") * 2)))
    v0: float32[n0] = input 'x'
    v1: float32[n0] = mul(v0, 2.0)
    return v1
    """
    outputs = [outputs] if isinstance(outputs, Variable) else list(outputs)
    return _Describer({}, {}).lines(outputs)


class _Describer:
    def __init__(self, symbols: dict[Atom, str], names: dict[Variable, str]) -> None:
        self.symbols, self.names = symbols, names
        self.definitions: list[str] = []  # Of the sizes that the next line is the first to use.

    def lines(self, outputs: list[Variable]) -> list[str]:
        lines: list[str] = []
        for x in sorted_variables(outputs):
            if isinstance(x, Constant) and x.ndim == 0:
                self.names[x] = str(x.value)
            elif x not in self.names:
                self.names[x] = f"v{len(lines)}"
                line = f"{self.names[x]}: {x.dtype}[{', '.join(map(self.show, x.dims))}] = {self.source(x)}"
                lines += [*self.definitions, line]
                self.definitions.clear()
                if x.owner and x.index == 0 and (body := x.owner.params.get("body")):
                    inner = _Describer(self.symbols, {y: f"a{position}" for position, y in enumerate(body.inputs)})
                    lines += ["    " + line for line in inner.lines(list(body.outputs))]
        return [*lines, "return " + ", ".join(self.names[x] for x in outputs)]

    def source(self, x: Variable) -> str:
        if isinstance(x, Constant):
            return f"constant {x.value.tolist() if x.value.size <= 4 else f'crc32={zlib.crc32(x.value.data):08x}'}"
        if x.owner is None:
            return f"{'shared' if isinstance(x, SharedVariable) else 'input'} {x.name!r}"
        if x.index:
            return f"result {x.index} of {self.names.get(x.owner.output, x.owner.primitive.name)}"
        params = [f"{key}={self.show(value)}" for key, value in x.owner.params.items() if key not in _WORDING]
        return f"{x.owner.primitive.name}({', '.join([self.names[operand] for operand in x.owner.inputs] + params)})"

    def call(self, call: Call) -> str:
        """A deep one is defined once, since spelling out each use would take exponential room."""
        text = f"{call.function.__name__}({', '.join(map(self.show, call.arguments))})"
        if call.depth <= _SPELLED_DEPTH:
            return text
        self.symbols[call] = name = f"n{len(self.symbols)}"
        self.definitions.append(f"{name} = {text}")
        return name

    def show(self, value: Any) -> str:
        if isinstance(value, Size):
            return render(value, self.show)
        if isinstance(value, Call):
            return self.symbols.get(value) or self.call(value)
        if isinstance(value, Symbol):
            return self.symbols.setdefault(value, f"n{len(self.symbols)}")
        if isinstance(value, tuple):
            return f"({', '.join(map(self.show, value))})"
        if value is None or isinstance(value, int | float | str):
            return str(value)
        return getattr(value, "__name__", type(value).__name__)
