"""Building CUDA source for the CPU, with the C++ compiler."""

import ctypes
import re
import subprocess
from functools import cache
from pathlib import Path

from bricks.compile.cache import Entry
from bricks.compile.cuda.nvrtc import HEADERS

HERE = Path(__file__).parent
COMMAND = ["c++", "-std=c++17", "-O1", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique"]
# Kernels that are built with FIND_RACES among these report each access to races.h.
flags = []
FIND_RACES = "-fsanitize=thread"


def library(source, flags=()):
    headers = [*sorted(HERE.glob("*.h")), *HEADERS]
    entry = Entry("emulated", repr([COMMAND, flags, source, [path.read_bytes() for path in headers]]), ".so")
    if path := entry.find():
        return path
    with entry.workspace() as folder:
        (folder / "source.cpp").write_text(source)
        includes = [f"-I{header.parent}" for header in headers]
        for arguments in ([*flags, *includes, "-c", "source.cpp"], ["-shared", "source.o", "-o", "built"]):
            subprocess.run([*COMMAND, *arguments], cwd=folder, check=True)
        return entry.publish(folder / "built")


@cache
def load_threads():
    return ctypes.CDLL(str(library((HERE / "threads.cpp").read_text())), ctypes.RTLD_GLOBAL)


def build(source, architecture):
    """Stands in for NVRTC. The "machine code" is the path of a library."""
    kernels = re.findall(r"__global__ void (?:__launch_bounds__\(\w+\) )?(\w+)", source)
    return bytes(library("\n".join(['#include "cuda.h"', source, *(f"EXPOSE({name})" for name in kernels)]), flags))
