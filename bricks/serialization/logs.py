"""The log on disk: chunks of rows, of which a save encodes only those that changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bricks.serialization.archive import Archive, Source, open_archive, to_json
from bricks.serialization.capture import Capture
from bricks.serialization.files import CheckpointError
from bricks.serialization.restore import Restore

CHUNK_ROWS = 1024


class SavedLog(dict[int, dict[Any, Any]]):
    """The rows of a saved log by iteration, and its ``status``."""

    status: dict[str, Any]


class LogEncoder:
    """Encodes a growing log. ``problems`` has the records that could not be saved, by name."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._full: list[tuple[int, bytes]] = []  # The last iteration of each full chunk, and its encoding.

    def members(self, log: Mapping[int, Any], status: Mapping[str, Any], oldest_change: float) -> dict[str, bytes]:
        """The members that hold a log, in which no row before ``oldest_change`` has changed since the last call."""
        while self._full and self._full[-1][0] >= oldest_change:
            self._full.pop()
        last = self._full[-1][0] if self._full else -1
        times = sorted(time for time in log if time > last)
        while len(times) > CHUNK_ROWS:
            self._full.append((times[CHUNK_ROWS - 1], self._encode([(t, log[t]) for t in times[:CHUNK_ROWS]], "log")))
            del times[:CHUNK_ROWS]
        chunks = [*(data for _, data in self._full), self._encode([(time, log[time]) for time in times], "log")]
        members = {f"log/{number}.json": data for number, data in enumerate(chunks)}
        return {"status.json": self._encode([(0, status)], "status"), **members}

    def _encode(self, rows: list[tuple[int, Mapping[Any, Any]]], label: str) -> bytes:
        capture = Capture(inline=True)
        encoded = []
        for time, row in rows:
            encoded.append([time, capture.tree(dict(row), f"{time}", graphs=False)])
        for path, reason in capture.problems.items():
            self.problems.setdefault(label + path.lstrip("0123456789"), reason)
        return to_json(encoded)


def _rows(archive: Archive, member: str) -> list[tuple[int, dict[Any, Any]]]:
    restore = Restore()
    return [(time, restore.value(row, f"{time}")) for time, row in archive.json(member)]


def read_log(archive: Archive) -> SavedLog:
    members = archive.manifest["members"]
    if "status.json" not in members:
        raise CheckpointError(f"{archive.name} holds only weights. Give a file that Checkpoint wrote.")
    log = SavedLog(row for member in members if member.startswith("log/") for row in _rows(archive, member))
    ((_, log.status),) = _rows(archive, "status.json")
    return log


def load_log(source: Source) -> SavedLog:
    """The log of a checkpoint, from a path or a binary file: ``log[iteration][name]``, and ``log.status``."""
    with open_archive(source) as archive:
        return read_log(archive)
