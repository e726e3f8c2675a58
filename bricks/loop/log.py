"""The training log."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any

from bricks.graph.collector import collector_paused
from bricks.serialization.logs import StoredLog
from bricks.serialization.tables import LogTable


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
        if self.time < log._oldest_change:
            log._oldest_change = self.time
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


class Status(dict[str, Any]):
    """What is not tied to an iteration. The values of the names in ``live`` are computed when they are read."""

    def __init__(self, **values: Any) -> None:
        super().__init__(values)
        self.live: dict[str, Callable[[], Any]] = {}

    def __missing__(self, name: str) -> Any:
        return self.live[name]()

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or name in self.live

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is get)

    def copy(self) -> dict[str, Any]:
        return {name: read() for name, read in self.live.items()} | dict(dict.items(self))

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), None, None, iter(self.items())


class TrainingLog(LogTable):
    """Records by iteration: ``log[iterations_done][name]``. Only rows that hold a record are stored.

    ``status`` holds what is not tied to an iteration, such as ``iterations_done`` and ``epochs_done``.

    >>> log = TrainingLog()
    >>> log.current_row["cost"] = 0.5
    >>> log[0], log[7], list(log)
    ({'cost': 0.5}, {}, [0])
    """

    status: Status

    def __init__(self) -> None:
        self.status = Status(iterations_done=0, epochs_done=0, _epoch_ends=[], resumed_from=None)
        # The earliest row written since any reader last asked, and before that, since each reader did.
        self._oldest_change: float = math.inf
        self._unread: dict[str, float] = {}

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
        self._oldest_change = min(self._oldest_change, time)

    def oldest_change(self, reader: str) -> float:
        """The earliest row that was written since this reader last asked, or infinity. The first answer is 0."""
        self._unread = {name: min(oldest, self._oldest_change) for name, oldest in self._unread.items()}
        oldest, self._unread[reader], self._oldest_change = self._unread.get(reader, 0), math.inf, math.inf
        return oldest

    def since(self, first: int) -> Iterator[tuple[int, dict[Any, Any]]]:
        """The rows from iteration ``first`` to the current one, in order."""
        span = range(first, self.status["iterations_done"] + 1)
        times: Iterable[int] = span if len(span) < len(self) else sorted(filter(span.__contains__, self))
        return ((time, self[time]) for time in times if time in self)

    def restore(self, stored: StoredLog) -> None:
        """Take the rows and the status of a checkpoint's log."""
        self.clear()
        with collector_paused():
            self.update(stored.rows(Row))
        for time, row in self.items():
            row.log, row.time = self, time  # type: ignore[attr-defined]
        self._oldest_change = 0
        self.status.update({name: value for name, value in stored.status.items() if name not in self.status.live})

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
