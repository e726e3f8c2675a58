"""Letting a brick that is written for one batch axis take several."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from bricks import tensor as T
from bricks.core import Application, Brick
from bricks.graph import ShapeError, Variable


class WithExtraDims:
    """Gives every application of a brick class the keyword ``extra_ndim``.

    That many leading axes of each input are merged with the next one, and are split off again from each output.

    >>> from bricks.nn import Maxout
    >>> class SequenceMaxout(Maxout):
    ...     decorators = [WithExtraDims()]
    >>> SequenceMaxout(2).apply(T.tensor3("x"), extra_ndim=1).ndim
    3
    """

    def __call__(self, cls: type) -> type:
        for name, member in inspect.getmembers(cls, lambda member: isinstance(member, Application)):
            wrapped = member.with_function(_merging_axes(member.application_function))
            setattr(cls, name, wrapped)
            wrapped.__set_name__(cls, name)
        return cls


def _merging_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def apply(brick: Brick, *args: Any, extra_ndim: int = 0, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if _has_axes(x)]
        if extra_ndim == 0 or not tensors:
            return function(brick, *args, **kwargs)
        if not 0 < extra_ndim < (fewest := min(x.ndim for x in tensors)):
            raise ShapeError(brick.explain(f"extra_ndim={extra_ndim} does not suit an input with {fewest} axes."))
        count = extra_ndim + 1
        leading = tensors[0].shape[:count]

        def merge(x: Any) -> Any:
            if not _has_axes(x):
                return x
            x = T.specify_shape(x, [*leading, *[None] * (x.ndim - count)])
            return x.reshape([leading.prod(), *x.shape[count:]])

        result = function(brick, *map(merge, args), **{name: merge(x) for name, x in kwargs.items()})
        results = result if isinstance(result, list | tuple) else [result]
        return [y.reshape([*leading, *y.shape[1:]]) if _has_axes(y) else y for y in results]

    return apply


def _has_axes(value: Any) -> bool:
    return isinstance(value, Variable) and value.ndim > 0
