"""What a case is, and choosing among those in ``suites``."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal

from . import jobs, suites
from .contenders import BRICKS, JAX, PEERS, TORCH, Contender
from .models import Model
from .targets import Target, relaxed, within


@dataclass(frozen=True)
class Case:
    """``process`` is the contender's shared one, or a new one with a warm or an empty compile cache.

    A figure that is not a time is measured ``once``, not in every round.
    """

    name: str
    job: Callable[[Contender, Any, float], float]
    subject: Any
    target: Target | None = None
    peers: tuple[Contender, ...] = ()
    unit: str = "ms"
    process: Literal["shared", "warm", "cold"] = "shared"
    once: bool = False

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return BRICKS, *self.peers


def steps(
    name: str, model: Model, target: Target, peers: tuple[Contender, ...] = PEERS, **variants: dict[str, Any]
) -> list[Case]:
    """A model's step, and that of each variant, which changes some of the model's fields."""
    return [Case(name, jobs.step, model, target, peers)] + [
        Case(f"{name}-{label}", jobs.step, replace(model, **changes), relaxed(target), peers)
        for label, changes in variants.items()
    ]


def first_steps(name: str, model: Model) -> list[Case]:
    return [
        Case(f"start-{cache}-{name}", jobs.first_step, model, within(times, JAX), (JAX,), "s", cache)
        for cache, times in (("cold", 2), ("warm", 0.5))
    ]


def memory(name: str, model: Model) -> Case:
    return Case(f"memory-{name}", jobs.peak_memory, model, within(0.5, TORCH), (TORCH,), "MB", "warm", once=True)


def all_cases() -> list[Case]:
    modules = [import_module(f"{suites.__name__}.{module.name}") for module in pkgutil.iter_modules(suites.__path__)]
    return [case for module in modules for case in module.CASES]


def select(cases: list[Case], names: list[str]) -> list[Case]:
    """The case of each name, or else those whose names contain it, with the cases that their targets read."""
    chosen = set()
    for name in names or [""]:
        found = [case for case in cases if case.name == name] or [case for case in cases if name in case.name]
        if not found:
            raise LookupError(f"No case's name contains {name!r}. The cases are {', '.join(c.name for c in cases)}.")
        for case in found:
            chosen |= {case.name, *(case.target.needs if case.target else ())}
    return [case for case in cases if case.name in chosen]
