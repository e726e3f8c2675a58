"""The process's GPU: its memory, the copies of shared variables in it, and the failures that it reports late."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..failures import out_of_range
from ..ir import Stage
from .driver import DeviceError, Driver

ALIGNMENT = 256
_FAILURE = np.dtype([("check", "i8"), ("value", "f8"), ("low", "f8"), ("high", "f8")])
_opened: list[Device] = []
_opening = threading.Lock()


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Memory:
    """Device memory, or pinned host memory, that only grows. Growing loses its contents."""

    def __init__(self, device: Device, size: int = 0, pinned: bool = False) -> None:
        self.device, self.pinned = device, pinned
        self.address = self.size = 0
        self._release: Callable[[], Any] = lambda: None
        self.reserve(size)

    def reserve(self, size: int) -> None:
        if size <= self.size:
            return
        device, driver = self.device, self.device.driver
        self._release()
        self.address = self.size = 0
        device.collect()
        allocate = driver.allocate_pinned if self.pinned else driver.allocate
        try:
            self.address = allocate(aligned(size))
        except MemoryError:
            gc.collect()  # Functions that were dropped may still hold memory.
            device.collect()
            self.address = allocate(aligned(size))
        self.size = aligned(size)
        free, address = driver.free_pinned if self.pinned else driver.free, self.address
        self._release = weakref.finalize(self, device.garbage.append, lambda: free(address))
        if self.pinned:
            self.bytes = memoryview((ctypes.c_char * self.size).from_address(address))


class Device:
    """Calls take turns under ``lock``, and queue their work on one stream."""

    def __init__(self) -> None:
        self.driver, self.process, self.lock = Driver(), os.getpid(), threading.RLock()
        # Python may drop memory at any moment, but it can be freed only when the GPU is idle and nothing is captured.
        self.garbage: list[Callable[[], Any]] = []
        self.stale: weakref.WeakSet[Mirror] = weakref.WeakSet()
        self.checks: weakref.WeakValueDictionary[int, Stage] = weakref.WeakValueDictionary()
        self.queued: dict[int, Any] = {}  # Keeps alive the checks of calls that returned without waiting.
        self.frame, self.report = Memory(self, 16), Memory(self, _FAILURE.itemsize, pinned=True)
        self.failure = np.ndarray((), _FAILURE, self.report.bytes)
        self.failed = self.report.bytes.cast("B").cast("q")
        self._clear_failure()

    def _clear_failure(self) -> None:
        self.failed[0] = 0
        self.write(self.frame.address, np.array([0, self.report.address], np.int64))

    def enter(self) -> None:
        if os.getpid() != self.process:
            raise DeviceError(
                "A forked process cannot use its parent's GPU. Give its functions backend='c', or use 'spawn'."
            )
        self.driver.enter()

    def collect(self) -> None:
        if self.garbage:
            self.driver.work.synchronize()
            while self.garbage:
                self.garbage.pop()()

    def settle(self) -> None:
        """Wait for all work, and raise the error of the first check that failed."""
        self.driver.work.synchronize()
        queued, self.queued = self.queued, {}
        if self.failed[0]:
            number, *details = self.failure.item()
            self._clear_failure()
            error = out_of_range(self.checks[number], *details)
            if queued:
                error.late = True  # type: ignore[attr-defined]
                error.add_note("The GPU reported this late. That call, and any made since, changed nothing.")
            raise error

    def write(self, address: int, array: np.ndarray) -> None:
        """Queue a copy of a contiguous array, which may change as soon as this returns."""
        self.driver.copy(address, array.ctypes.data, array.nbytes, self.driver.work)

    def read(self, array: np.ndarray, address: int) -> None:
        self.driver.copy(array.ctypes.data, address, array.nbytes, self.driver.work)
        self.settle()


class Mirror:
    """The GPU's copy of an array. It is ``ahead`` once a function has updated it, until the host reads it."""

    def __init__(self, device: Device, array: np.ndarray) -> None:
        self.device, self.array, self.ahead = device, array, False
        self.memory = Memory(device, room_for(array.shape, array.itemsize))
        self.invalidate()

    def fetch(self) -> None:
        with self.device.lock:
            if self.ahead:
                self.device.enter()
                self.device.read(self.array, self.memory.address)
                self.ahead = False

    def invalidate(self) -> None:
        with self.device.lock:
            self.ahead = False
            self.device.stale.add(self)


def room_for(shape: Any, itemsize: int) -> int:
    """An index that fails its check reads element 0 meanwhile, so even an empty axis has room for one."""
    return int(np.prod([max(dim, 1) for dim in shape], dtype=object)) * itemsize


def current_device() -> Device:
    with _opening:
        if not _opened:
            _opened.append(Device())
            atexit.register(synchronize)
    return _opened[0]


def synchronize() -> None:
    """Wait for the GPU, if this process uses one, and raise the error of any call that failed meanwhile."""
    for device in _opened:
        if device.process == os.getpid():
            with device.lock:
                device.enter()
                device.settle()


def describe_device() -> str:
    """One line on the GPU that the CUDA back end would use. Raises ``DeviceError`` if there is none."""
    driver = current_device().driver
    return f"{driver.name} ({driver.architecture}, {driver.bytes / 2**30:.0f} GiB)"
