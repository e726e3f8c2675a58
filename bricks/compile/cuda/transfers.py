"""A function's arguments on their way to the GPU, and its results on their way back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bricks.graph import Variable
from bricks.graph.dtypes import FLOATS

from .device import Device, Memory

_GPU_TENSORS = (2, 13)  # DLPack's kinds of CUDA memory: plain and managed.


class Output(NamedTuple):
    position: int
    offset: int
    shape: tuple[int, ...]
    dtype: str


class Span(NamedTuple):
    """Outputs that lie side by side on the device."""

    address: int
    size: int
    outputs: Sequence[Output]


def device_array(device: Device, argument: Any, x: Variable) -> Any:
    """``argument`` as a CuPy array if it lies on a GPU, or else ``None``."""
    if not hasattr(argument, "__dlpack_device__") or argument.__dlpack_device__()[0] not in _GPU_TENSORS:
        return None
    if (number := argument.__dlpack_device__()[1]) != device.driver.number:
        raise ValueError(f"The input {x!r} lies on GPU {number}, but Bricks uses GPU {device.driver.number}.")
    array = device.driver.borrow(argument)
    if not np.can_cast(array.dtype, x.dtype, "same_kind" if x.dtype in FLOATS else "safe"):
        raise TypeError(f"The input {x!r} is {x.dtype}, and may not hold a GPU array of {array.dtype}. Cast it first.")
    return array


class _Lane:
    def __init__(self, device: Device) -> None:
        self.host, self.landing = Memory(device, pinned=True), Memory(device)
        self.arrived, self.finished = device.driver.event(), device.driver.event()
        self.borrowed: list[Any] = []


class Transfers:
    """Calls use two lanes in turn, so one batch is copied while the one before it is worked on."""

    def __init__(self, device: Device) -> None:
        self.device, self.results = device, Memory(device, pinned=True)
        self.lanes = itertools.cycle([_Lane(device), _Lane(device)])

    def send(self, arrays: Sequence[Any], dtypes: Sequence[str], offsets: Sequence[int], target: Memory) -> Any:
        """``offsets`` ends with the total size. Returns the event to record once the call's work is queued."""
        driver, lane, size = self.device.driver, next(self.lanes), offsets[-1]
        lane.finished.synchronize()  # The host runs at most two calls ahead.
        lane.host.reserve(size)
        lane.landing.reserve(size)
        lane.borrowed = [array for array in arrays if not isinstance(array, np.ndarray)]
        for array, dtype, offset in zip(arrays, dtypes, offsets, strict=False):
            if isinstance(array, np.ndarray):
                np.ndarray(array.shape, dtype, lane.host.bytes, offset)[...] = array
                driver.copy(lane.landing.address + offset, lane.host.address + offset, array.nbytes, driver.transfers)
            else:
                driver.copy_array(lane.landing.address + offset, array, dtype)
        if size:
            lane.arrived.record(driver.transfers)
            driver.work.wait_event(lane.arrived)
            driver.copy(target.address, lane.landing.address, size, driver.work)
        return lane.finished

    def receive(self, spans: Sequence[Span]) -> list[np.ndarray]:
        driver, found = self.device.driver, {}
        starts = list(itertools.accumulate((span.size for span in spans), initial=0))
        self.results.reserve(starts[-1])
        for span, start in zip(spans, starts, strict=False):
            driver.copy(self.results.address + start, span.address, span.size, driver.work)
        self.device.settle()
        for span, start in zip(spans, starts, strict=False):
            for position, offset, shape, dtype in span.outputs:
                found[position] = np.ndarray(shape, dtype, self.results.bytes, start + offset).copy()
        return [found[position] for position in range(len(found))]
