"""``python -m benchmarks.chart`` draws the first table of docs/performance.md as docs/speed.svg."""

from __future__ import annotations

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = takewhile(lambda line: line.startswith("|"), dropwhile(lambda line: not line.startswith("|"), lines))
    titles, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table)
    ratios = sorted((float(row[titles.index("Ratio")]), row[titles.index("Case")]) for row in rows)

    figure = Figure(figsize=(7, 0.28 * len(ratios) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([name for _, name in ratios], [ratio for ratio, _ in ratios], color="#b5532a")
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times as fast as the faster of JAX and PyTorch")
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bricks"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
