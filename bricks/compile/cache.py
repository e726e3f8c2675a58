"""Built code, kept by the hash of all that went into it.

An entry is a folder with one file that is named by the hash of its own bytes, so a damaged one is never loaded. It
appears by an atomic rename, and there are no locks: processes that race each build the same thing.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from bricks.config import config

# The entries that this process had to put elsewhere, since the cache cannot be written.
_moved: dict[Path, Path] = {}


class CompilerError(RuntimeError):
    """There is no compiler, or it failed."""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _temporary_cache() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="bricks-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if owner == os.getpid() else None)
    return folder


class Entry:
    """The place in the cache of one back end's file, for which ``key`` stands."""

    def __init__(self, backend: str, key: str, suffix: str) -> None:
        self.home, self.suffix = config.cache / backend / _digest(key.encode()), suffix

    def find(self) -> Path | None:
        with suppress(OSError):
            files = _moved.get(self.home, self.home).glob(f"*{self.suffix}")
            return next((path for path in files if _digest(path.read_bytes()) == path.stem), None)
        return None

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A new folder to build in."""
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            folder = tempfile.mkdtemp(dir=self.home)
        except OSError:
            _moved[self.home] = _temporary_cache() / self.home.name
            _moved[self.home].mkdir(exist_ok=True)
            folder = tempfile.mkdtemp(dir=_moved[self.home])
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, built: Path) -> Path:
        """Move a file from a workspace into the entry."""
        return built.replace(built.parent.parent / f"{_digest(built.read_bytes())}{self.suffix}")
