"""Leaving out and renaming the entries of a weight file.

A prefix covers whole parts of a name: ``/mlp/linear_1`` covers ``/mlp/linear_1.W``, but not ``/mlp/linear_10.W``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from toolz import groupby

from .brick import Brick

Exclusion = str | Brick | Iterable[str | Brick] | Callable[[str], bool]
Renaming = Mapping[str, str | None] | Callable[[str], str | None] | None
V = TypeVar("V")


def _covers(prefix: str, name: str) -> bool:
    rest = str(name)[len(prefix) :]
    return str(name).startswith(prefix) and (prefix[-1:] in "/." or rest[:1] in "/.")


def _checked(prefixes: Iterable[Any], names: Sequence[str], argument: str) -> list[str]:
    """The prefixes, longest first. One that covers nothing is a mistake."""
    prefixes = list(prefixes)
    if not all(isinstance(prefix, str) for prefix in prefixes):
        raise TypeError(f"{argument} takes paths, such as brick.path, but was given {prefixes}.")
    if idle := [prefix for prefix in prefixes if not any(_covers(prefix, name) for name in names)]:
        raise ValueError(f"{argument} has {idle}, but no name begins so. The names are like {list(names[:3])}.")
    return sorted(prefixes, key=len, reverse=True)


def without(names: Sequence[str], exclude: Exclusion) -> list[str]:
    """The names that are not excluded."""
    if callable(exclude):
        return [name for name in names if not exclude(name)]
    listed = [exclude] if isinstance(exclude, str) or not isinstance(exclude, Iterable) else exclude
    prefixes = _checked([x.path if isinstance(x, Brick) else x for x in listed], names, "exclude")
    return [name for name in names if not any(_covers(prefix, name) for prefix in prefixes)]


def renamed(values: Mapping[str, V], rename: Renaming, exclude: Exclusion) -> dict[str, V]:
    """The values that are not excluded, under their new names. Of several prefixes, the longest counts."""
    new: dict[str, str | None] = {name: name for name in without(list(values), exclude)}
    if callable(rename):
        new = {name: rename(name) for name in new}
    elif isinstance(rename, Mapping):
        for prefix in reversed(_checked(rename, list(values), "rename")):
            start, covered = rename[prefix], [name for name in new if _covers(prefix, name)]
            new |= {name: None if start is None else start + name[len(prefix) :] for name in covered}
    elif rename is not None:
        raise TypeError(f"rename is a dictionary of prefixes or a function, not {rename!r}.")
    sources = groupby(new.__getitem__, (name for name in new if new[name] is not None))
    if clashes := [f"{' and '.join(old)} to {name}" for name, old in sources.items() if len(old) > 1]:
        raise ValueError(f"rename gives several entries one name: {'; '.join(clashes)}.")
    return {name: values[old] for name, (old,) in sources.items()}
