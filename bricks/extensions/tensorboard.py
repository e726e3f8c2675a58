"""Writes the log's numbers as TensorBoard events."""

from __future__ import annotations

import os
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from bricks.extensions.base import SimpleExtension
from bricks.extensions.checkpoint import absolute_path
from bricks.serialization.tables import as_number, optional


class TensorBoard(SimpleExtension):
    """Writes every record that is a number to an event file in ``logdir``, with its iteration as the step.

    By default it catches up with the log every five seconds, after each epoch and at the end. A resumed run replaces
    the events that came after its checkpoint, and a new folder gets the whole history.
    """

    runs_last = first_rank_only = True
    unsaved_attributes = ("logdir", "_writer", "_written")

    def __init__(self, logdir: str | os.PathLike[str], **kwargs: Any) -> None:
        for trigger in ("before_first_epoch", "on_resumption", "after_epoch", "after_training", "on_error"):
            kwargs.setdefault(trigger, True)
        kwargs.setdefault("every_n_minutes", 5 / 60)
        super().__init__(**kwargs)
        optional("tensorboardX", "tensorboard")
        self.logdir = absolute_path(logdir, self)
        #: By folder, the first iteration whose records may not all be there yet.
        self.reached: dict[str, int] = {}
        self._writer: Any = None
        self._written: set[Any] = set()  # The names that have been written for that iteration.

    def before_training(self) -> None:
        self.logdir.mkdir(parents=True, exist_ok=True)

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        if not loop.status["training_started"] or loop.resumption is not None:
            return  # The log is yet to be restored.
        first, now = self.reached.get(str(self.logdir), 0), loop.status["iterations_done"]
        if self._writer is None:
            self._writer, self._written = loop.resources.enter_context(closing(_Events(self.logdir, first))), set()
            loop.resources.callback(setattr, self, "_writer", None)
        for step, row in loop.log.since(first):
            numbers = {name: as_number(value) for name, value in row.items()}
            done = self._written if step == first else ()
            self._writer.add(step, {str(k): v for k, v in numbers.items() if v is not None and k not in done})
        self._writer.flush()
        self.reached, self._written = {str(self.logdir): now}, set(loop.log.current_row)


class _Events:
    """An event file. The library's ``SummaryWriter`` would rewrite the names, and write from a thread."""

    def __init__(self, folder: Path, first: int) -> None:
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import RecordWriter

        # TensorBoard reads a folder's files in the order of their names.
        self._records = RecordWriter(
            str(folder / "events.out.tfevents.{}.{:09}".format(*divmod(time.time_ns(), 10**9)))
        )
        self._event = Event
        self.flush, self.close = self._records.flush, self._records.close
        self._write(file_version="brain.Event:2")
        self._write(step=first, session_log={"status": SessionLog.START})  # It drops older events from this step on.

    def _write(self, **fields: Any) -> None:
        self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())

    def add(self, step: int, numbers: dict[str, float]) -> None:
        if numbers:
            self._write(step=step, summary={"value": [{"tag": k, "simple_value": v} for k, v in numbers.items()]})
