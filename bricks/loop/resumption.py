"""Which checkpoint a ``run()`` continues from."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from bricks.loop.run_state import SavedRun
from bricks.serialization import files
from bricks.serialization.archive import has_save, manifest_at, read_with_fallback
from bricks.serialization.files import CheckpointError
from bricks.serialization.launch import Request


@dataclass(frozen=True)
class LoadSource:
    """What an extension that starts the run from a checkpoint tells the loop, as its attribute ``load_source``."""

    path: Path
    log: bool
    position: bool
    allow_changes: bool


@dataclass(frozen=True)
class Resumption:
    """A checkpoint to restore: its ``log``, its ``position`` in the data, or with both, everything.

    ``earlier`` marks a loop that had ended before the script's resumed one began. A ``fork`` is a new run that starts
    where another one stands.
    """

    path: Path
    run: SavedRun
    allow_changes: bool
    earlier: bool = False
    fork: bool = False
    log: bool = True
    position: bool = True

    @property
    def whole(self) -> bool:
        return self.log and self.position


def take_over(path: Path, repair: bool) -> SavedRun:
    """Read a checkpoint that this run will save to again. A caller that may ``repair`` it holds its lock."""
    saved, from_previous = read_with_fallback(path, SavedRun.read)
    if from_previous and repair:  # Otherwise the next save would make the damaged file the fallback.
        if path.exists():
            files.duplicate(path, path.with_name(path.name + ".damaged"))
        with files.replacing(path) as file, open(files.previous_path(path), "rb") as previous:
            shutil.copyfileobj(previous, file)
    return saved


def earlier_loop(request: Request, number: int) -> Resumption:
    """The final state of a ``run()`` call that came before the resumed one."""
    call = request.manifest["earlier"][number]
    candidates = [request.path]  # An earlier run() of the same loop has its state there.
    if call["path"] is not None:
        path = beside(request.path, call["path"])
        candidates += [path, *takewhile(has_save, files.aside_paths(path))]
    for path in candidates:
        manifest = manifest_at(path)
        if manifest and manifest["run"] == call["run"] and manifest["iterations_done"] >= call.get("iterations", 0):
            saved, _ = read_with_fallback(path, SavedRun.read)
            if saved.manifest["iterations_done"] >= call.get("iterations", 0):
                return Resumption(path, saved, request.allow_changes, earlier=True)
    missing = "saved no final checkpoint" if call["path"] is None else f"has lost its checkpoint {candidates[1]}"
    raise CheckpointError(
        f"{request.path} was written by call number {request.manifest['call'] + 1} of MainLoop.run(), but call "
        f"number {number + 1} {missing}. Give every loop a Checkpoint. To continue without it, run "
        "the script yourself with Checkpoint(path, resume=True) in the later loop."
    )


def skipped_calls(request: Request, done: int, site: list[int]) -> list[dict[str, Any]]:
    """The recorded calls that an unedited script has left out, as with ``if not resuming(): pretraining.run()``."""
    earlier = request.manifest["earlier"][done:]
    sites = [*(call["site"] for call in earlier), request.manifest["site"]]
    if request.command.digest != request.manifest["command"]["sha256"] or site not in sites:
        return []
    skipped = earlier[: sites.index(site)]
    return [call | {"path": call["path"] and beside(request.path, call["path"])} for call in skipped]


def beside(checkpoint: Path, name: str) -> Path:
    """Where a file is that a checkpoint names relative to itself."""
    return Path(os.path.normpath(checkpoint.parent / name))
