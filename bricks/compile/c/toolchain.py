"""Finding the C compiler, and choosing its flags for this processor."""

from __future__ import annotations

import importlib.util
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from bricks.config import config

from ..cache import CompilerError
from ..printing.scope import SCALARS

RUNTIME = Path(__file__).with_name("runtime")

# Never -ffast-math: NaN and infinity must survive. Contraction is off so that a value is the same in every kernel.
_FLAGS = "-std=gnu11 -O2 -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math"
_EXACT = "-ffp-contract=off -fno-stack-protector -Werror=implicit-function-declaration -Wno-psabi"
_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"]


@dataclass(frozen=True)
class Toolchain:
    """``identity`` changes whenever the same source could give another library."""

    command: tuple[str, ...]
    flags: tuple[str, ...]
    identity: str

    def run(self, arguments: Sequence[str | Path], folder: Path) -> None:
        import subprocess

        command = [*self.command, *self.flags, f"-I{RUNTIME}", f"-I{SCALARS.parent}", *map(str, arguments)]
        # In a session of its own, the compiler does not take the Ctrl-C that asks a run to finish its epoch.
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", start_new_session=True
        )
        if done.returncode:
            raise CompilerError(f"The C compiler failed:\n  {shlex.join(command)}\n{done.stderr[:4000]}")


def processor_flags() -> list[str]:
    """The vector instructions that NumPy found this processor and its operating system to support."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    if found & {"X86_V4", "AVX512_SKX"}:
        return _AVX512
    return _AVX2 if "X86_V3" in found or found >= {"AVX2", "FMA3"} else []


def _is_placeholder(path: str) -> bool:
    """macOS has a cc, a gcc and a clang that only offer to install the real ones, until those are there."""
    if sys.platform != "darwin" or os.path.dirname(path) != "/usr/bin":
        return False
    import subprocess

    return subprocess.run(["/usr/bin/xcode-select", "--print-path"], capture_output=True).returncode != 0


def _find_compiler(chosen: str) -> tuple[list[str], str]:
    """The command, and the file whose replacement means another compiler."""
    for candidate in [chosen] if chosen else ["cc", "gcc", "clang"]:
        program, *arguments = shlex.split(candidate)
        if (path := shutil.which(program)) and (chosen or not _is_placeholder(path)):
            return [os.path.abspath(path), *arguments], os.path.realpath(path)
    if chosen:
        raise CompilerError(f"BRICKS_CC is {chosen!r}, but there is no such program.")
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"], zig.origin
    raise CompilerError(
        "Bricks needs a C compiler, and found none of cc, gcc and clang. Install one (apt install gcc, or "
        "xcode-select --install), or run `pip install ziglang`. BRICKS_BACKEND=numpy runs without one, but slowly."
    )


@cache
def _toolchain(cc: str, cflags: str) -> Toolchain:
    command, file = _find_compiler(cc)
    flags = (*_FLAGS.split(), *_EXACT.split(), *processor_flags(), *shlex.split(cflags))
    status = os.stat(file)
    runtime = [path.read_bytes() for path in [SCALARS, *sorted(RUNTIME.glob("*.[ch]"))]]
    facts = [command[1:], file, status.st_size, status.st_mtime_ns, flags, sys.platform, platform.machine(), runtime]
    return Toolchain(tuple(command), flags, repr(facts))


def current_toolchain() -> Toolchain:
    return _toolchain(config.cc, config.cflags)
