"""A program as native code: building it, binding its memory, and turning its failures into exceptions."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence
from ctypes import c_char, c_int64, c_void_p, py_object
from typing import Any, NoReturn

import numpy as np

from bricks.config import available_cores, config
from bricks.graph import Constant, SharedVariable
from bricks.graph.external import call_external

from ..failures import out_of_range, raise_for_sizes
from ..ir import Buffer, Stage
from ..listing import explain
from ..passes.rules import Rule
from ..pipeline import compile_program
from ..printing.scope import C_TYPES
from ..profiling import profile_tables
from ..program import Program
from .building import Recipe, libraries
from .module import Library
from .step import print_module

# Below this many characters, a second compiler would spend its time reading the headers.
PART_SIZE = 8000
_LETTERS = {"b": b"?", "f": b"fd", "i": b"bhilq", "u": b"BHILQ"}
_RUNTIME = Recipe("runtime", ['#include "call.c"\n'])


class _Input(ctypes.Structure):
    _fields_ = (("rank", c_int64), ("itemsize", c_int64), ("formats", c_char * 8))


class _Signature(ctypes.Structure):
    _fields_ = (
        ("step", c_void_p),
        *((name, c_int64) for name in ("threads", "inputs", "outputs", "sizes", "arenas", "updated")),
        *((name, c_void_p) for name in ("input", "updated_range", "pointers")),
        *((name, py_object) for name in ("array_type", "empty", "output_types", "convert", "report", "external")),
    )


def _recipe(library: Library) -> Recipe:
    width = "v" if library.dtype == "float32" else "h"
    source = f"#define T {C_TYPES[library.dtype]}\n#define WIDTH {width}\n#define NESTED {library.nested:d}\n"
    source += '#include "product.c"\n'
    return Recipe(source, [source], ["-ffp-contract=fast"])


def _address(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value


class Native:
    """A compiled program and its tables. The runtime calls back into it for whatever is rare."""

    def __init__(self, program: Program, rules: Iterable[Rule], exclude: Iterable[str]) -> None:
        self.program = program
        self.compilation = compile_program(program, rules, exclude)
        self.module = print_module(self.compilation.block, config.profile)
        self.counters = np.zeros((len(self.module.timed), 1 + config.threads))

    def convert(self, arguments: Sequence[Any]) -> tuple[np.ndarray, ...]:
        arrays = self.program.convert(arguments)
        copies = [
            not x.flags.aligned or any(np.may_share_memory(x, y.storage) for y in self.program.updated) for x in arrays
        ]
        return tuple(
            np.array(x, x.dtype.name, order="C", copy=copy or None) for x, copy in zip(arrays, copies, strict=True)
        )

    def report(self, number: int, value: float, low: float, high: float, packed: bytes) -> NoReturn:
        if number < 0:
            raise MemoryError(f"This call needs {value / 2**30:,.1f} GiB of working memory. Use a smaller batch.")
        check = self.module.checks[number]
        if isinstance(check, Stage):
            raise out_of_range(check, value, low, high)
        sizes = iter(memoryview(packed).cast("q"))
        shapes = [[next(sizes) for _ in x.dims] for x in self.program.inputs]
        raise_for_sizes(self.program, shapes, check, dict(zip(self.module.measured, sizes, strict=True)))

    def external(self, number: int, packed: bytes) -> None:
        step, words = self.module.externals[number], iter(memoryview(packed).cast("q"))

        def array(buffer: Buffer) -> np.ndarray:
            address, shape = next(words), [next(words) for _ in buffer.dims]
            memory = (c_char * (math.prod(shape) * np.dtype(buffer.dtype).itemsize)).from_address(address)
            return np.ndarray(shape, buffer.dtype, memoryview(memory))

        operands, targets = [array(buffer) for buffer in step.reads], [array(buffer) for buffer in step.writes]
        for target, result in zip(targets, call_external(step.node, operands, [x.shape for x in targets]), strict=True):
            target[...] = result


class Executable:
    """Runs a program as one native call."""

    def __init__(self, program: Program, rules: Iterable[Rule], exclude: Iterable[str]) -> None:
        self.native = native = Native(program, rules, exclude)
        module, (source,) = native.module, native.module.sources()
        needed = [thing for thing in module.pointers if isinstance(thing, Library)]
        parts = module.sources(min(available_cores(), 1 + len(source) // PART_SIZE))
        *routines, generated, runtime = libraries([*map(_recipe, needed), Recipe(source, parts), _RUNTIME])
        addresses: dict[Any, int | None] = {"counters": native.counters.ctypes.data}
        addresses |= {
            thing: _address(ctypes.CDLL(str(path))[thing.name]) for thing, path in zip(needed, routines, strict=True)
        }
        pointers = [_data(thing) if isinstance(thing, Buffer) else addresses[thing] for thing in module.pointers]
        dtypes = [np.dtype(x.dtype) for x in program.inputs]
        inputs = [_Input(x.ndim, d.itemsize, _LETTERS[d.kind]) for x, d in zip(program.inputs, dtypes, strict=True)]
        ranges = [x.storage.ctypes.data + offset for x in program.updated for offset in (0, x.storage.nbytes)]
        self.tables: tuple[Any, ...] = (
            (_Input * len(inputs))(*inputs),
            (c_int64 * len(ranges))(*ranges),
            (c_void_p * len(pointers))(*pointers),
        )
        self.signature = _Signature(
            _address(ctypes.CDLL(str(generated)).step),
            config.threads,
            len(inputs),
            len(program.outputs),
            sum(x.ndim for x in program.inputs) + len(module.measured),
            module.arenas * config.threads,
            len(program.updated),
            *(ctypes.addressof(table) for table in self.tables),
            np.ndarray,
            np.empty,
            tuple(np.dtype(x.dtype) for x in program.outputs),
            native.convert,
            native.report,
            native.external,
        )
        make = ctypes.PyDLL(str(runtime)).bricks_function
        make.restype = py_object
        self.call = make(ctypes.byref(self.signature))

    def explain(self) -> dict[str, str]:
        native = self.native
        sections = explain(native.compilation) | {"source": native.module.sources()[0]}
        return sections | (
            {"profile": profile_tables(native.module.timed, native.counters)} if native.module.timed else {}
        )


def _data(buffer: Buffer) -> int | None:
    """The address of a shared variable or a constant. Those of inputs are filled in by each call."""
    x = buffer.source
    return (
        x.storage.ctypes.data
        if isinstance(x, SharedVariable)
        else x.value.ctypes.data
        if isinstance(x, Constant)
        else None
    )
