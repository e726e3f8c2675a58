"""The part of cuBLAS that Bricks calls. Each function is called through C, with the library's own prototype."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

from .gpu import gpu, streams

INVALID_VALUE, NOT_SUPPORTED = 7, 15
# For each compute type: its data type, and the bits of an operand's fraction that it drops.
COMPUTE_TYPES = {68: (0, 0), 77: (0, 13), 75: (0, 16), 70: (1, 0)}
state = SimpleNamespace(stream=0, workspace=False)
_MATRIX = (c_void_p, c_int, c_int64, c_int64)


@CFUNCTYPE(c_int, POINTER(c_void_p))
def cublasCreate_v2(handle):
    handle[0] = 1
    return 0


@CFUNCTYPE(c_int, c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    state.stream, state.workspace = stream, False
    return 0


@CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
def cublasSetWorkspace_v2(handle, workspace, size):
    state.workspace = True
    return INVALID_VALUE if workspace % 256 else 0


def _matrices(address, dtype, batch, rows, columns, leading, stride):
    size = np.dtype(dtype).itemsize
    span = ((batch - 1) * stride + (columns - 1) * leading + rows) * size
    gpu.memory.allocation_of(address, span)
    memory = (ctypes.c_char * span).from_address(address)
    return np.ndarray((batch, rows, columns), dtype, memory, strides=(stride * size, size, leading * size))


@CFUNCTYPE(
    c_int, c_void_p, c_int, c_int, *[c_int64] * 3, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, c_int64, c_int, c_int
)
def cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    kind, dropped = COMPUTE_TYPES[compute]
    dtype, shapes = ["float32", "float64"][kind], [(k, m) if transa else (m, k), (n, k) if transb else (k, n), (m, n)]
    if {a[1], b[1], c[1]} != {kind} or (gpu.capturing and not state.workspace):
        return NOT_SUPPORTED
    if any(leading < max(1, rows) for (_, _, leading, _), (rows, _) in zip((a, b, c), shapes, strict=True)):
        return INVALID_VALUE
    alpha, beta = (np.frombuffer(ctypes.string_at(x, np.dtype(dtype).itemsize), dtype)[0] for x in (alpha, beta))

    def multiply():
        x, y, z = (
            _matrices(p, dtype, batch, *shape, ld, s) for (p, _, ld, s), shape in zip((a, b, c), shapes, strict=True)
        )
        if dropped:
            x, y = ((operand.view("int32") >> dropped << dropped).view(dtype) for operand in (x, y))
        with np.errstate(all="ignore"):
            z[...] = alpha * ((x.mT if transa else x) @ (y.mT if transb else y)) + (beta * z if beta else 0)

    gpu.counts["captured product" if gpu.capturing else "product launch"] += 1
    streams[state.stream].enqueue(multiply)
    return 0
