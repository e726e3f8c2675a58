"""The results as one table, in Markdown so that it reads in a terminal and pastes into a page."""

from __future__ import annotations

import platform
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from bricks import __version__
from bricks.config import available_cores

from .cases import Case
from .contenders import BRICKS, CONTENDERS, JAX, TORCH, Contender
from .rounds import Results
from .suites import zoo
from .targets import LIMIT, Row, best_peer

_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "MB": 1e6}
_TEXT_COLUMNS = ("Case", "Unit", "Result", "Target")


def table(cases: list[Case], results: Results) -> str:
    lines = [_cells(case, results) for case in cases if case.name in results.rows or case.name in results.failed]
    lines += _zoo_mean(results)
    figures = [*(contender.title for contender in CONTENDERS), LIMIT]
    titles = ["Case", "Unit", *figures, "First loss", "Ratio", "Needed", "Result", "Target"]
    widths = {
        title: max(len(title), *(len(line.get(title, "")) for line in lines))
        for title in titles
        if any(title in line for line in lines)
    }

    def render(line: dict[str, str]) -> str:
        cells = (f"{line.get(t, ''):{'<' if t in _TEXT_COLUMNS else '>'}{width}}" for t, width in widths.items())
        return f"| {' | '.join(cells)} |"

    header = [{title: title for title in widths}, {title: "-" * width for title, width in widths.items()}]
    return "\n".join(map(render, header + lines))


def _cells(case: Case, results: Results) -> dict[str, str]:
    cells = {"Case": case.name, "Unit": case.unit} | ({"Target": case.target.text} if case.target else {})
    if case.name in results.failed:
        return cells | {"Result": "FAILED"}
    row, unit = results.rows[case.name], _UNITS[case.unit]
    cells |= {key.title if isinstance(key, Contender) else key: _rounded(value / unit) for key, value in row.items()}
    if case.name in results.losses:
        cells["First loss"] = f"{results.losses[case.name]:.4f}"
    if ratio := _ratio(row):
        cells["Ratio"] = f"{ratio:.2f}"
    if case.target:
        try:
            bound = case.target.bound(row, results.rows)
            cells |= {"Needed": _rounded(bound / unit), "Result": "met" if row[BRICKS] <= bound else "MISSED"}
        except KeyError:
            cells["Result"] = "not judged"
    return cells


def _ratio(row: Row) -> float | None:
    return peer / row[BRICKS] if BRICKS in row and (peer := best_peer(row)) else None


def _zoo_mean(results: Results) -> list[dict[str, str]]:
    """A line for the mean of the zoo's ratios, if it has any. It is judged only if every case ran with both peers."""
    rows = [results.rows.get(case.name, {}) for case in zoo.CASES]
    if not (ratios := [ratio for row in rows if (ratio := _ratio(row))]):
        return []
    mean, result = geometric_mean(ratios), "not judged"
    if all(row.keys() >= {BRICKS, JAX, TORCH} for row in rows):
        result = "met" if mean >= zoo.MEAN_TARGET else "MISSED"
    name = f"zoo: geometric mean of {len(ratios)}"
    return [{"Case": name, "Ratio": f"{mean:.2f}", "Result": result, "Target": f"{zoo.MEAN_TARGET} ×"}]


def _rounded(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def machine(contenders: list[Contender], results: Results) -> str:
    """The hardware and the versions that the figures belong to."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    processor = info.partition("model name")[2].partition("\n")[0].strip(" \t:") or platform.machine()
    peak = f", {results.peak / 1e9:.0f} GFLOP/s at best" if results.peak else ""
    versions = ", ".join(
        f"{name} {__version__ if name == 'bricks' else version(name)}"
        for name in dict.fromkeys(c.framework for c in contenders)
    )
    return f"{processor}, {available_cores()} cores{peak}; Python {platform.python_version()}, {versions}."
