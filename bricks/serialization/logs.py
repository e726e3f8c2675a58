"""The log on disk: chunks of rows, stored by column, of which a save encodes only those that changed."""

from __future__ import annotations

import base64
import json
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bricks.serialization.archive import Archive, to_json
from bricks.serialization.capture import Capture, parse_dtype
from bricks.serialization.files import CheckpointError
from bricks.serialization.restore import ABSENT, Restore

CHUNK_ROWS = 4096
# A shorter column stays readable as text.
_PACKED_FROM = 16
_PACKED: dict[type, str] = {float: "float", **{np.dtype(code).type: np.dtype(code).name for code in "?bBhHiIlLefd"}}

Rows = Iterable[tuple[int, Mapping[Any, Any]]]


def encode_rows(rows: Rows, problems: dict[str, str], label: str = "log") -> list[Any]:
    """A chunk, as JSON values: a table for each set of names. Records that cannot be saved go in ``problems``."""
    groups: defaultdict[tuple[Any, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for time, row in rows:
        times, values = groups[tuple(row)]
        times.append(time)
        values.extend(row.values())
    capture = Capture(inline=True)
    tables: list[Any] = []
    for names, (times, values) in groups.items():
        columns = []
        for position, name in enumerate(names):
            path = f"{len(tables)}.{position}"
            columns.append(_encode_column(values[position :: len(names)], path, capture))
            for reason in capture.problems.values():
                problems.setdefault(f"{label}[{name!r}]", reason)
            capture.problems.clear()
        encoded_names = [Capture(inline=True).tree(name, "", graphs=False) for name in names]
        tables.append({"iterations": times, "names": encoded_names, "columns": columns})
    return tables


def _encode_column(values: list[Any], path: str, capture: Capture) -> Any:
    types = set(map(type, values))
    if len(values) >= _PACKED_FROM and len(types) == 1 and (kind := _PACKED.get(type(values[0]))):
        data = np.array(values, np.dtype(kind).newbyteorder("<")).tobytes()
        return {"packed": kind, "data": base64.b64encode(data).decode()}
    return values if types <= {int, bool, str} else capture.tree(values, path, graphs=False)


class Table(NamedTuple):
    """Rows that have the same names."""

    times: list[int]
    names: list[Any]
    columns: list[list[Any]]


def decode_tables(chunk: list[Any]) -> list[Table]:
    """Undoes ``encode_rows``, without the records that could not be saved."""
    restore, tables = Restore(), []
    for number, table in enumerate(chunk):
        times, names = table["iterations"], [restore.value(name) for name in table["names"]]
        columns = [_decode_column(column, f"{number}.{i}", restore) for i, column in enumerate(table["columns"])]
        lengths = set(map(len, columns))
        if set(map(type, times)) != {int} or lengths - {len(times)} or len(set(names)) > len(columns):
            raise ValueError("the log has a malformed table")
        general = [new for new, old in zip(columns, table["columns"], strict=True) if isinstance(old, list)]
        if id(ABSENT) not in map(id, chain(names, *general)):
            tables.append(Table(times, names, columns))
            continue
        for time, *values in zip(times, *columns, strict=True):
            row = {k: [v] for k, v in zip(names, values, strict=True) if k is not ABSENT and v is not ABSENT}
            tables.append(Table([time], list(row), list(row.values())))
    return tables


def _decode_column(encoded: Any, path: str, restore: Restore) -> list[Any]:
    if isinstance(encoded, list):
        if {dict, list}.isdisjoint(map(type, encoded)):
            return encoded
        return [restore.value(node, f"{path}[{i}]") for i, node in enumerate(encoded)]
    array = np.frombuffer(base64.b64decode(encoded["data"]), parse_dtype(encoded["packed"]).newbyteorder("<"))
    return array.tolist() if encoded["packed"] == "float" else list(array)


def rows_of(tables: list[Table], cls: type = dict) -> Iterable[tuple[int, Any]]:
    """The rows of a chunk in order, each as a ``cls``."""
    rows = []
    for times, names, columns in (table for table in tables if table.names):
        # Copying a template and filling it by column, with no loop in Python, is twice as fast as building each row.
        filled = list(map(cls, repeat(dict.fromkeys(names), len(times))))
        for name, column in zip(names, columns, strict=True):
            deque(map(dict.__setitem__, filled, repeat(name), column), maxlen=0)
        rows.append(zip(times, filled, strict=True))
    return rows[0] if len(rows) == 1 else sorted(chain(*rows), key=itemgetter(0))


def decode_status(chunk: list[Any]) -> dict[str, Any]:
    ((_, status),) = rows_of(decode_tables(chunk))
    return status


@dataclass(frozen=True)
class StoredLog:
    """The log in a checkpoint: each chunk's encoding and its tables."""

    status: dict[str, Any]
    chunks: list[tuple[bytes, list[Table]]]

    @classmethod
    def read(cls, archive: Archive) -> StoredLog:
        members = archive.manifest["members"]
        if "status.json" not in members:
            raise CheckpointError(f"{archive.name} holds only weights, and no log. Give the checkpoint of a run.")
        encoded = [archive.read(member) for member in members if member.startswith("log/")]
        chunks = [(data, decode_tables(json.loads(data))) for data in encoded]
        return cls(decode_status(archive.json("status.json")), chunks)

    def rows(self, cls: type = dict) -> Iterable[tuple[int, Any]]:
        return chain.from_iterable(rows_of(tables, cls) for _, tables in self.chunks)


class LogEncoder:
    """Encodes a growing log, which may begin as a stored one. ``problems`` has the records that could not be saved."""

    def __init__(self, stored: StoredLog | None = None) -> None:
        self.problems: dict[str, str] = {}
        # The last iteration of each full chunk, and its encoding.
        full = stored.chunks[:-1] if stored else []
        self._full = [(max(table.times[-1] for table in tables), data) for data, tables in full]

    def members(self, log: Mapping[int, Any], status: Mapping[str, Any], oldest_change: float) -> dict[str, bytes]:
        """The members that hold a log, in which no row before ``oldest_change`` has changed since the last call."""
        while self._full and self._full[-1][0] >= oldest_change:
            self._full.pop()
        last = self._full[-1][0] if self._full else -math.inf
        times = sorted([time for time in log if time > last])
        parts = [times[start : start + CHUNK_ROWS] for start in range(0, len(times), CHUNK_ROWS)] or [[]]
        rows = (zip(part, map(log.__getitem__, part), strict=True) for part in parts)
        encoded = [to_json(encode_rows(chunk, self.problems)) for chunk in rows]
        self._full += [(part[-1], data) for part, data in zip(parts[:-1], encoded, strict=False)]
        chunks = [*(data for _, data in self._full), encoded[-1]]
        members = {f"log/{number}.json": data for number, data in enumerate(chunks)}
        return {"status.json": to_json(encode_rows([(0, status)], self.problems, "status")), **members}
