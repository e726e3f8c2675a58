"""The files of a run: which checkpoint it resumes from, which paths it may write, and what it records in them."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bricks.launcher import process
from bricks.loop.events import PendingEvent, by_key
from bricks.loop.limits import at_limit
from bricks.loop.publishing import Publisher
from bricks.loop.resumption import (
    Resumption,
    earlier_loop,
    earlier_loop_of_job,
    recorded_files,
    skipped_calls,
    take_over,
)
from bricks.loop.run_state import RunState
from bricks.loop.saved_run import Contents, SavedRun, with_other_ranks
from bricks.serialization import files
from bricks.serialization.archive import has_save, manifest_at, read_with_fallback, write_archive
from bricks.serialization.files import CheckpointError
from bricks.serialization.launch import Request, call_site, current_script, environment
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
    that was resumed from elsewhere. ``latest`` marks a main file that follows the run, rather than its best state.
    ``requeued`` says that ``resume`` comes from the job's scheduler, not from the script.
    """

    paths: list[Path]
    resume: bool = False
    allow_changes: bool = False
    weights_only: bool = False
    keep_last: int = 0
    latest: bool = True
    requeued: bool = False
    moved: dict[Path, Path] = field(default_factory=dict)

    def place(self, path: Path) -> Path:
        return self.moved.get(path, path)

    def places(self) -> list[Path]:
        return [self.place(path) for path in self.paths]


class Saves:
    """Reads and writes the checkpoints of one main loop."""

    def __init__(self, loop: MainLoop) -> None:
        self.loop = loop
        #: Whether this process looks after the files, as rank 0 does for all.
        self.writes = loop.rank == 0
        self.run_id = os.urandom(16).hex()
        self.resumption: Resumption | None = None
        self.publisher = Publisher(loop)
        #: Why the counters are ahead of the parameters, and what to do, if they are.
        self.overcounted: str | None = None
        self._locks = ExitStack()
        self._locked: set[Path] = set()
        self._claimed: set[Path] = set()
        #: The files that were saved after the checkpoint that the run resumed, with their iteration.
        self._ahead: dict[Path, int] = {}
        self._former: dict[Path, Path] = {}
        self._has_run = False
        self._call: dict[str, Any] | None = None
        self._earlier: list[dict[str, Any]] = []

    def _members(self, attribute: str) -> dict[str, Any]:
        members = [member for extension in self.loop.extensions for member in extension.members()]
        return by_key(member for member in members if hasattr(member, attribute))

    def savers(self) -> dict[str, Any]:
        """The extensions that save the run or its weights, by key."""
        return self._members("save_target")

    def resumable(self) -> list[SaveTarget]:
        """The targets that get the whole state, starting with those that follow the run."""
        targets = [saver.save_target for saver in self.savers().values() if not saver.save_target.weights_only]
        return sorted(targets, key=lambda target: not target.latest)

    def places(self) -> list[Path]:
        """Every file that the run saves to."""
        return [path for saver in self.savers().values() for path in saver.save_target.places()]

    @contextmanager
    def session(self) -> Iterator[None]:
        """One ``run()``: counts it among the script's, finds its checkpoint, and holds the locks on its files."""
        script = current_script()
        with self._locks as stack:
            self._call, self._earlier = None, []
            if not script.running:  # A loop inside an extension runs an unpredictable number of times.
                self._call = {"run": self.run_id, "site": call_site(script.command), "path": None}
                if script.request is not None and not script.request.served:
                    script.calls += skipped_calls(script.request, len(script.calls), self._call["site"])
                self._earlier = script.calls[:]
                script.calls.append(self._call)
                script.running = True
                stack.callback(setattr, script, "running", False)
            for forget in (self._locked.clear, self._claimed.clear):
                stack.callback(forget)
            stack.callback(setattr, self, "resumption", None)
            team = self.loop.team
            if team is not None and not self.writes:  # Rank 0 first takes the locks, and may repair a file.
                team.wait()
            if self._call is not None and script.request is not None and not script.request.served:
                self.resumption = self._requested(script.request)
            elif not self._has_run:
                self.resumption = self._own_checkpoint() or self._loaded()
            if self.resumption is not None and not self.resumption.fork:
                self.run_id = self.resumption.run.manifest["run"]
            if self._call is not None:
                self._call["run"] = self.run_id
            if self.resumption is None or not self.resumption.earlier:
                self._lock(self.places())
            if team is not None and self.writes:
                team.wait()
            if self.resumption is not None and not self.writes and not self.regrouped():
                self.resumption = replace(self.resumption, run=self.resumption.run.of_rank(self.loop.rank))
            yield

    def regrouped(self) -> bool:
        """Whether the checkpoint to restore is from another number of ranks, so that all start from rank 0's state."""
        return self.resumption is not None and self.resumption.run.manifest["ranks"] != self.loop.ranks

    def _lock(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if self.writes and path not in self._locked:
                self._locks.enter_context(files.locked(path))
                self._locked.add(path)

    def _requested(self, request: Request) -> Resumption:
        if len(self._earlier) < request.manifest["call"]:
            resumption = earlier_loop(request, len(self._earlier))
            self._adopt_files(resumption.run.manifest, resumption.path)
            return resumption
        self._locks.callback(setattr, request, "served", True)
        if not self.resumable():
            raise CheckpointError(f"The loop that wrote {request.path} no longer has a Checkpoint. Put it back.")
        home = files.home_of(request.path)
        self._lock([home])
        resumption = self._take_over(request.path, request.allow_changes)
        self._adopt_files(resumption.run.manifest, home)
        return resumption

    def _adopt_files(self, manifest: dict[str, Any], home: Path) -> None:
        """Keep saving where the checkpoint at ``home`` and its companions are, whatever the script names now."""
        (recorded, self._former), key = recorded_files(manifest, home), manifest["writer"][0]
        targets = {name: saver.save_target for name, saver in self.savers().items()}
        if self.resumable() and (key not in targets or targets[key].weights_only):
            recorded[next(name for name in targets if targets[name] is self.resumable()[0])] = recorded.pop(key)
        for name, target in targets.items():
            target.moved = dict(zip(target.paths, recorded.get(name, ()), strict=False))
            current_script().moved.update(target.moved)

    def _own_checkpoint(self) -> Resumption | None:
        """The most advanced file among those of ``Checkpoint(path, resume=True)``."""
        paths = [target.paths[0] for target in self.resumable() if target.resume]
        self._lock(paths)
        found = [path for path in paths if has_save(path)]
        # A script may give one path to several loops. Only a run that asks for it gets another loop's file.
        for target in self.resumable():
            if target.requeued and self._call is not None and (path := target.paths[0]) in found:
                if earlier := earlier_loop_of_job(path, len(self._earlier), self._call["site"], target.allow_changes):
                    self._adopt_files(earlier.run.manifest, earlier.path)
                    return earlier
                if any(call["run"] == (manifest_at(path) or {}).get("run") for call in self._earlier):
                    found.remove(path)
        if not found:
            return None
        return self._take_over(max(found, key=lambda p: (manifest_at(p) or {}).get("iterations_done", float("inf"))))

    def _loaded(self) -> Resumption | None:
        """The checkpoint from which a ``Load`` wants more than the parameters."""
        sources = [member.load_source for member in self._members("load_source").values()]
        if not (sources := [source for source in sources if source.log or source.position]):
            return None
        source, *others = sources
        if others:
            raise ValueError("Two Load extensions ask for a log or an iteration state. Leave that to one of them.")
        path = current_script().moved.get(source.path, source.path)
        if path in self.places():
            self._lock([path])
            if not has_save(path):
                return None
            if source.log and source.position:
                return self._take_over(path, source.allow_changes)
        saved, _ = read_with_fallback(path, SavedRun.read)
        return Resumption(path, saved, source.allow_changes, fork=True, log=source.log, position=source.position)

    def _take_over(self, path: Path, allow_changes: bool = False) -> Resumption:
        allowed = allow_changes or any(target.allow_changes for target in self.resumable())
        return Resumption(path, take_over(path, repair=self.writes), allowed)

    def restore(self, state: RunState, resumption: Resumption) -> PendingEvent | None:
        saved, pending = resumption.run, None
        differences = state.differences(saved) if resumption.whole else []
        if resumption.position and not resumption.log:
            differences = state.stream_differences(saved)
        then, now = saved.manifest["versions"], environment()["versions"]
        for name in ("bricks", "numpy", "machine"):
            if then[name] != now[name] and not resumption.earlier:
                notify(f"{resumption.path} was saved with {name} {then[name]}, not {now[name]}, so results may differ.")
        if differences:
            listed = "".join(f"\n  - {difference}" for difference in differences)
            if not resumption.allow_changes:
                option = "bricks resume --allow-changes or Checkpoint(allow_changes=True)"
                raise CheckpointError(
                    f"The script no longer builds the run that {resumption.path} holds:{listed}\nUndo the change, or "
                    f"keep what still fits with {'Load(strict=False)' if resumption.fork else option}."
                )
            notify(f"Resuming {resumption.path} despite these changes:{listed}")
        if resumption.whole:
            pending = state.restore(saved, quiet=resumption.earlier)
            if self.regrouped():
                self._regroup(resumption, pending)
        elif resumption.log:
            state.restore_log(saved)
            self.loop.status["epoch_started"] = False
        else:
            state.restore_position(saved)
        self.loop.status["resumed_from"] = str(resumption.path)
        self._has_run = True
        if self._call is not None and not resumption.fork:
            self._call |= {"path": resumption.path, "iterations": self.loop.status["iterations_done"]}
        return pending

    def _regroup(self, resumption: Resumption, pending: PendingEvent | None) -> None:
        then = resumption.run.manifest["ranks"]
        if pending is not None and pending.callback == "before_batch":
            raise CheckpointError(
                f"{resumption.path} was saved in before_batch, when each of its {then} ranks had read a batch. "
                f"Resume it with {then} ranks, and change the number after a later save."
            )
        if not resumption.earlier:
            notify(f"{resumption.path} was saved by {then} ranks and goes on with {self.loop.ranks}.")
        for member in self._members("forget_batches").values():
            member.forget_batches()

    def claim_files(self) -> None:
        """Move other runs' files out of the way, now that ``before_training`` has had its chance to read them."""
        self._has_run = True
        if not self.writes:
            self.resumption = None
            return
        main = next((target.places()[0] for target in self.resumable()), None)
        self._lock(self.places())
        if main is not None:
            self._claim(main, is_main=True)
        for path in self.places():
            self._claim(path)
        for path, former in self._former.items():  # A copy of a checkpoint starts with the best model that it knows.
            if path != main and path in self._locked and files.is_free(path) and self._is_past(manifest_at(former)):
                files.duplicate(former, path)
        self._former = {}
        if main is not None:
            saved = self.resumption is not None and self.resumption.path == main and main.exists()
            self._locks.enter_context(self.publisher.publishing(main, self.run_id, saved))
        self.resumption = None  # This closes the file, whose space the coming saves are to free.

    def _claim(self, path: Path, is_main: bool = False) -> None:
        if path in self._claimed:
            return
        self._lock([path])
        manifest, done = manifest_at(path), self.loop.status["iterations_done"]
        ours = manifest is not None and manifest["run"] == self.run_id
        # Resuming an older copy must not cost the progress made since.
        ahead = ours and not self._is_past(manifest)
        if (not ours or (ahead and is_main)) and not files.is_free(path):
            moved = files.move_aside(path, numbered_after=done if ours else -1)
            resumable = manifest is not None and manifest["kind"] == "checkpoint"
            whose = "A later checkpoint of this run" if ours else "Another run's checkpoint" if resumable else "A file"
            advice = f" Continue it with: {resume_command(moved)}" if resumable else ""
            notify(f"{whose} was at {path}, and is now {moved}.{advice}")
            if is_main and manifest is not None:
                self._send_along(manifest["run"], path, moved)
        elif ahead and manifest is not None:
            self._ahead[path] = manifest["iterations_done"]
        self._claimed.add(path)

    def _is_past(self, manifest: dict[str, Any] | None) -> bool:
        """Whether this run saved a file on its way to where it stands."""
        done = self.loop.status["iterations_done"]
        return manifest is not None and manifest["run"] == self.run_id and manifest["iterations_done"] <= done

    def _send_along(self, run: str, main: Path, moved: Path) -> None:
        """Give a checkpoint that was moved aside its other files, such as its best model."""
        for path in dict.fromkeys(self.places()):
            manifest, place = manifest_at(path), files.following(path, main, moved)
            if manifest is None or manifest["run"] != run:
                continue
            if not self._is_past(manifest):
                kept = self.loop.status["iterations_done"] if run == self.run_id else -1
                notify(f"Its {path.name} is now {files.move_aside(path, kept, to=place)}.")
            elif files.is_free(place):
                files.duplicate(path, place)

    def save(
        self, state: RunState, extension: Any, named: Path, parameters: Mapping[str, Any], pending: PendingEvent | None
    ) -> Path:
        """Write the run's state to one of an extension's files, and return where that is."""
        team, weights_only = self.loop.team, extension.save_target.weights_only
        contents = state.encode_weights(parameters) if weights_only else state.encode(parameters, pending)
        if team is not None and team.size > 1 and not weights_only:
            contents = with_other_ranks(contents, team)
        path = self._write(state, extension, named, parameters, contents) if self.writes else named
        return path if team is None else team.from_first(path)

    def _write(
        self, state: RunState, extension: Any, named: Path, parameters: Mapping[str, Any], contents: Contents
    ) -> Path:
        if not self._locked:  # Outside run(), the lock lasts for this save only.
            with self._locks:
                self._locks.callback(self._locked.clear)
                self._locks.callback(self._claimed.clear)
                self._claim(extension.save_target.place(named))
                return self._write(state, extension, named, parameters, contents)
        target, status = extension.save_target, self.loop.status
        path = target.place(named)
        if named in target.paths and (spoilt := state.spoilt(parameters)):
            named = path = files.error_path(path)
            notify(f"{spoilt} is not finite, so this save goes to {path}, and the last good one stays.")
        elif named in target.paths and self.overcounted:
            named = path = files.error_path(path)
        self._claim(path)
        # The resumed run may have taken another course, on which it never finds a model as good.
        if self._ahead.pop(path, status["iterations_done"]) != status["iterations_done"]:
            notify(f"{path} was saved after the checkpoint that this run resumed, and is now {files.move_aside(path)}.")
        manifest = {
            "kind": "weights" if target.weights_only else "checkpoint",
            "run": self.run_id,
            "saved_at": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "iterations_done": status["iterations_done"],
            "epochs_done": status["epochs_done"],
            "seconds": self.loop.profile.elapsed,
        }
        names, members, arrays = contents
        if not target.weights_only:
            manifest |= self._how_to_resume(extension, named, path)
        with self.publisher.saving(path), files.replacing(path, keep_previous=True) as file:
            write_archive(file, manifest | environment() | {"parameters": names}, members, arrays)
        if named == target.paths[0] and target.keep_last:
            self._keep_last(path, target.keep_last)
        newer = self._call is not None and self._call.get("iterations") != status["iterations_done"]
        exact = not target.weights_only and not self.overcounted
        if self._call is not None and exact and (newer or named == target.paths[0]):
            self._call |= {"path": path, "iterations": status["iterations_done"]}
        return path

    def _how_to_resume(self, extension: Any, named: Path, path: Path) -> dict[str, Any]:
        command = None if self._call is None else current_script().command
        savers, paths = self.savers(), extension.save_target.paths
        key = next(key for key, other in savers.items() if other is extension)
        return {
            "ranks": self.loop.ranks,
            "inexact": self.overcounted,
            "at_limit": at_limit(self.loop),
            "command": command and command.describe(path.parent),
            "call": len(self._earlier),
            "site": self._call and self._call["site"],
            "earlier": [call | {"path": call["path"] and _from(path, call["path"])} for call in self._earlier],
            "files": {name: [_from(path, p) for p in saver.save_target.places()] for name, saver in savers.items()},
            "writer": [key, paths.index(named) if named in paths else None],
        }

    def _keep_last(self, path: Path, count: int) -> None:
        """Give the latest save a name with its iteration too, and delete this run's oldest such files."""
        done = self.loop.status["iterations_done"]
        numbered = files.numbered_path(path, done)
        if numbered.exists() and not self._wrote(numbered, done):
            notify(f"A file was at {numbered}, and is now {files.move_aside(numbered)}.")
        files.duplicate(path, numbered)
        ours = [file for time, file in files.numbered_paths(path).items() if time <= done and self._wrote(file, time)]
        for file in ours[:-count]:
            file.unlink()

    def _wrote(self, path: Path, iterations: int) -> bool:
        manifest = manifest_at(path)
        return manifest is not None and (manifest["run"], manifest["iterations_done"]) == (self.run_id, iterations)

    def note_error(self, error: BaseException) -> None:
        """After a failure that the GPU reported once the loop had gone on, no later save can be resumed."""
        if not getattr(error, "late", False):
            return
        saved = {path: manifest_at(path) for target in self.resumable() for path in target.places()}
        done = {path: m["iterations_done"] for path, m in saved.items() if m and m["run"] == self.run_id}
        last = max(done, key=done.__getitem__, default=None)
        self.overcounted = "The GPU reported an error late, when the loop had counted batches that never trained. " + (
            f"The last good checkpoint is {last}." if last else "The run has no good checkpoint, so start it afresh."
        )

    def note_end(self) -> None:
        """Record how far this ``run()`` came, so that an older save cannot pass for its final state."""
        if self._call is not None and self._call.get("iterations") != self.loop.status["iterations_done"]:
            self._call |= {"path": None, "iterations": self.loop.status["iterations_done"]}


def resume_command(path: Path) -> str:
    if current_script().command is None:
        return f"Checkpoint({str(path)!r}, resume=True)"
    launcher = f"mpiexec -n {process.ranks} " if process.rank is not None and process.ranks > 1 else ""
    return f"{launcher}bricks resume {shlex.quote(str(path))}"


def _from(checkpoint: Path, path: Path) -> str:
    return os.path.relpath(path, checkpoint.parent)
