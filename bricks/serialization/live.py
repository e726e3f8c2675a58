"""The rows that a run has logged since its last save, in a file that other processes can read at any moment."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bricks.graph.collector import collector_paused
from bricks.serialization.archive import Archive, Source, open_archive, to_json
from bricks.serialization.files import is_locked, live_path
from bricks.serialization.logs import (
    Rows,
    StoredLog,
    decode_status,
    decode_tables,
    encode_rows,
    rows_of,
)
from bricks.serialization.tables import LogTable


def append_live(path: Path, run: str, first: int, rows: Rows, status: Mapping[str, Any], seconds: float) -> None:
    """Say, beside the checkpoint at ``path``, that the log from iteration ``first`` on is now ``rows``."""
    public = {name: value for name, value in status.items() if not str(name).startswith("_")}
    entry = {"run": run, "time": time.time(), "seconds": seconds, "from": first, "rows": encode_rows(rows, {})}
    with open(live_path(path), "ab") as file:
        file.write(to_json(entry | {"status": encode_rows([(0, public)], {})}) + b"\n")


@dataclass(frozen=True)
class Progress:
    """A run as it stands. ``manifest`` is None before its first save. ``recorded_at`` is None if nothing is newer."""

    log: LogTable
    manifest: dict[str, Any] | None
    seconds: float
    recorded_at: float | None = None


def _saved(archive: Archive) -> Progress:
    with collector_paused():
        stored = StoredLog.read(archive)
        log = LogTable(stored.rows())
    log.status = stored.status
    return Progress(log, archive.manifest, archive.manifest["seconds"])


def _entries(path: Path) -> list[dict[str, Any]]:
    entries = []
    # The last line may be half written. After a power cut, any line may be.
    with suppress(OSError, ValueError, LookupError, TypeError), open(live_path(path), "rb") as file:
        for line in file:
            entry = json.loads(line)
            decoded = {"rows": list(rows_of(decode_tables(entry["rows"]))), "status": decode_status(entry["status"])}
            entries.append(entry | decoded)
    return entries


def read_progress(path: Path) -> Progress:
    """The checkpoint at ``path``, brought up to date with what its run has logged since."""
    entries = _entries(path)  # These first: a save in between then makes them stale, and leaves no gap.
    if entries and entries[0]["from"] == 0 and not path.exists():
        log, manifest = LogTable(), None
        log.status = {}
    else:
        with open_archive(path) as archive:
            saved = _saved(archive)
        log, manifest, done = saved.log, archive.manifest, saved.log.status["iterations_done"]
        same_run = entries and entries[0]["run"] == manifest["run"]
        if not same_run or not entries[0]["from"] <= done <= entries[-1]["status"]["iterations_done"]:
            return saved
    for entry in entries:
        while log and next(reversed(log)) >= entry["from"]:
            log.popitem()
        log.update(entry["rows"])
    log.status.update(entries[-1]["status"])
    return Progress(log, manifest, entries[-1]["seconds"], entries[-1]["time"])


def load_log(source: Source) -> LogTable:
    """The log of a checkpoint, from a path or a binary file: ``log[iteration][name]``, and ``log.status``.

    While a run is training to that path, this includes the rows that it has logged since it last saved.
    """
    if isinstance(source, str | os.PathLike) and is_locked(path := Path(source).resolve()):
        return read_progress(path).log
    with open_archive(source) as archive:
        return _saved(archive).log
