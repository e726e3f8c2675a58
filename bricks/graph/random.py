"""Random numbers from a counter: element i of a draw is a hash of the draw's key and i.

The hash is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011). The
bits are therefore the same on every back end and at any thread count, and a gradient can compute a mask again.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from bricks.config import config

from .arithmetic import eq
from .creation import arange
from .dtypes import as_dtype
from .elementwise import as_float, cast, define
from .identities import check_range
from .indexing import argsort
from .leaves import SharedVariable, as_tensor_variable, constant, shared
from .losses import check_probabilities
from .node import Primitive
from .roles import RANDOM_STATE, add_role
from .transcendental import cos, log, sqrt
from .variable import Variable
from .views import addbroadcast, as_shape, as_size, expand_dims, is_literal

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[np.ndarray, np.ndarray]:
    """Two uint32 words, hashed under a key of two more."""
    keys = [key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)]
    x0, x1 = x0 + key0, x1 + key1
    for turn in range(20):
        x0 = x0 + x1
        x1 = (x1 << _ROTATIONS[turn % 8] | x1 >> 32 - _ROTATIONS[turn % 8]) ^ x0
        if turn % 4 == 3:
            round_ = turn // 4 + 1
            x0, x1 = x0 + keys[round_ % 3], x1 + keys[(round_ + 1) % 3] + np.uint32(round_)
    return x0, x1


def _derive(key: np.ndarray, number: np.ndarray) -> np.ndarray:
    low, high = threefry(
        *(np.asarray(x >> shift, "uint64").astype("uint32") for x in (key, number) for shift in (0, 32))
    )
    return low.astype("uint64") | high.astype("uint64") << 32


bits_p = define("random_bits", lambda *words: threefry(*words)[0], "threefry({0}, {1}, {2}, {3})")
derive_p = define("derive_key", _derive, "derive_key({0}, {1})")
key_p = Primitive("key", lambda node, state: state.type, lambda state: state)
"""Marks the key of a draw, so that a scan around the draw can give each step a key of its own."""


def vary_by_step(key: Variable, step: Variable) -> Variable:
    return derive_p(key, cast(step, "uint64"))


_unseeded = itertools.count()


class RandomStreams:
    """A source of random tensors. Each has its own state, and takes new values in each call and each step of a scan.

    Without a seed, each source gets a different one, derived from ``config.seed``.

    >>> draw = RandomStreams(1).uniform((2,))
    >>> bool((draw.eval() != draw.eval()).all())
    True
    """

    def __init__(self, seed: int | None = None) -> None:
        self.states: list[SharedVariable] = []
        self.seed(seed)

    def seed(self, seed: int | None = None) -> None:
        """Start every tensor that this source has made afresh."""
        self._entropy = [config.seed, 1, next(_unseeded)] if seed is None else [seed, 0]
        for position, state in enumerate(self.states):
            state.set_value(self._first_key(position))

    def _first_key(self, position: int) -> np.ndarray:
        return np.random.SeedSequence(self._entropy, spawn_key=[position]).generate_state(1, np.uint64)[0]

    def _words(self, size: Any, count: int, *parameters: Any) -> list[Variable]:
        """``count`` tensors of random uint32 words, shaped as ``size`` or else as the parameters together."""
        state = shared(self._first_key(len(self.states)), "random_state")
        add_role(state, RANDOM_STATE)
        state.default_update = state + 1
        self.states.append(state)
        if size is None:
            model = sum(map(as_tensor_variable, parameters), constant(0))
            size = [1 if flag else n for flag, n in zip(model.broadcastable, model.shape, strict=True)]
        shape = as_shape(size)
        # Positions wrap around at 2 ** 32, so the leading axis goes into the other word of the counter.
        axes = [
            expand_dims(arange(n, dtype="int32"), [a for a in range(len(shape)) if a != axis])
            for axis, n in enumerate(shape)
        ]
        position: Any = constant(0, dtype="int32")
        for index, n in zip(axes[1:], shape[1:], strict=True):
            position = position * cast(as_size(n), "int32") + index
        counter = [cast(x, "uint32") for x in (axes[0] if axes else position, position)]
        key = key_p(state)
        keys = [derive_p(key, constant(number, dtype="uint64")) for number in range(count)]
        words = [bits_p(cast(k, "uint32"), cast(k // 2**32, "uint32"), *counter) for k in keys]
        ones = [axis for axis, n in enumerate(shape) if is_literal(n, 1)]
        return [addbroadcast(w, *ones) for w in words]

    def _units(self, size: Any, count: int, dtype: str, *parameters: Any) -> list[Variable]:
        """Uniform numbers in [0, 1), with as many random bits as the type holds."""
        if dtype == "float32":
            return [cast(cast(w & 0xFFFFFF, "int32"), dtype) * 2.0**-24 for w in self._words(size, count, *parameters)]
        words = self._words(size, 2 * count, *parameters)
        pairs = zip(words[::2], words[1::2], strict=True)
        return [(cast(high & 0x1FFFFF, dtype) * 2.0**32 + cast(low, dtype)) * 2.0**-53 for high, low in pairs]

    def uniform(self, size: Any = None, low: Any = 0.0, high: Any = 1.0, dtype: Any = None) -> Variable:
        """Numbers between ``low`` and ``high``."""
        (unit,) = self._units(size, 1, _float(dtype), low, high)
        return cast(low, unit.dtype) + unit * cast(high - low, unit.dtype)

    def normal(self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, dtype: Any = None) -> Variable:
        """Gaussian numbers with this mean and standard deviation."""
        radius, angle = self._units(size, 2, _float(dtype), avg, std)
        return cast(avg, angle.dtype) + cast(std, angle.dtype) * (sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * angle))

    def binomial(self, size: Any = None, n: Any = 1, p: Any = 0.5, dtype: Any = "int64") -> Variable:
        """The number of successes in ``n`` trials with probability ``p``."""
        p = as_tensor_variable(p)
        p = check_probabilities(cast(p, as_float(p.dtype)), "chance")
        if is_literal(n, 1):
            return cast(self._units(size, 1, p.dtype, p)[0] < p, dtype)
        shape = p.shape if size is None else as_shape(size)
        return cast((self._units([as_size(n), *shape], 1, p.dtype)[0] < p).sum(0), dtype)

    def categorical(self, pvals: Any, size: Any = None) -> Variable:
        """An index into the last axis of ``pvals``, drawn in proportion to them, for each row."""
        p = as_tensor_variable(pvals)
        cumulative = check_probabilities(cast(p, as_float(p.dtype)), "chance").cumsum(-1)
        total = check_range(cumulative[..., -1:], 0.99, 1.01, "The probabilities of a row add up to {value}, not 1.")
        (unit,) = self._units([*(p.shape[:-1] if size is None else as_shape(size)), 1], 1, total.dtype)
        # A threshold in (0, total] never lands on a class of probability zero.
        threshold = (1 - unit) * total.squeeze(-1)[..., None]
        chosen = (~(cumulative >= threshold)).sum(-1)
        return check_range(chosen, 0, p.shape[-1] - 1, "Cannot draw from probabilities that are NaN.")

    def multinomial(self, size: Any = None, n: Any = 1, pvals: Any = None, dtype: Any = "int64") -> Variable:
        """How often each class comes up in ``n`` draws from each row of ``pvals``: one-hot rows, for one draw."""
        if pvals is None:
            raise TypeError("multinomial needs pvals=, the probabilities of the classes.")
        p = as_tensor_variable(pvals)
        shape = list(p.shape[:-1] if size is None else as_shape(size))
        hits = eq(
            self.categorical(p, shape if is_literal(n, 1) else [as_size(n), *shape])[..., None], arange(p.shape[-1])
        )
        return cast(hits if is_literal(n, 1) else hits.sum(0), dtype)

    def integers(self, size: Any = None, low: Any = 0, high: Any = 2, dtype: Any = "int64") -> Variable:
        """Integers from ``low`` up to, but without, ``high``."""
        upper, lower = self._words(size, 2, low, high)
        span = check_range(cast(high, "int64") - low, 1, 2**53, "high - low must be from 1 to 2 ** 53, not {value}.")
        return cast(low + (cast(upper & 0x7FFFFFFF, "int64") * 2**32 + cast(lower, "int64")) % span, dtype)

    def random_integers(self, size: Any = None, low: Any = 0, high: Any = 1, dtype: Any = "int64") -> Variable:
        """Integers from ``low`` to ``high``, both included."""
        return self.integers(size, low, high + 1, dtype)

    def permutation(self, size: Any = None, n: Any = 1, dtype: Any = "int64") -> Variable:
        """``range(n)`` in a random order, as the last axis after those of ``size``."""
        return cast(argsort(self._units([*(() if size is None else as_shape(size)), n], 1, "float64")[0]), dtype)


def _float(dtype: Any) -> str:
    if as_float(name := as_dtype(dtype)) != name:
        raise TypeError(f"This distribution gives floats, not {name}.")
    return name
