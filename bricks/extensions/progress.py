"""A progress bar for terminals and notebooks, and an occasional line for everything else."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from datetime import timedelta
from importlib import import_module
from operator import length_hint
from time import monotonic
from typing import Any, TextIO

from bricks.extensions.base import TrainingExtension
from bricks.extensions.control import FinishAfter
from bricks.serialization.messages import write

_ERASE = "\r\x1b[K"
_BAR_SECONDS, _NOTEBOOK_SECONDS, _LINE_SECONDS = 0.1, 0.5, 30.0


class _Watched:
    """A terminal stream that calls ``before_write`` with each text, so that the bar can get out of the way."""

    def __init__(self, stream: TextIO, before_write: Callable[[str], None]) -> None:
        self._stream, self._before_write = stream, before_write

    def write(self, text: str) -> int:
        self._before_write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Display:
    """The last line of standard error. In a terminal it is redrawn in place, below whatever else is printed."""

    def __init__(self) -> None:
        from rich.console import Console

        self.stream = sys.stderr
        self.console = Console(file=self.stream, force_jupyter=False)
        self.live = self.stream.isatty() and not self.console.is_dumb_terminal
        self.interval = _BAR_SECONDS if self.live else _LINE_SECONDS
        self.shown, self.mid_line = False, False
        self.watched: dict[str, _Watched] = {}
        for name in ("stdout", "stderr"):
            if self.live and getattr(sys, name).isatty():
                self.watched[name] = _Watched(getattr(sys, name), self._make_way)
                setattr(sys, name, self.watched[name])

    def _make_way(self, text: str) -> None:
        if self.shown:
            write(self.stream, _ERASE)
        self.shown, self.mid_line = False, not text.endswith("\n") if text else self.mid_line

    def show(self, label: str, fraction: float | None, details: str) -> None:
        if not self.live:
            write(self.stream, f"{label}: {details}\n")
        elif not self.mid_line:
            write(self.stream, _ERASE + self._render(label, fraction, details))
            self.shown = True

    def _render(self, label: str, fraction: float | None, details: str) -> str:
        from rich.progress_bar import ProgressBar as Bar
        from rich.table import Table
        from rich.text import Text

        room = self.console.width - 1
        bar_width = min(40, room - len(label) - len(details) - 2)
        line = Table.grid(padding=(0, 1))
        bar = [Bar(None if fraction is None else 1.0, fraction or 0.0, bar_width)] if bar_width >= 5 else []
        line.add_row(Text(label, "bold", no_wrap=True), *bar, Text(details, no_wrap=True))
        with self.console.capture() as captured:
            self.console.print(line, width=room)
        return captured.get().partition("\n")[0]

    def close(self) -> None:
        self._make_way("")
        for name, watched in self.watched.items():
            if getattr(sys, name) is watched:
                setattr(sys, name, watched._stream)


class _NotebookDisplay:
    """An output of the running cell that is updated in place, and left empty at the end."""

    interval = _NOTEBOOK_SECONDS

    def __init__(self) -> None:
        self.handle = import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, label: str, fraction: float | None, details: str) -> None:
        bar = "<progress></progress>" if fraction is None else f'<progress value="{fraction:.4f}"></progress>'
        forms = {"text/plain": f"{label}: {details}", "text/html": f"<b>{label}</b> {bar} {details}"}
        self.handle.update(forms, raw=True)

    def close(self) -> None:
        self.handle.update({"text/plain": ""}, raw=True)


def _new_display() -> _Display | _NotebookDisplay:
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return _NotebookDisplay() if in_notebook else _Display()


class ProgressBar(TrainingExtension):
    """Shows the batch, the speed and the time left, on standard error.

    A terminal or a notebook gets a bar, which covers the whole run if ``FinishAfter`` sets its length or its time, and
    otherwise the epoch. A redirected log gets a plain line every 30 seconds.
    """

    first_rank_only = True
    unsaved_attributes = ("_display", "_due", "_since", "_tells_length")

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._display: _Display | _NotebookDisplay | None = None
        self._due, self._since = 0.0, (0.0, 0)
        self._tells_length = False

    def after_batch(self, batch: dict[str, Any]) -> None:
        now = monotonic()
        if now < self._due:
            return
        loop = self.main_loop
        if self._display is None:
            self._display, self._since = _new_display(), (monotonic(), loop.status["iterations_done"])
            loop.resources.callback(self._close)
        self._display.show(*self._progress(now))
        self._due = now + self._display.interval

    def _close(self) -> None:
        if self._display is not None:
            self._display.close()
        self._display, self._due = None, 0.0

    def _progress(self, now: float) -> tuple[str, float | None, str]:
        loop = self.main_loop
        done, ends, epochs = (loop.status[name] for name in ("iterations_done", "_epoch_ends", "epochs_done"))
        start, earlier = [0, 0, *ends[-2:]][:-3:-1]
        batch, left = done - start, length_hint(loop.epoch_iterator)
        self._tells_length |= left > 0
        # A stream that cannot tell its length probably repeats that of its last epoch.
        length = batch + left if self._tells_length else start - earlier if batch <= start - earlier else None
        label, details = f"Epoch {epochs + 1}", f"batch {batch}" + (f" of {length}" if length else "")
        seconds, batches = now - self._since[0], done - self._since[1]
        rate, totals = batches / seconds if seconds > 0 else 0.0, []
        for member in (member for extension in loop.extensions for member in extension.members()):
            if not isinstance(member, FinishAfter):
                continue
            limits = member.limits
            if rate and member.max_seconds < math.inf:
                totals.append(done + round(max(member.max_seconds - loop.profile.elapsed, 0) * rate))
            if limits.get("iterations_done", 0) >= done:
                totals.append(limits["iterations_done"])
            if limits.get("epochs_done", 0) > epochs:
                label = f"Epoch {epochs + 1} of {limits['epochs_done']}"
                totals += [start + (limits["epochs_done"] - epochs) * length] if length else []
        position, total = (done, min(totals)) if totals else (batch, length)
        if rate:
            details += f", {rate:.0f} batches/s" if rate >= 10 else f", {1 / rate:.2f} s/batch"
            details += f", {timedelta(seconds=round((total - position) / rate))} left" if total else ""
        return label, position / total if total else None, details
