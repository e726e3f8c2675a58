"""``bricks plot``."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bricks.cli.reading import NotYetError, printable, reading
from bricks.extensions.records import unknown
from bricks.serialization import CheckpointError
from bricks.serialization.archive import new_file
from bricks.serialization.files import is_locked, live_path
from bricks.serialization.live import read_progress
from bricks.serialization.messages import notify
from bricks.serialization.tables import as_number, optional

MAX_PANELS = 36
_SUFFIXES = (".png", ".svg", ".pdf")
_STYLES = ("-", "--", ":", "-.")
#: A run's numbers by record and iteration.
Curves = dict[str, dict[int, float]]


def plot(files: list[Path], records: list[str] | None, output: Path, log_y: bool, watch: bool, interval: float) -> int:
    if output.suffix not in _SUFFIXES:
        notify(f"bricks: name the picture with one of {', '.join(_SUFFIXES)}, not {output}.")
        return 2
    optional("matplotlib", "plot")
    drawn = None
    try:
        while drawn is None or watch:
            if (versions := _versions(files)) == drawn:
                time.sleep(interval)
                continue
            try:
                figure = draw(dict(zip(_labels(files), map(_curves, files), strict=True)), records, log_y)
            except NotYetError as error:
                if not watch or not any(is_locked(file.resolve()) for file in files):
                    raise
                message = f"Waiting for the run. {error}"
            else:
                _save(figure, output)
                message = f"Wrote {output}."
            if drawn is None:
                notify(message + (f" Keeping {output} current until Ctrl-C." if watch else ""))
            drawn = versions
            time.sleep(interval if watch else 0)
    except KeyboardInterrupt:
        return 130
    return 0


def _versions(files: Sequence[Path]) -> list[tuple[int, int, int]]:
    versions = []
    for path in (path for file in files for path in (file, live_path(file.resolve()))):
        with suppress(OSError):
            status = path.stat()
            versions.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return versions


def _labels(files: Sequence[Path]) -> list[str]:
    """Each file's path below the folder that they share."""
    paths = [os.path.abspath(file) for file in files]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [os.path.relpath(path, root).removesuffix(".bricks") for path in paths]


def _curves(file: Path) -> Curves:
    with reading(file) as path:
        log = read_progress(path).log
    curves: Curves = {}
    for iteration in sorted(log):
        for name, value in log[iteration].items():
            if (number := as_number(value)) is not None:
                curves.setdefault(str(name), {})[iteration] = number
    return curves


def _panels(names: list[str], records: list[str] | None) -> dict[str, list[str]]:
    if not names:
        raise NotYetError("No number has been logged. Add a monitor, such as TrainingDataMonitoring.")
    if records is None:
        records = [name for name in names if not name.startswith("_")] or names
    panels = {x: [x] if x in names else [name for name in names if fnmatchcase(name, x)] for x in records}
    for pattern, matches in panels.items():
        if not matches:
            raise NotYetError(printable(unknown("record", pattern, names)))
    if len(panels) > MAX_PANELS:
        raise CheckpointError(f"{len(panels)} panels are more than {MAX_PANELS}. Choose records with -r NAME.")
    return panels


def draw(runs: dict[str, Curves], records: list[str] | None, log_y: bool) -> Any:
    """A figure with a panel for each name or pattern in ``records``. Each run keeps one colour."""
    from matplotlib.figure import Figure

    panels = _panels(list(dict.fromkeys(name for curves in runs.values() for name in curves)), records)
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(7, 4.8 * columns), max(4.5, 3.4 * rows)), layout="constrained")
    for place, (title, names) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xlabel="iteration", yscale="log" if log_y else "linear")
        axes.set_title(printable(title), parse_math=False)
        axes.grid(alpha=0.3)
        lines, labels = [], []
        for number, (run, curves) in enumerate(runs.items()):
            for position, name in ((position, name) for position, name in enumerate(names) if name in curves):
                style: Any = {"color": f"C{number}", "linestyle": _STYLES[position % 4]} if len(runs) > 1 else {}
                marker = "." if len(curves[name]) <= 50 else ""
                lines += axes.plot(list(curves[name]), list(curves[name].values()), marker=marker, **style)
                labels.append(": ".join([run] * (len(runs) > 1) + [name] * (names != [title])))
        if any(labels):
            for text in axes.legend(lines, map(printable, labels), loc="upper right", fontsize="small").get_texts():
                text.set_parse_math(False)
    return figure


def _save(figure: Any, output: Path) -> None:
    from matplotlib import rc_context

    with rc_context({"agg.path.chunksize": 10_000}), new_file(output) as file:  # A very long line overflows otherwise.
        figure.savefig(file, format=output.suffix[1:])
