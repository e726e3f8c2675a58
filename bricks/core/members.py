"""The lists of a brick's children and parameters, which claim their items for the brick."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, MutableSequence
from typing import TYPE_CHECKING, Any

from bricks.graph import PARAMETER, SharedVariable, add_annotation, add_role, get_brick

if TYPE_CHECKING:
    from .brick import Brick


class Members(MutableSequence[Any]):
    """A list whose every change goes through ``assign``."""

    def __init__(self, owner: Brick) -> None:
        self.owner = owner
        self._items: list[Any] = []

    @abstractmethod
    def _claim(self, items: list[Any]) -> None:
        """Check the new contents and tie them to the owner."""

    def assign(self, items: Iterable[Any]) -> None:
        items = list(items)
        self._claim(items)
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        items = list(self._items)
        items[key] = value
        self.assign(items)

    def __delitem__(self, key: Any) -> None:
        items = list(self._items)
        del items[key]
        self.assign(items)

    def insert(self, index: int, value: Any) -> None:
        self[index:index] = [value]

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Members) and self._items == list(other)

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self._items)


class Children(Members):
    """Keeps each child's ``parents`` up to date."""

    def _claim(self, items: list[Any]) -> None:
        for child in items:
            if isinstance(child, type) or getattr(child, "kind", None) != "brick":
                raise TypeError(f"The children of a {type(self.owner).__name__} are bricks, and {child!r} is not one.")
            if child not in self._items and self.owner in child.walk():
                raise ValueError(f"{child.path} cannot be a child of itself or of a brick inside it.")
        for child in self._items:
            if child not in items and self.owner in child.parents:
                child.parents.remove(self.owner)
        for child in items:
            if self.owner not in child.parents:
                child.parents.append(self.owner)


class Parameters(Members):
    """Gives each variable its role and its brick. One that another brick already owns keeps that owner's path."""

    def _claim(self, items: list[Any]) -> None:
        for position, parameter in enumerate(items):
            if not isinstance(parameter, SharedVariable):
                raise TypeError(
                    f"The parameters of a {type(self.owner).__name__} are shared variables, and {parameter!r} is not "
                    "one. Make it with shared_floatx_nans(shape, name=...)."
                )
            add_role(parameter, PARAMETER)
            parameter.name = parameter.name or f"parameter_{position}"
            if get_brick(parameter) is None:
                add_annotation(parameter, self.owner)
