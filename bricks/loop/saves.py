"""The files of a run: which checkpoint it resumes from, which paths it may write, and what it records in them."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bricks.loop.events import PendingEvent, by_key
from bricks.loop.limits import at_limit
from bricks.loop.run_state import RunState, SavedRun
from bricks.serialization import files
from bricks.serialization.archive import has_save, read_with_fallback, write_archive
from bricks.serialization.files import CheckpointError
from bricks.serialization.launch import Request, call_site, current_script, environment, run_manifest
from bricks.serialization.messages import notify

if TYPE_CHECKING:
    from bricks.loop.main_loop import MainLoop

#: The records that tell how a run was stopped, saved and resumed. All others are the same as in an unbroken run.
BOOKKEEPING_KEYS = frozenset(
    [
        "batch_interrupt_received",
        "epoch_interrupt_received",
        "got_exception",
        "hyperparameters_changed",
        "saved_to",
        "training_finish_requested",
        "training_finished",
    ]
)


@dataclass
class SaveTarget:
    """What an extension that saves the run tells the loop, as its attribute ``save_target``.

    ``paths`` are the files that the script names, the main one first. ``moved`` gives the place of each in a run
    that was resumed from elsewhere.
    """

    paths: list[Path]
    resume: bool = False
    allow_changes: bool = False
    moved: dict[Path, Path] = field(default_factory=dict)

    def place(self, path: Path) -> Path:
        return self.moved.get(path, path)


@dataclass(frozen=True)
class Resumption:
    """A checkpoint to restore. ``earlier`` marks a loop that had ended before the script's resumed one began."""

    path: Path
    run: SavedRun
    allow_changes: bool
    earlier: bool = False


class Saves:
    """Reads and writes the checkpoints of one main loop."""

    def __init__(self, loop: MainLoop) -> None:
        self.loop = loop
        self.run_id = os.urandom(16).hex()
        self.resumption: Resumption | None = None
        self._locks = ExitStack()
        self._locked: set[Path] = set()
        self._claimed: set[Path] = set()
        self._has_run = False
        self._call: dict[str, Any] | None = None
        self._earlier: list[dict[str, Any]] = []

    def targets(self) -> dict[str, Any]:
        """The extensions that save the run, by key."""
        members = [member for extension in self.loop.extensions for member in extension.members()]
        return by_key(member for member in members if hasattr(member, "save_target"))

    def _places(self) -> dict[str, list[Path]]:
        targets = {key: extension.save_target for key, extension in self.targets().items()}
        return {key: [target.place(path) for path in target.paths] for key, target in targets.items()}

    @contextmanager
    def session(self) -> Iterator[None]:
        """One ``run()``: counts it among the script's, finds its checkpoint, and holds the locks on its files."""
        script = current_script()
        with self._locks as stack:
            self._call, self._earlier = None, []
            if not script.running:  # A loop inside an extension runs an unpredictable number of times.
                self._call = {"run": self.run_id, "site": call_site(script.command), "path": None}
                if script.request is not None and not script.request.served:
                    script.calls += _skipped_calls(script.request, len(script.calls), self._call["site"])
                self._earlier = script.calls[:]
                script.calls.append(self._call)
                script.running = True
                stack.callback(setattr, script, "running", False)
            for forget in (self._locked.clear, self._claimed.clear):
                stack.callback(forget)
            stack.callback(setattr, self, "resumption", None)
            if self._call is not None and script.request is not None and not script.request.served:
                self.resumption = self._requested(script.request)
            elif not self._has_run:
                self.resumption = self._own_checkpoint()
            if self.resumption is not None:
                self.run_id = self.resumption.run.manifest["run"]
            if self._call is not None:
                self._call["run"] = self.run_id
            if self.resumption is None or not self.resumption.earlier:
                self._lock(path for paths in self._places().values() for path in paths)
            yield

    def _lock(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path not in self._locked:
                self._locks.enter_context(files.locked(path))
                self._locked.add(path)

    def _requested(self, request: Request) -> Resumption:
        if len(self._earlier) < request.manifest["call"]:
            return self._earlier_loop(request, request.manifest["earlier"][len(self._earlier)])
        self._locks.callback(setattr, request, "served", True)
        if not self.targets():
            raise CheckpointError(f"The loop that wrote {request.path} no longer has a Checkpoint. Put it back.")
        # A fallback that is resumed by name saves under the name that it is the fallback of.
        home = request.path.with_name(request.path.name.removesuffix(".previous"))
        self._lock([home])
        resumption = self._read(request.path, request.allow_changes)
        manifest = resumption.run.manifest
        recorded = {key: [_beside(home, name) for name in names] for key, names in manifest["files"].items()}
        key, position = manifest["writer"]
        targets = {name: extension.save_target for name, extension in self.targets().items()}
        if position is not None:
            recorded[key][position] = home
        if key not in targets:
            recorded[next(iter(targets))] = recorded[key]
        for name, target in targets.items():
            target.moved = dict(zip(target.paths, recorded.get(name, ()), strict=False))
        return resumption

    def _earlier_loop(self, request: Request, call: dict[str, Any]) -> Resumption:
        candidates = [request.path]  # An earlier run() of the same loop has its state there.
        if call["path"] is not None:
            path = _beside(request.path, call["path"])
            candidates += [path, *takewhile(has_save, files.aside_paths(path))]
        for path in candidates:
            manifest = _manifest(path)
            if manifest and manifest["run"] == call["run"] and manifest["iterations_done"] >= call.get("iterations", 0):
                saved, _ = read_with_fallback(path, SavedRun.read)
                if saved.manifest["iterations_done"] >= call.get("iterations", 0):
                    return Resumption(path, saved, request.allow_changes, earlier=True)
        missing = "saved no final checkpoint" if call["path"] is None else f"has lost its checkpoint {candidates[1]}"
        raise CheckpointError(
            f"{request.path} was written by call number {request.manifest['call'] + 1} of MainLoop.run(), but call "
            f"number {len(self._earlier) + 1} {missing}. Give every loop a Checkpoint. To continue without it, run "
            "the script yourself with Checkpoint(path, resume=True) in the later loop."
        )

    def _own_checkpoint(self) -> Resumption | None:
        """The most advanced file among those of ``Checkpoint(path, resume=True)``."""
        targets = [extension.save_target for extension in self.targets().values() if extension.save_target.resume]
        self._lock(target.paths[0] for target in targets)
        found = [target for target in targets if has_save(target.paths[0])]
        if not found:
            return None
        target = max(found, key=lambda target: (_manifest(target.paths[0]) or {}).get("iterations_done", float("inf")))
        return self._read(target.paths[0], target.allow_changes)

    def _read(self, path: Path, allow_changes: bool) -> Resumption:
        saved, from_previous = read_with_fallback(path, SavedRun.read)
        if from_previous:  # Otherwise the next save would make the damaged file the fallback.
            if path.exists():
                os.replace(path, path.with_name(path.name + ".damaged"))
            with files.replacing(path) as file, open(files.previous_path(path), "rb") as previous:
                file.writelines(iter(lambda: previous.read(1 << 20), b""))
        allowed = allow_changes or any(extension.save_target.allow_changes for extension in self.targets().values())
        return Resumption(path, saved, allowed)

    def restore(self, state: RunState, resumption: Resumption) -> PendingEvent | None:
        if differences := state.differences(resumption.run):
            listed = "".join(f"\n  - {difference}" for difference in differences)
            if not resumption.allow_changes:
                raise CheckpointError(
                    f"The script no longer builds the run that {resumption.path} holds:{listed}\nUndo the change, or "
                    "keep what still fits with bricks resume --allow-changes or Checkpoint(allow_changes=True)."
                )
            notify(f"Resuming {resumption.path} despite these changes:{listed}")
        pending = state.restore(resumption.run, quiet=resumption.earlier)
        self.loop.status["resumed_from"] = str(resumption.path)
        self._has_run = True
        if self._call is not None:
            self._call |= {"path": resumption.path, "iterations": self.loop.status["iterations_done"]}
        return pending

    def claim_files(self) -> None:
        """Move other runs' files out of the way, now that ``before_training`` has had its chance to read them."""
        self._has_run = True
        for number, path in enumerate(path for paths in self._places().values() for path in paths):
            self._claim(path, is_main=number == 0)

    def _claim(self, path: Path, is_main: bool = False) -> None:
        if path in self._claimed:
            return
        self._lock([path])
        manifest = _manifest(path)
        ours = manifest is not None and manifest["run"] == self.run_id
        # Resuming an older copy must not cost the progress made since.
        ahead = is_main and manifest is not None and manifest["iterations_done"] > self.loop.status["iterations_done"]
        if (not ours or ahead) and (os.path.lexists(path) or files.previous_path(path).exists()):
            moved = files.move_aside(path)
            whose = "A later checkpoint of this run" if ours else "Another run's checkpoint" if manifest else "A file"
            advice = f" Continue it with: {resume_command(moved)}" if manifest else ""
            notify(f"{whose} was at {path}, and is now {moved}.{advice}")
        self._claimed.add(path)

    def save(
        self, state: RunState, extension: Any, named: Path, parameters: Mapping[str, Any], pending: PendingEvent | None
    ) -> Path:
        """Write the run's state to one of an extension's files, and return where that is."""
        target, status = extension.save_target, self.loop.status
        path = target.place(named)
        if not self._locked:  # Outside run(), the lock lasts for this save only.
            with self._locks:
                self._locks.callback(self._locked.clear)
                self._locks.callback(self._claimed.clear)
                self._claim(path)
                return self.save(state, extension, named, parameters, pending)
        self._claim(path)
        names, members, arrays = state.encode(parameters, pending)
        command = None if self._call is None else current_script().command
        key = next(key for key, other in self.targets().items() if other is extension)
        manifest = {
            "kind": "checkpoint",
            "run": self.run_id,
            "saved_at": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "iterations_done": status["iterations_done"],
            "epochs_done": status["epochs_done"],
            "at_limit": at_limit(self.loop),
            "command": command and command.describe(path.parent),
            "call": len(self._earlier),
            "site": self._call and self._call["site"],
            "earlier": [call | {"path": call["path"] and _from(path, call["path"])} for call in self._earlier],
            "files": {name: [_from(path, place) for place in places] for name, places in self._places().items()},
            "writer": [key, target.paths.index(named) if named in target.paths else None],
            **environment(),
            "parameters": names,
        }
        with files.replacing(path, keep_previous=True) as file:
            write_archive(file, manifest, members, arrays)
        if self._call is not None and (
            self._call.get("iterations") != status["iterations_done"] or named == target.paths[0]
        ):
            self._call |= {"path": path, "iterations": status["iterations_done"]}
        return path

    def note_end(self) -> None:
        """Record how far this ``run()`` came, so that an older save cannot pass for its final state."""
        if self._call is not None and self._call.get("iterations") != self.loop.status["iterations_done"]:
            self._call |= {"path": None, "iterations": self.loop.status["iterations_done"]}


def _skipped_calls(request: Request, done: int, site: list[int]) -> list[dict[str, Any]]:
    """The recorded calls that an unedited script has left out, as with ``if not resuming(): pretraining.run()``."""
    earlier = request.manifest["earlier"][done:]
    sites = [*(call["site"] for call in earlier), request.manifest["site"]]
    if request.command.digest != request.manifest["command"]["sha256"] or site not in sites:
        return []
    skipped = earlier[: sites.index(site)]
    return [call | {"path": call["path"] and _beside(request.path, call["path"])} for call in skipped]


def resume_command(path: Path) -> str:
    if current_script().command is None:
        return f"Checkpoint({str(path)!r}, resume=True)"
    return f"bricks resume {shlex.quote(str(path))}"


def _manifest(path: Path) -> dict[str, Any] | None:
    try:
        return read_with_fallback(path, run_manifest, quiet=True)[0]
    except CheckpointError:
        return None


def _from(checkpoint: Path, path: Path) -> str:
    return os.path.relpath(path, checkpoint.parent)


def _beside(checkpoint: Path, name: str) -> Path:
    return Path(os.path.normpath(checkpoint.parent / name))
