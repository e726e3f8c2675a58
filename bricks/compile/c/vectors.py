"""Expressions on whole vectors: along a row, each value holds several neighbouring columns."""

from __future__ import annotations

from collections.abc import Sequence

from bricks.graph.elementwise import Elementwise
from bricks.graph.sizes import Atom, Dim, substitute

from ..ir import Load, Product, stride_along
from ..printing.expressions import FUNCTION, OWN_FUNCTIONS, ExpressionPrinter, Level, Value
from ..printing.scope import C_TYPES
from ..shaping import position_of

# The functions that `functions.h` has for whole vectors.
VECTOR_FUNCTIONS = OWN_FUNCTIONS - {"floor_div", "mod", "polygamma", "derive_key"} | {"where"}


class VectorPrinter(ExpressionPrinter):
    """``width`` is the suffix of the current loop's vector types. The loop is at column ``j``, with ``n`` lanes."""

    width = "v"

    def type_of(self, dtype: str, level: Level = Level.COLUMN) -> str:
        return C_TYPES[dtype] if level < Level.COLUMN else ("mask" if dtype == "bool" else C_TYPES[dtype]) + self.width

    def atom(self, atom: Atom) -> str:
        """Positions are those of lane ``l``."""
        return "(j + l)" if atom is self.column else super().atom(atom)

    def lane(self, value: Value) -> str:
        return value.text + "[l]" * (value.level is Level.COLUMN)

    def vector(self, value: Value) -> str:
        """A value in every lane, if it is not a vector yet."""
        if value.level is Level.COLUMN:
            return value.text
        return f"splat({self.type_of(value.dtype)}, {'-' * (value.dtype == 'bool')}{value.text})"

    def run_start(self, position: Dim) -> tuple[str, Dim] | None:
        """Where lane 0 of column 0 lies and how far apart columns are, if they are evenly spaced."""
        assert self.column is not None
        if (stride := stride_along(position, self.column)) is None:
            return None
        start = substitute(position, {self.column: 0})
        return (str(start) if isinstance(start, int) else self.integer(start, "int64").text), stride

    def contiguous_address(self, place: Load) -> str | None:
        """The address of the current vector of ``place``, if its lanes are neighbours."""
        run = self.run_start(position_of(place))
        return f"{self.name(place.buffer)} + {run[0]} + j".replace(" + 0 + ", " + ") if run and run[1] == 1 else None

    def product(self, product: Product) -> Value:
        return self.define(f"load({self.type_of(product.dtype)}, tile + j, n)", product.dtype, Level.COLUMN)

    def integer(self, size: Dim, dtype: str) -> Value:
        if (level := self.level_of(size)) < Level.COLUMN:
            return super().integer(size, dtype)
        kind, scalar = self.type_of(dtype), C_TYPES[dtype]
        if run := self.run_start(size):
            column = f"(convert(count_up({self.width}), {kind}) + ({scalar})j)"
            return self.define(f"({scalar}){run[0]} + {column} * ({scalar})({self.size(run[1])})", dtype, level)
        return self.define(f"each_lane({kind}, n, {self.size(size)})", dtype, level)

    def read(self, place: Load, level: Level) -> str:
        if level < Level.COLUMN:
            return super().read(place, level)
        kind, address = C_TYPES[place.dtype] + self.width, self.contiguous_address(place)
        text = f"load({kind}, {address}, n)" if address else f"each_lane({kind}, n, {self.element(place)})"
        return f"convert({text}, mask{self.width}) != 0" if place.dtype == "bool" else text

    def code(self, primitive: Elementwise, operands: Sequence[Value], dtype: str, level: Level) -> str:
        if level < Level.COLUMN:
            return super().code(primitive, operands, dtype, level)
        kind = self.type_of(dtype)
        if not VECTOR_FUNCTIONS.issuperset(FUNCTION.findall(primitive.code)):
            lanes = [Value(self.lane(operand), operand.dtype, Level.ROW) for operand in operands]
            return f"each_lane({kind}, n, {self.code(primitive, lanes, dtype, Level.ROW)})"
        template = FUNCTION.sub(lambda f: f"blend({kind}, " if f[1] == "where" else f"{f[1]}_{kind}(", primitive.code)
        text = template.format(*map(self.vector, operands))
        return f"convert({text}, {kind})" if operands[-1].dtype != dtype else text

    def cast(self, x: Value, dtype: str) -> str:
        if x.level < Level.COLUMN:
            return super().cast(x, dtype)
        if x.dtype == "bool":
            return f"blend({self.type_of(dtype)}, {x.text}, 1, 0)"
        return f"convert({x.text}{' != 0' * (dtype == 'bool')}, {self.type_of(dtype)})"
