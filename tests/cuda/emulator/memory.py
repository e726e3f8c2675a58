"""Emulated memory. The device's is one mapping that the host can touch only while the device is working."""

import bisect
import ctypes
import mmap
from contextlib import contextmanager

SPACE = 1 << 38
FENCE = 1024  # Bytes on each side of an allocation that nothing may write.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Refused(RuntimeError):
    """A GPU would refuse this, or do something undefined."""


class Heap:
    """New memory is full of ones, which are NaNs, and no address is used twice."""

    def __init__(self, protected):
        self.base = self.end = _libc.mmap(None, SPACE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000, -1, 0)
        self.protected, self.depth = protected, 0
        self.starts, self.sizes = [], {}

    @contextmanager
    def opened(self):
        self.depth += 1
        if self.depth == 1:
            self._protect(mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            yield
        finally:
            self.depth -= 1
            if self.protected and not self.depth:
                self._protect(0)

    def _protect(self, access):
        _libc.mprotect(self.base, self.end - self.base, access)

    def _extent(self, size):
        return -(-(size + 2 * FENCE) // mmap.PAGESIZE) * mmap.PAGESIZE

    def allocate(self, size):
        address, self.end = self.end + FENCE, self.end + self._extent(size)
        self.starts.append(address)
        self.sizes[address] = size
        with self.opened():
            ctypes.memset(address - FENCE, 0xFF, size + 2 * FENCE)
        return address

    def free(self, address):
        if address not in self.sizes:
            raise Refused("freeing what is not an allocation")
        with self.opened():
            self.check_fences([address])
        self.starts.remove(address)
        _libc.madvise(address - FENCE, self._extent(self.sizes.pop(address)), mmap.MADV_DONTNEED)

    def check_fences(self, addresses):
        for address in addresses:
            for fence in (address - FENCE, address + self.sizes[address]):
                if ctypes.string_at(fence, FENCE) != b"\xff" * FENCE:
                    raise Refused("a write outside an allocation")

    def owns(self, address):
        return self.base <= address < self.base + SPACE

    def allocation_of(self, address, size):
        start = self.starts[bisect.bisect(self.starts, address) - 1] if self.starts else 0
        if not start <= address <= start + self.sizes.get(start, -1) - size:
            raise Refused(f"{size} bytes at {address:#x} are not within one allocation")
        return start
