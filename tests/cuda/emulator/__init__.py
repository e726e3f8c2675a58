"""A GPU emulated on the CPU, underneath the driver layer: it takes the place of CuPy, cuBLAS, NCCL and NVRTC.

It runs the generated CUDA source with blocks, shared memory, barriers and shuffles, and refuses what a GPU would.
"""

import sys

from bricks.compile.cuda import driver, executable

from . import building, cublas, cupy, nccl
from .gpu import gpu
from .memory import Refused

__all__ = ["Refused", "gpu", "install"]


def install():
    sys.modules["cupy"] = cupy
    sys.modules["cupy.cuda.nccl"] = nccl
    driver._load_cublas = lambda: cublas
    executable.build = building.build
