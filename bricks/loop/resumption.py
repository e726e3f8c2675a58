"""Which checkpoint a ``run()`` continues from."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from bricks.loop.saved_run import SavedRun
from bricks.serialization import files
from bricks.serialization.archive import has_save, manifest_at, read_with_fallback
from bricks.serialization.files import CheckpointError
from bricks.serialization.launch import Request, current_script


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


def earlier_loop_of_job(path: Path, done: int, site: list[int], allow_changes: bool) -> Resumption | None:
    """In a requeued job, the final state of this ``run()``, if a later loop has since taken over its path."""
    manifest, command = manifest_at(path), current_script().command
    if manifest is None or not manifest.get("command") or command is None:
        return None
    request = Request(path, manifest, allow_changes, command)
    number = done + len(skipped_calls(request, done, site))
    if number >= manifest["call"] or (call := manifest["earlier"][number])["run"] == manifest["run"]:
        return None
    used = None if call["path"] is None else beside(path, call["path"])
    if call["site"] == site if used is None else used in (path, *takewhile(has_save, files.aside_paths(path))):
        return earlier_loop(request, number)
    return None  # That call had a file of its own, so the script has skipped it this time.


def recorded_files(manifest: dict[str, Any], home: Path) -> tuple[dict[str, list[Path]], dict[Path, Path]]:
    """By extension, the files of the run whose checkpoint is at ``home``. Also the former name of each that has one.

    If the checkpoint has been renamed, copied or moved aside, the others are named after it.
    """
    recorded = {key: [beside(home, name) for name in names] for key, names in manifest["files"].items()}
    key, position = manifest["writer"]
    if position is None or (written := recorded[key][position]) == home:
        return recorded, {}
    main, tail = recorded[key][0], written.name.removeprefix(recorded[key][0].stem)
    renamed = home if position == 0 else main
    if position and tail != written.name and home.name.endswith(tail) and home.name != tail:
        renamed = home.with_name(home.name.removesuffix(tail) + main.suffix)
    now = {path: files.following(path, main, renamed) for paths in recorded.values() for path in paths}
    now[written] = home
    former = {new: old for old, new in now.items() if new not in (old, home)}
    return {name: [now[path] for path in paths] for name, paths in recorded.items()}, former


def beside(checkpoint: Path, name: str) -> Path:
    """Where a file is that a checkpoint names relative to itself."""
    return Path(os.path.normpath(checkpoint.parent / name))
