"""Keeps the file current from which other processes read what a run has logged since its last save."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from bricks.serialization.files import live_path
from bricks.serialization.live import append_live

if TYPE_CHECKING:
    from bricks.loop.main_loop import MainLoop

PUBLISH_SECONDS = 2.0
_READER = "live"


class Publisher:
    """``due`` is the time, by ``perf_counter``, from which the loop is to call ``publish``."""

    def __init__(self, loop: MainLoop) -> None:
        self.loop = loop
        self.due = float("inf")
        self._path: Path | None = None
        self._run, self._first = "", 0

    @contextmanager
    def publishing(self, path: Path, run: str, saved: bool) -> Iterator[None]:
        """For the length of a ``run()``. ``saved`` says that the checkpoint at ``path`` has the log so far."""
        self._path, self._run = path, run
        self._restart(self.loop.status["iterations_done"] if saved else 0)
        self.publish()
        try:
            yield
        except BaseException:
            self.publish()  # The file stays, to tell how far the run came and what ended it.
            raise
        else:
            self._restart(0)
        finally:
            self._path, self.due = None, float("inf")

    @contextmanager
    def saving(self, path: Path) -> Iterator[None]:
        """Around a save, which makes what was published superfluous."""
        try:
            yield
        except OSError:  # The disk has no room or right for this file either.
            self._restart(0)
            self._path = None
            raise
        if path == self._path:
            self._restart(self.loop.status["iterations_done"])

    def _restart(self, first: int) -> None:
        self._first = first
        self.loop.log.oldest_change(_READER)
        if self._path is not None:
            with suppress(OSError):
                live_path(self._path).unlink()

    def publish(self) -> None:
        if self._path is None:
            return
        log = self.loop.log
        first = int(min(self._first, log.oldest_change(_READER)))
        try:
            append_live(self._path, self._run, first, log.since(first), log.status, self.loop.profile.elapsed)
            self._first = log.status["iterations_done"]
        except OSError:  # This must not cost the run. Half a line may have been written, so the file starts again.
            self._restart(0)
        self.due = perf_counter() + PUBLISH_SECONDS
