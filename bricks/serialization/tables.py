"""A log as a table for other tools: CSV, JSON Lines or a pandas frame."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bricks.serialization.archive import new_file

INDEX = "iterations_done"
Destination = str | os.PathLike[str] | TextIO


class LogTable(dict[int, dict[Any, Any]]):
    """Records by iteration. As a table it has a row for each iteration with a record, and a column for each name.

    >>> import sys
    >>> LogTable({0: {"cost": 2.0}, 5: {"cost": 0.5, "note": "better"}}).to_csv(sys.stdout)
    iterations_done,cost,note
    0,2.0,
    5,0.5,better
    """

    status: dict[str, Any]

    def names(self) -> list[Any]:
        """The names of all records, in order of appearance."""
        return list(dict.fromkeys(chain.from_iterable(map(self.__getitem__, sorted(self)))))

    def channel(self, name: Any) -> dict[int, Any]:
        """The records of one name, by iteration."""
        return {time: self[time][name] for time in sorted(self) if name in self[time]}

    def _titles(self) -> dict[Any, str]:
        """A distinct title for each name."""
        titles: dict[Any, str] = {}
        taken = {INDEX}
        for name in self.names():
            title = str(name)
            while title in taken:
                title += "_"
            titles[name] = title
            taken.add(title)
        return titles

    def to_csv(self, destination: Destination) -> None:
        """Write to a path or a text file. Arrays and containers are JSON, and an absent record is an empty cell."""
        import csv

        titles = self._titles()
        with _text_file(destination) as file:
            # Quoting follows the line ending, so a cell with a lone carriage return needs the default one.
            writer = csv.writer(_UnixLines(file))
            writer.writerow([INDEX, *map(_cell, titles.values())])
            writer.writerows([time, *map(_cell, map(self[time].get, titles))] for time in sorted(self))

    def to_jsonl(self, destination: Destination) -> None:
        """Write one JSON object a row, to a path or a text file. NaN and infinities, which JSON lacks, are strings."""
        titles = self._titles()
        with _text_file(destination) as file:
            for time in sorted(self):
                row = {titles[name]: as_json(value) for name, value in self[time].items()}
                file.write(json.dumps({INDEX: time, **row}) + "\n")

    def to_dataframe(self) -> Any:
        """A pandas frame indexed by iteration."""
        pandas, times, titles = optional("pandas", "pandas"), sorted(self), self._titles()
        columns = {title: [_scalar(self[time].get(name, math.nan)) for time in times] for name, title in titles.items()}
        return pandas.DataFrame(columns, pandas.Index(times, "int64", name=INDEX))


class _UnixLines:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row.removesuffix("\r\n") + "\n")


def optional(module: str, extra: str) -> Any:
    """Import a library that an extra of Bricks installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        raise ModuleNotFoundError(f"This needs {library}, from the extra {extra!r}: pip install {library}") from error


@contextmanager
def _text_file(destination: Destination) -> Iterator[TextIO]:
    import io

    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    with new_file(Path(destination)) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        yield text
        text.detach()


def _scalar(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def as_number(value: Any) -> float | None:
    """A record as a float, if it is one real number."""
    value = _scalar(value)
    is_number = isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool
    return float(value) if is_number else None


def as_json(value: Any) -> Any:
    """A record in the types of strict JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    return value if isinstance(value, str | int | None) else str(value)


def _cell(value: Any) -> Any:
    value = _scalar(value)
    if isinstance(value, int | float | np.number | np.bool_ | None):
        return value
    plain = as_json(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    # A spreadsheet would run such a cell as a formula.
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
