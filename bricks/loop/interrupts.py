"""Signals: each asks the loop to stop at the next point where the run can be saved."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bricks.serialization.messages import Forgiving

AFTER_EPOCH, AFTER_BATCH = 1, 2
_OUTPUTS = ("stdout", "stderr")


class Postponed(BaseException):
    """Raised inside work that a resumed run can do again, so that a signal need not wait for it."""


class Interrupts:
    """The signals received during one ``run()``. ``level`` is 0, ``AFTER_EPOCH`` or ``AFTER_BATCH``."""

    def __init__(self, status: dict[str, Any]) -> None:
        self.level = 0
        #: Whether the process is about to be killed, rather than asked to stop by its user.
        self.urgent = False
        self._status = status
        self._number, self._process = signal.SIGINT, os.getpid()
        self._previous: dict[signal.Signals, Any] = {}
        self._postponable = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        try:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
                    # None is a handler that Python did not install, and could not put back.
                    if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                        self._previous[number] = previous
                        signal.signal(number, self._receive)
            yield
        finally:
            if self._previous:
                self._uninstall()

    def _uninstall(self) -> None:
        for number, previous in self._previous.items():
            signal.signal(number, previous)
        for name in _OUTPUTS:
            if isinstance(output := getattr(sys, name), Forgiving):
                setattr(sys, name, output.stream)

    def _receive(self, number: int, frame: Any) -> None:
        received = signal.Signals(number)
        if os.getpid() != self._process:  # A forked worker has inherited this handler.
            self._uninstall()
            signal.raise_signal(received)
            return
        for name in _OUTPUTS:  # The signal may end their reader, such as tee, and a print must not cost the save.
            if not isinstance(output := getattr(sys, name), Forgiving | None):
                setattr(sys, name, Forgiving(output))
        if received != signal.SIGINT:
            # Schedulers often signal both the process and its group, so a repeat must not cut the save short.
            self.level, self.urgent, self._number = AFTER_BATCH, True, received
            _say(f"{received.name}: stopping after this batch.")
        elif self.level == AFTER_BATCH:
            self._uninstall()
            raise KeyboardInterrupt
        elif self.level == AFTER_EPOCH or "ipykernel" in sys.modules:
            self.level = AFTER_BATCH
            _say("Stopping after this batch. Interrupt again to stop at once, without saving.")
        else:
            self.level = AFTER_EPOCH
            _say("Stopping after this epoch. Interrupt again to stop after this batch.")
        self._status.update(self.flags())
        if self.urgent and self._postponable:
            self._postponable = False
            raise Postponed

    def flags(self) -> dict[str, bool]:
        return {
            "epoch_interrupt_received": self.level == AFTER_EPOCH,
            "batch_interrupt_received": self.level == AFTER_BATCH,
        }

    def attempt(self, work: Callable[[], None]) -> None:
        """Do the work, or raise ``Postponed`` as soon as an urgent signal has come."""
        try:
            self._postponable = True
            if self.urgent:
                raise Postponed
            work()
        finally:
            self._postponable = False

    def forward(self) -> None:
        """Pass the signal that stopped the run on to its previous handler."""
        if not self.level:
            return
        previous = self._previous[self._number]
        if previous is signal.SIG_DFL:
            # The status that a shell gives a process killed by the signal, but with files flushed and closed.
            raise SystemExit(128 + self._number)
        previous(self._number, sys._getframe())


def _say(message: str) -> None:
    with suppress(OSError):  # Not print: the handler may have interrupted one.
        os.write(2, f"\n{message}\n".encode())
