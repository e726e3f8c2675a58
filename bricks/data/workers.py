"""A forked process that runs ahead through an iterator, and hands its values over in shared memory."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

# A scheduler or a terminal signals the whole group. The main process still needs its batches to stop in order.
_LEFT_TO_THE_PARENT = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# The file is sparse, so a slot takes only the memory that its values have needed. One write cannot be larger.
_SLOT_BYTES = 2**31 - 2**12
_MAX_SLOTS = 4096  # Each free slot is a byte in a pipe, which must never be full.
_SEPARATE_BYTES = 2**13  # An array of this size is read straight into its place.


class WorkerError(RuntimeError):
    """A worker process died, or raised something that could not be passed on."""


class Worker:
    """Makes up to ``slots`` of the ``values`` ahead of ``receive``. It ends with this object or with this process."""

    def __init__(self, values: Iterator[Any], slots: int) -> None:
        self._slots, self._count, self._parent = min(slots, _MAX_SLOTS), 0, os.getpid()
        self._memory = _anonymous_file()
        self._sizes, announce = os.pipe()
        self._freed, self._free = os.pipe()
        _flush()  # Or the worker would print it again.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_THE_PARENT)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                self._serve(values, announce, mask)
            descriptors = (self._memory, self._sizes, self._freed, self._free)
            self.stop = weakref.finalize(self, _end, self._parent, self.pid, descriptors)
        finally:
            os.close(announce)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _offset(self) -> int:
        return self._count % self._slots * _SLOT_BYTES

    def receive(self) -> Any:
        """The next value. Raises what the worker raised in making it."""
        header = os.read(self._sizes, 8)
        if not header:
            raise WorkerError(_cause_of_death(self.stop()))
        size, offset = int.from_bytes(header, "little"), self._offset()
        self._count += 1
        body, sizes = pickle.loads(os.pread(self._memory, size, offset))
        buffers: list[Any] = [np.empty(count, np.uint8) for count in sizes]
        offset += size
        for buffer in buffers:
            offset += os.preadv(self._memory, [buffer], offset)
        os.write(self._free, b".")
        error, value = pickle.loads(body, buffers=buffers)
        if error is not None:
            raise error
        return value

    def _serve(self, values: Iterator[Any], announce: int, mask: Any) -> NoReturn:
        """The life of the worker, which must never return into its parent's code."""
        try:
            for number in _LEFT_TO_THE_PARENT:
                signal.signal(number, signal.SIG_IGN)
            signal.set_wakeup_fd(-1)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            gc.freeze()  # The parent's objects are its own to clean up, and visiting them would copy their pages.
            threading.Thread(target=_exit_with, args=(self._parent,), daemon=True).start()
            if "torch" in sys.modules:
                sys.modules["torch"].set_num_threads(1)  # Its threads do not survive a fork.
            try:
                for value in values:
                    self._send(announce, None, value)
                    if self._count >= self._slots:
                        os.read(self._freed, 1)
            except BaseException as error:
                self._send(announce, _portable(error), None)
            os._exit(0)
        finally:
            os._exit(1)

    def _send(self, announce: int, error: BaseException | None, value: Any) -> None:
        buffers: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SEPARATE_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        body = pickle.dumps((error, value), protocol=5, buffer_callback=is_small)
        parts = [memoryview(pickle.dumps((body, [len(buffer) for buffer in buffers]))), *buffers]
        if (size := sum(map(len, parts))) > _SLOT_BYTES:
            raise ValueError(f"An item of {size} bytes is above the limit of 2 GB for a worker. Use smaller batches.")
        offset = self._offset()
        for part in parts:
            while part:  # A write comes up short when memory runs out, and the next one says so.
                written = os.pwrite(self._memory, part, offset)
                part, offset = part[written:], offset + written
        self._count += 1
        _flush()
        os.write(announce, len(parts[0]).to_bytes(8, "little"))


def leave_signals_to(parent: int) -> None:
    """Make another library's worker deaf to signals, but for the SIGTERM with which its parent ends it."""
    if sys.platform == "darwin":  # It cannot tell who sent a signal.
        os.setpgid(0, 0)
        return

    def wait() -> NoReturn:
        while True:
            received = signal.sigwaitinfo(_LEFT_TO_THE_PARENT)
            if (received.si_signo, received.si_pid) == (signal.SIGTERM, parent):
                os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_THE_PARENT)
    threading.Thread(target=wait, daemon=True).start()


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("bricks-worker")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # There is none, nobody reads it, or it is closed.
            stream.flush()


def _exit_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    """A copy of an error that the parent can raise, with the worker's traceback as a note."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, Exception):
        with suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
            copy.add_note(f"\nIn a worker of MultiProcessing:\n{trace}")
            return copy
    return WorkerError(f"A worker of MultiProcessing failed:\n{trace}")


def _end(parent: int, pid: int, descriptors: tuple[int, ...]) -> int | None:
    """Stops a worker and returns its exit code."""
    if os.getpid() != parent:  # A later fork has inherited the object.
        return None
    for descriptor in descriptors:
        os.close(descriptor)
    with suppress(ChildProcessError):  # The program collects its children itself, or ignores them.
        ended, status = os.waitpid(pid, os.WNOHANG)
        if not ended:
            os.kill(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
        return os.waitstatus_to_exitcode(status)
    return None


def _cause_of_death(code: int | None) -> str:
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"exited with {code}"
    memory = " It may have run out of memory: lower max_store or workers." if code == -signal.SIGKILL else ""
    return f"A worker of MultiProcessing {how}.{memory} With workers=0 the stream runs in this process."
