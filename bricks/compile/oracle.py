"""The NumPy back end. It interprets the graph node by node with no optimisation, and defines the right answer."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from bricks.graph import describe
from bricks.graph.interpreter import bind_shapes, interpret

from .program import Program


class Oracle:
    """Runs a program with NumPy."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.lock = threading.RLock()

    def call(self, *arguments: Any) -> list[np.ndarray]:
        program = self.program
        arrays = program.convert(arguments)
        with self.lock:
            values = interpret(
                program.results, dict(zip(program.inputs, arrays, strict=True)), bind_shapes(program.inputs, arrays)
            )
            results = [np.array(value, order="C") for value in values]
            for target, value in zip(program.updated, results[len(program.outputs) :], strict=True):
                target.storage[...] = value
        return results[: len(program.outputs)]

    def explain(self) -> dict[str, str]:
        return {"graph": "\n".join(describe(self.program.results))}
