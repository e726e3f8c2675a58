"""Constructor arguments that may be left out, to be set later by the user or by a parent brick."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Constructor = Callable[..., None]


def lazy(
    allocation: Sequence[str] | None = None, initialization: Sequence[str] | None = None
) -> Callable[[Constructor], Constructor]:
    """Make these arguments of a brick's ``__init__`` optional. One that is left out is ``None``.

    The attributes of the same names must be set by the time that the brick is allocated or initialised.

    >>> from bricks.core import Brick
    >>> class Layer(Brick):
    ...     @lazy(allocation=["dim"])
    ...     def __init__(self, dim, **kwargs):
    ...         super().__init__(**kwargs)
    ...         self.dim = dim
    >>> layer = Layer()
    >>> layer.dim = 3
    >>> layer.allocate()
    """
    if any(callable(names) or isinstance(names, str) for names in (allocation, initialization)):
        raise TypeError("lazy takes lists of argument names, as in @lazy(allocation=['dim']).")
    allocation, initialization = tuple(allocation or ()), tuple(initialization or ())

    def decorate(constructor: Constructor) -> Constructor:
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        with_default = {p.name for p in parameters if p.default is not p.empty}
        optional = [name for name in (*allocation, *initialization) if name not in with_default]

        @functools.wraps(constructor)
        def construct(self: Any, *args: Any, **kwargs: Any) -> None:
            self.allocation_args = tuple(dict.fromkeys((*self.allocation_args, *allocation)))
            self.initialization_args = tuple(dict.fromkeys((*self.initialization_args, *initialization)))
            omitted = {name: None for name in optional if name not in positional[: len(args)]}
            constructor(self, *args, **(omitted | kwargs))

        return construct

    return decorate
