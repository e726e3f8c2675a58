"""Finding bricks and parameters by their paths."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from toolz import unique

from bricks.graph import SharedVariable

from .brick import Brick
from .parameters import index_by_path


class Selector:
    """Some bricks, with all that is inside them. Paths start at these bricks, whatever their own parents are.

    >>> from bricks.core import shared_floatx_zeros
    >>> layer = Brick("layer")
    >>> layer.parameters = [shared_floatx_zeros(3, name="b")]
    >>> selector = Selector(Brick("net", children=[layer]))
    >>> selector.select("/net/layer").bricks, selector.select("/net/layer.b"), selector.get_parameters()
    ([<Brick layer>], [b], {'/net/layer.b': b})
    """

    def __init__(self, bricks: Brick | Iterable[Brick]) -> None:
        self.bricks = [bricks] if isinstance(bricks, Brick) else list(bricks)
        for brick in self.bricks:
            if not isinstance(brick, Brick):
                raise TypeError(f"A Selector takes bricks, and {brick!r} is not one.")

    def select(self, path: str) -> Any:
        """A ``Selector`` of the bricks at ``/mlp/linear_0``, or a list of the parameters at ``/mlp/linear_0.W``."""
        bricks, parameters = list(_paths(self.bricks, "")), list(self._parameters())
        if found := [brick for place, brick in bricks if place == path]:
            return Selector(unique(found))
        if variables := [parameter for place, parameter in parameters if place == path]:
            return list(unique(variables))
        nearest = difflib.get_close_matches(path, [place for place, _ in (*bricks, *parameters)], n=1, cutoff=0)
        raise ValueError(f"Nothing has the path {path!r}." + "".join(f" Did you mean {p!r}?" for p in nearest))

    def get_parameters(self, parameter_name: str | None = None) -> dict[str, SharedVariable]:
        """The allocated parameters, or only those of one name, by path. A tied parameter is listed once."""
        entries = unique(self._parameters(), key=lambda entry: entry[1])
        return index_by_path(entry for entry in entries if parameter_name in (None, entry[1].name))

    def _parameters(self) -> Iterator[tuple[str, SharedVariable]]:
        return ((f"{path}.{p.name}", p) for path, brick in _paths(self.bricks, "") for p in brick.parameters)


def _paths(bricks: Iterable[Brick], prefix: str) -> Iterator[tuple[str, Brick]]:
    for brick in bricks:
        yield f"{prefix}/{brick.name}", brick
        yield from _paths(brick.children, f"{prefix}/{brick.name}")
