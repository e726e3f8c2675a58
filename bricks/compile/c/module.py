"""A generated program: its C functions, and the tables through which they refer to Python's objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from bricks.graph.node import Requirement
from bricks.graph.sizes import Symbol

from ..ir import External, Stage, Step


@dataclass(frozen=True)
class Library:
    """A routine of the runtime that is built on first need, such as the product for one element type."""

    name: str
    dtype: str
    nested: bool  # Whether the left operand is.


@dataclass
class Module:
    profile: bool
    functions: dict[str, tuple[str, str]] = field(default_factory=dict)  # From each distinct body to a name and a note.
    step: str = ""
    pointers: dict[Any, int] = field(default_factory=dict)
    input_sizes: int = 0
    measured: list[Symbol] = field(default_factory=list)
    checks: list[Stage | Requirement | None] = field(default_factory=list)  # None stands for an input's shape.
    externals: list[External] = field(default_factory=list)
    timed: list[tuple[int, Step]] = field(default_factory=list)
    arenas: int = 0

    def define(self, prefix: str, note: str, body: str) -> str:
        """The name of the function with this body."""
        return self.functions.setdefault(body, (f"{prefix}{len(self.functions)}", note))[0]

    def sources(self, parts: int = 1) -> list[str]:
        """The program as this many files, which can be compiled side by side."""
        prototypes = "".join(f"Kernel {name};\n" for name, _ in self.functions.values())
        files = [['#include "functions.h"\n#include "lines.h"\n\n', prototypes] for _ in range(parts)]
        files[0].append(self.step)
        lengths = [len(self.step) // 4] + [0] * (parts - 1)
        for body, (name, note) in self.functions.items():
            shortest = lengths.index(min(lengths))
            files[shortest].append(f"\n{note}\nvoid {name}(const Word *arguments, const Part *part) {{\n{body}\n}}\n")
            lengths[shortest] += len(body)
        return ["".join(file) for file in files]
