"""What the script built, as it was before the run changed anything. What is still so belongs to the script."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from bricks.serialization.fingerprints import sample_digest

#: A container of more bytes than this is data: it is saved only if the run has changed it.
DATA_BYTES = 1 << 20
_SHOWN_BYTES, _SAMPLE = 1 << 10, 128


@dataclass
class Start:
    """By path: the ``settings``, the very ``arrays``, and a ``remembered`` form of the ``sequences`` in datasets."""

    settings: dict[str, Any] = field(default_factory=dict)
    arrays: WeakValueDictionary[str, np.ndarray] = field(default_factory=WeakValueDictionary)
    sequences: dict[str, Any] = field(default_factory=dict)


def checksum(array: np.ndarray) -> str:
    return f"{array.dtype} {array.shape} {zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)}"


def as_setting(node: Any, checksums: Iterable[str], array_bytes: int) -> Any:
    """What stands for a container among the settings: its node if that is short and has no arrays, else a checksum."""
    text, arrays = json.dumps(node), "".join(checksums)
    if not arrays and len(text) <= _SHOWN_BYTES:
        return node
    digest = zlib.crc32((text + arrays).encode())
    return {"type": "unchanged", "checksum": f"{digest:08x}", "bytes": len(text) + array_bytes}


def is_summary(setting: Any) -> bool:
    return isinstance(setting, dict) and setting["type"] == "unchanged"


def is_data(setting: Any) -> bool:
    return is_summary(setting) and setting["bytes"] > DATA_BYTES


def is_saved_table(setting: Any) -> bool:
    return is_summary(setting) and not is_data(setting)


def outermost(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that are not part of another."""

    def is_inside(path: str) -> bool:
        return any(mark in ".[" and path[:end] in settings for end, mark in enumerate(path))

    return {path: node for path, node in settings.items() if not is_inside(path)}


def remembered(sequence: Any) -> Any:
    """Enough to tell later whether a dataset's list or array has changed, and into what order a list was put."""
    return list(sequence) if isinstance(sequence, list) else sample_digest(sequence)


def has_changed(sequence: Any, before: Any) -> bool:
    """Judged by a sample, so that the cost does not grow with the data."""
    if not isinstance(sequence, list) or not isinstance(before, list):
        return sample_digest(sequence) != before
    step = len(before) // _SAMPLE + 1
    return len(sequence) != len(before) or list(map(id, sequence[::step])) != list(map(id, before[::step]))


def order_of(sequence: Any, before: Any) -> np.ndarray | None:
    """Where each item of a list used to be, if it has no new ones."""
    if not isinstance(sequence, list) or not isinstance(before, list):
        return None
    places = dict(zip(map(id, before), range(len(before)), strict=True))
    order = list(map(places.get, map(id, sequence)))
    return None if None in order else np.array(order, np.int64)


def is_flat(sequence: Any) -> bool:
    """Whether a list or array has one number or name in each place, as an order has and examples rarely do."""
    if isinstance(sequence, list):
        return all(isinstance(item, int | float | str | np.generic) for item in sequence)
    return sequence.ndim == 1 and not sequence.dtype.hasobject
