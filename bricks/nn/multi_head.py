"""Multi-head dot-product attention over time-major sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import Feedforward, Initializable, application, lazy
from bricks.graph import ShapeError, Variable
from bricks.graph.images import is_count
from bricks.graph.origin import current_origin

from .dropout import Dropout
from .key_value_cache import KeyValueCache
from .linear import Linear
from .masks import expect_mask


def expect_sequence(x: Any, name: str, batch: Any = None) -> Variable:
    x = T.as_tensor_variable(x)
    if x.ndim != 3:
        raise ShapeError(current_origin().explain(f"{name!r} has {x.ndim} axes, but must be (time, batch, features)."))
    problem = f"{name!r} has shape {{0}}, but must be (time, batch, features) with a batch of {{1}}."
    return T.specify_shape(x, [None, batch, None], problem)


def rotated(x: Variable, positions: Variable, base: float) -> Variable:
    """Turns features i and i + half of each head of (time, batch, heads, features) by an angle that grows with time."""
    half = x.dims[-1] // 2  # type: ignore[operator]
    rates = T.constant(base ** (-np.arange(half) / half), dtype=x.dtype)
    angles = positions.astype(x.dtype)[:, None, None, None] * rates
    cos, sin, first, second = T.cos(angles), T.sin(angles), x[..., :half], x[..., half:]
    return T.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def masked_softmax(scores: Variable, allowed: Variable | None, may_be_empty: bool) -> Variable:
    """Weights that are zero where ``allowed`` is not, and so throughout a row in which nothing is."""
    if allowed is None:
        return T.softmax(scores)
    if not may_be_empty:
        return T.softmax(T.switch(allowed, scores, -np.inf))
    return T.switch(allowed, T.softmax(T.switch(allowed, scores, float(np.finfo(scores.dtype).min))), 0)


class MultiHeadAttention(Feedforward, Initializable):
    """Each position of a (time, batch, dim) sequence gathers from all, or from another sequence, with several heads.

    With ``causal`` a position sees only itself and those before it. With ``rotary``, queries and keys are rotated by
    their position, at rates from 1 down to ``1 / rotary_base``. ``attended_dim`` is the size of the features to attend
    to, if not ``dim``. ``dropout`` applies to the attention weights. The children ``query``, ``key``, ``value`` and
    ``output`` are ``Linear``.

    >>> attention, x = MultiHeadAttention(16, num_heads=4, causal=True), T.tensor3("x")
    >>> attention.initialize()
    >>> attention.apply(x).eval({x: np.ones((10, 2, 16))}).shape
    (10, 2, 16)
    """

    inferred_from_input = "dim"

    @lazy(allocation=["dim", "num_heads"])
    def __init__(
        self,
        dim: int,
        num_heads: int,
        *,
        causal: bool = False,
        rotary: bool = False,
        rotary_base: float = 10000.0,
        attended_dim: int | None = None,
        dropout: Any = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.num_heads, self.attended_dim = dim, num_heads, attended_dim
        self.causal, self.rotary, self.rotary_base = causal, rotary, rotary_base
        self.query, self.key, self.value, self.output = (Linear(name=n) for n in ("query", "key", "value", "output"))
        self.dropout = Dropout(dropout)
        self.children += [self.query, self.key, self.value, self.output, self.dropout]

    input_dim = output_dim = property(lambda self: self.dim, lambda self, size: setattr(self, "dim", size))

    def _push_allocation_config(self) -> None:
        if not (is_count(self.dim) and is_count(self.num_heads)) or self.dim % self.num_heads:
            raise ValueError(self.explain(f"dim={self.dim!r} does not divide into num_heads={self.num_heads!r}."))
        if self.rotary and self.dim // self.num_heads % 2:
            raise ValueError(
                self.explain(f"rotary turns pairs of features, but a head has {self.dim // self.num_heads}.")
            )
        for linear in (self.query, self.key, self.value, self.output):
            reads_attended = linear in (self.key, self.value) and self.attended_dim is not None
            linear.input_dim, linear.output_dim = self.attended_dim if reads_attended else self.dim, self.dim
            self.push_use_bias(linear)

    def _heads(self, linear: Linear, x: Variable) -> Variable:
        heads = linear.apply(x).reshape([*x.shape[:2], self.num_heads, self.dim // self.num_heads])
        return T.unbroadcast(heads, 2, 3)

    @application(inputs=["input_", "mask", "attended", "attended_mask"], outputs=["output"])
    def apply(
        self,
        input_: Variable,
        mask: Variable | None = None,
        attended: Variable | None = None,
        attended_mask: Variable | None = None,
        cache: KeyValueCache | None = None,
    ) -> Variable:
        """Masks are (time, batch), with 0 for padding, which nothing attends to. ``cache`` holds earlier steps."""
        x = expect_sequence(input_, "input_")
        source, present = self._source(x, mask, attended, attended_mask, cache)
        queries, keys, values = (
            self._heads(self.query, x),
            self._heads(self.key, source),
            self._heads(self.value, source),
        )
        if self.rotary:
            positions = T.arange(x.shape[0]) + (0 if cache is None else cache.length)
            queries, keys = (rotated(heads, positions, self.rotary_base) for heads in (queries, keys))

        # The cache's part is multiplied where it lies, and only the scores are joined.
        parts = [[keys, values, *([] if present is None else [present])]]
        if cache is not None:
            parts.insert(0, cache.extend(self, parts[0]))
        queries = queries.dimshuffle(1, 2, 0, 3)
        scores = _joined([queries @ part[0].dimshuffle(1, 2, 3, 0) for part in parts], -1)
        allowed = None if present is None else _joined([part[2] for part in parts], 0).dimshuffle(1, "x", "x", 0)
        if self.causal:
            times, length = T.arange(x.shape[0], dtype="int32")[:, None], scores.shape[-1]
            earlier = T.arange(length, dtype="int32") <= times + (length - x.shape[0]).astype("int32")
            allowed = earlier if allowed is None else allowed & earlier
        weights = masked_softmax(scores * (self.dim // self.num_heads) ** -0.5, allowed, present is not None)
        weights = self.dropout.apply(weights)
        pieces = [weights] if cache is None else T.split(weights, [part[1].shape[0] for part in parts], axis=-1)
        first, *rest = (piece @ part[1].dimshuffle(1, 2, 0, 3) for piece, part in zip(pieces, parts, strict=True))
        return self.output.apply(sum(rest, first).dimshuffle(2, 0, 1, 3).flatten(3))

    def _source(self, x: Variable, mask: Any, attended: Any, attended_mask: Any, cache: Any) -> tuple[Variable, Any]:
        """The sequence that keys and values come from, and where it is not padding."""
        if attended is None and attended_mask is not None:
            raise ValueError(self.explain("attended_mask was given without attended.", "The input's own mask is mask."))
        if attended is not None and mask is not None and attended_mask is None:
            remedy = "Pass the padding of attended as attended_mask or, if it has none, leave mask out."
            raise ValueError(self.explain("mask hides positions of the input, and not those of attended.", remedy))
        if attended is not None and (self.causal or self.rotary):
            raise ValueError(
                self.explain("causal and rotary compare positions within one sequence, not with attended.")
            )
        if cache is not None and not self.causal:
            raise ValueError(self.explain("Without causal=True, new positions would change what the cache holds."))
        present = None if mask is None else expect_mask(mask, "mask", x)
        if attended is not None:
            x = expect_sequence(attended, "attended", x.shape[1])
            present = None if attended_mask is None else expect_mask(attended_mask, "attended_mask", x)
        if present is None:
            return x, None
        present = T.neq(present, 0)
        return T.switch(present[:, :, None], x, 0), present  # A weight of zero would not stop a NaN in the padding.


def _joined(parts: list[Variable], axis: int) -> Variable:
    return parts[0] if len(parts) == 1 else T.concatenate(parts, axis)
