"""``bricks inspect``."""

from __future__ import annotations

import math
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from json import dumps
from pathlib import Path
from typing import Any

from bricks.cli.reading import printable, reading
from bricks.loop import BOOKKEEPING_KEYS
from bricks.serialization import load_parameters
from bricks.serialization.archive import manifest_at, open_archive
from bricks.serialization.files import is_locked, live_path
from bricks.serialization.live import Progress, read_progress
from bricks.serialization.messages import write
from bricks.serialization.tables import LogTable, as_json, as_number

_WIDEST_VALUE = 40


def inspect(file: Path, json: bool) -> None:
    with reading(file) as path:
        summary = as_json(_summary(path))
    write(sys.stdout, (dumps(summary, indent=2) if json else "\n\n".join(_sections(summary))) + "\n")


def _summary(path: Path) -> dict[str, Any]:
    if not live_path(path).exists() and (manifest_at(path) or {}).get("kind") != "checkpoint":
        return {"file": path, "kind": "weights", "parameters": _described(load_parameters(path))}
    running, progress, parameters = is_locked(path), read_progress(path), {}
    log, manifest = progress.log, progress.manifest or {}
    if manifest:
        with open_archive(path) as archive:
            archive.verify_arrays()
            archive.read("state.json"), archive.read("fingerprints.json")
            parameters = {key: archive.stored[name] for key, name in archive.manifest["parameters"].items()}
    command, row = manifest.get("command"), log.get(log.status["iterations_done"], {})
    return {
        "file": path,
        "kind": "checkpoint",
        "state": "running" if running else _state(progress, row),
        "error": None if running else row.get("got_exception"),
        "iterations_done": log.status["iterations_done"],
        "epochs_done": log.status["epochs_done"],
        "seconds": progress.seconds,
        "logged_at": progress.recorded_at and datetime.fromtimestamp(progress.recorded_at).astimezone().isoformat(),
        "saved": {key: manifest[key] for key in ("saved_at", "iterations_done", "epochs_done")} if manifest else None,
        "command": command and _words(command),
        "settings": manifest.get("settings", {}),
        "versions": manifest.get("versions", {}),
        "status": {name: value for name, value in log.status.items() if not str(name).startswith("_")},
        "parameters": _described(parameters),
        "records": _records(log),
    }


def _words(command: dict[str, Any]) -> list[str]:
    script = os.path.relpath(*(os.path.join(command["folder"], command[key]) for key in ("script", "directory")))
    return ["python", *(["-m", command["module"]] if command["module"] else [script]), *command["arguments"]]


def _state(progress: Progress, row: dict[Any, Any]) -> str:
    if "got_exception" in row:
        return "failed"
    if progress.recorded_at is not None:
        return "killed"  # A run that ends in any other way removes its live file.
    return "finished" if row.get("training_finished") else "stopped"


def _described(arrays: dict[str, Any]) -> dict[str, Any]:
    return {path: {"shape": array.shape, "dtype": array.dtype.name} for path, array in arrays.items()}


def _records(log: LogTable) -> dict[Any, Any]:
    records = {}
    for name in log.names():
        if name not in BOOKKEEPING_KEYS:
            values = log.channel(name)
            numbers = {time: x for time, value in values.items() if (x := as_number(value)) is not None and x == x}
            times = {"latest": max(values)}
            for label, choose in (("lowest", min), ("highest", max)) if numbers else ():
                times[label] = choose(numbers, key=numbers.__getitem__)
            records[name] = {label: {"value": values[time], "iteration": time} for label, time in times.items()}
    return records


def _sections(summary: dict[str, Any]) -> Iterable[str]:
    yield _table(_facts(summary))
    if parameters := summary["parameters"]:
        rows = [
            (path, " x ".join(map(str, array["shape"])) or "scalar", array["dtype"], f"{math.prod(array['shape']):,}")
            for path, array in parameters.items()
        ]
        total = sum(math.prod(array["shape"]) for array in parameters.values())
        yield _table([("Parameter", "Shape", "Type", "Values"), *rows, ("In all", "", "", f"{total:,}")])
    if records := summary.get("records"):
        labels = ("latest", "lowest", "highest")
        cells = [(name, *(_point(record.get(label)) for label in labels)) for name, record in records.items()]
        yield _table([("Record", *map(str.title, labels)), *cells])


def _facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    if summary["kind"] == "weights":
        return [("File", summary["file"]), ("Holds", "weights only")]
    saved, error, time = summary["saved"], summary["error"], timedelta(seconds=round(summary["seconds"]))
    facts = {
        "File": summary["file"],
        "State": summary["state"] + (f": {error.strip().splitlines()[-1]}" if error else ""),
        "Done": f"{summary['epochs_done']:,} epochs and {summary['iterations_done']:,} iterations in {time}",
        "Logged": summary["logged_at"] and _local(summary["logged_at"]),
        "Saved": f"{_local(saved['saved_at'])}, at iteration {saved['iterations_done']:,}" if saved else "not yet",
        "Command": summary["command"] and shlex.join(summary["command"]),
        "Versions": ", ".join(f"{name} {version}" for name, version in summary["versions"].items()),
    }
    return [(label, text) for label, text in facts.items() if text]


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def _point(point: dict[str, Any] | None) -> str:
    if point is None:
        return ""
    text = f"{point['value']:.6g}" if isinstance(point["value"], float) else str(point["value"])
    return f"{text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 3] + '...'} at {point['iteration']:,}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
