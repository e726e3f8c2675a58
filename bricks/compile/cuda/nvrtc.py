"""Building CUDA source through the cache. This needs no GPU."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from ..cache import CompilerError, Entry
from ..printing.scope import SCALARS

HEADERS = [SCALARS, *sorted(Path(__file__).with_name("runtime").glob("*.h"))]
# Contraction is off so that a value is the same in every kernel.
_OPTIONS = ["--std=c++17", "--fmad=false"]


@cache
def _library() -> tuple[Any, str]:
    """NVRTC, and all that its output depends on apart from a program's source and architecture."""
    try:
        from cuda.bindings import nvrtc

        version = nvrtc.nvrtcVersion()[1:]
    except (ImportError, RuntimeError) as error:
        raise CompilerError(
            f"NVRTC, which builds CUDA kernels, did not load: {error}\n"
            "  Install Bricks with the extra for your driver: pip install '.[cuda13]' or '.[cuda12]'."
        ) from error
    return nvrtc, repr([version, _OPTIONS, [path.read_bytes() for path in HEADERS]])


def build(source: str, architecture: str) -> bytes:
    """The machine code of ``source`` for an architecture such as ``sm_90``."""
    entry = Entry("cuda", _library()[1] + architecture + source, ".cubin")
    if path := entry.find():
        return path.read_bytes()
    cubin = _compile(source, architecture)
    with entry.workspace() as folder:
        (folder / "cubin").write_bytes(cubin)
        entry.publish(folder / "cubin")
    return cubin


def _compile(source: str, architecture: str) -> bytes:
    nvrtc = _library()[0]
    texts, names = [path.read_bytes() for path in HEADERS], [path.name.encode() for path in HEADERS]
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"step.cu", len(HEADERS), texts, names)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CompilerError(f"NVRTC failed for {architecture}:\n{log[:-1].decode(errors='replace')[:4000]}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
