"""Sums over the GPUs of several processes, queued among the work of compiled functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .device import Mirror, current_device


class Communicator:
    """``from_first`` gives every rank the value that rank 0 passes to it. All ranks make this together."""

    def __init__(self, rank: int, size: int, from_first: Callable[[Any], Any]) -> None:
        self.device = device = current_device()
        with device.lock:
            device.enter()
            self.handle = device.driver.open_nccl(rank, size, from_first)

    def add_up(self, mirror: Mirror) -> None:
        """Replace a shared variable by its sum over the ranks. The host does not wait."""
        device = self.device
        with device.lock:
            device.enter()
            if mirror in device.stale:
                device.write(mirror.memory.address, mirror.array)
                device.stale.discard(mirror)
            device.driver.add_up(self.handle, mirror.memory.address, mirror.array.size, mirror.array.dtype.name)
            mirror.ahead = True
