"""Printing expressions. Each value is computed once, at the outermost level of the loop nest where it is known."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from bricks.graph.dtypes import FLOATS
from bricks.graph.elementwise import Elementwise, cast_p
from bricks.graph.sizes import Atom, Dim, Symbol, substitute, symbols_of

from ..ir import Apply, Buffer, Expr, Integer, Literal, Load, Lookup, LoopIndex, Product, lookups, stride_along
from ..shaping import position_of
from .scope import C_TYPES, Scope

# Functions that `functions.h` has for whole vectors, and those that it has for scalars alone.
VECTOR_FUNCTIONS = {
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "sigmoid",
    "softplus",
    "sqrt",
    "erf",
    "sin",
    "cos",
    "threefry",
}
SCALAR_FUNCTIONS = {"floor_div", "mod", "polygamma", "derive_key"}
_FUNCTION = re.compile(r"(\w+)\(")


class Level(IntEnum):
    KERNEL = 0
    ROW = 1
    VECTOR = 2


class Value(NamedTuple):
    text: str
    dtype: str
    level: Level


def literal(value: Any, dtype: str) -> str:
    if dtype not in FLOATS:
        return (
            f"({C_TYPES[dtype]}){int(value) % 2**64}ull" if abs(value) >= 2**31 else f"({C_TYPES[dtype]}){int(value)}"
        )
    suffix = "f" * (dtype == "float32")
    if math.isnan(value):
        return f'__builtin_nan{suffix}("")'
    text = f"__builtin_inf{suffix}()" if math.isinf(value) else f"{np.dtype(dtype).type(abs(value))!s}{suffix}"
    return f"(-{text})" if math.copysign(1, value) < 0 else text


class ExpressionPrinter(Scope):
    """Collects statements by level. Within a vector loop, ``column`` is its index and ``width`` its types' suffix."""

    def __init__(self) -> None:
        super().__init__()
        self.statements: dict[Level, list[str]] = {level: [] for level in Level}
        self.known: ChainMap[Any, Value] = ChainMap({}, {})
        self.stored: dict[Buffer, tuple[tuple[Dim, ...], Value]] = {}
        self.written: set[Buffer] = set()
        self.column: Symbol | None = None
        self.width = "v"
        self.count = 0

    def begin_phase(self, column: Symbol | None, width: str) -> None:
        """Forget the vectors of the last loop, and what it stored along the row."""
        self.stored = {b: entry for b, entry in self.stored.items() if self.column not in symbols_of(*entry[0])}
        self.column, self.width = column, width
        self.known.maps[0].clear()

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def type_of(self, dtype: str, level: Level = Level.VECTOR) -> str:
        return C_TYPES[dtype] if level < Level.VECTOR else ("mask" if dtype == "bool" else C_TYPES[dtype]) + self.width

    def define(self, text: str, dtype: str, level: Level) -> Value:
        key = (text, dtype, level)
        if key not in self.known:
            name = self.fresh("t")
            self.statements[level].append(f"const {self.type_of(dtype, level)} {name} = {text};")
            self.known.maps[level < Level.VECTOR][key] = Value(name, dtype, level)
        return self.known[key]

    def value(self, expression: Expr) -> Value:
        if expression not in self.known:
            self.known[expression] = self._value(expression)
        return self.known[expression]

    def _value(self, expression: Expr) -> Value:
        match expression:
            case Literal(dtype, number):
                return Value(literal(number, dtype), dtype, Level.KERNEL)
            case Integer(dtype, size):
                return self._integer(size, dtype)
            case Load():
                return self.load(expression)
            case Product(dtype):
                return self.define(f"load({self.type_of(dtype)}, tile + j, n)", dtype, Level.VECTOR)
        assert isinstance(expression, Apply)
        return self.apply(expression.primitive, [self.value(x) for x in expression.operands], expression.dtype)

    def level_of(self, position: Dim) -> Level:
        symbols = symbols_of(position)
        levels = [self.value(lookup.value).level for lookup in lookups(position)]
        row = any(isinstance(symbol, LoopIndex) for symbol in symbols)
        return max([*levels, Level.VECTOR if self.column in symbols else Level.ROW if row else Level.KERNEL])

    def atom(self, atom: Atom) -> str:
        """Inside a vector loop, positions are those of lane ``l``."""
        if atom is self.column:
            return "(j + l)"
        if isinstance(atom, Lookup):
            index = self.value(atom.value)
            text = f"lookup({self.lane(index)}, {self.size(atom.length)})"
            return text if index.level is Level.VECTOR else self.define(text, "int64", index.level).text
        return super().atom(atom)

    def lane(self, value: Value) -> str:
        return value.text + "[l]" * (value.level is Level.VECTOR)

    def vector(self, value: Value) -> str:
        """A value in every lane, if it is not a vector yet."""
        if value.level is Level.VECTOR:
            return value.text
        return f"splat({self.type_of(value.dtype)}, {'-' * (value.dtype == 'bool')}{value.text})"

    def run_start(self, position: Dim) -> tuple[str, Dim] | None:
        """Where lane 0 of column 0 lies and how far apart columns are, if they are evenly spaced."""
        assert self.column is not None
        if (stride := stride_along(position, self.column)) is None:
            return None
        start = substitute(position, {self.column: 0})
        return str(start) if isinstance(start, int) else self.define(
            self.size(start), "int64", self.level_of(start)
        ).text, stride

    def contiguous_address(self, place: Load) -> str | None:
        """The address of the current vector of ``place``, if its lanes are neighbours."""
        run = self.run_start(position_of(place))
        return f"{self.name(place.buffer)} + {run[0]} + j".replace(" + 0 + ", " + ") if run and run[1] == 1 else None

    def element(self, place: Load) -> str:
        return f"{self.name(place.buffer)}[{self.size(position_of(place))}]"

    def _integer(self, size: Dim, dtype: str) -> Value:
        if (level := self.level_of(size)) < Level.VECTOR:
            return self.define(self.size(size), dtype, level)
        kind, scalar = self.type_of(dtype), C_TYPES[dtype]
        if run := self.run_start(size):
            column = f"(convert(count_up({self.width}), {kind}) + ({scalar})j)"
            return self.define(f"({scalar}){run[0]} + {column} * ({scalar})({self.size(run[1])})", dtype, level)
        return self.define(f"each_lane({kind}, n, {self.size(size)})", dtype, level)

    def load(self, place: Load) -> Value:
        buffer, dtype = place.buffer, place.dtype
        if buffer in self.stored and self.stored[buffer][0] == place.index:
            return self.stored[buffer][1]
        level = self.level_of(position_of(place))
        if level < Level.VECTOR:
            level = max(level, Level.ROW) if buffer in self.written else level
            return self.define(self.element(place) + " != 0" * (dtype == "bool"), dtype, level)
        kind, address = C_TYPES[dtype] + self.width, self.contiguous_address(place)
        text = f"load({kind}, {address}, n)" if address else f"each_lane({kind}, n, {self.element(place)})"
        return self.define(f"convert({text}, mask{self.width}) != 0" if dtype == "bool" else text, dtype, level)

    def apply(self, primitive: Elementwise, operands: Sequence[Value], dtype: str) -> Value:
        level = max(operand.level for operand in operands)
        if primitive is cast_p:
            return self.define(self._cast(operands[0], dtype), dtype, level)
        return self.define(self.code(primitive, operands, dtype, level), dtype, level)

    def code(self, primitive: Elementwise, operands: Sequence[Value], dtype: str, level: Level) -> str:
        """A primitive's C expression, with its functions named for their types."""
        kind, functions = self.type_of(dtype, level), set(_FUNCTION.findall(primitive.code))
        if level is Level.VECTOR and not functions <= VECTOR_FUNCTIONS | {"where"}:
            lanes = [Value(self.lane(operand), operand.dtype, Level.ROW) for operand in operands]
            return f"each_lane({kind}, n, {self.code(primitive, lanes, dtype, Level.ROW)})"

        def named(match: re.Match[str]) -> str:
            if match[1] == "where":
                return f"{'blend' if level is Level.VECTOR else 'choose'}({kind}, "
            if match[1] in VECTOR_FUNCTIONS | SCALAR_FUNCTIONS:
                return f"{match[1]}_{kind}("
            return f"__builtin_{match[1]}{'f' * (dtype == 'float32')}("

        texts = [self.vector(operand) if level is Level.VECTOR else operand.text for operand in operands]
        text = _FUNCTION.sub(named, primitive.code).format(*texts)
        return f"convert({text}, {kind})" if level is Level.VECTOR and operands[-1].dtype != dtype else text

    def _cast(self, x: Value, dtype: str) -> str:
        if x.level < Level.VECTOR:
            return f"{x.text} != 0" if dtype == "bool" else f"({C_TYPES[dtype]}){x.text}"
        if x.dtype == "bool":
            return f"blend({self.type_of(dtype)}, {x.text}, 1, 0)"
        return f"convert({x.text}{' != 0' * (dtype == 'bool')}, {self.type_of(dtype)})"
