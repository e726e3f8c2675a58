"""Where the main loop's time goes."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TextIO


class Profile:
    """Seconds spent in each section of the loop.

    Initialising, reading data and training are always timed; the extensions only under ``config.profile``.
    """

    def __init__(self) -> None:
        self.initialization = self.read_data = self.train = 0.0
        self.extensions: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._elapsed = 0.0
        self._since: float | None = None

    @property
    def elapsed(self) -> float:
        """Seconds by the clock that the run has trained for, before and after resuming, extensions included."""
        return self._elapsed + (0.0 if self._since is None else perf_counter() - self._since)

    @elapsed.setter
    def elapsed(self, seconds: float) -> None:
        self._elapsed += seconds - self.elapsed

    @contextmanager
    def clock_running(self) -> Iterator[None]:
        self._since = perf_counter()
        try:
            yield
        finally:
            self._elapsed, self._since = self.elapsed, None

    @property
    def total(self) -> defaultdict[tuple[str, ...], float]:
        """Seconds by section. A section includes those whose names extend its own."""
        leaves: dict[tuple[str, ...], float] = {
            ("initialization",): self.initialization,
            ("training", "epoch", "read_data"): self.read_data,
            ("training", "epoch", "train"): self.train,
        }
        for (callback, name), seconds in self.extensions.items():
            parents = {"batch": ("training", "epoch"), "epoch": ("training",)}.get(callback.rpartition("_")[2], ())
            leaves[(*parents, callback, name)] = seconds
        total: defaultdict[tuple[str, ...], float] = defaultdict(float)
        for section, seconds in leaves.items():
            for depth in range(len(section)):
                total[section[: depth + 1]] += seconds
        return total

    def timed(self, name: str, dispatch: Callable[..., None]) -> Callable[..., None]:
        """An extension's ``dispatch``, with its time added to the profile."""

        def call(callback: str, *args: Any) -> None:
            start = perf_counter()
            try:
                dispatch(callback, *args)
            finally:
                self.extensions[callback, name] += perf_counter() - start

        return call

    def report(self, f: TextIO | None = None) -> None:
        """Print a table of the sections, by default to standard error."""
        total = self.total
        whole = sum(seconds for section, seconds in total.items() if len(section) == 1) or 1.0
        lines = [f"{'Section':<44}{'Seconds':>10}{'Share':>9}"]
        for section in sorted(total, key=lambda s: [(-total[s[: i + 1]], name) for i, name in enumerate(s)]):
            label = "  " * (len(section) - 1) + section[-1]
            lines.append(f"{label:<44}{total[section]:>10.3f}{total[section] / whole:>9.1%}")
        print("\n".join(lines), file=f or sys.stderr)
