"""The emulated GPU: streams, events, graphs and launches. Work is queued, and runs only when the host waits for it."""

import collections
import ctypes

from .building import load_threads
from .memory import Heap, Refused

FAULTS = [
    None,
    "a barrier that not every thread reaches",
    "a lane outside its mask",
    "a write past shared memory",
    "a data race",
]


class GPU:
    """``backwards`` is the order of blocks and threads; ``None`` alternates. ``counts`` says what the host has done."""

    def __init__(self):
        self.memory, self.pinned = Heap(protected=True), Heap(protected=False)
        self.capacity, self.backwards = 4 << 30, None
        self.counts, self.launched = collections.Counter(), collections.Counter()
        self.capturing = None
        self.number, self.devices = 0, 2  # A process uses one of the host's GPUs.

    def outside_capture(self, action):
        if self.capturing is not None:
            raise Refused(f"{action} during a capture")
        self.counts[action] += 1

    def run_grid(self, thread, values, blocks, threads, shared_bytes):
        self.launched[thread.__name__] += 1
        backwards = self.launched[thread.__name__] % 2 if self.backwards is None else self.backwards
        for name, bound in (("watched_from", self.memory.base), ("watched_to", self.memory.end)):
            ctypes.c_size_t.in_dll(load_threads(), name).value = bound
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        if fault := load_threads().run_grid(thread, pointers, blocks, threads, shared_bytes, int(backwards)):
            raise Refused(FAULTS[fault])


gpu = GPU()
streams = {}


class Stream:
    def __init__(self, null=False, ptds=False, non_blocking=False):
        self.queue, self.queued, self.graph = collections.deque(), 0, None
        self.ptr = len(streams)
        streams[self.ptr] = self

    def enqueue(self, work):
        if self.graph is not None:
            self.graph.work.append(work)
        else:
            self.queue.append(work)
            self.queued += 1

    def run_until(self, position):
        with gpu.memory.opened():
            while self.queued - len(self.queue) < position:
                self.queue.popleft()()

    def synchronize(self):
        gpu.outside_capture("synchronization")
        self.run_until(self.queued)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if self.graph is not None:
            raise Refused("waiting for work outside a capture")
        stream, position = event.stream, event.position
        self.enqueue(lambda: stream.run_until(position))

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise Refused("capturing the default stream")
        gpu.outside_capture("capture")
        gpu.capturing = self.graph = Graph()

    def end_capture(self):
        graph, gpu.capturing, self.graph = self.graph, None, None
        return graph


default_stream = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.stream, self.position = default_stream, 0

    def record(self, stream=None):
        self.stream = stream or default_stream
        self.position = self.stream.queued

    def synchronize(self):
        gpu.outside_capture("wait for an event")
        self.stream.run_until(self.position)


class Graph:
    def __init__(self):
        self.work = []

    def launch(self, stream=None):
        gpu.outside_capture("graph launch")
        (stream or default_stream).enqueue(lambda: [work() for work in self.work])
