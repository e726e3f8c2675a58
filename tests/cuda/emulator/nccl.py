"""The part of cupy.cuda.nccl that Bricks calls. Sums go through MPI, in their place in the stream."""

import ctypes
import os

import numpy as np

from .gpu import gpu, streams
from .memory import Refused

available = True
NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 7, 8
_DTYPES = {NCCL_FLOAT32: np.dtype("float32"), NCCL_FLOAT64: np.dtype("float64")}


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return os.urandom(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        gpu.outside_capture("communicator")
        self._world = MPI.COMM_WORLD.Dup()
        ids, ranks, devices = zip(*self._world.allgather((commId, rank, gpu.number)), strict=True)
        if set(ids) != {commId} or ranks != tuple(range(ndev)):
            raise Refused("ranks that disagree on their communicator")
        if len(set(devices)) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: invalid usage")

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        if op != NCCL_SUM:
            raise Refused("a reduction other than a sum")
        dtype, stream = _DTYPES[datatype], streams[stream]
        size = count * dtype.itemsize

        def work():
            gpu.memory.check_fences([gpu.memory.allocation_of(address, size) for address in (sendbuf, recvbuf)])
            total = np.empty(count, dtype)
            self._world.Allreduce(np.frombuffer(ctypes.string_at(sendbuf, size), dtype), total)
            ctypes.memmove(recvbuf, total.ctypes.data, size)

        gpu.outside_capture("all-reduce")
        stream.enqueue(work)
        # A real GPU gets there by itself. Left in the queue, this would keep the other ranks waiting for ever.
        stream.run_until(stream.queued)
