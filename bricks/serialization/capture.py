"""Turns the state of live objects into a tree of JSON values, with arrays and shared variables set apart.

A node is None, a boolean, a string, a finite number, a list, or a dictionary whose ``type`` says what it stands for.
"""

from __future__ import annotations

import base64
import collections
import datetime
import enum
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from bricks.serialization import kinds, starting

#: Stands for something that the script builds again.
KEEP = {"type": "keep"}
#: Values that are saved as text: the class, how to write one and how to read it.
AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, float.__repr__, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "bytearray": (bytearray, bytearray.hex, bytearray.fromhex),
    "path": (PurePath, str, Path),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
}
#: Values that are saved as the arguments that build them.
AS_FIELDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "range": (range, ("start", "stop", "step")),
    "slice": (slice, ("start", "stop", "step")),
    "timedelta": (datetime.timedelta, ("days", "seconds", "microseconds")),
}
DICTS: dict[str, type] = {
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
    "defaultdict": collections.defaultdict,
    "dict": dict,
}
FACTORIES: dict[str, type] = {cls.__name__: cls for cls in (list, dict, set, int, float)}
_PLAIN = frozenset([type(None), bool, int, str])
_SETTINGS = (bool, int, float, str, PurePath, np.number, np.bool_)
_CONTAINERS = (list, tuple, dict, set, frozenset, np.ndarray)
# A longer dictionary is a table rather than a list of options, and counts as one setting.
_MOST_OPTIONS = 1000


def item_path(path: str, key: Any, position: int) -> str:
    return f"{path}[{key!r}]" if type(key) in (str, int) else f"{path}[#{position}]"


class Capture:
    """Collects the state of objects. Each call of ``tree`` adds one; an object met twice is saved once.

    ``arrays`` and ``variables`` map paths to the arrays and shared variables met, and ``problems`` to what could not
    be saved. ``settings`` has the attributes and dictionary items that are numbers or text, and ``fingerprinted`` the
    datasets and schemes. With a ``start``, containers are settings too, and data that is still as it was then is left
    out. With ``noting``, what a ``Start`` needs is collected.
    The objects in ``ignored`` are left out wherever they are met. With ``inline``, arrays go in the tree itself.
    """

    def __init__(
        self,
        ignored: Iterable[Any] = (),
        *,
        copy: bool = False,
        inline: bool = False,
        start: starting.Start | None = None,
        noting: bool = False,
    ) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.variables: dict[str, Any] = {}
        self.problems: dict[str, str] = {}
        self.settings: dict[str, Any] = {}
        self.fingerprinted: dict[str, Any] = {}
        #: The lists and arrays in users' datasets, and the paths of the datasets in which one has changed.
        self.sequences: dict[str, Any] = {}
        self.rearranged: set[str] = set()
        self._copy, self._inline, self._start, self._noting = copy, inline, start, noting
        self._checksums: dict[str, str] = {}
        self._is_state = False  # Within what an object gives as its state, nothing is a setting.
        self._ignored = {id(value): value for value in ignored}
        self._seen: dict[int, tuple[str, Any]] = {}  # Holding each object keeps its id from being used again.
        self._variable_names: dict[int, str] = {}
        self._graphs: list[Any] = []
        self._live_count = 0

    def add_variable(self, name: str, variable: Any) -> str:
        """Record a shared variable, unless it is known already. Returns the name that it has."""
        if id(variable) not in self._variable_names:
            unique, count = name, 1
            while unique in self.variables:
                count += 1
                unique = f"{name}#{count}"
            self.variables[unique], self._variable_names[id(variable)] = variable, unique
        return self._variable_names[id(variable)]

    def tree(self, value: Any, path: str, *, graphs: bool = True) -> Any:
        """The state of ``value``. With ``graphs``, the shared variables under its symbolic variables count too."""
        ignored = self._ignored.pop(id(value), None)
        node = self._node(value, path)
        if ignored is not None:
            self._ignored[id(value)] = ignored
        if self._graphs and graphs:
            from bricks.graph import ComputationGraph

            for variable in ComputationGraph(self._graphs).shared_variables:
                self.add_variable(f"{path}/{variable.name or 'shared'}", variable)
        self._graphs = []
        return node

    def objects(self) -> dict[str, Any]:
        """The objects that have been met, by path."""
        return dict(self._seen.values())

    def _node(self, value: Any, path: str) -> Any:
        if type(value) in _PLAIN or (type(value) is float and math.isfinite(value)):
            return value
        try:
            return self._describe(value, path)
        except Exception as error:  # Whatever one attribute does, the rest must be saved.
            return self._problem(path, f"reading it raised {type(error).__name__}: {error}")

    def _member(self, value: Any, path: str) -> Any:
        """The node of an attribute or a dictionary's item, which may be a setting."""
        live, count = self._live_count, len(self.arrays)
        node = self._node(value, path)
        before = self._start.settings if self._start else {}
        is_plain = isinstance(value, _CONTAINERS) and live == self._live_count and not self._is_state
        if isinstance(value, _SETTINGS):
            self.settings[path] = node
        elif is_plain and (self._noting or path in before):
            names = list(islice(reversed(self.arrays), len(self.arrays) - count))
            size = sum(self.arrays[name].nbytes for name in names)
            self.settings[path] = setting = starting.as_setting(node, map(self._checksum, names), size)
            if starting.is_data(setting) and before.get(path) == setting:
                for name in names:
                    del self.arrays[name]
                return self._live(setting)
        return node

    def _checksum(self, name: str) -> str:
        if name not in self._checksums:
            self._checksums[name] = starting.checksum(self.arrays[name])
        return self._checksums[name]

    def _state(self, state: Any, path: str) -> Any:
        outer, self._is_state = self._is_state, True
        node = self._node(state, path)
        self._is_state = outer
        return node

    def _problem(self, path: str, reason: str) -> Any:
        self.problems[path] = reason
        return self._live(KEEP)

    def _live(self, node: Any) -> Any:
        """Marks a node that can only be restored into an object that the script has built."""
        self._live_count += 1
        return node

    def _describe(self, value: Any, path: str) -> Any:
        cls: Any = type(value)
        if isinstance(value, np.generic):
            if value.dtype.kind in "biuf" and value.itemsize <= 8:
                return {"type": "scalar", "dtype": value.dtype.name, "value": self._node(value.item(), path)}
            return {"type": "scalar", "value": self._array(np.asarray(value), path)}
        if isinstance(value, enum.Enum):
            return {"type": "enum", **class_name(cls), "value": self._node(value.value, path)}
        if id(value) in self._ignored:
            return self._live(KEEP)
        if id(value) in self._seen:
            return self._live({"type": "same", "path": self._seen[id(value)][0]})
        if cls not in (dict, list, np.ndarray) and (node := self._immutable(value, path)) is not None:
            return node
        if kinds.is_structure(cls):
            return self._live(self._structure(value, path))
        if isinstance(value, kinds.CODE) or kinds.is_generator(
            getattr(value, "__self__", None) if _builtin(cls) else 0
        ):
            return self._live(self._generators(value, path))
        if kinds.is_resource(cls) and not kinds.has_state_dict(value):
            return self._live(KEEP)
        self._seen[id(value)] = path, value
        return self._mutable(value, path)

    def _immutable(self, value: Any, path: str) -> Any:
        if isinstance(value, tuple):
            named = class_name(type(value)) if hasattr(value, "_fields") else {}
            return {"type": "tuple", **named, "items": self._items(value, path)}
        for name, (cls, write, _) in AS_TEXT.items():
            if isinstance(value, cls):
                return {"type": name, "value": write(value)}
        for name, (cls, fields) in AS_FIELDS.items():
            if isinstance(value, cls):
                return {"type": name, "items": self._items([getattr(value, field) for field in fields], path)}
        if isinstance(value, str | int):
            return str.__str__(value) if isinstance(value, str) else int(value)
        return None

    def _mutable(self, value: Any, path: str) -> Any:
        cls = type(value)
        if hasattr(cls, "fingerprint") and (holds_data(cls) or hasattr(cls, "get_request_iterator")):
            self.fingerprinted[path] = value
        if kinds.has_state_dict(value):
            before = self._live_count
            state = self._state(value.state_dict(), f"{path}.state_dict()")
            return self._live({"type": "state_dict", "state": state, "live": self._live_count > before})
        if isinstance(value, np.ndarray):
            return self._array(value, path)
        if isinstance(value, list):
            return self._items(value, path)
        if isinstance(value, dict):
            return self._dict(value, path)
        if isinstance(value, collections.deque):
            return {"type": "deque", "items": self._items(value, path), "maxlen": value.maxlen}
        if isinstance(value, set | frozenset):
            items = self._items(sorted(value, key=repr), path)  # Their own order differs between processes.
            return {"type": "set" if isinstance(value, set) else "frozenset", "items": items}
        if kinds.is_generator(value):
            kind, state = kinds.generator_state(value)
            return {"type": "generator", "kind": kind, "state": self._state(state, f"{path}.state")}
        return self._object(value, path)

    def _items(self, items: Iterable[Any], path: str) -> list[Any]:
        return [item if type(item) in _PLAIN else self._node(item, f"{path}[{i}]") for i, item in enumerate(items)]

    def _dict(self, value: dict[Any, Any], path: str) -> Any:
        node: dict[str, Any] = {"type": next(name for name, cls in DICTS.items() if isinstance(value, cls))}
        if getattr(value, "default_factory", None) in FACTORIES.values():
            node["factory"] = value.default_factory.__name__  # type: ignore[attr-defined]
        options = not self._is_state and len(value) <= _MOST_OPTIONS and all(type(key) in (str, int) for key in value)
        if options:
            self.settings[f"{path}.keys()"] = list(value)
        describe = self._member if options else self._node
        node["items"] = [
            [self._node(key, f"{path}.keys[{i}]"), describe(item, item_path(path, key, i))]
            for i, (key, item) in enumerate(value.items())
        ]
        return node

    def _array(self, array: np.ndarray, path: str) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            return self._problem(path, "it is a masked array")
        if array.dtype.hasobject:
            return {"type": "objects", "shape": list(array.shape), "items": self._items(array.flat, path)}
        if self._inline:
            data = base64.b64encode(array.tobytes()).decode()
            return {"type": "array", "dtype": dtype_name(array.dtype), "shape": list(array.shape), "data": data}
        self.arrays[path] = np.array(array) if self._copy else np.asarray(array)
        in_place = self._noting or (self._start is not None and self._start.arrays.get(path) is array)
        return {"type": "array", "name": path, **({"in_place": True} if in_place else {})}

    def _object(self, value: Any, path: str) -> Any:
        cls = type(value)
        in_python = hasattr(value, "__dict__") or hasattr(cls, "__slots__")
        users = kinds.is_users(cls.__module__)
        # A library's iterator or array keeps its contents out of sight, whatever attributes it shows.
        if not in_python or (not users and (isinstance(value, Iterator) or hasattr(cls, "__array__"))):
            del self._seen[id(value)]
            return self._problem(path, f"it is a {cls.__name__}")
        before, saved = self._live_count, {}
        for name, item in kinds.attributes(value).items():
            where = f"{path}.{name}"
            if isinstance(item, _SETTINGS) or not holds_data(cls) or holds_data(type(item)) or kinds.is_generator(item):
                saved[name] = self._member(item, where)
            elif _is_watched(cls, item) and (node := self._rearranged(item, where)) is not KEEP:
                saved[name] = node
                self.rearranged.add(path)
            elif (node := self._generators(item, where)) is not KEEP:
                saved[name] = node
        # A whole object can be made again from its attributes alone.
        whole = users and self._live_count == before and saved.keys() >= getattr(value, "__dict__", {}).keys()
        node = {"type": "object", **class_name(cls), "whole": whole, "attributes": saved}
        if (named := self._generators(kinds.methods(cls), f"{path}.methods")) is not KEEP:
            node["methods"] = named
        return node if whole else self._live(node)

    def _rearranged(self, sequence: Any, path: str) -> Any:
        """A dataset's list or array, if the run has changed it, as shuffling in place does."""
        self.sequences[path] = sequence
        before = self._start.sequences.get(path) if self._start else None
        if before is None or not starting.has_changed(sequence, before):
            return KEEP
        if (order := starting.order_of(sequence, before)) is not None:
            return self._live({"type": "reordered", "order": self._array(order, path)})
        if starting.is_flat(sequence):
            return self._node(sequence, path)
        self.problems[path] = "it holds data, which has changed since the run began"
        return KEEP

    def _generators(self, value: Any, path: str) -> Any:
        found = {name: self._node(item, path + name) for name, item in kinds.generators_within(value).items()}
        return {"type": "generators", "items": found} if found else KEEP

    def _structure(self, value: Any, path: str) -> Any:
        from bricks.graph import SharedVariable, Variable

        if isinstance(value, SharedVariable):
            return {"type": "variable", "name": self.add_variable(path, value)}
        owners = [value]
        for owner in owners:
            held = [owner] if isinstance(owner, Variable) else _held_variables(owner)
            self._graphs.extend(item for item in held if isinstance(item, Variable))
            owners.extend(getattr(owner, "children", None) or ())
        return KEEP


def _held_variables(owner: Any) -> list[Any]:
    """The variables of a graph or a compiled function, or the parameters that a brick has allocated."""
    if hasattr(owner, "children"):
        return list(owner.parameters) if getattr(owner, "allocated", False) else []
    return list(owner.program.results if hasattr(owner, "program") else getattr(owner, "shared_variables", ()))


def _builtin(cls: type) -> bool:
    return cls.__name__ == "builtin_function_or_method"


def holds_data(cls: type) -> bool:
    return getattr(cls, "holds_data", False) is True


def _is_watched(cls: type, item: Any) -> bool:
    """Whether this is a list or an array that the user's code may change, in an object that holds data."""
    is_foreign = not cls.__module__.startswith("bricks.") or hasattr(cls, "stands_in")
    return is_foreign and type(item) in (list, np.ndarray)


def class_name(cls: type) -> dict[str, str]:
    return {"class": f"{cls.__module__}:{cls.__qualname__}"} if kinds.is_users(cls.__module__) else {}


def dtype_name(dtype: np.dtype[Any]) -> Any:
    """A JSON description of a dtype, which ``parse_dtype`` reads."""
    if dtype.names is None and np.dtype(dtype.str) != dtype:
        return dtype.name  # A type that a package registers, such as bfloat16.
    return np.lib.format.dtype_to_descr(dtype)


def parse_dtype(name: Any) -> np.dtype[Any]:
    dtype = np.lib.format.descr_to_dtype(name)
    if dtype.hasobject:
        raise ValueError("an array claims to hold Python objects")
    return dtype
