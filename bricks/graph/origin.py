"""Where in the user's code, and in which brick, an operation was written; and the errors that say so."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ShapeError(ValueError):
    """Shapes do not fit together."""


class RangeError(IndexError, ValueError):
    """An index, label or probability lies outside its range."""


class Origin(NamedTuple):
    file: str
    line: int
    brick: str | None

    def explain(self, problem: str, remedy: str = "") -> str:
        """An error message: the brick and the problem, then the user's line, then what to do."""
        source = linecache.getline(self.file, self.line).strip()
        place = f"{'applied' if self.brick else 'written'} at {os.path.basename(self.file)}:{self.line}"
        lines = [f"{self.brick}: {problem}" if self.brick else problem, f"{place}: {source}" if source else place]
        return "\n  ".join([*lines, remedy] if remedy else lines)


_brick: ContextVar[str | None] = ContextVar("brick", default=None)
inherited_origin: ContextVar[Origin | None] = ContextVar("inherited_origin", default=None)


def current_origin() -> Origin:
    """The innermost line outside this library, unless a transform is passing on the origin of an older node."""
    if origin := inherited_origin.get():
        return origin
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno, _brick.get())


@contextmanager
def inside_brick(path: str) -> Iterator[None]:
    """Attribute the operations built in this block to the brick at ``path``."""
    token = _brick.set(path)
    try:
        yield
    finally:
        _brick.reset(token)


@contextmanager
def derived_from(origin: Origin) -> Iterator[None]:
    """Give the operations built in this block the origin of the node that they are derived from."""
    token = inherited_origin.set(origin)
    try:
        yield
    finally:
        inherited_origin.reset(token)
