"""Writing files so that a crash, a full disk or a second run never costs the copy that is there."""

from __future__ import annotations

import errno
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from bricks.launcher import process
from bricks.serialization.messages import notify

UNAWARE = "Several ranks were started: pass distributed=True to MainLoop, or give each rank a path of its own."
_locked: set[Path] = set()  # POSIX locks keep other processes out, but not other threads.
_locked_guard = threading.Lock()


class CheckpointError(RuntimeError):
    """A checkpoint cannot be read, written or resumed."""


def previous_path(path: Path) -> Path:
    """Where the save before the latest is kept."""
    return path.with_name(path.name + ".previous")


def temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def live_path(path: Path) -> Path:
    """Where the rows are that a run has logged since it saved to ``path``."""
    return path.with_name(f".{path.name}.live")


def error_path(path: Path) -> Path:
    """Where a state goes that must not replace the last good save."""
    return path.with_name(f"{path.stem}.error{path.suffix}")


def numbered_path(path: Path, iterations: int) -> Path:
    """The name under which one of the last few saves is kept: run.iter1200.bricks."""
    return path.with_name(f"{path.stem}.iter{iterations}{path.suffix}")


def numbered_paths(path: Path) -> dict[int, Path]:
    """The saves that are kept beside ``path`` under their iteration, oldest first."""
    pattern = re.compile(rf"{re.escape(path.stem)}\.iter(\d+){re.escape(path.suffix)}")
    matches = filter(None, map(pattern.fullmatch, os.listdir(path.parent)))
    return dict(sorted((int(match[1]), path.with_name(match[0])) for match in matches))


def home_of(path: Path) -> Path:
    """The file that ``path`` is the fallback or a numbered save of, or else itself."""
    return path.with_name(re.sub(r"(?<=.)\.iter\d+(?=(\.[^.]*)?$)", "", path.name.removesuffix(".previous")))


@contextmanager
def replacing(path: Path, *, keep_previous: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is complete and on disk. The caller holds the path's lock."""
    temporary = temporary_path(path)
    try:
        temporary.unlink(missing_ok=True)
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_previous and path.exists():
            previous_path(path).unlink(missing_ok=True)
            try:
                os.link(path, previous_path(path))
            except OSError:  # No hard links here. Readers that find the temporary file but no path use the fallback.
                os.replace(path, previous_path(path))
        os.replace(temporary, path)
        _sync_folder(path.parent)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def duplicate(source: Path, path: Path) -> None:
    """Make ``path`` a second name for a file that is never changed in place, or failing that a copy."""
    temporary = temporary_path(path)
    try:
        temporary.unlink(missing_ok=True)
        os.link(source, temporary)
        os.replace(temporary, path)
        temporary.unlink(missing_ok=True)  # Renaming does nothing if both names are already one file.
    except OSError:
        with replacing(path) as file, open(source, "rb") as original:
            shutil.copyfileobj(original, file)


def _unwritable(path: Path, error: OSError) -> OSError:
    return OSError(error.errno, f"Cannot save: {error.strerror or error}. Any earlier save is intact", str(path))


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the right to write ``path``, and makes its folder. The lock dies with the process."""
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} is a folder or a device. Give the name of a file, such as run.bricks.")
    lock = _lock_path(path)
    advice = UNAWARE if process.unaware else "Stop it first, or give this run another path."
    busy = CheckpointError(f"Another live run is saving to {path}. {advice}")
    with _locked_guard:
        if lock in _locked:
            raise busy
        _locked.add(lock)
    try:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            descriptor = _acquire(lock)
        except OSError as error:
            raise _unwritable(path, error) from error
        if descriptor is None:
            raise busy
        owner = os.getpid()
        try:
            yield
        finally:
            if os.getpid() == owner:
                with suppress(OSError):
                    lock.unlink()
            os.close(descriptor)
    finally:
        _locked.discard(lock)


def _lock_path(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name}.lock")


def is_locked(path: Path) -> bool:
    """Whether a live run, in this process or another, saves to ``path``."""
    lock = _lock_path(path)
    with _locked_guard:
        if lock in _locked:  # Opening the file and closing it would release this process's own lock.
            return True
        with suppress(OSError), open(lock, "rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return True
    return False


def _acquire(lock: Path) -> int | None:
    import fcntl

    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            # Unlike flock, this lock does not live on in forked workers.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                return None
            notify(f"{lock.parent} does not support locks, so nothing stops a second run from saving there too.")
            return descriptor
        with suppress(FileNotFoundError):  # The last holder may have removed the file that was opened.
            if os.path.samestat(os.fstat(descriptor), os.stat(lock)):
                return descriptor
        os.close(descriptor)


def aside_paths(path: Path) -> Iterator[Path]:
    """The names that files moved out of the way of ``path`` get: run.1.bricks, run.2.bricks and so on."""
    return (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))


def is_free(path: Path) -> bool:
    return not os.path.lexists(path) and not previous_path(path).exists()


def following(path: Path, main: Path, renamed: Path) -> Path:
    """Where a run's other file belongs once ``main`` is called ``renamed``: run.1.best.bricks or best.1.bricks."""
    if path.parent == main.parent and path.name.startswith(main.stem + "."):
        return path.with_name(renamed.stem + path.name.removeprefix(main.stem))
    aside = re.fullmatch(rf"{re.escape(main.stem)}(\.\d+)", renamed.stem)
    return path.with_name(path.stem + aside[1] + path.suffix) if aside else path


def move_aside(path: Path, numbered_after: int = -1, to: Path | None = None) -> Path:
    """Rename a file and its earlier saves to a free name, ``to`` if it is. Early numbered saves may stay."""
    free = to if to is not None and is_free(to) else next(filter(is_free, aside_paths(path)))
    moves = {old: numbered_path(free, time) for time, old in numbered_paths(path).items() if time > numbered_after}
    moves = {old: new for old, new in moves.items() if not new.exists()}
    for old, new in (moves | {name(path): name(free) for name in (live_path, previous_path)} | {path: free}).items():
        with suppress(FileNotFoundError):
            os.replace(old, new)
    return free
