"""Built libraries, kept by the hash of their source and toolchain.

An entry is a folder with one library that is named by the hash of its own bytes, so a damaged one is never loaded. It
appears by an atomic rename, and there are no locks: processes that race each build the same thing.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bricks.config import available_cores, config

from .toolchain import Toolchain, current_toolchain

_LINK = ["-shared", "-lm", "-pthread", *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])]


class Recipe(NamedTuple):
    """A library: ``key`` stands for all that it holds, and ``sources`` are its files."""

    key: str
    sources: Sequence[str]
    flags: Sequence[str] = ()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _temporary_cache() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="bricks-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if owner == os.getpid() else None)
    return folder


def _intact(entry: Path) -> Path | None:
    with suppress(OSError):
        return next((path for path in entry.glob("*.so") if _digest(path.read_bytes()) == path.stem), None)
    return None


def _writable(name: str) -> tuple[Path, Path]:
    """The entry to write, and a new folder beside it to build in."""
    try:
        (entry := config.cache / "c" / name).mkdir(parents=True, exist_ok=True)
        return entry, Path(tempfile.mkdtemp(dir=entry))
    except OSError:
        (entry := _temporary_cache() / name).mkdir(exist_ok=True)
        return entry, Path(tempfile.mkdtemp(dir=entry))


_built: dict[tuple[Path, str], Path] = {}


def libraries(recipes: Sequence[Recipe]) -> list[Path]:
    """The library for each recipe. Those that are missing are built side by side."""
    toolchain = current_toolchain()
    names = [_digest((toolchain.identity + recipe.key).encode()) for recipe in recipes]
    found = {name: _intact(_built.get((config.cache, name), config.cache / "c" / name)) for name in names}
    if missing := {name: recipe for name, recipe in zip(names, recipes, strict=True) if not found[name]}:
        found |= _build(missing, toolchain)
    return [path for name in names if (path := found[name])]


def _build(recipes: dict[str, Recipe], toolchain: Toolchain) -> dict[str, Path]:
    from concurrent.futures import ThreadPoolExecutor

    built, jobs = {}, {}
    with ExitStack() as cleanup, ThreadPoolExecutor(available_cores()) as pool:
        for name, recipe in recipes.items():
            entry, folder = _writable(name)
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            for part, source in enumerate(recipe.sources):
                (folder / f"{part}.c").write_text(source)
            parts = range(len(recipe.sources))
            jobs[name] = (
                entry,
                folder,
                [pool.submit(toolchain.run, [*recipe.flags, "-c", f"{part}.c"], folder) for part in parts],
            )
        for name, (entry, folder, compiles) in jobs.items():
            for job in compiles:
                job.result()
            toolchain.run([*(f"{part}.o" for part in range(len(compiles))), *_LINK, "-o", "library"], folder)
            built[name] = (folder / "library").replace(entry / f"{_digest((folder / 'library').read_bytes())}.so")
            _built[config.cache, name] = entry
    return built
