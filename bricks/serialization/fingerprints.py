"""Short descriptions of data and graphs, to tell whether a resumed run is still the same run."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

_SAMPLE, _DEPTH, _EXAMPLE_VALUES, _LINES_SHOWN = 128, 3, 4096, 5


def sample_digest(values: Any) -> str:
    """A hash of evenly spaced examples of a sequence. Its cost does not depend on the sequence's size."""
    digest = hashlib.sha256()
    _feed(digest, values, _DEPTH, _SAMPLE)
    return digest.hexdigest()[:16]


def _feed(digest: Any, value: Any, depth: int, count: int) -> None:
    if isinstance(value, str | bytes | Number | np.generic | None):
        digest.update(ascii(value.item() if isinstance(value, np.generic) else value)[:_EXAMPLE_VALUES].encode())
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject and (depth < _DEPTH or value.ndim == 0):
        digest.update(value.flat[:: value.size // _EXAMPLE_VALUES + 1].tobytes())
    elif depth and isinstance(value, dict):
        _feed(digest, list(islice(value.values(), count)), depth, count)
    elif depth and (isinstance(value, list | tuple | range) or getattr(value, "shape", None)):
        length = value.shape[0] if hasattr(value, "shape") else len(value)
        rows = getattr(value, "iloc", value)
        digest.update(f"[{length}]".encode())
        for index in np.linspace(0, length - 1, min(length, count)).round().astype(int).tolist():
            row = rows[index]
            _feed(digest, np.asarray(row) if hasattr(row, "__array__") else row, depth - 1, 16)


def describe_data(sources: Mapping[str, Any]) -> dict[str, Any]:
    """The size, type and a sample of each source that can be looked at without reading it through."""
    described: dict[str, Any] = {}
    for name, values in sources.items():
        if hasattr(values, "shape") and hasattr(values, "dtype"):
            described[f"shape of {name!r}"] = f"{tuple(values.shape)} {values.dtype}"
        elif isinstance(values, list | tuple | range):
            described[f"length of {name!r}"] = len(values)
        described[f"sample of {name!r}"] = sample_digest(values)
    return described


def data_differences(where: str, saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """One line for each entry in which two fingerprints differ."""
    differences = []
    for key in {**saved, **now}:
        if key.startswith("sample of") and key in saved and key in now and saved[key] != now[key]:
            differences.append(f"{where}: the {key} holds other values (is a split or shuffle unseeded?)")
        elif saved.get(key) != now.get(key):
            differences.append(f"{where}: the {key} was {saved.get(key, 'absent')} and is {now.get(key, 'absent')}")
    return differences


def graph_differences(saved: Sequence[str], now: Sequence[str]) -> list[str]:
    """The first operations that only one of two graphs has."""
    if list(saved) == list(now):
        return []
    # One new operation renumbers all that follow it, so lines are compared without the numbers.
    saved, now = ([re.sub(r"^v\d+: |(?<=\b[vn])\d+\b", "", line) for line in lines] for lines in (saved, now))
    differences = []
    for label, these, others in (("no longer has", saved, now), ("now has", now, saved)):
        lines = list(Counter(these) - Counter(others))
        differences += [f"the graph {label}: {line.strip()}" for line in lines[:_LINES_SHOWN]]
        if len(lines) > _LINES_SHOWN:
            differences.append(f"the graph {label} {len(lines) - _LINES_SHOWN} more operations")
    return differences or ["the graph connects its operations differently"]
