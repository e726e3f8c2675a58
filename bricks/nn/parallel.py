"""Copies of one brick side by side, for named inputs and outputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from bricks.core import Brick, Initializable, application, lazy, replicate
from bricks.graph import Variable

from .linear import Linear


class Parallel(Initializable):
    """Transforms each named input with its own copy of ``prototype``, by default ``Linear``."""

    @lazy(allocation=["input_dims", "output_dims"])
    def __init__(
        self,
        input_names: Iterable[str],
        input_dims: Any,
        output_dims: Any,
        prototype: Brick | None = None,
        child_prefix: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_names = list(input_names)
        if isinstance(input_names, str) or len(set(self.input_names)) < len(self.input_names):
            raise ValueError(f"{type(self).__name__} takes a list of different names, not {input_names!r}.")
        self.input_dims, self.output_dims = input_dims, output_dims
        self.prototype = Linear() if prototype is None else prototype
        self.transforms: list[Any] = [
            replicate(self.prototype, f"{child_prefix or 'transform'}_{name}") for name in self.input_names
        ]
        self.children[:0] = self.transforms

    def _push_allocation_config(self) -> None:
        for dims in (self.input_dims, self.output_dims):
            if len(dims) != len(self.input_names):
                raise ValueError(self.explain(f"Expected one size for each of {self.input_names}, but got {dims}."))
        for child, input_dim, output_dim in zip(self.transforms, self.input_dims, self.output_dims, strict=True):
            child.input_dim, child.output_dim = input_dim, output_dim
            self.push_use_bias(child)

    def _in_order(self, names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        remaining = names[len(args) :]
        if len(args) > len(names) or kwargs.keys() != set(remaining):
            problem = f"Expected the inputs {list(names)}, but got {len(args)} by position and {list(kwargs)} by name."
            raise TypeError(self.explain(problem))
        return [*args, *(kwargs[name] for name in remaining)]

    def _transform(self, inputs: Sequence[Variable]) -> list[Variable]:
        return [child.apply(x) for child, x in zip(self.transforms, inputs, strict=True)]

    @application
    def apply(self, *args: Variable, **kwargs: Variable) -> list[Variable]:
        return self._transform(self._in_order(self.input_names, args, kwargs))

    @apply.property("inputs")
    def apply_inputs(self) -> list[str]:
        return self.input_names

    @apply.property("outputs")
    def apply_outputs(self) -> list[str]:
        return self.input_names


class Fork(Parallel):
    """Makes several named outputs, of sizes ``output_dims``, from one input.

    >>> from bricks import tensor as T
    >>> Fork(["gates", "values"], 3, output_dims=[8, 4]).apply(T.matrix("x"))
    [fork_apply_gates, fork_apply_values]
    """

    @lazy(allocation=["input_dim"])
    def __init__(
        self, output_names: Iterable[str], input_dim: int, prototype: Brick | None = None, **kwargs: Any
    ) -> None:
        super().__init__(output_names, input_dims=[], prototype=prototype, **({"child_prefix": "fork"} | kwargs))
        self.output_names, self.input_dim = self.input_names, input_dim

    def _push_allocation_config(self) -> None:
        self.input_dims = [self.input_dim] * len(self.output_names)
        super()._push_allocation_config()

    @application(inputs=["input_"])
    def apply(self, input_: Variable) -> list[Variable]:
        return self._transform([input_] * len(self.output_names))

    @apply.property("outputs")
    def apply_outputs(self) -> list[str]:
        return self.output_names


class Distribute(Fork):
    """Adds a transform of the source to each target. ``apply`` takes them all by name, and returns the targets."""

    inferred_from_input = None

    @lazy(allocation=["target_dims", "source_dim"])
    def __init__(
        self,
        target_names: Iterable[str],
        source_name: str,
        target_dims: Any,
        source_dim: int,
        prototype: Brick | None = None,
        **kwargs: Any,
    ) -> None:
        prototype = Linear(use_bias=False) if prototype is None else prototype
        # The sizes of the fork are placeholders until the configuration is pushed.
        super().__init__(target_names, input_dim=0, output_dims=[], prototype=prototype, **kwargs)
        self.target_names, self.source_name = self.output_names, source_name
        self.target_dims, self.source_dim = target_dims, source_dim

    def _push_allocation_config(self) -> None:
        self._require(["target_dims", "source_dim"])
        self.input_dim, self.output_dims = self.source_dim, self.target_dims
        super()._push_allocation_config()

    @application
    def apply(self, *args: Variable, **kwargs: Variable) -> list[Variable]:
        source, *targets = self._in_order(self.apply.inputs, args, kwargs)
        return list(map(operator.add, self._transform([source] * len(targets)), targets))

    @apply.property("inputs")
    def apply_inputs(self) -> list[str]:
        return [self.source_name, *self.target_names]

    @apply.property("outputs")
    def apply_outputs(self) -> list[str]:
        return self.target_names


class Merge(Parallel):
    """The sum of a transform of each named input. By default the transforms are linear, with no bias."""

    @lazy(allocation=["input_dims", "output_dim"])
    def __init__(
        self,
        input_names: Iterable[str],
        input_dims: Any,
        output_dim: int,
        prototype: Brick | None = None,
        **kwargs: Any,
    ) -> None:
        prototype = Linear(use_bias=False) if prototype is None else prototype
        super().__init__(input_names, input_dims, output_dims=[], prototype=prototype, **kwargs)
        self.output_dim = output_dim

    def _push_allocation_config(self) -> None:
        self.output_dims = [self.output_dim] * len(self.input_names)
        super()._push_allocation_config()

    @application(outputs=["output"])
    def apply(self, *args: Variable, **kwargs: Variable) -> Variable:
        return functools.reduce(operator.add, self._transform(self._in_order(self.input_names, args, kwargs)))

    @apply.property("inputs")
    def apply_inputs(self) -> list[str]:
        return self.input_names
