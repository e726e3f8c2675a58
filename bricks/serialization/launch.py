"""How a script was started, and starting it again to resume one of its runs."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bricks.config import config
from bricks.launcher import process
from bricks.serialization.archive import Archive, read_with_fallback
from bricks.serialization.files import CheckpointError
from bricks.serialization.kinds import is_installed
from bricks.serialization.messages import notify

# The settings that change a run's numbers. Never the cache: a file must not choose where compiled code is loaded from.
_RESUMED_SETTINGS = {f"BRICKS_{name.upper()}": name for name in ("backend", "floatX", "threads", "seed")}


def _digest(script: Path) -> str:
    return hashlib.sha256(script.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Command:
    """``python script arguments``, or ``python -m module arguments``, in a working directory."""

    script: Path
    module: str | None
    arguments: tuple[str, ...]
    directory: Path
    digest: str

    def describe(self, folder: Path) -> dict[str, Any]:
        """The manifest's record, for a checkpoint in ``folder``."""
        return {
            "script": os.path.relpath(self.script, folder),
            "directory": os.path.relpath(self.directory, folder),
            "folder": str(folder),
            "module": self.module,
            "arguments": list(self.arguments),
            "sha256": self.digest,
        }


@functools.cache
def _this_command() -> Command | None:
    main = sys.modules.get("__main__")
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if file is None or not os.path.isfile(file):
        return None
    module = None if spec is None or spec.name == "__main__" else spec.name.removesuffix(".__main__")
    # By now the script may have changed sys.argv and the working directory. Python's own record shows both.
    arguments, directory = sys.argv[1:], os.getcwd()
    for position, word in enumerate(sys.orig_argv[1:], 2):
        if module is not None and word in (module, f"-m{module}"):
            arguments = sys.orig_argv[position:]
            break
        if module is None and (file == word or file.endswith(os.sep + word)):
            arguments, directory = sys.orig_argv[position:], file.removesuffix(word) or directory
            break
    if module is not None:
        root = Path(file).parents[spec.name.count(".")]  # type: ignore[union-attr]
        directory = str(root) if str(root) == sys.path[0] else directory
    return Command(Path(file).resolve(), module, tuple(arguments), Path(directory).resolve(), _digest(Path(file)))


@dataclass
class Request:
    """A checkpoint that waits for the ``run()`` call that wrote it."""

    path: Path
    manifest: dict[str, Any]
    allow_changes: bool
    command: Command
    served: bool = False


@dataclass
class Script:
    """The ``run()`` calls that the script has made, and the checkpoint that it was started to resume."""

    request: Request | None = None
    #: For each call: the run's id, the call's site, and the file and iteration of its final state once that is saved.
    calls: list[dict[str, Any]] = field(default_factory=list)
    running: bool = False
    #: Where the files that the script names really are, for the loops that have been resumed.
    moved: dict[Path, Path] = field(default_factory=dict)

    @property
    def command(self) -> Command | None:
        return self.request.command if self.request else _this_command()


_scripts = [Script()]


def current_script() -> Script:
    return _scripts[-1]


def call_site(command: Command | None) -> list[int]:
    """The lines of the script that are being executed, innermost first."""
    import traceback

    frames = traceback.walk_stack(sys._getframe())
    name = command and command.script.name
    return [line for frame, line in frames if os.path.basename(frame.f_code.co_filename) == name]


def resuming() -> bool:
    """Whether ``bricks resume`` started this script, and the resumed ``run()`` has not returned yet.

    Use it to skip preparations whose results the checkpoint holds, or that must not happen twice.
    """
    request = current_script().request
    return request is not None and not request.served


def environment() -> dict[str, Any]:
    """The manifest's record of settings and versions."""
    import platform

    import numpy

    import bricks

    settings = {name: value for name, value in os.environ.items() if name.startswith("BRICKS_")}
    versions = {"bricks": getattr(bricks, "__version__", None), "numpy": numpy.__version__}
    return {
        "settings": {"BRICKS_THREADS": str(config.threads), **settings},
        "versions": versions | {"python": platform.python_version(), "machine": platform.machine()},
    }


def run_manifest(archive: Archive) -> dict[str, Any]:
    """The manifest of a file that can be resumed."""
    if archive.manifest["kind"] != "checkpoint":
        raise CheckpointError(f"{archive.name} holds only weights, so it cannot be resumed. Use load_parameters.")
    if reason := archive.manifest.get("inexact"):
        raise CheckpointError(f"{archive.name} cannot be resumed, though load_parameters reads it. {reason}")
    return archive.manifest


def continue_training(
    path: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    script: str | os.PathLike[str] | None = None,
    allow_changes: bool = False,
    replace_arguments: bool = False,
) -> None:
    """Run the script that wrote a checkpoint, and continue its run from there. This is ``bricks resume``.

    ``arguments`` follow the recorded ones, or with ``replace_arguments`` take their place. ``script`` names the
    script if it was edited or moved. ``allow_changes`` accepts a different graph or dataset.
    """
    import runpy

    file = Path(path).resolve()
    (manifest, recorded), _ = read_with_fallback(file, _recorded_command, quiet=True)
    given = (*(() if replace_arguments else recorded["arguments"]), *arguments)
    command = _command_to_run(file, recorded, given, None if script is None else Path(script).resolve())
    request = Request(file, manifest, allow_changes, command)
    settings = dict(manifest["settings"])
    if manifest["ranks"] != process.ranks:  # The cores are shared out anew.
        settings.pop("BRICKS_THREADS", None)
    with _started_as(command, settings):
        _scripts.append(Script(request))
        try:
            if command.module is None:
                runpy.run_path(str(command.script), run_name="__main__")
            else:
                runpy.run_module(command.module, run_name="__main__", alter_sys=True)
        except SystemExit as error:
            if request.served or error.code:
                raise
        finally:
            _scripts.pop()
    if not request.served:
        raise CheckpointError(
            f"{command.script} ended without resuming {file}, which its call number {manifest['call'] + 1} of "
            "MainLoop.run() wrote. Check that its arguments still lead there."
        )


def _recorded_command(archive: Archive) -> tuple[dict[str, Any], dict[str, Any]]:
    manifest = run_manifest(archive)
    if manifest["command"] is None:
        raise CheckpointError(
            f"{archive.name} was written by a notebook, an interactive session or a loop inside another. "
            "Resume it by building the same loop with Checkpoint(path, resume=True)."
        )
    keys = ("script", "directory", "folder", "module", "arguments", "sha256")
    return manifest, {key: manifest["command"][key] for key in keys}


def _command_to_run(file: Path, recorded: dict[str, Any], arguments: tuple[str, ...], script: Path | None) -> Command:
    # The script is beside the checkpoint if the whole folder moved, and where it was if only the checkpoint did.
    folders = [file.parent, Path(recorded["folder"])]
    places = [(Path(os.path.normpath(folder / recorded["script"])), folder) for folder in folders]
    found = [(place, folder) for place, folder in places if place.is_file()]
    if script is None:
        if not found:
            raise CheckpointError(f"The script {places[0][0]} that wrote {file} is gone. Name it with --script.")
        unchanged = [(place, folder) for place, folder in found if _digest(place) == recorded["sha256"]]
        script, folder = (unchanged or found)[0]
        if is_installed(script) or not unchanged:
            reason = "is part of the Python installation" if unchanged else f"has changed since {file} was saved"
            raise CheckpointError(f"{script} {reason}. If it is the script to run, pass --script {script}")
        folders = [folder]
    elif not script.is_file():
        raise CheckpointError(f"There is no script at {script}.")
    else:
        folders = [folder for place, folder in found if place == script] or folders[::-1]
    directories = [Path(os.path.normpath(folder / recorded["directory"])) for folder in folders]
    directory = next((directory for directory in directories if directory.is_dir()), script.parent)
    module = recorded["module"] if _module_root(script, recorded["module"]) else None
    return Command(script, module, arguments, directory, _digest(script))


def _module_root(script: Path, module: str | None) -> Path | None:
    """The folder from which ``python -m module`` runs this script, if there is one."""
    parts = (*(module or "").split("."), *(["__main__"] if script.stem == "__main__" else []))
    return script.parents[len(parts) - 1] if script.with_suffix("").parts[-len(parts) :] == parts else None


@contextmanager
def _started_as(command: Command, settings: dict[str, str]) -> Iterator[None]:
    """Makes this process look, for a while, as if the command had started it."""
    import importlib.util

    with ExitStack() as stack:
        for variable, name in _RESUMED_SETTINGS.items():
            if variable in settings and variable not in os.environ:
                os.environ[variable] = settings[variable]
                stack.callback(os.environ.pop, variable, None)
                if name in vars(config):  # It was read already, so the variable would come too late.
                    stack.enter_context(config.override(**{name: settings[variable]}))
            elif variable in settings and settings[variable] != os.environ[variable]:
                notify(f"{variable} is {os.environ[variable]} but was {settings[variable]}, so results may differ.")
        stack.enter_context(chdir(command.directory))
        stack.callback(setattr, sys, "argv", sys.argv)
        stack.callback(setattr, sys, "path", sys.path)
        sys.argv = [str(command.script), *command.arguments]
        sys.path = [str(_module_root(command.script, command.module) or command.script.parent), *sys.path]
        if command.module is not None:
            # An installed package of the same name must not run in place of the script that was checked.
            top = importlib.util.find_spec(command.module.partition(".")[0])
            places = [] if top is None else top.submodule_search_locations or [str(top.origin)]
            if not any(command.script.is_relative_to(Path(place).resolve()) for place in places):
                raise CheckpointError(f"The module {command.module} is no longer {command.script}.")
        yield
