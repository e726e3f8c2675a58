"""Extensions that record times in the log."""

from __future__ import annotations

import datetime
from typing import Any

from bricks.extensions.base import SimpleExtension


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

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        profile, row = loop.profile, loop.log.current_row
        prefix = f"{self.prefix}_time" if self.prefix else "time"
        if which_callback == "before_epoch" and loop.status["epochs_done"] == 0:
            row[f"{prefix}_initialization"] = profile.initialization
            return
        level, counter = ("batch", "iterations_done") if "batch" in which_callback else ("epoch", "epochs_done")
        count, *before = self.previous.get(level, (0, 0.0, 0.0))
        self.previous[level] = loop.status[counter], profile.read_data, profile.train
        for action, earlier in zip(("read_data", "train"), before, strict=True):
            total = getattr(profile, action)
            row[f"{prefix}_{action}_this_{level}"] = (total - earlier) / max(loop.status[counter] - count, 1)
            row[f"{prefix}_{action}_total"] = total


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

    def do(self, which_callback: str, *args: Any) -> None:
        self.main_loop.log.current_row[self.log_record] = self.get_timestamp()

    def get_timestamp(self) -> str:
        return datetime.datetime.now().isoformat(self.separator)
