"""Puts a captured state back into the objects that the script has built."""

from __future__ import annotations

import base64
import collections
import enum
import sys
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from bricks.serialization import kinds
from bricks.serialization.capture import (
    AS_FIELDS,
    AS_TEXT,
    DICTS,
    FACTORIES,
    Capture,
    class_name,
    item_path,
    parse_dtype,
)
from bricks.serialization.starting import Start

#: Where the script has built nothing.
ABSENT: Any = object()


class Restore:
    """Undoes a ``Capture``. Lists, dictionaries, generators and objects change in place, so other references see it.

    ``variables`` gives the live shared variable for each name. The attributes whose paths are in ``edited`` keep
    their present values. ``problems`` collects what had nowhere to go. An array is written in place if the run
    wrote it so, and with ``overwrite`` always. ``start`` is that of the objects to restore.
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray] | None = None,
        variables: Mapping[str, Any] | None = None,
        edited: Container[str] = (),
        *,
        start: Start | None = None,
        overwrite: bool = False,
    ) -> None:
        self._start, self._overwrite = start or Start(), overwrite
        self.problems: dict[str, str] = {}
        self._arrays, self._variables, self._edited = arrays or {}, variables or {}, edited
        self._by_path: dict[str, Any] = {}
        self._filled: set[int] = set()
        self._in_place = True

    def value(self, node: Any, path: str = "", current: Any = ABSENT) -> Any:
        """The value that ``node`` describes: ``current`` itself where that can take the state."""
        if isinstance(node, list):
            return self._sequence(node, path, current, [])
        if not isinstance(node, dict):
            # A file that was closed and dropped before the save is open again now.
            return current if node is None and _is_rebuilt(current) else node
        kind = node["type"]
        if kind in AS_TEXT:
            return AS_TEXT[kind][2](node["value"])
        if kind in AS_FIELDS:
            return AS_FIELDS[kind][0](*self._items(node["items"], path, ()))
        return _READERS[kind](self, node, path, current)

    def _member(self, node: Any, path: str, current: Any) -> Any:
        return self._unchanged(node, path, current) if path in self._edited else self.value(node, path, current)

    def _unchanged(self, node: Any, path: str, current: Any) -> Any:
        """Leaves a value to the script. Other nodes may refer to its parts."""
        if isinstance(current, list | tuple | dict | set | np.ndarray):
            capture = Capture()
            capture.tree(current, path, graphs=False)
            self._by_path |= (parts := capture.objects())
            self._filled.update(map(id, parts.values()))
        return current

    def _reordered(self, node: Any, path: str, current: Any) -> Any:
        before, order = self._start.sequences.get(path), self.value(node["order"], path)
        if not isinstance(before, list) or not isinstance(current, list) or order.max(initial=-1) >= len(before):
            return self._problem(path, "the script no longer makes the list that the run put in another order", current)
        current[:] = map(before.__getitem__, order.tolist())
        return current

    def _problem(self, path: str, reason: str, current: Any) -> Any:
        self.problems[path] = reason
        return current

    def _target(self, path: str, current: Any, fits: bool, empty: Any) -> Any:
        """The object to fill: ``current``, unless it has already been given the state of another."""
        target = current if fits and id(current) not in self._filled else empty
        if target is not ABSENT:
            self._filled.add(id(target))
            self._by_path[path] = target
        return target

    def _items(self, nodes: list[Any], path: str, current: Any) -> list[Any]:
        now = list(current) if isinstance(current, list | tuple | collections.deque) else []
        items = [self.value(node, f"{path}[{i}]", now[i] if i < len(now) else ABSENT) for i, node in enumerate(nodes)]
        return [None if item is ABSENT else item for item in items]

    def _sequence(self, nodes: list[Any], path: str, current: Any, empty: Any) -> Any:
        target = self._target(path, current, self._in_place and isinstance(current, type(empty)), empty)
        items = self._items(nodes, path, current)
        target.clear()
        target.extend(items)
        return target

    def _deque(self, node: Any, path: str, current: Any) -> Any:
        return self._sequence(node["items"], path, current, collections.deque(maxlen=node["maxlen"]))

    def _tuple(self, node: Any, path: str, current: Any) -> Any:
        items = self._items(node["items"], path, current)
        cls: Any = type(current) if isinstance(current, tuple) else _users_class(node)
        if cls and issubclass(cls, tuple) and len(getattr(cls, "_fields", ())) == len(items) > 0:
            return tuple.__new__(cls, items)
        return tuple(items)

    def _set(self, node: Any, path: str, current: Any) -> Any:
        items = [self.value(item, f"{path}[{i}]") for i, item in enumerate(node["items"])]
        if any(item is ABSENT for item in items):
            return current
        if node["type"] == "frozenset":
            return self._target(path, current, False, frozenset(items))
        target = self._target(path, current, self._in_place and isinstance(current, set), set())
        target.clear()
        target.update(items)
        return target

    def _dict(self, node: Any, path: str, current: Any) -> Any:
        empty = DICTS[node["type"]]()
        factory = FACTORIES[node["factory"]] if "factory" in node else getattr(current, "default_factory", None)
        if isinstance(empty, collections.defaultdict):
            empty.default_factory = factory
        now = dict(current) if isinstance(current, dict) else {}
        keys = list(now)
        target = self._target(path, current, self._in_place and isinstance(current, dict), empty)
        items = []
        for i, (key_node, item_node) in enumerate(node["items"]):
            # A key that the script builds, such as a symbolic variable, is matched by its position.
            key = self.value(key_node, f"{path}.keys[{i}]", keys[i] if i < len(keys) and _built(key_node) else ABSENT)
            if key is ABSENT:
                self._problem(f"{path}[#{i}]", "the script has not made its key", None)
                continue
            item = self._member(item_node, item_path(path, key, i), now[key] if key in now else _blank(factory))
            if item is not ABSENT:
                items.append((key, item))
        if f"{path}.keys()" in self._edited:
            saved = dict(items)
            items = [(key, saved.get(key, item)) for key, item in now.items()]
        target.clear()
        for key, item in items:
            target[key] = item
        return target

    def _scalar(self, node: Any, path: str, current: Any) -> Any:
        value = self.value(node["value"], path)
        return parse_dtype(node["dtype"]).type(value) if "dtype" in node else value[()]

    def _array(self, node: Any, path: str, current: Any) -> Any:
        if "name" in node:
            array = self._arrays[node["name"]]
        else:
            array = np.frombuffer(base64.b64decode(node["data"]), parse_dtype(node["dtype"])).reshape(node["shape"])
        same = isinstance(current, np.ndarray) and (current.dtype, current.shape) == (array.dtype, array.shape)
        # If the run put another array in its place, the present one may be a view of the dataset.
        in_place = same and (self._overwrite or node.get("in_place")) and id(current) not in self._filled
        if in_place and current.flags.writeable:
            current[...] = array
            return self._target(path, current, True, current)
        return self._target(path, current, same and current.tobytes() == array.tobytes(), np.array(array))

    def _objects(self, node: Any, path: str, current: Any) -> Any:
        items = self._items(node["items"], path, list(current.flat) if isinstance(current, np.ndarray) else ())
        return self._target(path, current, False, np.fromiter(items, object, len(items)).reshape(node["shape"]))

    def _enum(self, node: Any, path: str, current: Any) -> Any:
        cls = _users_class(node) or type(current)
        value = self.value(node["value"], path)
        members = [member for member in cls if member.value == value] if issubclass(cls, enum.Enum) else []
        return members[0] if members else self._problem(path, "its enumeration was not found", current)

    def _generator(self, node: Any, path: str, current: Any) -> Any:
        reusable = current if id(current) not in self._filled else None
        generator = kinds.restored_generator(reusable, node["kind"], self.value(node["state"], f"{path}.state"))
        return self._target(path, current, False, generator)

    def _generators(self, node: Any, path: str, current: Any) -> Any:
        found = kinds.generators_within(current)
        for name, item in node["items"].items():
            if self.value(item, path + name, found.get(name, ABSENT)) is not found.get(name):
                self._problem(path + name, "the script no longer has this random generator", None)
        return current

    def _state_dict(self, node: Any, path: str, current: Any) -> Any:
        if not kinds.has_state_dict(current):
            return self._problem(path, "the script has not made an object with load_state_dict there", current)
        self._target(path, current, True, current)
        in_place, self._in_place = self._in_place, False  # load_state_dict expects containers of its own.
        state = self.value(node["state"], f"{path}.state_dict()", current.state_dict() if node["live"] else ABSENT)
        self._in_place = in_place
        current.load_state_dict(state)
        return current

    def _object(self, node: Any, path: str, current: Any) -> Any:
        fits = hasattr(current, "__dict__") or hasattr(type(current), "__slots__")
        cls, current_class = _users_class(node), type(current)
        # A class that is no longer defined has been renamed. One that still is means that the run replaced the object.
        if class_name(current_class).get("class") != node.get("class") and (cls or "<locals>" in node.get("class", "")):
            fits = False
        target = self._target(path, current, fits and not _is_rebuilt(current), ABSENT)
        if target is ABSENT and cls and node["whole"] and not hasattr(cls, "__del__"):
            target = self._target(path, current, False, object.__new__(cls))
        if target is ABSENT:
            return self._problem(path, "the script has not made this object yet", current)
        now = kinds.attributes(target)
        in_place, self._in_place = self._in_place, True
        for name, item in node["attributes"].items():
            where, before = f"{path}.{name}", now.get(name, ABSENT)
            value = self._member(item, where, before)
            if value is not before and value is not ABSENT:
                _set_attribute(target, name, value)
        self._in_place = in_place
        if "methods" in node:
            self._generators(node["methods"], f"{path}.methods", kinds.methods(type(target)))
        return target

    def _same(self, node: Any, path: str, current: Any) -> Any:
        if node["path"] in self._by_path:
            return self._by_path[node["path"]]
        return self._problem(path, f"it was saved as part of {node['path']}, which is gone", current)

    def _variable(self, node: Any, path: str, current: Any) -> Any:
        return self._variables.get(node["name"], current)

    def _keep(self, node: Any, path: str, current: Any) -> Any:
        return current


_READERS = {
    **dict.fromkeys(DICTS, Restore._dict),
    **dict.fromkeys(["set", "frozenset"], Restore._set),
    "array": Restore._array,
    "deque": Restore._deque,
    "enum": Restore._enum,
    "generator": Restore._generator,
    "generators": Restore._generators,
    "keep": Restore._keep,
    "object": Restore._object,
    "objects": Restore._objects,
    "reordered": Restore._reordered,
    "same": Restore._same,
    "scalar": Restore._scalar,
    "state_dict": Restore._state_dict,
    "tuple": Restore._tuple,
    "unchanged": Restore._unchanged,
    "variable": Restore._variable,
}


def _set_attribute(target: Any, name: str, value: Any) -> None:
    """Sets an attribute without running a property or ``__setattr__`` of the object's class."""
    slot = getattr(type(target), name, None)
    if type(slot).__name__ == "member_descriptor" and not name.startswith("__"):
        slot.__set__(target, value)  # type: ignore[union-attr]
    elif hasattr(target, "__dict__"):
        vars(target)[name] = value


def _is_rebuilt(value: Any) -> bool:
    cls: Any = type(value)
    return value is not ABSENT and value is not None and (kinds.is_resource(cls) or kinds.is_structure(cls))


def _built(node: Any) -> bool:
    return isinstance(node, dict) and node["type"] in ("keep", "generators", "object", "state_dict")


def _blank(factory: Any) -> Any:
    return ABSENT if factory is None else factory()


def _users_class(node: Any) -> type | None:
    """The class of the user's own that a node names, if the script has defined it. Nothing is imported."""
    module, _, name = node.get("class", "").partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and kinds.is_users(found.__module__) else None
