"""The only code that needs a GPU: thin calls of CuPy, cuBLAS and NCCL. Addresses are plain integers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bricks.launcher import process

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_PORTABLE_AND_MAPPED = 3  # Flags of cudaHostAlloc: kernels can write to such memory at its host address.
_WORKSPACE_BYTES = 32 << 20
_DATA_TYPES = {"float32": (0, c_float), "float64": (1, c_double)}
_COMPUTE_TYPES = {"float32": 68, "float64": 70, "bfloat16": 75, "tf32": 77}
_DEFAULT_ALGORITHM = -1


class DeviceError(RuntimeError):
    """There is no usable GPU, or it refused a call."""


class Matrix(NamedTuple):
    """Matrices whose rows, or if ``transposed`` columns, lie along memory, ``leading`` elements apart."""

    address: int
    transposed: bool
    leading: int
    batch_stride: int


class Driver:
    """One GPU, with a stream for work and another for copies from the host."""

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(
                f"The CUDA back end needs CuPy, which did not import: {error}\n"
                "  Install Bricks with the extra for your driver: pip install '.[cuda13]' or '.[cuda12]'."
            ) from error
        self.cupy, self.runtime = cupy, cupy.cuda.runtime
        try:
            self.number = self.runtime.getDevice()
            if process.local_rank and not self.number:  # The ranks of a host take a GPU each, unless the script chose.
                self.number = process.local_rank % self.runtime.getDeviceCount()
                self.enter()
            properties = self.runtime.getDeviceProperties(self.number)
        except self.runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"The CUDA back end found no usable GPU: {error}\n"
                "  Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that the driver is as new as CuPy's CUDA. "
                "BRICKS_BACKEND=c runs on the CPU."
            ) from error
        self.name, self.bytes = properties["name"].decode(), properties["totalGlobalMem"]
        self.architecture = f"sm_{properties['major']}{properties['minor']}"
        self.work, self.transfers = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
        self.cublas: Any = None

    def enter(self) -> None:
        """Make this GPU the calling thread's."""
        self.runtime.setDevice(self.number)

    def allocate(self, size: int) -> int:
        try:
            if size <= self.bytes:
                return self.runtime.malloc(size)
        except self.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
        raise MemoryError(
            f"This needs {size / 2**20:,.0f} MiB more of GPU memory, and {self.runtime.memGetInfo()[0] / 2**20:,.0f} "
            "MiB is free. Use a smaller batch or model, or checkpoint_every in long loops."
        )

    def free(self, address: int) -> None:
        self.runtime.free(address)

    def allocate_pinned(self, size: int) -> int:
        return self.runtime.hostAlloc(size, _PORTABLE_AND_MAPPED)

    def free_pinned(self, address: int) -> None:
        self.runtime.freeHost(address)

    def copy(self, target: int, source: int, size: int, stream: Any) -> None:
        if size:
            self.runtime.memcpyAsync(target, source, size, self.runtime.memcpyDefault, stream.ptr)

    def event(self) -> Any:
        return self.cupy.cuda.Event(disable_timing=True)

    def borrow(self, tensor: Any) -> Any:
        """A CuPy array on a DLPack tensor's memory."""
        return self.cupy.from_dlpack(tensor)

    def copy_array(self, target: int, array: Any, dtype: str) -> None:
        """Copy a CuPy array on the caller's own stream, so that it keeps its place among the caller's work."""
        stream = self.cupy.cuda.get_current_stream()
        array = self.cupy.ascontiguousarray(array, dtype)
        self.copy(target, array.data.ptr, array.nbytes, stream)
        self.work.wait_event(stream.record())

    def load(self, cubin: bytes, names: Sequence[str]) -> dict[str, Any]:
        module = self.cupy.cuda.Module()
        module.load(cubin)
        return {name: module.get_function(name) for name in names}

    def launch(self, kernel: Any, blocks: int, threads: int, words: Sequence[int], shared_bytes: int = 0) -> None:
        kernel((blocks,), (threads,), tuple(np.array(words, np.int64)), shared_bytes, self.work)

    def capture(self, launches: Sequence[Callable[[], Any]]) -> Any:
        """A graph of these launches, which are not run."""
        self.work.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = self.work.end_capture()
        return graph

    def replay(self, graph: Any) -> None:
        graph.launch(self.work)

    def open_cublas(self) -> None:
        """CuPy's own wrappers refuse to run during a capture, so the library is called directly."""
        if self.cublas:
            return
        library = _load_cublas()
        matrix = [c_void_p, c_int, c_int64, c_int64]
        library.cublasGemmStridedBatchedEx_64.argtypes = [
            *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
            *(c_void_p, *matrix, *matrix, c_void_p, *matrix),
            *(c_int64, c_int, c_int),
        ]
        self.handle = c_void_p()
        _require(library.cublasCreate_v2(ctypes.byref(self.handle)))
        # Setting the stream resets the workspace, without which cuBLAS would allocate inside a graph.
        _require(library.cublasSetStream_v2(self.handle, c_void_p(self.work.ptr)))
        workspace = c_void_p(self.allocate(_WORKSPACE_BYTES))
        _require(library.cublasSetWorkspace_v2(self.handle, workspace, c_size_t(_WORKSPACE_BYTES)))
        self.cublas = library

    def multiply(self, a: Matrix, b: Matrix, c: int, sizes: Sequence[int], dtype: str, precision: str) -> None:
        """``c = a @ b`` for ``sizes`` batch, m, n, k. cuBLAS is column-major, so it is asked for the transpose."""
        (batch, m, n, k), (kind, scalar) = sizes, _DATA_TYPES[dtype]
        status = self.cublas.cublasGemmStridedBatchedEx_64(
            *(self.handle, b.transposed, a.transposed, n, m, k),
            *(ctypes.byref(scalar(1)), b.address, kind, b.leading, b.batch_stride),
            *(a.address, kind, a.leading, a.batch_stride),
            *(ctypes.byref(scalar(0)), c, kind, n, m * n),
            *(batch, _COMPUTE_TYPES[precision if dtype == "float32" else dtype], _DEFAULT_ALGORITHM),
        )
        _require(status)

    def open_nccl(self, rank: int, size: int, from_first: Callable[[Any], Any]) -> Any:
        """A communicator between the GPUs of all ranks. ``from_first`` passes rank 0's value to the others."""
        nccl = self.nccl = _load_nccl()
        try:
            return nccl.NcclCommunicator(size, from_first(None if rank else nccl.get_unique_id()), rank)
        except nccl.NcclError as error:
            raise DeviceError(
                f"NCCL could not connect rank {rank}, on GPU {self.number}, to the others: {error}\n"
                "  Start no more ranks on a host than it has GPUs. NCCL_DEBUG=WARN shows other causes."
            ) from error

    def add_up(self, communicator: Any, address: int, count: int, dtype: str) -> None:
        """Queue a sum over the ranks, in place."""
        kind = {"float32": self.nccl.NCCL_FLOAT32, "float64": self.nccl.NCCL_FLOAT64}[dtype]
        communicator.allReduce(address, address, count, kind, self.nccl.NCCL_SUM, self.work.ptr)


def _load_nccl() -> Any:
    try:
        nccl = import_module("cupy.cuda.nccl")
        if nccl.available:
            return nccl
    except ImportError:
        pass
    raise DeviceError("Training on several GPUs needs NCCL: pip install nvidia-nccl-cu13, or nvidia-nccl-cu12.")


def _load_cublas() -> Any:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise DeviceError("cuBLAS was not found. Install Bricks with the extra cuda13 or cuda12.") from error


def _require(status: int) -> None:
    if status:
        raise DeviceError(f"cuBLAS failed with status {status}. Statuses 1 and 3 usually mean too little GPU memory.")
