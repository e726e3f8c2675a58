"""Names in generated C. A function's text mentions only its own arguments, so equal kernels have equal text."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bricks.graph.sizes import Atom, Call, Dim, Symbol, choose, render

from ..ir import Buffer

C_TYPES = {"bool": "u8", "float32": "f32", "float64": "f64"} | {
    f"{prefix}int{bits}": f"{prefix or 'i'}{bits}" for prefix in ("", "u") for bits in (8, 16, 32, 64)
}
FRAME = "frame"
SCALARS = Path(__file__).with_name("scalars.h")


def comment(text: str) -> str:
    """Text as a C comment that it cannot end or continue, whatever it holds."""
    return "/* " + text.encode("unicode_escape").decode().replace("*/", "* /").replace("/*", "/ *") + " */"


class Scope:
    """The body of one C function. Whatever it uses and did not define becomes one of its ``arguments``."""

    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}
        self.arguments: list[Any] = []
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.depth = 1
        self.given: dict[Hashable, str] = {}  # The sizes among the arguments.
        self.settled: dict[Symbol, int] = {}

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def settle(self, symbol: Symbol) -> None:
        """Note that a symbol has its value from the last line on, for all the lines that may use it."""
        self.settled[symbol] = len(self.lines) - 1

    @contextmanager
    def nested(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.write(opening)
        self.depth += 1
        yield
        self.depth -= 1
        self.write(closing)

    def name(self, thing: Any) -> str:
        """The name of a buffer's pointer, a size, the frame, or a check's number."""
        if isinstance(thing, Call) and thing not in self.names and not all(map(self._is_given, thing.symbols)):
            return self._computed(thing)
        if thing not in self.names:
            word = f"arguments[{len(self.arguments)}]"
            if isinstance(thing, Buffer):
                self.names[thing] = name = f"p{len(self.arguments)}"
                self.declarations.append(
                    f"{C_TYPES[thing.dtype]} *const {name} = ({C_TYPES[thing.dtype]} *)ADDRESS({word});"
                )
            elif thing == FRAME:
                self.names[thing] = FRAME
                self.declarations.append(f"Frame *const frame = (Frame *)ADDRESS({word});")
            else:
                self.names[thing] = self.given[thing] = name = f"n{len(self.arguments)}"
                self.declarations.append(f"const i64 {name} = {word};")
            self.arguments.append(thing)
        return self.names[thing]

    def atom(self, atom: Atom) -> str:
        """A call of calls is worked out once, in the outermost function that can, and passed on as an argument."""
        return self._spelled(atom) if isinstance(atom, Call) and atom.depth == 1 else self.name(atom)

    def _is_given(self, symbol: Symbol) -> bool:
        return type(symbol) is Symbol and self.names.get(symbol) == self.given.get(symbol)

    def _spelled(self, call: Call) -> str:
        operands = ", ".join(map(self.size, call.arguments))
        return f"choose(i64, {operands})" if call.function is choose else f"{call.function.__name__}({operands})"

    def _computed(self, call: Call) -> str:
        """A local that follows the last of the call's symbols, or else an expression."""
        text, own = self._spelled(call), [symbol for symbol in call.symbols if not self._is_given(symbol)]
        if not all(symbol in self.settled for symbol in own):
            return text
        line = max(self.settled[symbol] for symbol in own)
        self.names[call] = name = f"formula{len(self.names)}"
        indent = self.lines[line][: -len(self.lines[line].lstrip())]
        self.lines[line] += f"\n{indent}const i64 {name} = {text};"
        return name

    def size(self, size: Dim) -> str:
        return render(size, self.atom)

    def real(self, size: Dim) -> str:
        """A size in floating point, which cannot overflow."""
        return render(size, lambda atom: f"(f64){self.atom(atom)}")

    def address(self, buffer: Buffer, offset: Dim) -> str:
        return self.name(buffer) if offset == 0 else f"{self.name(buffer)} + ({self.size(offset)})"

    def condition(self, guard: Iterable[tuple[Dim, bool]]) -> str:
        """As a formula, so that nested branches share what they have in common."""
        taken: Dim = 1
        for size, side in guard:
            taken = choose(size, taken, 0) if side else choose(size, 0, taken)
        return self.size(taken)

    def is_pointer(self, thing: Any) -> bool:
        return isinstance(thing, Buffer) or thing == FRAME

    def words(self, things: Sequence[Any]) -> str:
        """The initialiser of an array of arguments for another function."""
        words = [f"POINTER({self.name(thing)})" if self.is_pointer(thing) else self.name(thing) for thing in things]
        return f"{{{', '.join(words) or 0}}}"

    def body(self) -> str:
        return "\n".join(["    " + line for line in self.declarations] + self.lines)
