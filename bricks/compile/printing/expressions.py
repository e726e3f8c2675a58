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
from bricks.graph.sizes import Atom, Dim, Symbol, symbols_of

from ..ir import Apply, Buffer, Expr, Integer, Literal, Load, Lookup, LoopIndex, Product, lookups
from ..lower import identity_of
from ..shaping import position_of
from .scope import C_TYPES, Scope

# Functions that each back end's headers define for each type. Any other name is the C library's.
OWN_FUNCTIONS = {
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "sqrt", "erf", "sin", "cos"),
    *("floor_div", "mod", "polygamma", "threefry", "derive_key"),
}
FUNCTION = re.compile(r"(\w+)\(")


class Level(IntEnum):
    KERNEL = 0
    ROW = 1
    COLUMN = 2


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
        return f"({C_TYPES[dtype]})NOT_A_NUMBER"
    text = f"({C_TYPES[dtype]})INFINITE" if math.isinf(value) else f"{np.dtype(dtype).type(abs(value))!s}{suffix}"
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def identity(operator: Elementwise, dtype: str) -> str:
    return literal(identity_of(operator.name, dtype), dtype)


class ExpressionPrinter(Scope):
    """Collects scalar statements by level. Within a loop along the row, ``column`` is its index, printed as ``j``."""

    def __init__(self) -> None:
        super().__init__()
        self.statements: dict[Level, list[str]] = {level: [] for level in Level}
        self.known: ChainMap[Any, Value] = ChainMap({}, {})
        self.stored: dict[Buffer, tuple[tuple[Dim, ...], Value]] = {}
        self.written: set[Buffer] = set()
        self.column: Symbol | None = None
        self.count = 0

    def begin_phase(self, column: Symbol | None) -> None:
        """Forget the values of the last loop, and what it stored along the row."""
        self.stored = {b: entry for b, entry in self.stored.items() if self.column not in symbols_of(*entry[0])}
        self.column = column
        self.known.maps[0].clear()

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def type_of(self, dtype: str, level: Level = Level.COLUMN) -> str:
        return C_TYPES[dtype]

    def define(self, text: str, dtype: str, level: Level) -> Value:
        key = (text, dtype, level)
        if key not in self.known:
            name = self.fresh("t")
            self.statements[level].append(f"const {self.type_of(dtype, level)} {name} = {text};")
            self.known.maps[level < Level.COLUMN][key] = Value(name, dtype, level)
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
                return self.integer(size, dtype)
            case Load():
                return self.load(expression)
            case Product():
                return self.product(expression)
        assert isinstance(expression, Apply)
        return self.apply(expression.primitive, [self.value(x) for x in expression.operands], expression.dtype)

    def level_of(self, position: Dim) -> Level:
        symbols = symbols_of(position)
        levels = [self.value(lookup.value).level for lookup in lookups(position)]
        row = any(isinstance(symbol, LoopIndex) for symbol in symbols)
        return max([*levels, Level.COLUMN if self.column in symbols else Level.ROW if row else Level.KERNEL])

    def atom(self, atom: Atom) -> str:
        if atom is self.column:
            return "j"
        if isinstance(atom, Lookup):
            index = self.value(atom.value)
            text = f"lookup({self.lane(index)}, {self.size(atom.length)})"
            return text if index.level is Level.COLUMN else self.define(text, "int64", index.level).text
        return super().atom(atom)

    def lane(self, value: Value) -> str:
        """A value at the current column."""
        return value.text

    def element(self, place: Load) -> str:
        return f"{self.name(place.buffer)}[{self.size(position_of(place))}]"

    def product(self, product: Product) -> Value:
        raise NotImplementedError

    def integer(self, size: Dim, dtype: str) -> Value:
        return self.define(self.size(size), dtype, self.level_of(size))

    def load(self, place: Load) -> Value:
        if place.buffer in self.stored and self.stored[place.buffer][0] == place.index:
            return self.stored[place.buffer][1]
        level = max(self.level_of(position_of(place)), Level.ROW if place.buffer in self.written else Level.KERNEL)
        return self.define(self.read(place, level), place.dtype, level)

    def read(self, place: Load, level: Level) -> str:
        return self.element(place) + " != 0" * (place.dtype == "bool")

    def apply(self, primitive: Elementwise, operands: Sequence[Value], dtype: str) -> Value:
        level = max(operand.level for operand in operands)
        text = self.cast(operands[0], dtype) if primitive is cast_p else self.code(primitive, operands, dtype, level)
        return self.define(text, dtype, level)

    def code(self, primitive: Elementwise, operands: Sequence[Value], dtype: str, level: Level) -> str:
        """A primitive's C expression, with its functions named for their types."""

        def named(match: re.Match[str]) -> str:
            if match[1] == "where":
                return f"choose({C_TYPES[dtype]}, "
            if match[1] in OWN_FUNCTIONS:
                return f"{match[1]}_{C_TYPES[dtype]}("
            return f"LIBM({match[1]}{'f' * (dtype == 'float32')})("

        return FUNCTION.sub(named, primitive.code).format(*(operand.text for operand in operands))

    def cast(self, x: Value, dtype: str) -> str:
        return f"{x.text} != 0" if dtype == "bool" else f"({C_TYPES[dtype]}){x.text}"
