"""Targets. Each works out the highest figure that Bricks may have, from the figures of the same run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .contenders import BRICKS, GRAPHED, JAX, PEERS, TORCH, Contender

# A case's figures by contender. LIMIT is the time of its matrix products alone, at the machine's peak.
Row = dict[Contender | str, float]
LIMIT = "Limit"


@dataclass(frozen=True)
class Target:
    """``bound(row, rows)`` raises ``KeyError`` if a figure was not measured. ``needs`` are the cases that it reads."""

    text: str
    bound: Callable[[Row, dict[str, Row]], float]
    needs: tuple[str, ...] = ()

    def __or__(self, other: Target) -> Target:
        return self._joined(other, f"{self.text} or {other.text}", max)

    def __and__(self, other: Target) -> Target:
        return self._joined(other, f"{self.text}, and {other.text}", min)

    def _joined(self, other: Target, text: str, choose: Callable[[float, float], float]) -> Target:
        return Target(text, lambda *run: choose(self.bound(*run), other.bound(*run)), self.needs + other.needs)


def best_peer(row: Row) -> float | None:
    return min((row[peer] for peer in (*PEERS, GRAPHED) if peer in row), default=None)


def faster(times: float, than: Contender | None = None) -> Target:
    """So many times as fast as one contender, or by default as the fastest peer, given both JAX and PyTorch."""
    if than:
        return Target(f"{times:.3g} × {than.title}", lambda row, rows: row[than] / times)
    return Target(f"{times:.3g} ×", lambda row, rows: min(row[JAX], row[TORCH], best_peer(row)) / times)


def within(times: float, of: Contender | str) -> Target:
    """At most so many times the figure of a contender, of ``LIMIT``, or of Bricks in the case of that name."""
    if isinstance(of, Contender):
        return Target(f"≤ {times:g} × {of.title}", lambda row, rows: times * row[of])
    if of == LIMIT:
        return Target(f"≤ {times:g} × limit", lambda row, rows: times * row[LIMIT], ("matmul",))
    return Target(f"≤ {times:g} × {of}", lambda row, rows: times * rows[of][BRICKS], (of,))


def microseconds(count: float) -> Target:
    return Target(f"≤ {count:g} µs", lambda row, rows: count * 1e-6)


def relaxed(target: Target) -> Target:
    """For a model at other sizes or written another way: 0.75 of its target or 1.5 × the limit, and never slower."""
    eased = Target(f"0.75 of ({target.text})", lambda *run: target.bound(*run) / 0.75, target.needs)
    return (eased | within(1.5, LIMIT)) & faster(1)
