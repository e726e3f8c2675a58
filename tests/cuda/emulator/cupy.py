"""The part of CuPy that Bricks calls, on the emulated GPU."""

import ctypes
import os
import weakref
from types import SimpleNamespace

import numpy as np

from .building import load_threads
from .gpu import Event, Graph, Stream, default_stream, gpu, streams
from .memory import Refused


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class runtime:
    CUDARuntimeError = CUDARuntimeError
    memcpyDefault = 4

    def getDevice():
        return gpu.number

    def getDeviceCount():
        return gpu.devices

    def setDevice(device):
        gpu.number = device

    def getDeviceProperties(device):
        return {"name": b"Emulated GPU", "major": 9, "minor": 0, "totalGlobalMem": gpu.capacity}

    def memGetInfo():
        return gpu.capacity - sum(gpu.memory.sizes.values()), gpu.capacity

    def malloc(size):
        gpu.outside_capture("allocation")
        if size > runtime.memGetInfo()[0]:
            raise CUDARuntimeError(2)
        return gpu.memory.allocate(size)

    def free(ptr):
        gpu.outside_capture("free")
        for stream in streams.values():
            stream.run_until(stream.queued)
        gpu.memory.free(ptr)

    def hostAlloc(size, flags):
        gpu.outside_capture("allocation")
        return gpu.pinned.allocate(size)

    def freeHost(ptr):
        gpu.outside_capture("free")
        gpu.pinned.free(ptr)

    def memcpyAsync(dst, src, size, kind, stream):
        """Pageable memory is read at once, and written before returning. Any other waits for the stream."""
        stream, heaps = streams[stream], (gpu.memory, gpu.pinned)

        def move(source=src):
            for address in (dst, src):
                for heap in heaps:
                    if heap.owns(address):
                        heap.check_fences([heap.allocation_of(address, size)])
            ctypes.memmove(dst, source, size)

        if not any(heap.owns(src) for heap in heaps):
            gpu.outside_capture("copy from pageable memory")
            staged = ctypes.string_at(src, size)
            return stream.enqueue(lambda: move(staged))
        stream.enqueue(move)
        if not any(heap.owns(dst) for heap in heaps):
            stream.synchronize()


class Module:
    def load(self, cubin):
        gpu.outside_capture("module load")
        load_threads()
        self.library = ctypes.CDLL(os.fsdecode(cubin))

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        sizes = (ctypes.c_int * 8192)()
        self.sizes, self.thread = (
            sizes[: module.library[f"sizes_{funcname}"](sizes)],
            module.library[f"thread_{funcname}"],
        )

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        (blocks,), (threads,), values = grid, block, [np.array(argument) for argument in args]
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and shared_mem <= 48 << 10 and sum(self.sizes) <= 32764):
            raise Refused("a launch past the limits")
        if [value.itemsize for value in values] != self.sizes:
            raise Refused("arguments of the wrong number or width")
        gpu.counts["captured kernel" if gpu.capturing else "kernel launch"] += 1
        (stream or default_stream).enqueue(lambda: gpu.run_grid(self.thread, values, blocks, threads, shared_mem))


class ndarray:
    """An array in device memory, which keeps the values that it was made from for converting them."""

    def __init__(self, values):
        self._values = values = np.array(values, order="C")
        self.shape, self.dtype, self.nbytes = values.shape, values.dtype, values.nbytes
        self.data = SimpleNamespace(ptr=gpu.memory.allocate(values.nbytes))
        runtime.memcpyAsync(self.data.ptr, values.ctypes.data, values.nbytes, 4, default_stream.ptr)
        weakref.finalize(self, default_stream.enqueue, lambda address=self.data.ptr: gpu.memory.free(address))

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


asarray = ndarray


def from_dlpack(array):
    return array


def ascontiguousarray(a, dtype=None):
    return a if a.dtype == dtype else ndarray(a._values.astype(dtype))


def get_current_stream():
    return default_stream


cuda = SimpleNamespace(
    runtime=runtime, Stream=Stream, Event=Event, Graph=Graph, Module=Module, get_current_stream=get_current_stream
)
