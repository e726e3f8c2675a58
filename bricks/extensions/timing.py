"""Extensions that record times in the log."""

from __future__ import annotations

import datetime
from collections.abc import Collection
from typing import Any

from bricks.extensions.base import SimpleExtension

_SPANS = ("this_batch", "this_epoch", "total")


class Timing(SimpleExtension):
    """Records the seconds spent reading data and training, since its last record and in all.

    The records are ``time_read_data_this_epoch``, ``time_read_data_total``, the same two for ``train``, and
    ``time_initialization``. After a batch they are called ``..._this_batch``, and are averages over the batches since.
    """

    def __init__(self, prefix: str = "", **kwargs: Any) -> None:
        kwargs.setdefault("before_first_epoch", True)
        kwargs.setdefault("after_epoch", True)
        super().__init__(**kwargs)
        self.prefix = prefix
        self.previous: dict[str, tuple[int, float, float]] = {}

    def logged_names(self) -> Collection[str]:
        spans = [f"{action}_{span}" for action in ("read_data", "train") for span in _SPANS]
        return [self._full_name(name) for name in ("initialization", *spans)]

    def _full_name(self, name: str) -> str:
        return f"{self.prefix}_time_{name}" if self.prefix else f"time_{name}"

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        profile, row = loop.profile, loop.log.current_row
        if which_callback == "before_epoch" and loop.status["epochs_done"] == 0:
            row[self._full_name("initialization")] = profile.initialization
            return
        level, counter = ("batch", "iterations_done") if "batch" in which_callback else ("epoch", "epochs_done")
        count, *before = self.previous.get(level, (0, 0.0, 0.0))
        self.previous[level] = loop.status[counter], profile.read_data, profile.train
        for action, earlier in zip(("read_data", "train"), before, strict=True):
            total = getattr(profile, action)
            row[self._full_name(f"{action}_this_{level}")] = (total - earlier) / max(loop.status[counter] - count, 1)
            row[self._full_name(f"{action}_total")] = total


class Timestamp(SimpleExtension):
    """Records the local time, in ISO 8601 with ``separator`` between date and time."""

    DEFAULT_LOG_RECORD = "timestamp"

    def __init__(self, log_record: str = DEFAULT_LOG_RECORD, separator: str = " ", **kwargs: Any) -> None:
        for trigger in (
            "before_training",
            "after_epoch",
            "on_error",
            "on_interrupt",
            "on_resumption",
            "after_training",
        ):
            kwargs.setdefault(trigger, True)
        super().__init__(**kwargs)
        if len(separator) != 1:
            raise ValueError(f"separator must be one character, such as ' ' or 'T', not {separator!r}.")
        self.log_record, self.separator = log_record, separator

    def logged_names(self) -> Collection[str]:
        return [self.log_record]

    def do(self, which_callback: str, *args: Any) -> None:
        self.main_loop.log.current_row[self.log_record] = self.get_timestamp()

    def get_timestamp(self) -> str:
        return datetime.datetime.now().isoformat(self.separator)
