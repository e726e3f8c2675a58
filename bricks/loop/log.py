"""The training log."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any


class Row(dict[Any, Any]):
    """The records of one iteration. It joins its log at the first write, so that looking at a row costs no memory."""

    __slots__ = ("log", "time")
    log: TrainingLog
    time: int

    def __setitem__(self, key: Any, value: Any) -> None:
        stored = self._changed()
        dict.__setitem__(stored, key, value)
        if stored is not self:
            dict.__setitem__(self, key, value)

    def __delitem__(self, key: Any) -> None:
        dict.__delitem__(self, key)
        if not self._changed():
            del self.log[self.time]

    def _changed(self) -> dict[Any, Any]:
        log = self.log
        if self.time < log.oldest_change:
            log.oldest_change = self.time
        return dict.setdefault(log, self.time, self)

    # The methods of dict bypass the two above.
    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Any) -> Row:  # type: ignore[misc]
        self.update(other)
        return self

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        if key not in self:
            return dict.pop(self, key, *default)
        value = self[key]
        del self[key]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class TrainingLog(dict[int, dict[Any, Any]]):
    """Records by iteration: ``log[iterations_done][name]``. Only rows that hold a record are stored.

    ``status`` holds what is not tied to an iteration, such as ``iterations_done`` and ``epochs_done``.

    >>> log = TrainingLog()
    >>> log.current_row["cost"] = 0.5
    >>> log[0], log[7], list(log)
    ({'cost': 0.5}, {}, [0])
    """

    def __init__(self) -> None:
        self.status: dict[str, Any] = {"iterations_done": 0, "epochs_done": 0, "_epoch_ends": [], "resumed_from": None}
        #: The earliest row written since checkpoints last encoded the log.
        self.oldest_change: float = math.inf

    def __missing__(self, time: int) -> Row:
        if (type(time) is not int and not isinstance(time, Integral)) or time < 0:
            raise ValueError(f"The log is indexed by iteration, from 0 up, not by {time!r}. Write log[100]['cost'].")
        row = Row()
        row.log, row.time = self, int(time)
        return row

    def __setitem__(self, time: int, records: dict[Any, Any]) -> None:
        row, records = self.__missing__(time), dict(records)
        if time in self:
            del self[time]
        row.update(records)

    def __delitem__(self, time: int) -> None:
        dict.__delitem__(self, time)
        self.oldest_change = min(self.oldest_change, time)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {"status": self.status}, None, iter(self.items())

    @property
    def current_row(self) -> dict[Any, Any]:
        return self[self.status["iterations_done"]]

    @property
    def previous_row(self) -> dict[Any, Any]:
        return self[self.status["iterations_done"] - 1]

    @property
    def last_epoch_row(self) -> dict[Any, Any]:
        """The row at which the latest epoch ended."""
        if not self.status["_epoch_ends"]:
            raise IndexError("The log has no last_epoch_row, because no epoch has ended yet.")
        return self[self.status["_epoch_ends"][-1]]
