"""Prints the log as training goes."""

from __future__ import annotations

import sys
from typing import Any

from bricks.extensions.base import SimpleExtension
from bricks.serialization.messages import write

_HEADINGS = {
    "before_training": "Before training",
    "on_resumption": "Training resumed",
    "on_interrupt": "Training interrupted",
    "after_training": "Training finished",
    "on_error": "Training failed",
}
# The heading says what these do.
_HIDDEN = frozenset(
    [
        "batch_interrupt_received",
        "epoch_interrupt_received",
        "epoch_started",
        "epochs_done",
        "got_exception",
        "iterations_done",
        "received_first_batch",
        "resumed_from",
        "training_finish_requested",
        "training_finished",
        "training_started",
    ]
)


class Printing(SimpleExtension):
    """Prints the counters, the current row of the log, and what extensions have put in the status.

    By default it does so before the first epoch, after each, and when training resumes, is interrupted or ends.
    Names that start with an underscore are left out. Put it after the extensions whose records it is to show.
    """

    first_rank_only = True

    def __init__(self, **kwargs: Any) -> None:
        for trigger in ("before_first_epoch", "on_resumption", "after_training", "after_epoch", "on_interrupt"):
            kwargs.setdefault(trigger, True)
        super().__init__(**kwargs)

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        if which_callback == "after_training" and loop.interrupted and "on_interrupt" in self._conditions:
            return
        status = loop.status
        epoch = status["epochs_done"] + 1
        heading = _HEADINGS.get(which_callback) or {
            "before_epoch": f"Before epoch {epoch}",
            "after_epoch": f"After epoch {epoch - 1}",
        }.get(which_callback, f"In epoch {epoch}")
        records = [
            (str(name), value)
            for values in (loop.log.current_row, status)
            for name, value in sorted(values.items(), key=lambda item: str(item[0]))
            if name not in _HIDDEN and not str(name).startswith("_")
        ]
        width = max((len(name) for name, _ in records), default=0)
        lines = [f"{heading} (epochs_done: {status['epochs_done']}, iterations_done: {status['iterations_done']})"]
        lines += [f"  {name + ':':<{width + 1}} {_text(value, width + 4)}" for name, value in records]
        write(sys.stdout, "\n".join(lines) + "\n")


def _text(value: Any, indent: int) -> str:
    is_real = isinstance(value, float) or (getattr(value, "shape", None) == () and value.dtype.kind == "f")
    return f"{float(value):.6g}" if is_real else str(value).replace("\n", "\n" + " " * indent)
