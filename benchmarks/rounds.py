"""Runs the cases in rounds. Each round has new processes, which take turns at each case."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from . import jobs
from .agreement import require_agreement
from .cases import Case
from .contenders import BRICKS, GRAPHED, KEEP_FREED_MEMORY, Contender, Failure, process
from .suites.feedforward import MATMUL
from .targets import LIMIT, Row


@dataclass
class Results:
    """By case: each contender's best figure, and the first loss. ``peak`` is in FLOP/s."""

    rows: dict[str, Row] = field(default_factory=dict)
    losses: dict[str, float] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    peak: float | None = None


class Round(ExitStack):
    """The processes of one round."""

    def __init__(self, jax_cache: str) -> None:
        super().__init__()
        self.shared: dict[Contender, Callable[..., Any]] = {}
        # Bricks has a compile cache by default, so JAX is given its own.
        self.warm = {"JAX_COMPILATION_CACHE_DIR": jax_cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def ask(self, contender: Contender, where: str, *request: Any) -> Any:
        if where != "shared":
            with TemporaryDirectory() as empty:
                cold = {"BRICKS_CACHE": empty, "JAX_ENABLE_COMPILATION_CACHE": "false"}
                with process(contender, cold if where == "cold" else self.warm) as ask:
                    return ask(*request)
        if contender not in self.shared:
            settings = self.warm if contender == BRICKS else self.warm | KEEP_FREED_MEMORY
            self.shared[contender] = self.enter_context(process(contender, settings))
        try:
            return self.shared[contender](*request)
        except Failure:
            del self.shared[contender]  # It may have died. The next case gets a new one.
            raise


def run(cases: list[Case], contenders: list[Contender], rounds: int, seconds: float, deadline: float) -> Results:
    """A case that fails is reported on standard error and left without figures, and the others go on.

    No case starts later than ``deadline`` seconds from now.
    """
    results, end = Results(), monotonic() + deadline
    with TemporaryDirectory() as jax_cache:
        for number in range(1, rounds + 1):
            with Round(jax_cache) as current:
                for case in cases:
                    entered = [contender for contender in case.contenders if contender in contenders]
                    if not entered or case.name in results.failed or (case.once and number > 1):
                        continue
                    if monotonic() > end:
                        print(f"Round {number} of {rounds}: no time left for {case.name}", file=sys.stderr)
                        continue
                    print(f"Round {number} of {rounds}: {case.name}", file=sys.stderr)
                    try:
                        if number == 1:
                            _prepare(current, case, entered, results)
                    except Failure as failure:
                        print(f"{case.name}: {failure}", file=sys.stderr)
                        results.failed.add(case.name)
                    else:
                        _measure(current, case, entered, seconds, results)
    _add_limits(cases, results)
    return results


def _measure(current: Round, case: Case, entered: list[Contender], seconds: float, results: Results) -> None:
    """Figures are shown as they come, so that a run which is cut short still has some."""
    row = results.rows.setdefault(case.name, {})
    for contender in entered:
        try:
            figure = current.ask(contender, case.process, case.job, case.subject, seconds)
        except Failure as failure:
            print(f"{case.name}: {failure}", file=sys.stderr)
            results.failed.add(case.name)
        else:
            row[contender] = min(figure, row.get(contender, figure))
            print(f"    {contender.title}: {figure:.3g}", file=sys.stderr)
    if case.name in results.failed:
        del results.rows[case.name]


def _prepare(current: Round, case: Case, entered: list[Contender], results: Results) -> None:
    """Fill the cache for a warm case, and compare the contenders on a step."""
    if case.process == "warm":
        for contender in entered:
            current.ask(contender, "shared", case.job, case.subject, 0)
    # A captured step has run a few times already, and cannot correct its ε as the others do.
    alike = [contender for contender in entered if not contender.builder and contender != GRAPHED]
    if case.job is jobs.step and alike:
        trials = {contender: current.ask(contender, "shared", jobs.trial, case.subject) for contender in alike}
        require_agreement(trials)
        if (first := trials[alike[0]].first).ndim == 0:
            results.losses[case.name] = float(first)


def _add_limits(cases: list[Case], results: Results) -> None:
    if MATMUL.name in results.rows:
        work = {c.name: c.subject.flop() for c in cases if c.job is jobs.step and c.name in results.rows}
        # Steps count too. A peak that came out too low would make the targets easier.
        everything = work | {MATMUL.name: 2 * MATMUL.subject**3}
        results.peak = max(flop / min(results.rows[name].values()) for name, flop in everything.items())
        for name, flop in work.items():
            results.rows[name][LIMIT] = flop / results.peak
