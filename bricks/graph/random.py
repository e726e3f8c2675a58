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

from .arithmetic import eq, isnan
from .creation import arange
from .dtypes import INTEGERS, as_dtype
from .elementwise import as_float, cast, define
from .identities import check_range
from .indexing import argsort
from .joining import concatenate
from .leaves import Constant, SharedVariable, as_tensor_variable, constant, shared
from .node import Node, Primitive, produced_by
from .origin import RangeError, ShapeError, current_origin
from .roles import RANDOM_STATE, add_role
from .transcendental import cos, log, sqrt
from .traversal import sorted_variables
from .variable import Variable
from .views import addbroadcast, as_shape, as_size, expand_dims, is_literal, shape_padright, specify_shape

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


def keys_read_by(node: Node) -> list[Variable]:
    """The keys of the draws that a node makes: itself, or in its body if it is a loop."""
    operands = sorted_variables(node.inputs[:1]) if node.primitive is bits_p else node.inputs
    return [x for x in operands if produced_by(x, key_p)]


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
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
            raise ValueError(f"A seed is a whole number from 0 to 2**32 - 1, not {seed!r}.")
        self._entropy = [config.seed, 1, next(_unseeded)] if seed is None else [seed, 0]
        for position, state in enumerate(self.states):
            state.set_value(self._first_key(position))

    def _first_key(self, position: int) -> np.ndarray:
        return np.random.SeedSequence(self._entropy, spawn_key=[position]).generate_state(1, np.uint64)[0]

    def _words(self, shape: list[Any], count: int) -> list[Variable]:
        """``count`` tensors of random uint32 words."""
        state = shared(self._first_key(len(self.states)), "random_state")
        add_role(state, RANDOM_STATE)
        state.default_update = state + 1
        self.states.append(state)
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

    def _units(self, shape: list[Any], count: int, dtype: str) -> list[Variable]:
        """Uniform numbers in [0, 1), with as many random bits as the type holds."""
        if dtype == "float32":
            return [cast(cast(w & 0xFFFFFF, "int32"), dtype) * 2.0**-24 for w in self._words(shape, count)]
        words = self._words(shape, 2 * count)
        pairs = zip(words[::2], words[1::2], strict=True)
        return [(cast(high & 0x1FFFFF, dtype) * 2.0**32 + cast(low, dtype)) * 2.0**-53 for high, low in pairs]

    def uniform(self, size: Any = None, low: Any = 0.0, high: Any = 1.0, dtype: Any = None) -> Variable:
        """Numbers between ``low`` and ``high``."""
        dtype = _float(dtype)
        shape, (low, high) = _fitted(size, low=cast(low, dtype), high=cast(high, dtype))
        return low + self._units(shape, 1, dtype)[0] * (high - low)

    def normal(self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, dtype: Any = None) -> Variable:
        """Gaussian numbers with this mean and standard deviation."""
        dtype = _float(dtype)
        shape, (avg, std) = _fitted(size, avg=cast(avg, dtype), std=cast(std, dtype))
        radius, angle = self._units(shape, 2, dtype)
        return avg + std * (sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * angle))

    def binomial(self, size: Any = None, n: Any = 1, p: Any = 0.5, dtype: Any = "int64") -> Variable:
        """The number of successes in ``n`` trials with probability ``p``. Each trial is drawn."""
        shape, (trials, p) = _fitted(size, n=_whole("n", n), p=_probabilities("p", p))
        if is_literal(n, 1):
            return cast(self._units(shape, 1, p.dtype)[0] < p, dtype)
        trials = _in_range("n", trials, 0, min(_limits(dtype)[1], 2**31 - 1))
        most = concatenate([trials.flatten(), [0]]).max() if trials.ndim else trials
        successes = self._units([most, *shape], 1, p.dtype)[0] < p
        return cast((successes & (shape_padright(arange(most), len(shape)) < trials)).sum(0), dtype)

    def categorical(self, pvals: Any, size: Any = None) -> Variable:
        """An index into the last axis of ``pvals``, drawn in proportion to them, for each row."""
        p = _rows(pvals)
        cumulative = _in_range("pvals", p, 0, 1).cumsum(-1)
        total = check_range(cumulative[..., -1], 0.99, 1.01, "A row of pvals adds up to {value}, not 1.")
        shape, (total,) = _fitted(size, pvals=total)
        # A threshold in (0, total] never lands on a class of probability zero.
        threshold = (1 - self._units(shape, 1, p.dtype)[0]) * total
        chosen = (~(cumulative >= threshold[..., None])).sum(-1)
        return check_range(chosen, 0, p.shape[-1] - 1, "Cannot draw from pvals that are NaN.")

    def multinomial(self, size: Any = None, n: Any = 1, pvals: Any = None, dtype: Any = "int64") -> Variable:
        """How often each class comes up in ``n`` draws from each row of ``pvals``: one-hot rows, for one draw."""
        if pvals is None:
            raise TypeError("multinomial needs pvals=, the probabilities of the classes.")
        p = _rows(pvals)
        if is_literal(n, 1):
            return cast(eq(self.categorical(p, size)[..., None], arange(p.shape[-1])), dtype)
        shape, _ = _fitted(size, pvals=p[..., 0])
        chosen = self.categorical(p, [_in_range("n", as_size(n), 0, _limits(dtype)[1]), *shape])
        return cast(eq(chosen[..., None], arange(p.shape[-1])).sum(0), dtype)

    def integers(self, size: Any = None, low: Any = 0, high: Any = 2, dtype: Any = "int64") -> Variable:
        """Integers from ``low`` up to, but without, ``high``."""
        shape, (low, high) = _fitted(size, low=_whole("low", low), high=_whole("high", high))
        low, last = (_in_range(name, x, *_limits(dtype)) for name, x in (("low", low), ("high - 1", high - 1)))
        span = _in_range("high - low", last - low + 1, 1, 2**53)
        upper, lower = self._words(shape, 2)
        return cast(low + (cast(upper & 0x7FFFFFFF, "int64") * 2**32 + cast(lower, "int64")) % span, dtype)

    def random_integers(self, size: Any = None, low: Any = 0, high: Any = 1, dtype: Any = "int64") -> Variable:
        """Integers from ``low`` to ``high``, both included."""
        return self.integers(size, low, _whole("high", high) + 1, dtype)

    def permutation(self, size: Any = None, n: Any = 1, dtype: Any = "int64") -> Variable:
        """``range(n)`` in a random order, as the last axis after those of ``size``."""
        order = argsort(self._units([*_fitted(size)[0], n], 1, "float64")[0])
        return cast(_in_range("The permutation", order, *_limits(dtype)), dtype)


def _fitted(size: Any, **parameters: Variable) -> tuple[list[Any], list[Variable]]:
    """The shape of a draw, and its parameters, checked not to be larger: that would repeat the same numbers."""
    if size is None:
        model = sum(parameters.values(), constant(0))
        sizes = zip(model.broadcastable, model.shape, strict=True)
        return [1 if flag else n for flag, n in sizes], list(parameters.values())
    shape, checked = as_shape(size), []
    for name, x in parameters.items():
        if x.ndim > len(shape):
            problem = f"{name} gives the draw {x.ndim} axes, but size has {len(shape)}."
            raise ShapeError(current_origin().explain(problem, "size is the shape of the whole draw, or None."))
        wanted = [None if flag else n for flag, n in zip(x.broadcastable, shape[len(shape) - x.ndim :], strict=True)]
        checked.append(specify_shape(x, wanted, f"{name} gives the draw the shape {{0}}, which does not fit size."))
    return shape, checked


def _in_range(name: str, x: Variable, low: Any, high: Any) -> Variable:
    """``x``, checked now if it is a constant, and otherwise when it is computed."""
    problem = f"{name} must be from {{low}} to {{high}}, not {{value}}."
    if not isinstance(x, Constant):
        return check_range(x, low, high, problem)
    for value in x.value[~((x.value >= low) & (x.value <= high))][:1]:
        raise RangeError(current_origin().explain(problem.format(low=low, high=high, value=value)))
    return x


def _probabilities(name: str, value: Any) -> Variable:
    p = as_tensor_variable(value)
    p = cast(p, as_float(p.dtype))
    if not isinstance(p, Constant):  # A NaN would pass for a probability of zero.
        p = p + check_range(cast(isnan(p), p.dtype), 0, 0, f"{name} is NaN.")
    return _in_range(name, p, 0, 1)


def _rows(pvals: Any) -> Variable:
    p = as_tensor_variable(pvals)
    if p.ndim == 0:
        raise ShapeError(current_origin().explain("pvals is a scalar, but needs an axis of classes."))
    return cast(p, as_float(p.dtype))


def _whole(name: str, value: Any) -> Variable:
    x = as_tensor_variable(value)
    if x.dtype not in INTEGERS:
        raise TypeError(current_origin().explain(f"{name} must be an integer, not {x.dtype}."))
    return cast(x, "int64")


def _limits(dtype: Any) -> tuple[int, int]:
    """The range of 64-bit integers that a type holds exactly."""
    name = as_dtype(dtype)
    if name in INTEGERS:
        return int(np.iinfo(name).min), min(int(np.iinfo(name).max), 2**63 - 1)
    limit = 1 if name == "bool" else 2 ** (np.finfo(name).nmant + 1)
    return 0 if name == "bool" else -limit, limit


def _float(dtype: Any) -> str:
    if as_float(name := as_dtype(dtype)) != name:
        raise TypeError(f"This distribution gives floats, not {name}.")
    return name
