"""Symbolic tensors, with NumPy's operators and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .sizes import Dim, Symbol

if TYPE_CHECKING:
    from .node import Node


class Type(NamedTuple):
    """What is known of a tensor before it is computed. ``formula`` is the value of an integer that is a size."""

    dtype: str
    dims: tuple[Dim, ...]
    broadcastable: tuple[bool, ...]
    formula: Dim | None = None


class Example(NamedTuple):
    """A test value, or ``None`` if an input lacks one. One that was computed has the ``sizes`` that led to it."""

    value: Any
    sizes: dict[Symbol, Dim] | None = None
    provisional: bool = False  # Whether it comes from a parameter that had no value yet.


class Tag:
    """A variable's roles and annotations, and any other attribute that its user wants to attach."""

    example: Example | None = None
    any_example: ClassVar[bool] = False

    def __init__(self) -> None:
        self.roles: list[Any] = []
        self.annotations: list[Any] = []

    @property
    def test_value(self) -> Any:
        """An example of the variable's value. Set it on the inputs, and each result gets one as it is built."""
        if self.example is None or self.example.value is None:
            raise AttributeError("There is no test_value. Set one on each input before building on it.")
        return self.example.value

    @test_value.setter
    def test_value(self, value: Any) -> None:
        Tag.any_example, self.example = True, None if value is None else Example(value)

    def __copy__(self) -> Tag:
        tag = Tag()
        tag.__dict__ |= self.__dict__ | {"roles": list(self.roles), "annotations": list(self.annotations)}
        tag.__dict__.pop("example", None)  # The copy is for another value.
        return tag

    def __getstate__(self) -> dict[str, Any]:
        transient = ("measured", "decided", "evaluators", "example")
        return {key: value for key, value in self.__dict__.items() if key not in transient}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def _method(name: str, reflected: bool = False) -> Callable[..., Variable]:
    """A method that calls the function of this name in ``operations``, which imports this module."""

    def method(self: Variable, *args: Any, **kwargs: Any) -> Variable:
        from . import operations

        return getattr(operations, name)(*((*args, self) if reflected else (self, *args)), **kwargs)

    method.__doc__ = f"See :func:`bricks.tensor.{name}`."
    return method


class Variable:
    """A symbolic tensor: an input, a constant, a shared variable, or the result of an operation.

    ``==`` is identity, so variables serve as dictionary keys; ``tensor.eq`` compares values.
    """

    __array_ufunc__ = None  # Makes `array * variable` call our reflected operator.

    def __init__(self, type_: Type, owner: Node | None = None, index: int = 0, name: str | None = None) -> None:
        self.type, self.owner, self.index, self.name = type_, owner, index, name
        self.dtype, self.dims, self.broadcastable, self.formula = type_
        self.ndim = len(self.dims)

    @cached_property
    def tag(self) -> Tag:
        return Tag()

    @property
    def has_tag(self) -> bool:
        return "tag" in self.__dict__

    @property
    def shape(self) -> Any:
        """A tuple of symbolic integers."""
        from .views import Shape

        return Shape.of(self)

    @property
    def size(self) -> Variable:
        return self.shape.prod()

    @property
    def T(self) -> Variable:
        return self.transpose()

    def eval(self, inputs_to_values: Mapping[Variable, Any] | None = None) -> Any:
        """Compute this variable. The compiled function is kept for the next call."""
        from bricks.compile import evaluate

        return evaluate(self, inputs_to_values or {})

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("true_div"), _method("true_div", True)
    __floordiv__, __rfloordiv__ = _method("floor_div"), _method("floor_div", True)
    __mod__, __rmod__ = _method("mod"), _method("mod", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __matmul__, __rmatmul__ = _method("matmul"), _method("matmul", True)
    __and__, __rand__ = _method("and_"), _method("and_", True)
    __or__, __ror__ = _method("or_"), _method("or_", True)
    __xor__, __rxor__ = _method("xor"), _method("xor", True)
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __neg__, __abs__, __invert__ = _method("neg"), _method("abs"), _method("invert")
    __getitem__, take, nonzero = _method("subtensor"), _method("take"), _method("nonzero")
    astype, copy, clip, round = _method("cast"), _method("copy"), _method("clip"), _method("round")
    sum, prod, mean, var, std = _method("sum"), _method("prod"), _method("mean"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, norm, cumsum = _method("any"), _method("all"), _method("norm"), _method("cumsum")
    sort, argsort, dot, repeat = _method("sort"), _method("argsort"), _method("dot"), _method("repeat")
    reshape, flatten, ravel, squeeze = _method("reshape"), _method("flatten"), _method("flatten"), _method("squeeze")
    dimshuffle, transpose, swapaxes = _method("dimshuffle"), _method("transpose"), _method("swapaxes")
    zeros_like, ones_like = _method("zeros_like"), _method("ones_like")
    diagonal, trace = _method("diagonal"), _method("trace")

    def __pos__(self) -> Variable:
        return self

    def __bool__(self) -> bool:
        if self.dtype == "bool" and self.owner and self.owner.primitive.name != "tag":
            raise TypeError("A symbolic comparison has no value yet. Use tensor.switch or ifelse, or &, | and ~.")
        return True

    def __iter__(self) -> Iterator[Variable]:
        if not self.dims or not isinstance(length := self.dims[0], int):
            raise TypeError(f"Cannot iterate over {self}, whose length is not known yet. Index it, or use scan.")
        return (self[i] for i in range(length))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("Variables cannot be changed. tensor.set_subtensor(x[index], value) gives a changed copy.")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} is symbolic, so NumPy cannot read it. Use bricks.tensor, .eval() or .get_value().")

    def __float__(self) -> float:
        raise TypeError(f"{self} is symbolic, so it has no value yet. Use bricks.tensor, .eval() or .get_value().")

    __int__ = __index__ = __float__

    # A leaf's tag or default update can lead back to operations on that leaf. So a leaf has its type before the rest
    # of its state, and all leaves come before any node.
    def __reduce__(self) -> tuple[Any, ...]:
        from .traversal import sorted_nodes

        if self.owner is None:
            return _bare_leaf, (type(self), self.type), self.__dict__
        nodes = sorted_nodes([self])
        return _last_output, ([x for node in nodes for x in node.inputs if x.owner is None], nodes, self.index)

    def __repr__(self) -> str:
        dims = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in self.dims)
        return self.name or f"<{self.owner.primitive.name + ' ' if self.owner else ''}{self.dtype}[{dims}]>"


def _bare_leaf(cls: type[Variable], type_: Type) -> Variable:
    leaf = cls.__new__(cls)
    Variable.__init__(leaf, type_)
    return leaf


def _last_output(leaves: list[Variable], nodes: list[Node], index: int) -> Variable:
    return nodes[-1].outputs[index]
