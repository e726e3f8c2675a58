"""The names under which a training step's shared variables are saved."""

from __future__ import annotations

from collections.abc import Iterable

from bricks.core import parameter_path
from bricks.graph import SharedVariable, Variable

from .feeding import reachable_leaves


def state_by_key(roots: Iterable[Variable]) -> dict[str, SharedVariable]:
    """The shared variables behind ``roots``. Appending roots never changes the keys of the earlier ones.

    A key is a brick's path for the variable; or ``KEY:name`` for a buffer of the parameter ``KEY``; or else its name.
    Repeats get ``#2``, ``#3`` and so on.
    """
    keys: dict[Variable, str] = {}
    found: dict[str, SharedVariable] = {}
    for x in reachable_leaves(roots):
        if isinstance(x, SharedVariable):
            stem = parameter_path(x) or x.name or "shared"
            if (parameter := getattr(x.tag, "for_parameter", None)) in keys:
                stem = f"{keys[parameter]}:{stem}"
            key, count = stem, 1
            while key in found:
                count += 1
                key = f"{stem}#{count}"
            keys[x], found[key] = key, x
    return found
