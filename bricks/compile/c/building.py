"""Building shared libraries through the cache."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bricks.config import available_cores

from ..cache import Entry
from .toolchain import Toolchain, current_toolchain


class Recipe(NamedTuple):
    """A library: ``key`` stands for all that it holds, and ``sources`` are its files."""

    key: str
    sources: Sequence[str]
    flags: Sequence[str] = ()


def libraries(recipes: Sequence[Recipe]) -> list[Path]:
    """The library for each recipe. Those that are missing are built side by side."""
    toolchain = current_toolchain()
    entries = {recipe.key: Entry("c", toolchain.identity + recipe.key, ".so") for recipe in recipes}
    found = {key: path for key, entry in entries.items() if (path := entry.find())}
    if missing := {recipe.key: recipe for recipe in recipes if recipe.key not in found}:
        found |= _build(missing, entries, toolchain)
    return [found[recipe.key] for recipe in recipes]


def _build(recipes: dict[str, Recipe], entries: dict[str, Entry], toolchain: Toolchain) -> dict[str, Path]:
    from concurrent.futures import ThreadPoolExecutor

    # The runtime's calls into CPython are resolved when it is loaded, which macOS allows only if asked.
    link = ["-shared", "-lm", "-pthread", *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])]
    built, folders, jobs = {}, {}, {}
    with ExitStack() as cleanup, ThreadPoolExecutor(available_cores()) as pool:
        for key, recipe in recipes.items():
            folders[key] = folder = cleanup.enter_context(entries[key].workspace())
            for part, source in enumerate(recipe.sources):
                (folder / f"{part}.c").write_text(source)
            commands = ([*recipe.flags, "-c", f"{part}.c"] for part in range(len(recipe.sources)))
            jobs[key] = [pool.submit(toolchain.run, command, folder) for command in commands]
        for key, compiles in jobs.items():
            for job in compiles:
                job.result()
            toolchain.run([*(f"{part}.o" for part in range(len(compiles))), *link, "-o", "library"], folders[key])
            built[key] = entries[key].publish(folders[key] / "library")
    return built
